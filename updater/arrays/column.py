"""One column of a table, and the copy of it that a checkpoint is written from.

That copy must be of one moment. Its memory is touched beforehand, which leaves a pause of 0.2 ms a MB. A column that
may be large is therefore sealed: it is written only through `writing`, so the copy can be made a little at a time and
kept up to date, and then there is no pause at all.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

import numpy as np

from updater.arrays.growing import Growing, zeros
from updater.arrays.types import Array, Ints
from updater.jobs import Job, slices

COPIED_BYTES = 2**21  # between two yields
WORTH_ROOM_BYTES = 2**14
HEADROOM = 0.25


class Column:
    """Has room for more rows than its table has, so each method is told the table's `size`."""

    def __init__(self, array: Array, sealed: bool = False) -> None:
        self.is_sealed = sealed
        self.replace(array)

    def replace(self, array: Array) -> None:
        self._rows = Growing(np.ascontiguousarray(array), HEADROOM)
        self.row_bytes: int = array.itemsize * prod(array.shape[1:])
        self._copy: Growing | None = None
        self._uncopied = range(0)

    def view(self, size: int) -> Array:
        view = self._rows.array[:size]
        if self.is_sealed:
            view.setflags(write=False)
        return view

    def reserve(self, size: int) -> None:
        self._rows.reserve(size)
        if self._copy:
            self._copy.reserve(size)

    @contextmanager
    def writing(self, rows: Ints, size: int) -> Iterator[Array]:
        yield self._rows.array[:size]
        if self._copy and self.is_sealed:
            rows = rows[(rows < self._uncopied.start) | (rows >= self._uncopied.stop)]
            _items(self._copy.array)[rows] = _items(self._rows.array)[rows]

    def make_room(self, size: int) -> Job[None]:
        if self._copy or size * self.row_bytes < WORTH_ROOM_BYTES:
            return
        copy = self._begin_copy(size)
        for part in slices(size, max(1, COPIED_BYTES // self.row_bytes)):
            self._copy_rows(copy, part)
            self._uncopied = range(part.stop, size)
            yield
            if self._copy is not copy:
                return

    def take_copy(self, size: int) -> Array:
        if not self._copy and size * self.row_bytes < WORTH_ROOM_BYTES:
            return self._rows.array[:size].copy()
        copy = self._copy or self._begin_copy(size)
        self._copy_rows(copy, slice(self._uncopied.start, self._uncopied.stop) if self.is_sealed else slice(size))
        self._copy = None
        return copy.array[:size]

    def _begin_copy(self, size: int) -> Growing:
        self._copy = Growing(zeros((size, *self._rows.array.shape[1:]), self._rows.array.dtype), HEADROOM)
        self._uncopied = range(size)
        return self._copy

    def _copy_rows(self, copy: Growing, part: slice) -> None:
        _items(copy.array)[part] = _items(self._rows.array)[part]


def _items(array: Array) -> Array:
    """Each row as one item, which numpy moves several times faster than it moves a row's numbers or fields."""
    if (array.ndim == 1 and not array.dtype.names) or not array.size:
        return array
    return array.reshape(len(array), -1).view(f"V{array.nbytes // len(array)}")[:, 0]


def scatter(column: Array, rows: Ints, values: Array | float) -> None:
    if isinstance(values, np.ndarray) and values.shape == (len(rows), *column.shape[1:]) and len(rows):
        _items(column)[rows] = _items(np.ascontiguousarray(values, column.dtype))
    else:
        column[rows] = values
