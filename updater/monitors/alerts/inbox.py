"""Steps of data that an alert has been given and has yet to look at. A row's `key` is its group."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import asdict

from updater.arrays.grouping import by_shard, number_integers, number_pairs, ranks
from updater.inference.families import Family
from updater.ingest.delta import Rows

SPARE_ROWS = 100_000  # So many rows may pile up before any are merged.
PART_ROWS = 64  # A part takes the memory of this many rows, however few it has.
SHARD_GROUPS = 2**16  # Their rows are merged apart from the others, so that no merge is long.


class Inbox:
    """Adding is cheap. Rows of one group and step are merged whenever the rows have doubled, which bounds them."""

    def __init__(self) -> None:
        self._shards: defaultdict[int, list[Rows]] = defaultdict(list)
        self._surplus = Counter[int]()  # for each shard: the rows added since its last merge, less those left by that
        self._queue: Rows | None = None
        self._next: list[list[Rows]] = []  # the shards that follow it, in reverse
        self._in_turns: Callable[[list[Rows]], Rows] | None = None

    def __bool__(self) -> bool:
        return bool(self._shards or self._next) or self._queue is not None

    def add(self, rows: Rows, family: Family, step_s: float) -> None:
        self._file(rows)
        while self._surplus.total() > SPARE_ROWS:
            [(shard, _)] = self._surplus.most_common(1)
            merged = _merged(self._shards[shard], family, step_s)
            self._shards[shard] = [merged]
            self._surplus[shard] = -len(merged.key)

    def _file(self, rows: Rows) -> None:
        for shard, own in by_shard(rows.key, SHARD_GROUPS):
            part = rows if own is None else rows.take(own)
            self._shards[shard].append(part)
            self._surplus[shard] += len(part.key) + PART_ROWS

    def _refile(self, parts: list[Rows]) -> None:
        self._shards.clear()
        self._surplus.clear()
        for rows in parts:
            self._file(rows)

    def turns(self) -> int:
        """The most rows that any one group has."""
        groups = np.concatenate([np.zeros(0, np.intp), *(rows.key for rows in self._all())])
        return int(np.bincount(groups).max(initial=0))

    def line_up(self, family: Family, step_s: float) -> None:
        """Queue all that has come."""
        if self._next or self._queue is not None:
            self._refile(self._all())
        self._queue = None
        self._next = [self._shards[shard] for shard in sorted(self._shards, reverse=True)]
        self._in_turns = partial(_in_turns, family=family, step_s=step_s)
        self._refile([])

    def head(self, most: int) -> Rows | None:
        """The next rows in the queue, no two of one group."""
        while self._queue is None or not len(self._queue.key):
            self._queue = self._in_turns(self._next.pop()) if self._in_turns and self._next else None
            if self._queue is None:
                return None
        groups = self._queue.key[:most]
        repeats = (groups[1:] <= groups[:-1]).nonzero()[0]
        return _part(self._queue, slice(repeats[0] + 1 if len(repeats) else most))

    def drop(self, count: int) -> None:
        self._queue = self._queue and _part(self._queue, slice(count, None))

    def rewrite(self, change: Callable[[Rows], Rows]) -> None:
        self._refile([change(rows) for parts in self._shards.values() for rows in parts])
        self._next = [list(map(change, parts)) for parts in self._next]
        self._queue = self._queue and change(self._queue)

    def _all(self) -> list[Rows]:
        waiting = [rows for parts in (*self._next, *self._shards.values()) for rows in parts]
        return waiting if self._queue is None else [self._queue, *waiting]

    def save(self) -> list[dict[str, Any]]:
        return [asdict(rows) for rows in self._all()]

    def restore(self, saved: list[dict[str, Any]]) -> None:
        self._refile([Rows(**rows) for rows in saved])


def _part(rows: Rows, part: slice) -> Rows:
    return Rows(rows.key[part], rows.time[part], rows.stats[part])


def _in_turns(parts: list[Rows], family: Family, step_s: float) -> Rows:
    """Every group's first step, then every group's second, and so on."""
    rows = _merged(parts, family, step_s)
    turn = ranks(rows.key)
    return rows.take(np.argsort(turn, kind="stable")) if turn.any() else rows


def _merged(parts: list[Rows], family: Family, step_s: float) -> Rows:
    """One row for each group and step, in that order."""
    key, time, stats = (np.concatenate([getattr(rows, name) for rows in parts]) for name in ("key", "time", "stats"))
    place, steps = number_integers(np.rint(time / step_s).astype(np.int64))
    row, key, place = number_pairs(key, place, max(1, len(steps)))
    return Rows(key, steps[place] * step_s, family.pool(stats, row, len(key)))
