"""What a histogram stream keeps beside its statistics: each key's counts by bin, forgotten just as those are."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from updater.arrays.pages import Pages
from updater.arrays.saving import Saved, SavedAsOne
from updater.arrays.table import Table
from updater.arrays.types import Array, Floats, Ints
from updater.config import StreamConfig
from updater.inference.families.base import add_up
from updater.inference.sketch import BINS, Counts
from updater.ingest.delta import Rows, TableSpec, decay
from updater.state.buckets import Buckets, Run
from updater.state.codec import narrowed

SMALLEST_SCALE = 2.0**-8
NEGLIGIBLE = 1e-4  # of one value
SHARD_KEYS = 2048  # of a window, whose bins are merged together


class Sketches(Saved, ABC):
    """Its methods are called with those of `Retention` that have the same names."""

    spec: TableSpec
    slice_keys: int  # how many can be read in a few milliseconds

    @abstractmethod
    def add(self, rows: Ints, tables: Mapping[str, Rows], dated: Floats, updated: Floats, now: float) -> None:
        """For each of the delta's keys: its row, and that row's time before and after this delta."""

    @abstractmethod
    def read(self, rows: Ints, now: float) -> Counts: ...

    @abstractmethod
    def remove(self, rows: Ints) -> None:
        """The stream is about to empty these rows of its table."""

    def renumber(self, new_rows: Ints) -> None:
        """The stream has freed its empty rows, and this is where each old one went."""

    def redeclare(self, config: StreamConfig) -> None:
        """A half-life may have changed. A window cannot."""


class PagedSketches(Sketches, SavedAsOne):
    """For ever, or fading by a half-life.

    A row's weights times its `scale` are its counts as of its latest event. So fading changes one number, and the
    weights themselves only every few half-lives, which is also when the bins that have faded away are freed.
    """

    slice_keys = 1024
    saves = ("_pages",)

    def __init__(self, table: Table, config: StreamConfig) -> None:
        self._table = table
        self._pages = Pages(table, BINS)
        table.declare("scale", float)
        self.redeclare(config)

    def redeclare(self, config: StreamConfig) -> None:
        self.spec = TableSpec(half_life_s=config.half_life, bins=True)
        self._half_life_s = config.half_life or np.inf

    def add(self, rows: Ints, tables: Mapping[str, Rows], dated: Floats, updated: Floats, now: float) -> None:
        new = tables[self.spec.name]
        assert new.bin is not None
        scale = self._table["scale"][rows] * decay(updated - dated, self._half_life_s)
        small = np.flatnonzero(scale < SMALLEST_SCALE)  # A new row is among them.
        if len(small):
            self._pages.scale(rows[small], scale[small], NEGLIGIBLE)
            scale[small] = 1
        self._table["scale"][rows] = scale
        weights = new.stats[:, 0] * decay(updated[new.key] - new.time, self._half_life_s) / scale[new.key]
        self._pages.add(rows[new.key], new.bin, weights)

    def read(self, rows: Ints, now: float) -> Counts:
        place, bins, weights = self._pages.read(rows)
        scale = self._table["scale"][rows] * decay(now - self._table["updated"][rows], self._half_life_s)
        return Counts(place, bins, weights * scale[place])

    def remove(self, rows: Ints) -> None:
        self._pages.empty(rows)


class WindowSketches(Sketches, SavedAsOne):
    """For a window. Each bin of each key is a row of the buckets, numbered key × BINS + bin.

    The stream's limit on keys keeps those numbers within 32 bits.
    """

    slice_keys = 128
    saves = ("_buckets",)

    def __init__(self, length_s: float) -> None:
        self._buckets = Buckets(length_s, lambda *pooled: _compact(add_up(*pooled)), SHARD_KEYS * BINS)
        self.spec = TableSpec(bucket_s=self._buckets.bucket_s, bins=True)

    def add(self, rows: Ints, tables: Mapping[str, Rows], dated: Floats, updated: Floats, now: float) -> None:
        new = tables[self.spec.name]
        assert new.bin is not None
        self._buckets.add(rows[new.key] * BINS + new.bin, new.time, _compact(new.stats), now)

    def read(self, rows: Ints, now: float) -> Counts:
        weights = np.zeros(len(rows) * BINS)
        for run in self._buckets.runs(now, rows * BINS, BINS):
            place, found = _cells_of(run, rows)
            weights[place * BINS + run.rows[found] % BINS] += run.stats[found, 0]
        cells = np.flatnonzero(weights > 0)
        return Counts(cells // BINS, cells % BINS, weights[cells])

    def remove(self, rows: Ints) -> None:
        self._buckets.rewrite(lambda run: run.without(_cells_of(run, rows)[1]))

    def renumber(self, new_rows: Ints) -> None:
        self._buckets.rewrite(lambda run: Run(new_rows[run.rows // BINS] * BINS + run.rows % BINS, run.stats))


def _compact(weights: Floats) -> Array:
    """A bin seldom has many values in one bucket, so a byte or two mostly hold its count."""
    return narrowed(weights, 0, weights.max(initial=0))


def _cells_of(run: Run, rows: Ints) -> tuple[Ints, Ints]:
    """For each of the run's cells that belongs to one of these keys: which of them, and its place in the run."""
    first_bins = (rows * BINS).astype(run.rows.dtype)
    starts = np.searchsorted(run.rows, first_bins)
    sizes = np.searchsorted(run.rows, first_bins + BINS) - starts
    place = np.repeat(np.arange(len(rows)), sizes)
    return place, np.arange(len(place)) + (starts - np.cumsum(sizes) + sizes)[place]


def make_sketches(config: StreamConfig, table: Table) -> Sketches:
    return WindowSketches(config.window) if config.window else PagedSketches(table, config)
