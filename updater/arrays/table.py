"""Named columns with a row for each key."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from updater.arrays.index import Index, grown
from updater.arrays.keys import KeyList
from updater.arrays.types import Array, Ints
from updater.jobs import Job, slices

TOUCHED_BYTES = 2**21  # between two yields


class Table:
    """A new row is all zeros. Row numbers hold until `keep`, which replaces `index`.

    >>> table = Table(1, hits=float, pair=(float, 2))
    >>> table.add(KeyList.of([["a", "b"]]))
    array([0, 1])
    >>> rows = table.add(KeyList.of([["c", "a"]]))
    >>> table["hits"][rows] += 1
    >>> table["hits"], table["pair"].shape
    (array([1., 0., 1.]), (3, 2))
    """

    def __init__(self, labels: int, **columns: DTypeLike) -> None:
        self.index = Index(KeyList.of([[]] * labels, size=0))
        self._columns: dict[str, Array] = {name: np.zeros(0, kind) for name, kind in columns.items()}
        self._room: dict[str, Array] = {}  # for the next copy of each column

    def __len__(self) -> int:
        return self.index.size

    def __getitem__(self, name: str) -> Array:
        """A view, good until the next `add`."""
        return self._columns[name][: len(self)]

    def __setitem__(self, name: str, column: Array) -> None:
        self._columns[name] = column

    @property
    def labels(self) -> int:
        return self.keys().labels

    @property
    def row_bytes(self) -> int:
        """Without the key itself."""
        return Index.ROW_BYTES + sum(column.itemsize * prod(column.shape[1:]) for column in self._columns.values())

    @property
    def nbytes(self) -> int:
        """Room for rows to come is untouched, and so takes no memory."""
        return len(self) * self.row_bytes + self.keys().words.nbytes

    def declare(self, name: str, kind: DTypeLike) -> None:
        """Add a column of zeros, unless it is there."""
        if name not in self._columns:
            self._columns[name] = np.zeros(len(self), kind)

    def keys(self) -> KeyList:
        return self.index.keys()

    def find(self, keys: KeyList) -> Ints:
        """The row of each key, or -1."""
        return self.index.find(keys)

    def add(self, keys: KeyList) -> Ints:
        """The rows of distinct keys, made where there are none."""
        return self._with_room(self.index.add(keys))

    def append(self, keys: KeyList) -> Ints:
        """Rows for distinct keys that are known to have none."""
        return self._with_room(self.index.append(keys))

    def _with_room(self, rows: Ints) -> Ints:
        for name, column in self._columns.items():  # one by one, so that only one is ever held twice
            self._columns[name] = grown(column, len(self))
        return rows

    def put(self, name: str, rows: Ints, values: Array) -> None:
        """Set rows of a column of two dimensions. As single items they are scattered several times faster."""
        row_type = f"V{values.itemsize * values.shape[1]}"
        self[name].view(row_type)[rows, 0] = np.ascontiguousarray(values).view(row_type)[:, 0]

    def empty(self, rows: Ints) -> None:
        for column in self._columns.values():
            column[rows] = 0

    def keep(self, rows: Ints) -> None:
        """Free all other rows, and number these from 0."""
        self.index = self.index.keeping(rows)
        self._columns = {name: column.take(rows, axis=0) for name, column in self._columns.items()}

    def rename(self, keys: KeyList) -> None:
        """Give every row a new key."""
        self.index = Index(keys)

    def make_room(self) -> Job[None]:
        """Before `save`, which cannot yield. Most of a copy's time goes into the first touch of its memory."""
        for name in [name for name in self._columns if self[name].nbytes > TOUCHED_BYTES // 4]:
            room = np.empty(self[name].nbytes * 9 // 8, np.uint8)
            for part in slices(len(room), TOUCHED_BYTES):
                room[part] = 0
                yield
            self._room[name] = room

    def save(self) -> dict[str, Any]:
        return {"index": self.index.save(), "columns": {name: _by_field(self._copy(name)) for name in self._columns}}

    def _copy(self, name: str) -> Array:
        column = self[name]
        room = self._room.pop(name, None)
        if room is None or len(room) < column.nbytes:
            room = np.empty(column.nbytes, np.uint8)
        room[: column.nbytes] = column.reshape(-1).view(np.uint8)  # numpy would copy records field by field
        return np.ndarray(column.shape, column.dtype, room)

    def restore(self, saved: dict[str, Any]) -> None:
        """A column or a field that was not saved starts as zeros, and one that is not declared is dropped."""
        self.index = Index.restore(saved["index"])
        for name, declared in self._columns.items():
            stored = saved["columns"].get(name, {})
            if isinstance(stored, np.ndarray):
                self._columns[name] = stored
            else:
                self._columns[name] = grown(declared[:0], len(self))
                _fill(self._columns[name], stored)


def _by_field(column: Array) -> Any:
    """A structured column is saved as a map of its fields, so that its layout can change."""
    return {name: _by_field(column[name]) for name in column.dtype.names} if column.dtype.names else column


def _fill(column: Array, fields: dict[str, Any]) -> None:
    for name in fields.keys() & (column.dtype.names or ()):
        if isinstance(fields[name], dict):
            _fill(column[name], fields[name])
        else:
            column[name] = fields[name]
