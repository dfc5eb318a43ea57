"""The recent data of a stream with a `window`, in buckets of time. Nothing is subtracted: a read merges the buckets.

A bucket holds only the keys that were active in it, as a few runs sorted by row. Runs are never changed in place, and
each is merged into the one before it once it is half as long, so there are few and adding one is cheap.
"""

from typing import Any, NamedTuple

import numpy as np

from updater.core.grouping import number_integers
from updater.core.records import Rows
from updater.inference.arrays import Flags, Floats, Ints
from updater.inference.families import Family

BUCKETS = 60


class Run(NamedTuple):
    rows: Ints
    stats: Floats

    def locate(self, rows: Ints) -> tuple[Flags, Ints]:
        """Which of these rows the run has, and where."""
        place = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        found = self.rows[place] == rows
        return found, place[found]


class Window:
    def __init__(self, length_s: float, family: Family) -> None:
        self.length_s, self.family = length_s, family
        self.buckets: dict[float, list[Run]] = {}  # by start

    @property
    def bucket_s(self) -> float:
        return self.length_s / BUCKETS

    def start(self, now: float) -> float:
        """The start of the oldest bucket that still holds any of the window."""
        return float(np.floor((now - self.length_s) / self.bucket_s) * self.bucket_s)

    def add(self, rows: Ints, table: Rows, now: float) -> None:
        oldest = self.start(now)
        self.buckets = {start: runs for start, runs in self.buckets.items() if start >= oldest}
        for start in np.unique(table.time[table.time >= oldest]).tolist():
            own = np.flatnonzero(table.time == start)
            own = own[np.argsort(rows[table.key[own]])]
            runs = self.buckets.setdefault(start, [])
            runs.append(Run(rows[table.key[own]].astype(np.int32), table.stats[own]))
            while len(runs) > 1 and 2 * len(runs[-1].rows) >= len(runs[-2].rows):
                group, merged = number_integers(np.concatenate([run.rows for run in runs[-2:]]))
                stats = self.family.pool(np.concatenate([run.stats for run in runs[-2:]]), group, len(merged))
                runs[-2:] = [Run(merged.astype(np.int32), stats)]

    def read(self, rows: Ints, now: float) -> Floats:
        stats, oldest, rows = np.zeros((len(rows), self.family.width)), self.start(now), rows.astype(np.int32)
        for run in (run for start, runs in self.buckets.items() if start >= oldest for run in runs):
            found, place = run.locate(rows)
            stats[found] = self.family.merge(stats[found], run.stats[place])
        return stats

    def remove(self, rows: Ints) -> None:
        def without(run: Run) -> Run:
            place = run.locate(rows.astype(np.int32))[1]
            return Run(np.delete(run.rows, place), np.delete(run.stats, place, axis=0)) if len(place) else run

        self.rewrite(without)

    def rewrite(self, change: Any) -> None:
        """Replace each run with `change(run)`."""
        for start, runs in self.buckets.items():
            self.buckets[start] = [run for run in map(change, runs) if len(run.rows)]

    def save(self) -> list[Any]:
        return [[start, list(runs)] for start, runs in self.buckets.items()]

    def restore(self, saved: list[Any]) -> None:
        self.buckets = {start: [Run(*run) for run in runs] for start, runs in saved}
