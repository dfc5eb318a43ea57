"""The jobs that move recent cells to disk, merge and coarsen what is there, and drop the oldest."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from updater.jobs import Job
from updater.state.history import tiers
from updater.state.history.blocks import Library
from updater.state.history.cells import BATCH, Cells, batches
from updater.state.history.history import History, Part
from updater.state.history.past import Past
from updater.state.history.segments import Segment
from updater.state.history.shelf import Shelf
from updater.state.log import WriteError
from updater.state.records import Shelve

if TYPE_CHECKING:
    from updater.state.node import Node

log = logging.getLogger("updater")

MOST_RECENT = 2**19  # the size of the recent cells of all histories together: some 30 MB
FEWEST_WRITTEN = 1024  # the size of the cells that a busy history writes at a time, however many histories there are
MOST_LOOSE_PARTS = 32
WRITE_EVERY_S = 3600.0
TIDY_EVERY_S = 10.0
MERGED_AT_ONCE = 64  # segments of a slot that is still filling


class Archive:
    """Both jobs may run side by side. While the owner has a `failure`, an uncommitted record may yet take effect."""

    def __init__(self, past: Past, shelf: Shelf, owner: Node) -> None:
        self.past = past
        self.library = Library(shelf)
        self.most_bytes = math.inf
        self._owner = owner
        self._tidied = self._failed = -math.inf
        self._written: float | None = None

    @property
    def recent_size(self) -> int:
        return sum(map(attrgetter("recent_size"), self.past.histories.values()))

    @property
    def is_behind(self) -> bool:
        """Whether cells come faster than they are written, so that the jobs need more of the thread."""
        return self.recent_size > 2 * MOST_RECENT

    def _must_wait(self, now: float) -> bool:
        """A record that is yet to be applied must not have its cells written again, or its blocks freed."""
        return bool(self._owner.failure) or abs(now - self._failed) < TIDY_EVERY_S

    def write(self, now: float) -> Job[None]:
        """Keep the recent cells few."""
        if self._must_wait(now):
            return
        self._written = now if self._written is None else self._written
        is_time = abs(now - self._written) >= WRITE_EVERY_S
        self._written = now if is_time else self._written
        busy = {name: history for name, history in self.past.histories.items() if history.recent}
        enough = min(BATCH // 2, max(FEWEST_WRITTEN, MOST_RECENT // (2 * len(busy) + 1)))
        with self._changing(now) as changes:
            for name, history in busy.items():
                if is_time or len(history.recent) > MOST_LOOSE_PARTS or history.recent_size > 2 * enough:
                    yield from self._write_recent(name, history, 0 if is_time else enough, now, changes)

    def _write_recent(self, name: str, history: History, enough: int, now: float, changes: Changes) -> Job[None]:
        """Merge the parts that are there now and, unless that leaves few cells, write them and free their memory."""
        edits = history.edits
        last = history.serial
        through = 0
        while history.edits == edits and (part := (yield from _merge_next(history, through, last))):
            if part.serial == last and part.cells.size <= enough:
                return
            added = yield from self._segments(history, part.cells, now, changes)
            through = part.serial
            changes.add(history, edits, Shelve(time=now, name=name, added=added, through=through))
            if self.is_behind:
                changes.commit()

    def _segments(self, history: History, cells: Cells, now: float, changes: Changes) -> Job[list[Segment]]:
        """One for each slot that these merged cells reach into."""
        segments = []
        starts, ends, steps = tiers.slots(cells.time, now)
        for row in np.unique(starts, return_index=True)[1]:
            own = cells.only(starts == starts[row])
            own = own if steps[row] == tiers.FINEST_S else history.merged([own], steps[row])
            new = yield from self.library.write(history, [own], *map(float, (starts[row], ends[row], steps[row])))
            changes.held += new
            segments += new
        return segments

    def tidy(self, now: float) -> Job[None]:
        """Keep the segments few, and within their bounds."""
        if abs(now - self._tidied) < TIDY_EVERY_S or self._must_wait(now):
            return
        self._tidied = now
        yield from self._trim(now)
        for name, history in list(self.past.histories.items()):
            for slot, segments in _due_for_merging(history, now):
                with self._changing(now) as changes:
                    edits = history.edits
                    if self.past.histories.get(name) is not history or any(
                        it not in history.segments for it in segments
                    ):
                        continue
                    runs = self.library.in_order(history, segments, slot[2])
                    changes.held += segments
                    added = yield from self.library.write(history, runs, *slot)
                    dropped = [segment.id for segment in segments]
                    changes.add(history, edits, Shelve(time=now, name=name, added=added, dropped=dropped))
                yield from self._trim(now)

    def _trim(self, now: float) -> Job[None]:
        """Drop what is past its history's length, then the oldest of all until the rest fits, and free their blocks."""
        histories = self.past.histories
        kept_from: dict[str, float] = {}
        kept = []
        for name, history in histories.items():
            horizon = history.horizon(now) if history.segments else -math.inf
            for segment in history.segments:
                if segment.end <= horizon:
                    kept_from[name] = horizon
                else:
                    kept.append((segment.end, name, segment.stored_bytes))
        excess = sum(stored_bytes for _, _, stored_bytes in kept) - self.most_bytes
        for end, name, stored_bytes in sorted(kept) if excess > 0 else ():
            kept_from |= dict.fromkeys(self.past.read_with(name), end)
            if (excess := excess - stored_bytes) <= 0:
                break
        with self._changing(now) as changes:
            for name, start in kept_from.items():
                changes.add(histories[name], histories[name].edits, Shelve(time=now, name=name, kept_from=start))
        if not self._owner.failure:
            with self._changing(now):
                yield from self.library.free_all_but(it for history in histories.values() for it in history.segments)

    @contextmanager
    def _changing(self, now: float) -> Iterator[Changes]:
        """Commits in the end what has been added. If a block cannot be written, the jobs rest a while."""
        try:
            with self.library.holding([]) as held:
                changes = Changes(self.past, self._owner, held)
                yield changes
                changes.commit()
        except WriteError as error:
            self._failed = now
            log.warning("could not write the history (%s); the log still holds everything", error)


class Changes:
    """Records on their way to a commit. The segments that are `held` keep their blocks until then."""

    def __init__(self, past: Past, owner: Node, held: list[Segment]) -> None:
        self.held = held
        self._records: list[tuple[History, int, Shelve]] = []
        self._past = past
        self._owner = owner

    def add(self, history: History, edits: int, record: Shelve) -> None:
        """`edits` are the history's when the work on this record began."""
        self._records.append((history, edits, record))

    def commit(self) -> None:
        if self._records and self._owner.settle():
            self._owner.change(*self._still_valid())
            self._records = []

    def _still_valid(self) -> list[Shelve]:
        """Those whose history has not been reset or edited in the meantime."""
        return [
            record
            for history, edits, record in self._records
            if self._past.histories.get(record.name) is history and history.edits == edits
        ]


def _merge_next(history: History, after: int, last: int) -> Job[Part | None]:
    """The first part after one serial, merged with those up to the `last` while they fit. That changes no answer."""
    while waiting := [part for part in history.recent if after < part.serial <= last]:
        batch = next(batches(part.cells for part in waiting))
        if len(batch) == 1 and batch[0].hashes is not None:
            return waiting[0]
        serial = waiting[len(batch) - 1].serial
        earlier = [part for part in history.recent if part.serial <= after]
        later = [part for part in history.recent if part.serial > serial]
        history.set_recent([*earlier, Part(serial, history.merged(batch)), *later])
        yield
    return None


def _due_for_merging(history: History, now: float) -> Iterator[tuple[tuple[float, float, float], list[Segment]]]:
    """Slots, as their start, end and step, and those of their segments that should become one."""
    if not history.segments:
        return
    by_slot = defaultdict(list)
    slots = np.column_stack(tiers.slots(np.array([segment.start for segment in history.segments]), now))
    for segment, (start, end, step_s) in zip(history.segments, slots.tolist(), strict=True):
        if segment.step_s <= step_s:  # It is coarser only if the clock has been put back.
            by_slot[start, end, step_s].append(segment)
    for (start, end, step_s), segments in by_slot.items():
        if any(segment.step_s < step_s or segment.erased for segment in segments):
            yield (start, end, step_s), segments
            continue
        # A large segment is written anew only when the others add several times its size, or as much if no more come.
        fewest = 2 if end <= now else MERGED_AT_ONCE
        segments.sort(key=lambda segment: segment.size)
        total = sum(segment.size for segment in segments)
        while segments and fewest * (segments[-1].size - BATCH / 2) > total:
            total -= segments.pop().size
        if len(segments) >= fewest:
            yield (start, end, step_s), segments
