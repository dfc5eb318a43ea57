"""How long a stream keeps its data: for ever, fading by a half-life, or for a window. Nothing is ever subtracted.

To add a kind, subclass `Retention`, give it a setting in `StreamConfig`, and choose it in `make_retention`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from updater.arrays.grouping import number_integers
from updater.arrays.table import Table
from updater.arrays.types import Flags, Floats, Ints
from updater.config import StreamConfig
from updater.inference.families import Family
from updater.ingest.delta import Rows, TableSpec, decay
from updater.ingest.fold import merge_decayed

BUCKETS = 60  # in a window


class Retention:
    """Keeps everything, in the column `stats` of the stream's table. The stream dates each row in `updated`."""

    half_life_s: float | None = None
    forgets = False

    def __init__(self, table: Table, family: Family) -> None:
        self.table = table
        self.family = family
        self.totals = TableSpec(half_life_s=self.half_life_s)
        self.declare()

    def declare(self) -> None:
        self.table.declare("stats", (float, (self.family.width,)))

    def specs(self) -> list[TableSpec]:
        """The tables that it needs in each delta. `totals`, with a row for each key, is always one."""
        return [self.totals]

    def start(self, now: float) -> float:
        """The earliest time that still counts."""
        return -math.inf

    def add(self, rows: Ints, tables: Mapping[str, Rows], dated: Floats, now: float) -> None:
        """`rows` are those of the delta's keys. `dated` is the time until now of each row of the totals."""
        new = tables[self.totals.name]
        rows = rows[new.key]
        self.table.put("stats", rows, self.merge(self.table["stats"].take(rows, axis=0), dated, new))

    def merge(self, old: Floats, dated: Floats, new: Rows) -> Floats:
        return self.family.merge(old, new.stats)

    def read(self, rows: Ints, now: float) -> Floats:
        return self.table["stats"].take(rows, axis=0)

    def remove(self, rows: Ints) -> None:
        """The stream has emptied these rows of its table."""

    def renumber(self, new_rows: Ints) -> None:
        """The stream has freed its empty rows, and this is where each old one went."""

    def widen(self, widened: Callable[[Floats], Floats]) -> None:
        """The stream has gained categories."""
        self.table["stats"] = widened(self.table["stats"])

    def save(self) -> dict[str, Any]:
        """What is not in the stream's table."""
        return {}

    def restore(self, saved: dict[str, Any]) -> None:
        pass


class Decay(Retention):
    """A row holds its statistics as of its latest event."""

    half_life_s: float
    forgets = True

    def __init__(self, table: Table, family: Family, half_life_s: float) -> None:
        self.half_life_s = half_life_s
        super().__init__(table, family)

    def merge(self, old: Floats, dated: Floats, new: Rows) -> Floats:
        return merge_decayed(self.family, old, dated, new, self.half_life_s)

    def read(self, rows: Ints, now: float) -> Floats:
        return self.family.scale(super().read(rows, now), decay(now - self.table["updated"][rows], self.half_life_s))


class Run(NamedTuple):
    """The statistics of some rows, in rising order of row."""

    rows: Ints
    stats: Floats

    def locate(self, rows: Ints) -> tuple[Flags, Ints]:
        """Which of these rows the run has, and where."""
        place = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        found = self.rows[place] == rows
        return found, place[found]


class Window(Retention):
    """Recent data in buckets of time, which a read merges.

    A bucket holds only the keys that were active in it, as a few runs. Runs are never changed in place, and each is
    merged into the one before it once it is half as long, so there are few and adding one is cheap.
    """

    forgets = True

    def __init__(self, table: Table, family: Family, length_s: float) -> None:
        super().__init__(table, family)
        self._length_s = length_s
        self._bucket_s = length_s / BUCKETS
        self._by_bucket = TableSpec(bucket_s=self._bucket_s)
        self._buckets: dict[float, list[Run]] = {}  # by start

    def declare(self) -> None:
        pass

    def specs(self) -> list[TableSpec]:
        return [self.totals, self._by_bucket]

    def start(self, now: float) -> float:
        """The start of the oldest bucket that still holds any of the window."""
        return float(np.floor((now - self._length_s) / self._bucket_s) * self._bucket_s)

    def add(self, rows: Ints, tables: Mapping[str, Rows], dated: Floats, now: float) -> None:
        new = tables[self._by_bucket.name]
        oldest = self.start(now)
        self._buckets = {start: runs for start, runs in self._buckets.items() if start >= oldest}
        for start in np.unique(new.time[new.time >= oldest]).tolist():
            own = np.flatnonzero(new.time == start)
            own = own[np.argsort(rows[new.key[own]])]
            runs = self._buckets.setdefault(start, [])
            runs.append(Run(rows[new.key[own]].astype(np.int32), new.stats[own]))
            while len(runs) > 1 and 2 * len(runs[-1].rows) >= len(runs[-2].rows):
                group, merged = number_integers(np.concatenate([run.rows for run in runs[-2:]]))
                stats = self.family.pool(np.concatenate([run.stats for run in runs[-2:]]), group, len(merged))
                runs[-2:] = [Run(merged.astype(np.int32), stats)]

    def read(self, rows: Ints, now: float) -> Floats:
        stats = np.zeros((len(rows), self.family.width))
        oldest = self.start(now)
        rows = rows.astype(np.int32)
        for run in (run for start, runs in self._buckets.items() if start >= oldest for run in runs):
            found, place = run.locate(rows)
            stats[found] = self.family.merge(stats[found], run.stats[place])
        return stats

    def remove(self, rows: Ints) -> None:
        def without(run: Run) -> Run:
            _, place = run.locate(rows.astype(np.int32))
            return Run(np.delete(run.rows, place), np.delete(run.stats, place, axis=0)) if len(place) else run

        self._rewrite(without)

    def renumber(self, new_rows: Ints) -> None:
        self._rewrite(lambda run: Run(new_rows[run.rows], run.stats))

    def widen(self, widened: Callable[[Floats], Floats]) -> None:
        self._rewrite(lambda run: Run(run.rows, widened(run.stats)))

    def _rewrite(self, change: Callable[[Run], Run]) -> None:
        for start, runs in self._buckets.items():
            self._buckets[start] = [run for run in map(change, runs) if len(run.rows)]

    def save(self) -> dict[str, Any]:
        return {"runs": [{"start": start, **run._asdict()} for start, runs in self._buckets.items() for run in runs]}

    def restore(self, saved: dict[str, Any]) -> None:
        for run in saved["runs"]:
            self._buckets.setdefault(run["start"], []).append(Run(run["rows"], run["stats"]))


class Latest(Retention):
    """Keeps each key's last row. It is for whole totals of measurements, since a mean cannot be taken back exactly."""

    def merge(self, old: Floats, dated: Floats, new: Rows) -> Floats:
        return new.stats


def make_retention(config: StreamConfig, table: Table, family: Family) -> Retention:
    if config.cumulative == "latest" and not family.counts_events:
        return Latest(table, family)
    if config.window:
        return Window(table, family, config.window)
    return Decay(table, family, config.half_life) if config.half_life else Retention(table, family)
