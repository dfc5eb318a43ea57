"""Some of a stream's keys, perhaps pooled or sorted, to be read a slice at a time while events keep coming."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from updater.arrays.grouping import latest, number_pairs
from updater.arrays.index import Index
from updater.arrays.keys import KeyList, matches, spelled_out
from updater.arrays.pages import Pages
from updater.arrays.table import Table
from updater.arrays.types import Floats, Ints
from updater.inference.numerics import floats
from updater.inference.priors import Prior
from updater.inference.sketch import BINS, Counts
from updater.jobs import SLICE_KEYS, Job, slices
from updater.query.search import holding
from updater.state.cohorts import shared
from updater.state.stream import Stream


class Slice(NamedTuple):
    """Some keys of a selection, with their statistics as of one moment."""

    keys: KeyList
    stats: Floats
    updated: Floats
    places: Ints  # in the selection
    counts: Callable[[], Counts] | None = None  # reads a histogram's sketches, and is good until the next yield
    spans: Floats | None = None  # from when until when, if it is of the past
    cohorts: Ints | None = None  # of pools; those of whole keys follow from the keys


@dataclass
class Selection:
    """Rows of `index`. Unless they were pooled, their statistics are read from the stream when they are wanted."""

    stream: Stream
    labels: tuple[str, ...]
    index: Index
    rows: Ints
    pooled: Table | None = None
    pooled_sketches: Pages | None = None
    is_past: bool = False  # Then `pooled` also has the `spans` of time that its rows cover.
    cohorts: Ints | None = None  # of each row of `pooled`, unless those are whole keys

    @classmethod
    def of(cls, stream: Stream, rows: Ints) -> Selection:
        return cls(stream, stream.config.labels, stream.table.index, rows)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: Ints | slice) -> Selection:
        return replace(self, rows=self.rows[places])

    def in_order_of_time(self) -> Selection:
        assert self.pooled is not None
        return self.take(np.argsort(self.pooled["spans"][self.rows, 0], kind="stable"))

    def keys(self, part: slice) -> KeyList:
        return self.index.keys().take(self.rows[part])

    def read(self, part: slice, now: float) -> Slice:
        """Leaves out keys that have been removed since they were selected."""
        stream = self.stream
        keys = self.keys(part)
        rows = self.rows[part]
        places = np.arange(*part.indices(len(self)))
        if self.pooled is not None:
            stats = self.pooled["stats"][rows]
            spans = self.pooled["spans"][rows] if self.is_past else None
            stats = stream.exposure.completed(stats, now) if spans is None else stream.exposure.during(stats, spans)
            sketches = self.pooled_sketches
            counts = (lambda: Counts(*sketches.read(rows))) if sketches else None
            cohorts = None if self.cohorts is None else self.cohorts[rows]
            return Slice(keys, stats, self.pooled["updated"][rows], places, counts, spans, cohorts)
        rows = rows if self.index is stream.table.index else stream.rows_of(keys)
        present = np.flatnonzero(rows >= 0)
        present = present[stream.table["alive"][rows[present]]]
        if len(present) < len(rows):
            keys, rows, places = keys.take(present), rows[present], places[present]
        stats = stream.exposure.completed(stream.read(rows, now), now)
        counts = partial(stream.sketches.read, rows, now) if stream.sketches else None
        return Slice(keys, stats, stream.table["updated"][rows], places, counts)


def prior_of(stream: Stream, data: Slice) -> Prior:
    """The prior of each row, learned or not. Its `posterior` takes their statistics."""
    return stream.prior_of(cohorts_in(stream, data))


def cohorts_in(stream: Stream, data: Slice) -> Ints:
    return stream.cohorts.of(data.keys) if data.cohorts is None else data.cohorts


def slice_keys(stream: Stream) -> int:
    """How many keys to summarise between two yields."""
    if stream.sketches:
        return stream.sketches.slice_keys
    cost = 1 if stream.prior.is_conjugate else 6 * stream.prior.cost
    if stream.cohorts.by is not None:
        cost = 3  # Much of the cost of so small a mixture is the same for a slice of any size.
    return max(1, 4096 // (max(1, len(stream.config.categories)) * cost))


def select(stream: Stream, where: Mapping[str, Sequence[str]], search: str = "") -> Job[Selection]:
    """The keys that match `where` and, in any of their labels, hold every word of `search`."""
    if (whole := spelled_out(stream.config.labels, where)) is not None:
        rows = stream.rows_of(whole)
        return narrowed(Selection.of(stream, np.sort(rows[rows >= 0])), {}, search)
    return narrowed(Selection.of(stream, np.flatnonzero(stream.table["alive"])), where, search)


def narrowed(found: Selection, where: Mapping[str, Sequence[str]], search: str) -> Job[Selection]:
    if not where and not search:
        return found
    picked = np.zeros(len(found), bool)
    for part in slices(len(found)):
        columns = found.keys(part).columns()
        size = part.stop - part.start
        picked[part] = matches(dict(zip(found.labels, columns, strict=True)), where, size)
        if search:
            picked[part] &= holding(search, zip(*columns, strict=True)) if columns else False
        yield
    return found.take(np.flatnonzero(picked))


def pool(found: Selection, by: Sequence[str], now: float, with_sketches: bool = True) -> Job[Selection]:
    """Merge the keys that the labels `by` do not tell apart."""
    stream = found.stream
    family = found.stream.family
    groups = Table(len(by), stats=(float, (family.width,)), updated=float, cohort=np.int64)
    sketches = Pages(groups, BINS) if stream.sketches and with_sketches else None
    for part in slices(len(found), slice_keys(stream) if sketches else max(1, 2 * SLICE_KEYS // family.width)):
        data = found.read(part, now)
        group, distinct = data.keys.project(found.labels, by, {})
        known = len(groups)
        rows = groups.add(distinct)
        groups["stats"][rows] = family.merge(groups["stats"][rows], family.pool(data.stats, group, len(rows)))
        before = np.where(rows < known, groups["updated"][rows], -np.inf)
        groups["updated"][rows] = np.maximum(before, latest(data.updated, group, len(rows)))
        if stream.cohorts.by is not None:
            groups["cohort"][rows] = shared(cohorts_in(stream, data), group, groups["cohort"][rows], rows >= known)
        if sketches and data.counts:
            counts = data.counts()
            cell, own, bins = number_pairs(group[counts.sketch], counts.bin, BINS)
            sketches.add(rows[own], bins, floats(np.bincount(cell, counts.weight)))
        yield
    return Selection(
        stream, tuple(by), groups.index, np.arange(len(groups)), groups, sketches, cohorts=groups["cohort"]
    )


def pool_one(stream: Stream, where: Mapping[str, Sequence[str]], now: float, with_sketches: bool = False) -> Job[Slice]:
    """All the keys that `where` picks, as one row. If there are none, it stands for a key that is yet to come."""
    total = yield from pool((yield from select(stream, where)), (), now, with_sketches)
    if len(total):
        return total.read(slice(1), now)
    return no_key(stream, where, stream.exposure.completed(np.zeros((1, stream.family.width)), now))


def no_key(stream: Stream, where: Mapping[str, Sequence[str]], stats: Floats) -> Slice:
    key = KeyList.of([])
    counts = partial(Counts, np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
    cohorts = stream.cohorts.named(key, (), where)
    return Slice(key, stats, np.full(1, np.nan), np.zeros(1, np.intp), counts, cohorts=cohorts)


def by_text(found: Selection, labels: Sequence[str], descending: bool, most: int | None) -> Job[Ints]:
    """The places of the first keys in the order of these labels."""
    runs = []
    for part in slices(len(found), SLICE_KEYS // 2):
        columns = dict(zip(found.labels, found.keys(part).columns(), strict=True))
        run = zip(*(columns[label] for label in labels), range(part.start, part.stop), strict=True)
        runs.append(sorted(run, reverse=descending)[:most])
        yield
    merged = islice(heapq.merge(*runs, reverse=descending), most)
    places = list[int]()
    while more := [entry[-1] for entry in islice(merged, SLICE_KEYS // 2)]:
        places += more
        yield
    return np.array(places, np.intp)


def by_value(values: Floats, descending: bool, most: int | None) -> Ints:
    """The places of the first values in order, with NaN last."""
    values = -values if descending else values
    if most is None or most >= len(values):
        return np.argsort(values, kind="stable")
    bound = np.partition(values, most)[most]
    ties = np.isnan(values) if np.isnan(bound) else values == bound
    is_before = ~ties & ~(values > bound) & ~np.isnan(values)
    places = np.concatenate([np.flatnonzero(is_before), np.flatnonzero(ties)[:most]])
    return places[np.argsort(values[places], kind="stable")][:most]
