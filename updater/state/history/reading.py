"""The statistics of some keys in steps of time, read a little at a time while events keep coming."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from updater import limits
from updater.arrays.keys import KeyList, spelled_out
from updater.arrays.table import Table
from updater.arrays.types import Array, Floats, Ints
from updater.config.settings import Where
from updater.inference.sketch import BINS
from updater.jobs import Job
from updater.state.history.blocks import Library
from updater.state.history.cells import Cells, batches, joined
from updater.state.history.history import History
from updater.state.history.segments import Segment


class TooMuch(Exception):
    """An answer would have more rows than its asker allows."""


class Steps(NamedTuple):
    """A row for each group and step that has data, and in a sketch for each bin. `group` is a row of `groups`."""

    groups: Table
    group: Ints
    step: Ints
    bin: Ints
    stats: Floats


def edges_of(history: History, since: float | None, until: float, step_s: float | None, now: float) -> Floats:
    """The times at which the steps of a range begin, and its end. None of them falls inside a step that is kept.

    The range grows to whole steps of the history, but does not reach back to where that has gaps.
    """
    earliest = min(history.earliest(), now)
    has_gaps = math.isfinite(history.began) or math.isfinite(history.kept_from)
    since = earliest if since is None else max(since, earliest) if has_gaps else since
    whole_from = _rounded(history, np.array([max(history.kept_from, since - 86_400)]), now, np.ceil)[0]
    start = max(_rounded(history, np.array([since]), now, np.floor)[0], whole_from)
    end = _rounded(history, np.array([min(until, now)]), now, np.ceil)[0] if until <= now else math.inf
    if start >= end or start > now:
        return np.zeros(0)
    inner = np.zeros(0)
    if step_s:
        if (min(end, now) - start) / step_s > limits.SERIES_STEPS:
            raise TooMuch
        multiples = np.arange(math.floor(start / step_s) + 1, math.floor(min(end, now) / step_s) + 1) * step_s
        inner = _rounded(history, multiples, now, np.floor)
    return np.unique([start, *inner[(inner > start) & (inner < end)], end])


def _rounded(history: History, times: Floats, now: float, direction: np.ufunc) -> Floats:
    steps = history.steps_at(times, now)
    return direction(times / steps) * steps


def gather(
    library: Library,
    history: History,
    edges: Floats,
    where: Where,
    by: Sequence[str],
    most: float = math.inf,
    groups: Table | None = None,
) -> Job[Steps]:
    """Pool the keys that `where` picks and `by` does not tell apart, as they are now. Raises TooMuch.

    Given `groups`, only those are wanted, and they keep their rows.
    """
    shape = history.shape
    known = Table(len(by)) if groups is None else groups
    found = Table(0, stats=(float, (shape.width,)))
    steps = len(edges) - 1
    whole = spelled_out(shape.labels, where)
    hashes = None if whole is None else whole.hashes(history.seed)
    is_pooled = not by and not where
    recent = [part.cells for part in history.recent]
    with library.holding(it for it in history.segments if it.start < edges[-1] and it.end > edges[0]) as segments:
        stored = (cells for segment in segments for cells in _read(library, history, segment, edges, hashes, is_pooled))
        for source in (recent, stored):
            for batch in batches(cells.without_labels() if is_pooled else cells for cells in source):
                cells = _picked(joined(batch), () if is_pooled else shape.labels, edges, where, by)
                cells = history.merged([cells], 1)
                group = (known.add if groups is None else known.find)(cells.keys)[cells.key]
                places = (group * steps + cells.time.astype(np.int64)) * BINS + (0 if cells.bin is None else cells.bin)
                rows = found.add(KeyList.of_words(places[group >= 0].astype(np.uint64)))
                both = np.concatenate([found["stats"][rows], cells.stats[group >= 0]])
                found["stats"][rows] = shape.pool(both, np.tile(np.arange(len(rows)), 2), len(rows))
                if len(found) > most:
                    raise TooMuch
                yield
    cell, bins = np.divmod(found.keys().words.astype(np.int64), BINS)
    return Steps(known, cell // steps, cell % steps, bins, found["stats"])


def _read(
    library: Library, history: History, segment: Segment, edges: Floats, hashes: Array | None, is_pooled: bool
) -> Iterator[Cells]:
    """From the smallest copy that tells enough."""
    blocks = segment.detail
    if is_pooled and not segment.erased:
        return library.read(history, segment, segment.pooled.ids)
    if segment.totals.ids and not ((segment.start < edges) & (edges < segment.end)).any():
        blocks = segment.totals
    found = library.read(history, segment, blocks.holding(hashes))
    if hashes is None or len(hashes) > 1:
        return found
    return (cells.of_key(hashes[0], history.seed) for cells in found)


def _picked(cells: Cells, labels: Sequence[str], edges: Floats, where: Where, by: Sequence[str]) -> Cells:
    """The cells that are wanted, under the labels `by`, with the number of their step for a time."""
    group, keys = cells.keys.project(labels, by, where)
    key = group[cells.key]
    step = edges.searchsorted(cells.time, side="right") - 1
    is_wanted = (key >= 0) & (step >= 0) & (step < len(edges) - 1)
    projected = replace(cells, keys=keys, key=key, time=step, hashes=None)
    return projected if is_wanted.all() else projected.take(np.flatnonzero(is_wanted))
