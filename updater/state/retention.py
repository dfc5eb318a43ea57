"""How long a stream keeps its data: for ever, fading by a half-life, or for a window. Nothing is ever subtracted.

To add a kind, subclass `Retention`, give it a setting in `StreamConfig`, and choose it in `make_retention`.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from updater.arrays.saving import Saved, SavedAsOne
from updater.arrays.table import Table
from updater.arrays.types import Floats, Ints
from updater.config import StreamConfig
from updater.inference.families import Family
from updater.ingest.delta import Rows, TableSpec, decay
from updater.ingest.fold import merge_decayed
from updater.state.buckets import Buckets, Run


class Retention(Saved):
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
        self.table.seal("stats")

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


class Window(Retention, SavedAsOne):
    """Recent data in buckets of time, which a read merges."""

    forgets = True
    saves = ("_buckets",)

    def __init__(self, table: Table, family: Family, length_s: float) -> None:
        super().__init__(table, family)
        self._buckets = Buckets(length_s, family.pool)
        self._by_bucket = TableSpec(bucket_s=self._buckets.bucket_s)

    def declare(self) -> None:
        pass

    def specs(self) -> list[TableSpec]:
        return [self.totals, self._by_bucket]

    def start(self, now: float) -> float:
        return self._buckets.start(now)

    def add(self, rows: Ints, tables: Mapping[str, Rows], dated: Floats, now: float) -> None:
        new = tables[self._by_bucket.name]
        self._buckets.add(rows[new.key], new.time, new.stats, now)

    def read(self, rows: Ints, now: float) -> Floats:
        stats = np.zeros((len(rows), self.family.width))
        rows = rows.astype(np.int32)
        for run in self._buckets.runs(now, rows):
            found, place = run.locate(rows)
            stats[found] = self.family.merge(stats[found], run.stats[place])
        return stats

    def remove(self, rows: Ints) -> None:
        self._buckets.rewrite(lambda run: run.without(run.locate(rows.astype(np.int32))[1]))

    def renumber(self, new_rows: Ints) -> None:
        self._buckets.rewrite(lambda run: Run(new_rows[run.rows], run.stats))

    def widen(self, widened: Callable[[Floats], Floats]) -> None:
        self._buckets.rewrite(lambda run: Run(run.rows, widened(run.stats)))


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
