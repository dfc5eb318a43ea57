"""A long row of weights for each key of a table, of which only the pages in use take memory."""

import numpy as np

from updater.arrays.grouping import number_integers
from updater.arrays.keys import KeyList
from updater.arrays.saving import Saved
from updater.arrays.table import Table
from updater.arrays.types import Array, Floats, Ints

PAGE = 32  # weights
DROPPED_BITS = 29  # of a float64, to make a float32


class Pages(Saved):
    """The table's column `pages` says where each page of a row is. Page 0 stands for none, and is never written.

    >>> table = Table(1)
    >>> pages = Pages(table, 640)
    >>> rows = table.add(KeyList.of([["a", "b"]]))
    >>> pages.add(rows, np.array([7, 600]), np.array([1.0, 2.0]))
    >>> pages.read(rows[::-1])
    (array([0, 1]), array([600,   7]), array([2., 1.]))
    """

    saves = ("_store", "_free", "_additions")  # The rest is in the table.

    def __init__(self, table: Table, width: int) -> None:
        self._table = table
        self._per_row = width // PAGE
        table.declare("pages", (np.int32, (self._per_row,)))
        table.seal("pages")
        self._store = Table(0, weights=(np.float32, (PAGE,)))
        self._store.seal()
        self._free: Ints = np.zeros(0, np.intp)
        self._additions = 0
        self._allocate(1)

    def add(self, rows: Ints, columns: Ints, weights: Floats) -> None:
        """Each pair of a row and a column may come only once."""
        directory = self._table["pages"].reshape(-1)
        entries = rows * self._per_row + columns // PAGE
        pages = directory[entries]
        if not pages.all():
            _, missing = number_integers(entries[pages == 0])
            with self._table.writing("pages", missing // self._per_row) as column:
                column.reshape(-1)[missing] = self._allocate(len(missing))
            pages = directory[entries]
        cells = pages.astype(np.intp) * PAGE + columns % PAGE
        self._additions += 1
        with self._store.writing("weights", pages) as column:
            stored = column.reshape(-1)
            stored[cells] = _rounded(stored[cells] + weights, seed=self._additions)

    def read(self, rows: Ints) -> tuple[Ints, Ints, Floats]:
        """The weights that are not zero, in order: each one's place in `rows`, its column, and itself."""
        place, part, pages = self._in_use(rows)
        weights = self._store["weights"].take(pages, axis=0).reshape(-1)
        cells = np.flatnonzero(weights > 0)
        page = cells // PAGE
        return place[page], part[page] * PAGE + cells % PAGE, weights[cells].astype(float)

    def scale(self, rows: Ints, factors: Floats, negligible: float) -> None:
        """Multiply each of these distinct rows, and free the pages that are left with next to nothing."""
        place, part, pages = self._in_use(rows)
        scaled = self._store["weights"][pages] * factors[place, None]
        self._store.put("weights", pages, scaled)
        is_spent = scaled.sum(axis=1) < negligible
        with self._table.writing("pages", rows) as column:
            column[rows[place[is_spent]], part[is_spent]] = 0
        self._release(pages[is_spent])

    def empty(self, rows: Ints) -> None:
        self._release(self._in_use(rows)[2])
        self._table.put("pages", rows, 0)

    def _in_use(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        directory = self._table["pages"].take(rows, axis=0)
        place, part = np.nonzero(directory)
        return place, part, directory[place, part]

    def _allocate(self, count: int) -> Ints:
        reused = self._free[:count]
        self._free = self._free[count:]
        serials = np.arange(count - len(reused), dtype=np.uint64) + np.uint64(len(self._store))
        return np.concatenate([reused, self._store.append(KeyList.of_words(serials))]) if len(serials) else reused

    def _release(self, pages: Ints) -> None:
        if len(pages):
            self._store.empty(pages)
            self._free = np.concatenate([self._free, pages])


def _rounded(weights: Floats, seed: int) -> Array:
    """As float32, which halves the memory and is exact for counts up to 16 million.

    Beyond that, rounding to the nearest would drop every small addition, and a busy bin would stop growing. So it is up
    or down at random, and right on average. The seed makes a replay of the log give the same bits.
    """
    noise = np.random.default_rng(seed).integers(1 << DROPPED_BITS, size=len(weights))
    bits = (weights.view(np.int64) + noise) >> DROPPED_BITS << DROPPED_BITS
    return bits.view(float).astype(np.float32)
