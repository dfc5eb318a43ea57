"""What one stream's subscribers have yet to be told, and the parts that tell them."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from updater.arrays.keys import KeyList
from updater.arrays.types import Flags
from updater.jobs import SLICE_KEYS, slices
from updater.query.selection import Selection, slice_keys
from updater.query.summary import summarise
from updater.state.stream import Stream
from updater_client.protocol import SNAPSHOT_COLUMNS

FULL_SHARE = 0.25  # of the time, at most, goes into full snapshots, since each one goes to every subscriber
DRIFT_SHARE = 0.01  # and this much, over all streams, into keys that changed only by forgetting
DRIFT_EVERY_S = 1.0
LEARNED_SHARE = 0.05  # and this much into keys that changed only because their prior did


class Snapshots:
    """Follows one stream's changes and removals from one snapshot to the next."""

    def __init__(self, stream: Stream, clock: Callable[[], float]) -> None:
        self.stream = stream
        self._clock = clock
        self.wants_full = self.must_be_full = False
        self._removed: list[KeyList] = []
        self._full_at = self._drift_at = self._learned_at = -math.inf
        self._drift_row = 0
        self._version = stream.version  # of the last delta that subscribers have been told of
        self._prior_version = stream.cohorts.version

    def remove(self, keys: KeyList) -> None:
        if keys.labels:
            self._removed.append(keys)
        else:  # the one key of a stream without labels has no name to be removed by
            self.must_be_full = True

    def is_due(self) -> bool:
        moment = time.monotonic()
        if self.must_be_full or self._removed or self._version != self.stream.version or self._has_learned(moment):
            return True
        return (self.wants_full and moment >= self._full_at) or (self.stream.drifts and moment >= self._drift_at)

    def _has_learned(self, moment: float) -> bool:
        return self._prior_version != self.stream.cohorts.version and moment >= self._learned_at

    def parts(self, drifting_streams: int) -> Iterator[dict[str, Any]]:
        """Each part is read when it is asked for, so events that come meanwhile only make it more current."""
        stream = self.stream
        table = self.stream.table
        start = time.monotonic()
        family = stream.family
        is_full = self.must_be_full or (self.wants_full and start >= self._full_at)
        changed = stream.changed_since(self._version)
        self._version = stream.version
        has_learned = self._has_learned(start)
        if has_learned or is_full:
            self._prior_version = stream.cohorts.version
            changed[:] = True
        drifted = self._include_drifted(changed) if self.stream.drifts and start >= self._drift_at else 0
        found = Selection.of(stream, np.flatnonzero(table["alive"] if is_full else changed & table["alive"]))
        removed, self._removed = [] if is_full else self._removed, []
        if is_full:
            self.wants_full = self.must_be_full = False
        none = KeyList.of([[]] * len(found.labels), size=0)
        contents = [(keys, slice(0)) for keys in removed]
        contents += [(none, part) for part in slices(len(found), _part_keys(stream))]
        if is_full and not contents:
            contents = [(none, slice(0))]
        columns = (*SNAPSHOT_COLUMNS, "quantiles") if stream.sketches else SNAPSHOT_COLUMNS
        spent = 0.0
        for number, (keys, part) in enumerate(contents, 1):
            if stream.family is not family or stream.table is not table:  # reloaded or reset; a full one is next
                return
            began = time.thread_time()
            now = self._clock()
            yield {
                "stream": stream.config.name,
                "family": stream.config.family,
                "level": stream.config.level,
                **({"categories": family.categories} if family.categories else {}),
                "time": now,
                "full": is_full,
                "part": number,
                "parts": len(contents),
                **summarise(stream, found.labels, found.read(part, now), columns),
                "removed": dict(zip(found.labels, keys.columns(), strict=True)),
            }
            spent += time.thread_time() - began  # not the clock's time: a machine that stalls has cost nothing
        if is_full:
            self._full_at = start + spent / FULL_SHARE
        if has_learned:
            self._learned_at = start + spent / LEARNED_SHARE
        if drifted:
            cost = spent * min(1, drifted / max(1, len(found)))
            self._drift_at = start + max(DRIFT_EVERY_S, cost * drifting_streams / DRIFT_SHARE)

    def _include_drifted(self, changed: Flags) -> int:
        """Take the next rows in turn, so that all of a large table are reached in time."""
        first = self._drift_row if self._drift_row < len(changed) else 0
        self._drift_row = first + min(SLICE_KEYS, 2 * slice_keys(self.stream))
        changed[first : self._drift_row] = True
        return max(1, len(changed[first : self._drift_row]))


def _part_keys(stream: Stream) -> int:
    return max(1, slice_keys(stream) * 3 // 4)
