"""Arrays that grow without being copied, since copying 100 MB into fresh memory would pause ingest for 0.15 s.

A large array has a memory map of its own, which Linux extends by moving page tables (`mremap`). Python refuses that
while any view of the map exists, so no view is ever left dangling. Growth is therefore asked for well before it is
needed, and only an array that has been viewed all that time is copied after all.
"""

import mmap
import sys
from contextlib import suppress
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from updater.arrays.types import Array, Ints

MAPPED_BYTES = 2**20 if sys.platform == "linux" else sys.maxsize  # No other system has `mremap`.
HUGE_BYTES = 2**24  # Huge pages are quicker to fill and to read at random, but an array wastes half of one.


def zeros(shape: tuple[int, ...], kind: DTypeLike) -> Array:
    """An array that `Growing` can extend. Its rows take no memory until they are written."""
    size = prod(shape) * np.dtype(kind).itemsize
    if size < MAPPED_BYTES:
        return np.zeros(shape, kind)
    return _viewed(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), shape[1:], kind)


def taken(array: Array, rows: Ints) -> Array:
    """These rows, as an array that `Growing` can extend."""
    return array.take(rows, axis=0, out=zeros((len(rows), *array.shape[1:]), array.dtype), mode="clip")


def _viewed(memory: mmap.mmap, row_shape: tuple[int, ...], kind: DTypeLike) -> Array:
    if len(memory) >= HUGE_BYTES:
        with suppress(OSError):  # The kernel may have been built without them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, kind).reshape(-1, *row_shape)


def _map_of(array: Array) -> mmap.mmap | None:
    """The map that this array fills, if it came from `zeros`."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    memory = base.obj if isinstance(base, memoryview) else None
    return memory if isinstance(memory, mmap.mmap) and len(memory) == array.nbytes else None


class Growing:
    """Owns `array`, whose new rows are zeros. It can gain the share `headroom` while it is viewed, with no copy.

    >>> numbers = Growing(np.array([1, 2]), headroom=0.5)
    >>> numbers.reserve(3)
    >>> numbers.array
    array([1, 2, 0, 0, 0, 0])
    """

    def __init__(self, array: Array, headroom: float) -> None:
        self.array = array
        self._headroom = headroom

    def reserve(self, rows: int) -> None:
        if rows * (1 + self._headroom) <= len(self.array):
            return
        capacity = int(rows * (1 + 2 * self._headroom))
        if memory := _map_of(self.array):
            self._remap(memory, capacity)
        if rows > len(self.array):
            larger = zeros((capacity, *self.array.shape[1:]), self.array.dtype)
            larger[: len(self.array)] = self.array
            self.array = larger

    def _remap(self, memory: mmap.mmap, capacity: int) -> None:
        row_shape = self.array.shape[1:]
        kind = self.array.dtype
        del self.array  # It is a view too.
        try:
            with suppress(BufferError):
                memory.resize(capacity * prod(row_shape) * kind.itemsize)
        finally:
            self.array = _viewed(memory, row_shape, kind)
