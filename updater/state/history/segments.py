"""What the state knows of the cells that are on disk."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from updater.arrays.types import Array
from updater.config.settings import Where


class Blocks(Struct, frozen=True):
    """Merged cells, cut by key into blocks that can each be read alone."""

    ids: list[int] = []
    first_hashes: list[int] = []

    def holding(self, hashes: Array | None) -> list[int]:
        """The ids of the blocks in which these keys would be, or of all."""
        if hashes is None:
            return self.ids
        places = np.array(self.first_hashes, np.uint64).searchsorted(hashes, side="right") - 1
        return [self.ids[place] for place in set(places.tolist()) if place >= 0]


class Segment(Struct, frozen=True, kw_only=True):
    """Cells of one slot of time. Two smaller copies spare most questions the reading of them all."""

    start: float
    end: float
    step_s: float
    earliest: float
    size: int  # as in `Cells`
    stored_bytes: int
    detail: Blocks
    totals: Blocks  # a row for each key; left empty if that would save little
    pooled: Blocks  # a row for each step
    columns: list[int] | None = None  # where each stored statistic now belongs, if categories have been added
    erased: list[Where] = []  # keys that have been reset, and are passed over until the segment is written anew

    @property
    def id(self) -> int:
        return self.detail.ids[0]

    def block_ids(self) -> Iterator[int]:
        for blocks in (self.detail, self.totals, self.pooled):
            yield from blocks.ids
