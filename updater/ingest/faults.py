"""Which rows of a batch are rejected, and why. A row has one reason: the first that is found."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from updater.arrays.types import Flags, Ints
from updater.ingest.columns import Columns
from updater.ingest.delta import Rejected, Rejections, add_rejections


class Fault(NamedTuple):
    reason: str
    rows: Ints
    describe: Callable[[int], str]  # one row's message, worked out only when someone will read it


class Faults:
    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.good = np.ones(columns.size, bool)
        self.found: list[Fault] = []
        self.ignored = 0

    def ignore(self, unwanted: Flags) -> None:
        self.ignored += self.columns.count(self._take(np.flatnonzero(unwanted)))

    def reject(self, reason: str, rows: Flags | Ints, describe: Callable[[int], str]) -> None:
        named = rows.nonzero()[0] if rows.dtype == bool else np.sort(rows).astype(np.intp)
        if len(named) and len(taken := self._take(named)):
            self.found.append(Fault(reason, taken, describe))

    def tally(self) -> Rejections:
        total: Rejections = {}
        for _, rejections in self.by_part(np.array([self.columns.size])) if self.found else ():
            add_rejections(total, rejections)
        return total

    def by_part(self, ends: Ints) -> Iterator[tuple[int, Rejections]]:
        """The rejections within each run of rows, given where the runs end."""
        for reason, rows, describe in self.found:
            parts, starts = np.unique(np.searchsorted(ends, rows, side="right"), return_index=True)
            for part, within in zip(parts.tolist(), np.split(rows, starts[1:]), strict=True):
                yield part, {reason: Rejected(self.columns.count(within), describe(int(within[-1])))}

    def _take(self, rows: Ints) -> Ints:
        rows = rows[self.good[rows]]
        self.good[rows] = False
        return rows
