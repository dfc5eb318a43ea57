"""What an alert watches: the stream's keys that `where` picks, pooled by `by`. A group lasts while any key does."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
from numpy.typing import DTypeLike

from updater.arrays.keys import KeyList, matches
from updater.arrays.saving import Saved
from updater.arrays.table import Table
from updater.arrays.types import Array, Ints
from updater.config import AlertConfig
from updater.jobs import Job
from updater.state.labels import as_tuples

type Labels = tuple[str, ...]
type Columns = Mapping[str, tuple[DTypeLike, float]]  # the type of each, and its value in a new group


class Groups(Saved):
    """A row for each group. Row numbers hold until `compact`; the row of a group that has gone is blank."""

    saves = ("_groups", "_members", "_departed")

    def __init__(
        self, config: AlertConfig, labels: Sequence[str], columns: Columns, sealed: Sequence[str] = ()
    ) -> None:
        self.by = tuple(labels if config.by is None else config.by)
        self._projection = labels, self.by, config.where
        self._blanks = {name: blank for name, (_, blank) in columns.items()}
        self._groups = Table(len(self.by), members=np.int32, **{name: kind for name, (kind, _) in columns.items()})
        for name in sealed:
            self._groups.seal(name)
        is_each_key = self.by == tuple(labels) and not config.where
        self._members = None if is_each_key else Table(len(labels), known=bool, group=np.int32)
        self._departed = 0  # keys, since the last compaction

    def __getitem__(self, name: str) -> Array:
        """A view, good until the next `join`."""
        return self._groups[name]

    def __setitem__(self, name: str, column: Array) -> None:
        self._groups[name] = column

    def put(self, name: str, rows: Ints, values: Array | float) -> None:
        self._groups.put(name, rows, values)

    def writing(self, name: str, rows: Ints) -> AbstractContextManager[Array]:
        return self._groups.writing(name, rows)

    @contextmanager
    def editing(self, name: str, rows: Ints) -> Iterator[Array]:
        """Some rows of a wide column, to be changed. Neighbours, such as all the groups, need no copy."""
        if len(rows) and (rows[1:] - rows[:-1] == 1).all():
            with self.writing(name, rows) as column:
                yield column[rows[0] : rows[-1] + 1]
        else:
            values = self[name].take(rows, axis=0)
            yield values
            self.put(name, rows, values)

    def keys(self, rows: Ints) -> KeyList:
        return self._groups.keys().take(rows)

    def labels(self, rows: Ints) -> list[Labels]:
        return as_tuples(self.keys(rows))

    def picked(self, rows: Ints, where: Mapping[str, Sequence[str]]) -> Ints:
        """Those of these groups that have the labels asked for."""
        if not where:
            return rows
        columns = dict(zip(self.by, self.keys(rows).columns(), strict=True))
        return rows[matches(columns, where, len(rows))]

    def find_all(self, labels: Sequence[Labels]) -> Ints:
        """The rows of those groups that exist."""
        rows = self._groups.find(KeyList.of([[own[at] for own in labels] for at in range(len(self.by))], len(labels)))
        rows = rows[rows >= 0]
        return rows[self["members"][rows] > 0]

    def join(self, keys: KeyList) -> Ints:
        """The group of each key, or -1 if it is left out."""
        if self._members is None:
            rows = self._open(keys)
            self["members"][rows] = 1
            return rows
        members = self._members.add(keys)
        new = np.flatnonzero(~self._members["known"][members])
        if len(new):
            group, distinct = keys.take(new).project(*self._projection)
            rows = np.append(self._open(distinct), -1)[group]
            self._members["group"][members[new]] = rows
            self._members["known"][members[new]] = True
            np.add.at(self["members"], rows[rows >= 0], np.int32(1))
        return self._members["group"][members].astype(np.intp)

    def _open(self, keys: KeyList) -> Ints:
        rows = self._groups.add(keys)
        new = rows[self["members"][rows] == 0]
        for name, blank in self._blanks.items():
            if blank:  # Zeros are there already, and take no memory while they are untouched.
                self.put(name, new, blank)
        return rows

    def leave(self, keys: KeyList) -> Ints:
        """The groups that these keys leave empty. The caller then blanks them."""
        table = self._groups if self._members is None else self._members
        rows = table.find(keys)
        rows = rows[rows >= 0]
        rows = rows[table["members" if self._members is None else "known"][rows] > 0]
        self._departed += len(rows)
        if self._members is not None:
            table["known"][rows] = False
            rows = table["group"][rows]
            rows = rows[rows >= 0]
        np.subtract.at(self["members"], rows, np.int32(1))
        return np.unique(rows[self["members"][rows] == 0])

    def blank(self, rows: Ints) -> None:
        for name, blank in self._blanks.items():
            self.put(name, rows, blank)

    def compact(self) -> Job[Ints | None]:
        """Free the rows of what has gone, if that is a third of them. Returns the new number of each old row."""
        members = self._members
        if 3 * self._departed <= len(self._groups if members is None else members):
            return None
        self._departed = 0
        if members is not None:
            yield from members.sweep(lambda part: members["known"][part])
        moves = yield from self._groups.sweep(lambda part: self["members"][part] > 0)
        if moves is None:
            return None
        renumbered = moves.new_rows()
        if members is not None:
            members["group"][:] = renumbered[np.where(members["known"], members["group"], -1)]
        return renumbered
