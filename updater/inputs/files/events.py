"""Rows of a file as one stream's events, in the form that the `ingest` request takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from updater.arrays.grouping import number_integers
from updater.arrays.types import Floats, Ints
from updater.ingest.columns import Coded
from updater.ingest.plan import Plan
from updater.inputs.files.columns import Values, taken


class Request(NamedTuple):
    """An `ingest` request."""

    fields: dict[str, Any]
    group: Ints  # which of its rows stands for each event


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

    def take(self, rows: Ints | slice) -> Events:
        columns = {name: taken(it, rows) if isinstance(it, Coded) else it[rows] for name, it in self.columns.items()}
        files = self.files if isinstance(self.files, int) else self.files[rows]
        seconds = None if self.seconds is None else self.seconds[rows]
        return replace(self, columns=columns, lines=self.lines[rows], files=files, seconds=seconds)

    @cached_property
    def request(self) -> Request:
        """Where their order does not matter, equal events are sent as one row and a count, so a load is quicker."""
        fields = {"op": "ingest", "stream": self.stream, "outside": True, "columns": self.columns, "size": len(self)}
        coded = {name: it for name, it in self.columns.items() if isinstance(it, Coded) and name != "time"}
        if self.seconds is not None:
            fields |= {"columns": self.columns | {"time": self.seconds}, "seconds": True}
        elif self.plan.config.is_stateless and 0 < len(coded) == len(self.columns) and _repeat(list(coded.values())):
            group, examples = _equal_rows(list(coded.values()))
            columns = {name: column.take(examples) for name, column in coded.items()}
            return Request(fields | {"columns": columns, "size": len(examples), "repeats": np.bincount(group)}, group)
        return Request(fields, np.arange(len(self)))


def _repeat(columns: Sequence[Coded]) -> bool:
    """Whether there are few enough combinations of cells to find the equal rows with a table of them all."""
    return 0 < math.prod(len(column.values) for column in columns) <= 4 * len(columns[0].codes)


def _equal_rows(columns: Sequence[Coded]) -> tuple[Ints, Ints]:
    """The number of each row's group, and one row of each group."""
    combination = columns[0].codes.astype(np.intp)
    for codes, values in columns[1:]:
        combination *= len(values)
        combination += codes
    group, used = number_integers(combination)
    examples = np.empty(len(used), np.intp)
    examples[group] = np.arange(len(group))
    return group, examples
