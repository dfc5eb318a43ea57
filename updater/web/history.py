"""Figures over time, each track thinned to a fixed length: the older a stretch, the fewer points it keeps.

Tracks are stored beside the state in a few shards, one at a time and at a bounded rate. Nothing is promised of them:
a crash loses their last seconds or minutes, and while the disk is full they are only kept in memory.
"""

import time
import zlib
from array import array
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from updater import limits
from updater.arrays.types import Floats, Ints
from updater.state.log import WriteError
from updater.store import Store

Name = tuple[str, ...]
SHARDS = 16
SAVED_BYTES_A_SECOND = 50_000
TRACK_CELLS = 64_000  # a track of very many categories has fewer points


class Track:
    """Rows of a time and `width` figures."""

    def __init__(self, name: Name, width: int, data: bytes = b"", viewed: float = 0.0) -> None:
        self.shard = zlib.crc32("\0".join(name).encode()) % SHARDS
        self.width = width
        self.viewed = viewed
        self._cells = array("d", data)
        points = limits.HISTORY_POINTS - self.shard  # so that tracks which began together are not all thinned at once
        self._most = (width + 1) * min(points, max(16, TRACK_CELLS // width))
        self.last: list[float] = self._cells[-width:].tolist()
        self._is_flat = False

    def add(self, now: float, figures: list[float]) -> bool:
        """Whether the figures have changed. While they do not, the last point only moves along."""
        cells = self._cells
        step = self.width + 1
        is_flat = figures == self.last
        while cells and cells[-step] >= now:  # the clock has been put back
            del cells[-step:]
            self._is_flat = False
        if is_flat and self._is_flat:
            cells[-step] = now
            return False
        if len(cells) >= self._most:
            rows = self.rows()
            self._cells = cells = array("d", rows[thinned(rows[:, 0], len(rows) * 3 // 4)].tobytes())
        cells.append(now)
        cells.extend(figures)
        self.last = figures
        self._is_flat = is_flat
        return not is_flat

    def rows(self) -> Floats:
        return np.array(self._cells).reshape(-1, self.width + 1)


def thinned(times: Floats, most: int) -> Ints:
    """Which points to keep: the first in each step of a grid whose steps double with age, and the last.

    The grid is fixed in time, so that thinning again and again wears no holes.

    >>> thinned(np.arange(64.0), 12)
    array([ 0, 32, 40, 48, 52, 56, 58, 60, 61, 62, 63])
    """
    age = times[-1] - times + 1e-3
    fineness = float(most)
    while True:
        step = 2 ** np.ceil(np.log2(age[1:] / fineness))
        kept = np.flatnonzero(np.r_[True, times[1:] // step != times[:-1] // step])
        if len(kept) <= most:
            return kept
        fineness *= 0.7


class History:
    """All tracks, by name."""

    def __init__(self, store: Store | None = None) -> None:
        self.tracks: dict[Name, Track] = {}
        self._store = store
        self._save_at = 0.0
        self._unsaved: dict[int, None] = {}  # shards, the longest waiting first
        if store:
            for shard in range(SHARDS):
                for name, *saved in store.note(f"history/{shard}") or ():
                    self.tracks[tuple(name)] = Track(tuple(name), *saved)

    def add(self, name: Name, now: float, figures: list[float]) -> None:
        track = self.track(name, len(figures))
        if track.add(now, figures):
            self._unsaved[track.shard] = None

    def track(self, name: Name, width: int) -> Track:
        if name not in self.tracks:
            self.tracks[name] = Track(name, width)
        return self.tracks[name]

    def view(self, name: Name, width: int, now: float) -> None:
        """Someone is looking at this track, so it is to be followed."""
        track = self.track(name, width)
        if not track.viewed:
            self._unsaved[track.shard] = None
        track.viewed = now

    def read(self, name: Name, since: float, now: float, present: Collection[float]) -> Floats:
        """The rows from just before `since`, and then one for the present figures."""
        rows = self.tracks[name].rows() if name in self.tracks else np.zeros((0, len(present) + 1))
        first, end = rows[:, 0].searchsorted([since, now])
        return np.vstack([rows[max(0, first - 1) : end], [now, *present]])

    def drop(self, names: Collection[Name]) -> None:
        for name in names:
            self._unsaved[self.tracks.pop(name).shard] = None

    def save_some(self) -> None:
        if self._unsaved and time.monotonic() >= self._save_at:
            size = self._save(next(iter(self._unsaved)))
            self._save_at = time.monotonic() + max(1.0, size / SAVED_BYTES_A_SECOND)

    def save_all(self) -> None:
        for shard in list(self._unsaved):
            self._save(shard)

    def _save(self, shard: int) -> int:
        assert self._store
        own = ((name, track) for name, track in self.tracks.items() if track.shard == shard)
        saved = [(name, track.width, track.rows().tobytes(), track.viewed) for name, track in own]
        with suppress(WriteError):
            self._store.keep(f"history/{shard}", saved)
            del self._unsaved[shard]
        return sum(len(data) for _, _, data, _ in saved)
