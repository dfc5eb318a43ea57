"""Rows of a file as one stream's events, in the form that the `ingest` request takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from updater.core.columns import Coded
from updater.core.plan import Plan
from updater.files.columns import distinct_rows, taken
from updater.inference.arrays import Floats, Ints


@dataclass
class Events:
    plan: Plan
    columns: dict[str, Coded]  # under the names of `Plan.sources`
    lines: Ints
    files: Ints | int = 0  # which of the files that are read together each row is from
    seconds: Floats | None = None  # the times, once they have been parsed and taken out of the columns

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def stream(self) -> str:
        return self.plan.config.name

    def take(self, rows: Ints) -> "Events":
        columns = {name: taken(column, rows) for name, column in self.columns.items()}
        files = self.files if isinstance(self.files, int) else self.files[rows]
        seconds = None if self.seconds is None else self.seconds[rows]
        return replace(self, columns=columns, lines=self.lines[rows], files=files, seconds=seconds)

    def request(self) -> tuple[dict[str, Any], Ints]:
        """The request, and which of its rows stands for each event. Equal events share one where order is nothing."""
        request = {"op": "ingest", "stream": self.stream, "outside": True, "columns": self.columns, "size": len(self)}
        if self.seconds is not None:
            return request | {"columns": self.columns | {"time": self.seconds}, "seconds": True}, np.arange(len(self))
        if not (self.plan.is_stateless and self.columns and len(self)) or "time" in self.columns:
            return request, np.arange(len(self))
        group, examples = distinct_rows([(codes, len(values)) for codes, values in self.columns.values()])
        columns = {name: Coded(codes[examples], values) for name, (codes, values) in self.columns.items()}
        return request | {"columns": columns, "size": len(examples), "repeats": np.bincount(group)}, group
