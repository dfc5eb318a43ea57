"""Rows of a file as one stream's events, in the form that the `ingest` request takes."""

from dataclasses import dataclass, replace
from typing import Any

from updater.arrays.types import Floats, Ints
from updater.ingest.columns import Coded
from updater.ingest.plan import Plan
from updater.inputs.files.columns import Values, taken


@dataclass
class Events:
    """Some rows, with each column read for its role in one stream."""

    plan: Plan
    columns: dict[str, Values]  # under the names of `Plan.sources`
    lines: Ints
    files: Ints | int = 0  # which of the files that are read together each row is from
    seconds: Floats | None = None  # the times, once they have been parsed and taken out of the columns

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def stream(self) -> str:
        return self.plan.config.name

    def take(self, rows: Ints) -> Events:
        columns = {name: taken(it, rows) if isinstance(it, Coded) else it[rows] for name, it in self.columns.items()}
        files = self.files if isinstance(self.files, int) else self.files[rows]
        seconds = None if self.seconds is None else self.seconds[rows]
        return replace(self, columns=columns, lines=self.lines[rows], files=files, seconds=seconds)

    def request(self) -> dict[str, Any]:
        fields = {"op": "ingest", "stream": self.stream, "outside": True, "columns": self.columns, "size": len(self)}
        if self.seconds is not None:
            fields |= {"columns": self.columns | {"time": self.seconds}, "seconds": True}
        return fields
