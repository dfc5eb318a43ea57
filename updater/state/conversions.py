"""Conversions by user and time, for asking whether a user has one in a given window."""

from typing import Any

import numpy as np

from updater.arrays.grouping import earliest, latest
from updater.arrays.keys import MIXERS, KeyList
from updater.arrays.table import Table
from updater.arrays.types import Array, Flags, Floats
from updater.jobs import Job

ALL_TIME = np.iinfo(np.int64).min  # the number of the cell that holds every conversion of a user


class Conversions:
    """Time is cut into cells, and a user's cell keeps only its earliest and latest conversion.

    A window that is no shorter than a cell reaches an end of each cell that it touches. So those two times tell whether
    it holds a conversion. A user who converts a million times thus takes no more room than one who does so once a cell.
    A user is a 64-bit digest.
    """

    def __init__(self, cell_s: float) -> None:
        self._start_empty(cell_s)

    def _start_empty(self, cell_s: float) -> None:
        self.cell_s = cell_s
        self._cells = Table(0, user=np.uint64, earliest=float, latest=float, arrived=float)
        self._cells.seal()

    def __len__(self) -> int:
        return len(self._cells)

    def add(self, users: Array, times: Floats, arrived: Floats | float) -> None:
        cells = self._cells
        for number in (self._cell_of(times), np.full(len(times), ALL_TIME)):
            names, first, group = np.unique(_names(users, number), return_index=True, return_inverse=True)
            known = len(cells)
            rows = cells.add(KeyList.of_words(names))
            is_new = rows >= known
            cells.put("user", rows, users[first])
            for name, pick, found in (
                ("earliest", np.minimum, earliest(times, group, len(rows))),
                ("latest", np.maximum, latest(times, group, len(rows))),
                ("arrived", np.maximum, latest(arrived, group, len(rows))),
            ):
                cells.put(name, rows, np.where(is_new, found, pick(cells[name][rows], found)))

    def in_window(self, users: Array, starts: Floats, ends: Floats) -> Flags:
        """Whether each user has a conversion from their start to their end."""
        found = np.zeros(len(users), bool)
        first = self._cell_of(starts)
        for later in range((self._cell_of(ends) - first).max(initial=-1) + 1):
            times = self._read(users, first + later)
            found |= ((starts <= times) & (times <= ends)).any(axis=0)
        return found

    def before(self, users: Array, times: Floats) -> Flags:
        return self._read(users, np.full(len(users), ALL_TIME))[0] < times

    def drop_arrived_before(self, time: float) -> None:
        if not (is_kept := self._cells["arrived"] >= time).all():
            self._cells.keep(np.flatnonzero(is_kept))

    def _cell_of(self, times: Floats) -> Array:
        return np.floor(times / self.cell_s).astype(np.int64)

    def _read(self, users: Array, cell: Array) -> Floats:
        """The earliest times and the latest; NaN where the user has no conversion in that cell."""
        rows = self._cells.find(KeyList.of_words(_names(users, cell)))
        found = np.full((2, len(rows)), np.nan)
        found[:, rows >= 0] = [self._cells[column][rows[rows >= 0]] for column in ("earliest", "latest")]
        return found

    def recut(self, cell_s: float) -> None:
        """Move the conversions into cells of another length."""
        cells = self._cells
        self._start_empty(cell_s)
        for column in ("earliest", "latest"):
            self.add(cells["user"], cells[column], cells["arrived"])

    def make_room(self) -> Job[None]:
        return self._cells.make_room()

    def save(self) -> dict[str, Any]:
        return {"cell_s": self.cell_s, "cells": self._cells.save()}

    def restore(self, saved: dict[str, Any]) -> None:
        """From cells of any length or, as an older state has them, from the conversions themselves."""
        if "cells" not in saved:
            self.add(saved["users"], saved["times"], saved["arrived"])
            return
        self._cells.restore(saved["cells"])
        if saved["cell_s"] != self.cell_s:
            self.recut(self.cell_s)


def _names(users: Array, cell: Array) -> Array:
    return users ^ (cell.view(np.uint64) * MIXERS[0])
