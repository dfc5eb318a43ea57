"""Statistics by key and time, and how to merge them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from updater.arrays.grouping import number_integers, number_pairs
from updater.arrays.keys import KeyList
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.inference.sketch import number_cells

type Pool = Callable[[Floats, Ints, int], Floats]  # merges the rows of statistics that share a group

BATCH = 2**15  # the size of cells that are merged between two yields
MOST_PARTS = 100  # likewise, since each may have been read from the disk


class Cells(Struct, frozen=True):
    """A row for each key and step of time. In a histogram's sketch there is one for each `bin` too.

    Merged cells have `hashes`. Their keys are distinct and in order of hash, and their rows in order of key and time.
    """

    keys: KeyList
    key: Array
    time: Array
    stats: Array
    bin: Array | None = None
    hashes: Array | None = None

    @property
    def size(self) -> int:
        """The number of rows, where a wide one counts as several."""
        return len(self.key) * max(1, self.stats.shape[1] // 4)

    def take(self, rows: Ints) -> Cells:
        """These rows, with only the keys that they use."""
        key, used = number_integers(self.key[rows])
        bins = None if self.bin is None else self.bin[rows]
        hashes = None if self.hashes is None else self.hashes[used]
        return Cells(self.keys.take(used), key, self.time[rows], self.stats[rows], bins, hashes)

    def only(self, is_kept: Flags) -> Cells:
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def of_keys(self, first: int, end: int) -> Cells:
        """A run of the keys of merged cells."""
        rows = slice(*self.key.searchsorted([first, end]))
        bins = None if self.bin is None else self.bin[rows]
        hashes = None if self.hashes is None else self.hashes[first:end]
        return Cells(
            self.keys.between(first, end), self.key[rows] - first, self.time[rows], self.stats[rows], bins, hashes
        )

    def of_key(self, hash: np.uint64, seed: int) -> Cells:
        """The rows of one key of merged cells, if they have it."""
        hashes = self.keys.hashes(seed)
        return self.of_keys(int(hashes.searchsorted(hash)), int(hashes.searchsorted(hash, side="right")))

    def without_labels(self) -> Cells:
        return replace(self, keys=KeyList.of([]), key=np.zeros(len(self.key), np.intp), hashes=None)


def joined(parts: Sequence[Cells]) -> Cells:
    """One after the other, so a key may be listed several times."""
    if len(parts) == 1:
        return parts[0]
    bins = [part.bin for part in parts if part.bin is not None]
    firsts = np.cumsum([0, *(len(part.keys) for part in parts)])
    return Cells(
        keys=KeyList.joined([part.keys for part in parts]),
        key=np.concatenate([part.key + first for part, first in zip(parts, firsts, strict=False)]),
        time=np.concatenate([part.time for part in parts]),
        stats=np.concatenate([part.stats for part in parts]),
        bin=np.concatenate(bins) if bins else None,
    )


def merged(cells: Cells, pool: Pool, seed: int, step_s: float) -> Cells:
    """One row for each key and step. Keys are told apart by 64 bits of a hash whose seed no sender knows."""
    distinct, hashes, examples = _number_hashes(cells.keys.hashes(seed))
    step, steps = number_integers(np.floor(cells.time / step_s).astype(np.int64))
    group, key, step = number_pairs(distinct[cells.key], step, max(1, len(steps)))
    bins = None
    if cells.bin is not None:
        group, own, bins = number_cells(group, cells.bin)
        key = key[own]
        step = step[own]
    times = steps[step] * float(step_s)
    if len(key) == len(group):  # No two rows share a cell, so they only change places.
        rows = np.empty_like(group)
        rows[group] = np.arange(len(group))
        stats = cells.stats.take(rows, axis=0)
    else:
        stats = pool(cells.stats, group, len(key))
    return Cells(cells.keys.take(examples), key, times, stats, bins, hashes)


def _number_hashes(hashes: Array) -> tuple[Ints, Array, Ints]:
    """Each one's number, the distinct ones in rising order, and a place where each of those is.

    With their places in their low bits, they are sorted several times faster than `argsort` would. Only the rare
    neighbours that differ in no other bits are then out of order, which a stable sort mends in one pass.
    """
    low_bits = np.uint64(2 ** len(hashes).bit_length() - 1)
    packed = hashes & ~low_bits | np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    order = (packed & low_bits).view(np.int64)
    ordered = hashes.take(order)
    if (ordered[1:] < ordered[:-1]).any():
        order = order[np.argsort(ordered, kind="stable")]
        ordered = hashes.take(order)
    is_first = np.ones(len(hashes), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    numbers = np.empty(len(hashes), np.intp)
    numbers[order] = is_first.cumsum() - 1
    firsts = np.flatnonzero(is_first)
    return numbers, ordered.take(firsts), order.take(firsts)


def batches(parts: Iterable[Cells]) -> Iterator[list[Cells]]:
    """Runs of parts that are small enough to be merged between two yields."""
    batch: list[Cells] = []
    size = 0
    for part in parts:
        if batch and (size + part.size > BATCH or len(batch) == MOST_PARTS):
            yield batch
            batch = []
            size = 0
        batch.append(part)
        size += part.size
    if batch:
        yield batch


def fullest(figures: Floats, group: Ints, groups: int) -> Floats:
    """A `Pool` for figures that do not add. Each group is its row with the most data, which the first column counts."""
    order = np.argsort(figures[:, 0], kind="stable")
    chosen = np.zeros((groups, figures.shape[1]))
    chosen[group[order]] = figures[order]
    return chosen
