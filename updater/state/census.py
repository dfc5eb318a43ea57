"""Which groups of a stream's keys still have a key, without reading every key's text each time that some expire."""

from collections.abc import Sequence

import numpy as np

from updater.arrays.keys import KeyList
from updater.arrays.table import Table
from updater.arrays.types import Flags, Ints
from updater.config.settings import Where
from updater.jobs import SLICE_KEYS, Job, finish

SEED = 1  # Under 0, the empty label's hash would be 0.


class Census:
    """The hash of each row's group, or 0 where `where` leaves it out. It is worked out from the keys, and not saved."""

    def __init__(self, table: Table, labels: Sequence[str], by: Sequence[str], where: Where) -> None:
        self._table = table
        self._picks = labels, by, where
        self._hashes = np.zeros(0, np.uint64)  # of the first rows; those after them have yet to be read

    def catch_up(self) -> Job[None]:
        while (first := len(self._hashes)) < len(self._table):
            rows = np.arange(first, min(first + SLICE_KEYS, len(self._table)))
            group, groups = self._table.keys().take(rows).project(*self._picks)
            hashes = np.append(groups.hashes(SEED), np.uint64(0))
            self._hashes = np.concatenate([self._hashes, hashes[group]])
            yield

    def keep(self, rows: Ints) -> None:
        """The table has kept only these rows."""
        is_read = np.logical_and.accumulate(rows < len(self._hashes))
        self._hashes = self._hashes[rows[is_read]]

    def has(self, groups: KeyList) -> Flags:
        finish(self.catch_up())
        present = np.sort(self._hashes[self._table["alive"]])
        asked = groups.hashes(SEED)
        return np.searchsorted(present, asked, side="right") > np.searchsorted(present, asked)
