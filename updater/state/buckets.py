"""A window of time in buckets, each of which holds statistics for only the rows that were active in it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from updater.arrays.grouping import number_integers
from updater.arrays.types import Flags, Floats, Ints

BUCKETS = 60  # in a window


class Run(NamedTuple):
    """The statistics of some rows, in rising order of row."""

    rows: Ints
    stats: Floats

    def locate(self, rows: Ints) -> tuple[Flags, Ints]:
        """Which of these rows the run has, and where."""
        place = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        found = self.rows[place] == rows
        return found, place[found]

    def without(self, places: Ints) -> Run:
        return Run(np.delete(self.rows, places), np.delete(self.stats, places, axis=0)) if len(places) else self


class Buckets:
    """A bucket is a few runs. `pool` merges the statistics that share a group, as a family's does.

    Runs are never changed in place, and each is merged into the one before it once it is half as long, so there are few
    and adding one is cheap.
    """

    def __init__(self, length_s: float, pool: Callable[[Floats, Ints, int], Floats]) -> None:
        self.bucket_s = length_s / BUCKETS
        self._length_s = length_s
        self._pool = pool
        self._runs: dict[float, list[Run]] = {}  # by the start of their bucket

    def start(self, now: float) -> float:
        """The start of the oldest bucket that still holds any of the window."""
        return float(np.floor((now - self._length_s) / self.bucket_s) * self.bucket_s)

    def add(self, rows: Ints, starts: Floats, stats: Floats, now: float) -> None:
        """Each pair of a row and the start of a bucket may come only once."""
        oldest = self.start(now)
        self._runs = {start: runs for start, runs in self._runs.items() if start >= oldest}
        for start in np.unique(starts[starts >= oldest]).tolist():
            own = np.flatnonzero(starts == start)
            own = own[np.argsort(rows[own])]
            runs = self._runs.setdefault(start, [])
            runs.append(Run(rows[own].astype(np.int32), stats[own]))
            while len(runs) > 1 and 2 * len(runs[-1].rows) >= len(runs[-2].rows):
                group, merged = number_integers(np.concatenate([run.rows for run in runs[-2:]]))
                pooled = self._pool(np.concatenate([run.stats for run in runs[-2:]]), group, len(merged))
                runs[-2:] = [Run(merged.astype(np.int32), pooled)]

    def runs(self, now: float) -> Iterator[Run]:
        """Those within the window."""
        oldest = self.start(now)
        return (run for start, runs in self._runs.items() if start >= oldest for run in runs)

    def rewrite(self, change: Callable[[Run], Run]) -> None:
        for start, runs in self._runs.items():
            self._runs[start] = [run for run in map(change, runs) if len(run.rows)]

    def save(self) -> dict[str, Any]:
        return {"runs": [{"start": start, **run._asdict()} for start, runs in self._runs.items() for run in runs]}

    def restore(self, saved: dict[str, Any]) -> None:
        for run in saved["runs"]:
            self._runs.setdefault(run["start"], []).append(Run(run["rows"], run["stats"]))
