"""Named columns with a row for each key."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from updater.arrays.column import Column, scatter
from updater.arrays.growing import taken, zeros
from updater.arrays.index import Index
from updater.arrays.keys import KeyList
from updater.arrays.types import Array, Flags, Ints
from updater.jobs import SLICE_KEYS, Job

SWEPT_BYTES = 2**22  # between two yields


class Moves(NamedTuple):
    """What a sweep did to a table of `size` rows."""

    old_rows: Ints  # of each new one
    size: int

    def new_rows(self) -> Ints:
        """Of each old one, or -1. There is a last entry for the row -1."""
        found = np.full(self.size + 1, -1, np.int32)
        found[self.old_rows] = np.arange(len(self.old_rows), dtype=np.int32)
        return found


class Table:
    """A new row is all zeros. Row numbers hold until `keep` or `sweep`, which replace `index`.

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
        self._columns = {name: Column(np.zeros(0, kind)) for name, kind in columns.items()}
        self._written: list[Ints] | None = None  # during a sweep, the rows changed since its last step

    def __len__(self) -> int:
        return self.index.size

    def __getitem__(self, name: str) -> Array:
        """A view, good until the next `add`. That of a sealed column is read-only."""
        return self._columns[name].view(self.index.size)

    def __setitem__(self, name: str, column: Array) -> None:
        self._written = None
        self._columns.setdefault(name, Column(column)).replace(column)

    @property
    def labels(self) -> int:
        return self.keys().labels

    @property
    def row_bytes(self) -> int:
        """Without the key itself."""
        return Index.ROW_BYTES + sum(column.row_bytes for column in self._columns.values())

    @property
    def nbytes(self) -> int:
        """Room for rows to come is untouched, and so takes no memory."""
        return len(self) * self.row_bytes + self.keys().words.nbytes

    def declare(self, name: str, kind: DTypeLike) -> None:
        """Add a column of zeros, unless it is there."""
        if name not in self._columns:
            self._written = None
            row = np.dtype(kind)
            self._columns[name] = Column(zeros((len(self), *row.shape), row.base))

    def seal(self, *names: str) -> None:
        """These columns, or all, are then changed only by `put` and `writing`, so that `save` need not copy them."""
        for name in names or self._columns:
            self._columns[name].is_sealed = True

    def keys(self) -> KeyList:
        return self.index.keys()

    def find(self, keys: KeyList) -> Ints:
        """The row of each key, or -1."""
        return self.index.find(keys)

    def add(self, keys: KeyList) -> Ints:
        """The rows of distinct keys, made where there are none."""
        known = len(self)
        rows = self.index.add(keys)
        if len(self) > known:
            self._reserve()
        return rows

    def append(self, keys: KeyList) -> Ints:
        """Rows for distinct keys that are known to have none."""
        rows = self.index.append(keys)
        self._reserve()
        return rows

    def _reserve(self) -> None:
        for column in self._columns.values():
            column.reserve(self.index.size)

    def writing(self, name: str, rows: Ints) -> AbstractContextManager[Array]:
        """A view through which these rows, and no others, may be changed."""
        if self._written is not None:
            self._written.append(rows)
        return self._columns[name].writing(rows, self.index.size)

    def put(self, name: str, rows: Ints, values: Array | float) -> None:
        with self.writing(name, rows) as column:
            scatter(column, rows, values)

    def empty(self, rows: Ints) -> None:
        for name in self._columns:
            self.put(name, rows, 0)

    def keep(self, rows: Ints) -> None:
        """Free all other rows, and number these from 0. They are in rising order."""
        for column in self._columns.values():
            column.replace(taken(column.view(len(self)), rows))
        self.index = self.index.keeping(rows)

    def sweep(self, is_kept: Callable[[slice], Flags]) -> Job[Moves | None]:
        """As `keep`, a slice at a time, while the table stays in use.

        They are moved to another table, which takes over in the last step. One that is wanted again after its turn
        loses its place in the order. If columns are replaced or declared meanwhile, nothing is freed.
        """
        swept = Table(self.labels, was=np.intp)
        swept._columns |= {name: Column(it.view(0).copy(), it.is_sealed) for name, it in self._columns.items()}
        written = self._written = []
        done = 0
        while True:
            part = slice(done, min(done + max(1, min(SLICE_KEYS, SWEPT_BYTES // self.row_bytes)), len(self)))
            changed = np.unique(np.concatenate([np.zeros(0, np.intp), *written]))
            written.clear()
            self._move(np.concatenate([changed[changed < done], done + np.flatnonzero(is_kept(part))]), swept)
            if (done := part.stop) == len(self):
                break
            try:
                yield
            except GeneratorExit:
                self._written = None
                raise
            if self._written is not written:
                return None
        if unsealed := [name for name, column in self._columns.items() if not column.is_sealed]:
            is_missing = np.array(is_kept(slice(None)))
            is_missing[swept["was"]] = False
            self._move(np.flatnonzero(is_missing), swept)
            for name in unsealed:
                self[name].take(swept["was"], axis=0, out=swept[name], mode="clip")
        moves = Moves(swept._columns.pop("was").view(len(swept)), len(self))
        self.index = swept.index
        self._columns = swept._columns
        self._written = None
        return moves

    def _move(self, rows: Ints, other: Table) -> None:
        places = other.add(self.keys().take(rows))
        other.put("was", places, rows)
        for name in self._columns:
            other.put(name, places, self[name].take(rows, axis=0))

    def rename(self, keys: KeyList) -> None:
        """Give every row a new key."""
        self.index = Index(keys)

    def make_room(self) -> Job[None]:
        """Before `save`, which cannot yield."""
        for column in list(self._columns.values()):
            yield from column.make_room(len(self))

    def save(self) -> dict[str, Any]:
        columns = {name: _by_field(column.take_copy(len(self))) for name, column in self._columns.items()}
        return {"index": self.index.save(), "columns": columns}

    def restore(self, saved: dict[str, Any]) -> None:
        """A column or a field that was not saved starts as zeros, and one that is not declared is dropped."""
        self.index = Index.restore(saved["index"])
        for name, column in self._columns.items():
            stored = saved["columns"].get(name, {})
            if not isinstance(stored, np.ndarray):
                declared = column.view(0)
                fields, stored = stored, zeros((len(self), *declared.shape[1:]), declared.dtype)
                _fill(stored, fields)
            column.replace(stored)


def _by_field(column: Array) -> Any:
    """A structured column is saved as a map of its fields, so that its layout can change."""
    return {name: _by_field(column[name]) for name in column.dtype.names} if column.dtype.names else column


def _fill(column: Array, fields: dict[str, Any]) -> None:
    for name in fields.keys() & (column.dtype.names or ()):
        if isinstance(fields[name], dict):
            _fill(column[name], fields[name])
        else:
            column[name] = fields[name]
