"""Rows of a file as one stream's events, in the form that the `ingest` request takes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from updater.core.columns import Coded
from updater.core.equal import Groups
from updater.core.plan import Plan
from updater.files.columns import Values, equal_cells, taken
from updater.inference.arrays import Floats, Ints


class Request(NamedTuple):
    fields: dict[str, Any]
    group: Ints  # which of its rows stands for each event


@dataclass
class Events:
    plan: Plan
    columns: dict[str, Values]  # under the names of `Plan.sources`
    lines: Ints
    files: Ints | int = 0  # which of the files that are read together each row is from
    seconds: Floats | None = None  # the times, once they have been parsed and taken out of the columns
    equal: Groups | None = None  # the equal rows, if they are known

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def stream(self) -> str:
        return self.plan.config.name

    def take(self, rows: Ints) -> Events:
        columns = {name: taken(it, rows) if isinstance(it, Coded) else it[rows] for name, it in self.columns.items()}
        files = self.files if isinstance(self.files, int) else self.files[rows]
        seconds = None if self.seconds is None else self.seconds[rows]
        return replace(self, columns=columns, lines=self.lines[rows], files=files, seconds=seconds, equal=None)

    @cached_property
    def request(self) -> Request:
        """Equal events share a row where order is nothing."""
        fields = {"op": "ingest", "stream": self.stream, "outside": True, "columns": self.columns, "size": len(self)}
        coded = {name: it for name, it in self.columns.items() if isinstance(it, Coded) and name != "time"}
        if self.seconds is not None:
            fields |= {"columns": self.columns | {"time": self.seconds}, "seconds": True}
        elif self.plan.config.is_stateless and len(self) and 0 < len(coded) == len(self.columns):
            group, examples = self.equal or equal_cells(list(coded.values()))
            columns = {name: Coded(codes[examples], values) for name, (codes, values) in coded.items()}
            return Request(fields | {"columns": columns, "size": len(examples), "repeats": np.bincount(group)}, group)
        return Request(fields, np.arange(len(self)))
