"""Segments to and from a shelf. A block is never changed, and is deleted once nothing lists it or is using it."""

from collections.abc import Iterable, Iterator, Sequence
from compression import zstd
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, count, pairwise

import numpy as np
from msgspec.structs import replace

from updater.jobs import Job, slices
from updater.state import codec
from updater.state.history.cells import BATCH, Cells, joined
from updater.state.history.history import History, cells_from
from updater.state.history.segments import Blocks, Segment
from updater.state.history.shelf import Shelf

BLOCK = 2048  # the size of the cells in one; a question about one key reads one from each segment
THIN_BLOCKS = 4  # times that, where keys have about a row each. They are then many, and writing matters more.
WORTH_TOTALS = 4  # rows for each key
DELETED_AT_ONCE = 64


class Library:
    """Reads and writes the blocks of every history, and frees them."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._in_use: dict[object, list[Segment]] = {}
        self._drafts: set[int] = set()  # blocks of segments that are still being written

    @cached_property
    def _stored(self) -> set[int]:
        return set(self._shelf.block_ids())

    @cached_property
    def _new_ids(self) -> Iterator[int]:
        return count(max(self._stored, default=0) + 1)

    @contextmanager
    def holding(self, segments: Iterable[Segment]) -> Iterator[list[Segment]]:
        """The blocks of these segments stay, and so do those of any that are added to the list."""
        holder = object()
        self._in_use[holder] = list(segments)
        try:
            yield self._in_use[holder]
        finally:
            del self._in_use[holder]

    def free_all_but(self, segments: Iterable[Segment]) -> Job[None]:
        needed = {id for segment in chain(segments, *self._in_use.values()) for id in segment.block_ids()}
        unused = sorted(self._stored - needed - self._drafts)
        for part in slices(len(unused), DELETED_AT_ONCE):
            self._shelf.delete_blocks(unused[part])
            self._stored.difference_update(unused[part])
            yield

    def read(self, history: History, segment: Segment, ids: Iterable[int]) -> Iterator[Cells]:
        for id in ids:
            cells = cells_from(codec.decode(zstd.decompress(self._shelf.block(id))))
            if segment.columns is not None:
                cells = history.widened(cells, segment.columns)
            yield history.without(cells, segment.erased)

    def in_order(self, history: History, segments: Sequence[Segment], step_s: float) -> Iterator[Cells]:
        """The cells of all these segments, merged, a range of hashes at a time."""
        cursors = [_Cursor(self.read(history, segment, segment.detail.ids), history.seed) for segment in segments]
        ranges = 1 + sum(segment.size for segment in segments) // BATCH
        for number in range(1, ranges + 1):
            last_hash = 2**64 * number // ranges - 1
            if parts := [part for cursor in cursors for part in cursor.through(last_hash)]:
                yield history.merged(parts, step_s)

    def write(
        self, history: History, runs: Iterable[Cells], start: float, end: float, step_s: float
    ) -> Job[list[Segment]]:
        """One segment, or none if there are no cells. `runs` are merged, and in order of hash."""
        detail, totals, pooled = _Cutter(), _Cutter(), _Cutter()
        by_step: list[Cells] = []
        has_totals = None
        drafts: dict[int, int] = {}  # the bytes of each block
        try:
            for cells in runs:
                if has_totals is None:
                    has_totals = len(cells.key) >= WORTH_TOTALS * len(cells.keys) and bool(history.shape.labels)
                self._put(detail, detail.add(cells), drafts)
                if has_totals:
                    self._put(totals, totals.add(history.merged([cells], end - start)), drafts)
                by_step = [history.merged([*by_step, cells.without_labels()], step_s)]
                yield
            if not detail.size:
                return []
            self._put(pooled, pooled.add(by_step[0]), drafts)
            for cutter in (detail, totals, pooled):
                self._put(cutter, cutter.rest(), drafts)
        finally:
            self._drafts -= drafts.keys()
        segment = Segment(
            start=start,
            end=end,
            step_s=step_s,
            earliest=float(by_step[0].time.min()),
            size=detail.size,
            stored_bytes=sum(drafts.values()),
            detail=detail.blocks,
            totals=totals.blocks,
            pooled=pooled.blocks,
        )
        return [segment]

    def _put(self, cutter: _Cutter, pieces: list[tuple[int, Cells]], drafts: dict[int, int]) -> None:
        blocks = []
        for first_hash, cells in pieces:
            id = next(self._new_ids)
            data = zstd.compress(codec.encode(replace(cells, hashes=None)), level=1)
            blocks.append((id, data))
            cutter.blocks.ids.append(id)
            cutter.blocks.first_hashes.append(first_hash)
            drafts[id] = len(data)
            self._drafts.add(id)
            self._stored.add(id)
        if blocks:
            self._shelf.put_blocks(blocks)


class _Cutter:
    """Cuts merged cells that come in order of hash into blocks, each of which it gives with its first hash."""

    def __init__(self) -> None:
        self.blocks = Blocks()
        self.size = 0
        self._waiting: list[Cells] = []

    def add(self, cells: Cells) -> list[tuple[int, Cells]]:
        self.size += cells.size
        self._waiting += [cells] if cells.size else []
        return self.rest() if sum(part.size for part in self._waiting) >= BLOCK else []

    def rest(self) -> list[tuple[int, Cells]]:
        if not self._waiting:
            return []
        cells = joined(self._waiting)
        hashes = np.concatenate([part.hashes for part in self._waiting if part.hashes is not None])
        self._waiting = []
        block = BLOCK * (THIN_BLOCKS if cells.size < 2 * len(hashes) else 1)
        first_rows = np.linspace(0, len(cells.key), max(1, cells.size // block), endpoint=False, dtype=int)
        cuts = [*np.unique(cells.key[first_rows]).tolist(), len(hashes)]
        return [(int(hashes[first]), cells.of_keys(first, end)) for first, end in pairwise(cuts)]


class _Cursor:
    """Reads one segment in order of hash."""

    def __init__(self, blocks: Iterator[Cells], seed: int) -> None:
        self._blocks = (replace(cells, hashes=cells.keys.hashes(seed)) for cells in blocks)
        self._block: Cells | None = None
        self._done = 0  # of the block's keys

    def through(self, last_hash: int) -> Iterator[Cells]:
        while block := self._block or next(self._blocks, None):
            assert block.hashes is not None
            end = int(block.hashes.searchsorted(np.uint64(last_hash), side="right"))
            if end > self._done:
                yield block if end - self._done == len(block.keys) else block.of_keys(self._done, end)
            if end < len(block.keys):
                self._block = block
                self._done = end
                return
            self._block = None
            self._done = 0
