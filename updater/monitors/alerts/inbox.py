"""Steps of data that an alert has been given and has yet to look at. A row's `key` is its group."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import asdict

from updater.arrays.grouping import number_integers, number_pairs
from updater.inference.families import Family
from updater.ingest.delta import Rows

SPARE_ROWS = 100_000  # So many rows may pile up before any are merged.
PART_ROWS = 64  # A part takes the memory of this many rows, however few it has.


class Inbox:
    """Adding is cheap. Rows of one group and step are merged whenever the rows have doubled, which bounds them."""

    def __init__(self) -> None:
        self._parts: list[Rows] = []
        self._queue: Rows | None = None
        self._room = SPARE_ROWS

    def __bool__(self) -> bool:
        return bool(self._all())

    def add(self, rows: Rows, family: Family, step_s: float) -> None:
        self._parts.append(rows)
        self._room -= len(rows.key) + PART_ROWS
        if self._room < 0:
            self._parts = [_merged(self._parts, family, step_s)]
            self._room = SPARE_ROWS + len(self._parts[0].key)

    def turns(self) -> int:
        """The most rows that any one group has."""
        groups = np.concatenate([np.zeros(0, np.intp), *(rows.key for rows in self._all())])
        return int(np.bincount(groups).max(initial=0))

    def line_up(self, family: Family, step_s: float) -> None:
        """Queue all that has come: every group's first step, then every group's second, and so on."""
        parts = self._all()
        if parts:
            rows = _merged(parts, family, step_s)
            places = np.arange(len(rows.key))
            starts_group = np.diff(rows.key, prepend=-1) > 0
            turn = places - np.maximum.accumulate(np.where(starts_group, places, 0))
            self._queue = rows.take(np.argsort(turn, kind="stable")) if turn.any() else rows
            self._parts = []
            self._room = SPARE_ROWS

    def head(self, most: int) -> Rows | None:
        """The next rows in the queue, no two of one group."""
        if self._queue is None or not len(self._queue.key):
            self._queue = None
            return None
        groups = self._queue.key[:most]
        repeats = (groups[1:] <= groups[:-1]).nonzero()[0]
        return _part(self._queue, slice(repeats[0] + 1 if len(repeats) else most))

    def drop(self, count: int) -> None:
        self._queue = self._queue and _part(self._queue, slice(count, None))

    def rewrite(self, change: Callable[[Rows], Rows]) -> None:
        self._parts = list(map(change, self._parts))
        self._queue = self._queue and change(self._queue)

    def _all(self) -> list[Rows]:
        return self._parts if self._queue is None else [self._queue, *self._parts]

    def save(self) -> list[dict[str, Any]]:
        return [asdict(rows) for rows in self._all()]

    def restore(self, saved: list[dict[str, Any]]) -> None:
        self._parts = [Rows(**rows) for rows in saved]


def _part(rows: Rows, part: slice) -> Rows:
    return Rows(rows.key[part], rows.time[part], rows.stats[part])


def _merged(parts: list[Rows], family: Family, step_s: float) -> Rows:
    """One row for each group and step, in that order."""
    key, time, stats = (np.concatenate([getattr(rows, name) for rows in parts]) for name in ("key", "time", "stats"))
    place, steps = number_integers(np.rint(time / step_s).astype(np.int64))
    row, key, place = number_pairs(key, place, max(1, len(steps)))
    return Rows(key, steps[place] * step_s, family.pool(stats, row, len(key)))
