"""A window of time in buckets, each of which holds statistics for only the rows that were active in it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from updater.arrays.grouping import by_shard, number_integers
from updater.arrays.types import Flags, Floats, Ints

BUCKETS = 60  # in a window
MERGED_ROWS = 2**17  # in one addition, beyond a few times its own. Further merges are left to later ones.


class Run(NamedTuple):
    """The statistics of some rows, in rising order of row."""

    rows: Ints
    stats: Floats

    def locate(self, rows: Ints) -> tuple[Flags, Ints]:
        """Which of these rows the run has, and where."""
        place = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        found = self.rows[place] == rows
        return found, place[found]

    def in_order(self) -> Run:
        if (self.rows[1:] > self.rows[:-1]).all():
            return self
        order = np.argsort(self.rows, kind="stable")
        return Run(self.rows[order], self.stats[order])

    def without(self, places: Ints) -> Run:
        return Run(np.delete(self.rows, places), np.delete(self.stats, places, axis=0)) if len(places) else self


class Buckets:
    """A bucket is a few runs. `pool` merges the statistics that share a group, as a family's does.

    Runs are never changed in place, and each is merged into the one before it once it is half as long, so there are few
    and adding one is cheap. Each `shard_rows` rows have runs of their own, so that no merge is long.
    """

    def __init__(self, length_s: float, pool: Callable[[Floats, Ints, int], Floats], shard_rows: int = 2**17) -> None:
        self._shard_rows = shard_rows
        self.bucket_s = length_s / BUCKETS
        self._length_s = length_s
        self._pool = pool
        self._runs: dict[tuple[float, int], list[Run]] = {}  # by the start of their bucket, and their shard

    def start(self, now: float) -> float:
        """The start of the oldest bucket that still holds any of the window."""
        return float(np.floor((now - self._length_s) / self.bucket_s) * self.bucket_s)

    def add(self, rows: Ints, starts: Floats, stats: Floats, now: float) -> None:
        """Each pair of a row and the start of a bucket may come only once."""
        oldest = self.start(now)
        self._runs = {place: runs for place, runs in self._runs.items() if place[0] >= oldest}
        allowed = MERGED_ROWS + 4 * len(rows)
        for start in np.unique(starts[starts >= oldest]).tolist():
            in_bucket = np.flatnonzero(starts == start)
            in_bucket = in_bucket[np.argsort(rows[in_bucket])]
            for shard, places in by_shard(rows[in_bucket], self._shard_rows):
                own = in_bucket if places is None else in_bucket[places]
                runs = self._runs.setdefault((start, shard), [])
                runs.append(Run(rows[own].astype(np.int32), stats[own]))
                while len(runs) > 1 and 2 * len(runs[-1].rows) >= len(runs[-2].rows):
                    size = len(runs[-1].rows) + len(runs[-2].rows)
                    if allowed < 0 and size > 8 * len(own):
                        break
                    allowed -= size
                    runs[-2:] = [self._merged(runs[-2:])]

    def _merged(self, runs: list[Run]) -> Run:
        group, rows = number_integers(np.concatenate([run.rows for run in runs]))
        return Run(rows.astype(np.int32), self._pool(np.concatenate([run.stats for run in runs]), group, len(rows)))

    def runs(self, now: float, rows: Ints, span: int = 1) -> Iterator[Run]:
        """Those within the window that may have any of these rows, or of the `span` that each begins."""
        if not len(rows):
            return iter(())
        first, last = rows.min(), rows.max() + span - 1
        oldest = self.start(now)
        recent = (run for (start, _), runs in self._runs.items() if start >= oldest for run in runs)
        return (run for run in recent if run.rows[0] <= last and run.rows[-1] >= first)

    def rewrite(self, change: Callable[[Run], Run]) -> None:
        for place, runs in self._runs.items():
            changed = ((old, change(old)) for old in runs)
            self._runs[place] = [run if run is old else run.in_order() for old, run in changed if len(run.rows)]

    def save(self) -> dict[str, Any]:
        return {"runs": [{"start": start, **run._asdict()} for (start, _), runs in self._runs.items() for run in runs]}

    def restore(self, saved: dict[str, Any]) -> None:
        for run in saved["runs"]:
            place = run["start"], int(run["rows"][0]) // self._shard_rows
            self._runs.setdefault(place, []).append(Run(run["rows"], run["stats"]))
