"""Number the distinct values of a column from 0, leaving no gaps."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from operator import itemgetter
from typing import Any

import numpy as np

from updater.arrays.types import Floats, Ints

# A table of every integer in the range is quicker than a sort, while it has at most so many for each one that is given,
SPARSEST = 64
WIDEST = 2**21  # and so many in all.


class Numbering:
    """Numbers values in the order in which they first appear, over any number of calls."""

    def __init__(self) -> None:
        self._numbers: defaultdict[Any, int] = defaultdict(count().__next__)

    def add(self, values: Sequence[Any]) -> Ints:
        # These are the quickest ways from a list through a dict, and from a tuple into an array.
        found = itemgetter(*values)(self._numbers) if len(values) > 1 else [self._numbers[value] for value in values]
        return np.frombuffer(bytearray(struct.pack(f"{len(found)}n", *found)), np.intp)

    def values(self) -> list[Any]:
        return list(self._numbers)


def number_values(values: Sequence[Any]) -> tuple[Ints, list[Any]]:
    """Each value's number, and the distinct values in order of appearance.

    >>> number_values(["b", "a", "b"])
    (array([0, 1, 0]), ['b', 'a'])
    """
    numbering = Numbering()
    return numbering.add(values), numbering.values()


def number_integers(integers: Ints) -> tuple[Ints, Ints]:
    """Each integer's number, and the distinct integers in rising order."""
    if not len(integers):
        return np.zeros(0, np.intp), integers
    low, high = int(integers.min()), int(integers.max())
    if high - low > max(4 * len(integers), min(SPARSEST * len(integers), WIDEST)) + 1024 or high >= 2**63:
        distinct, numbers = np.unique(integers, return_inverse=True)
        return numbers, distinct
    numbers = integers.astype(np.intp, copy=False)
    numbers = numbers - low if low else numbers
    used = np.zeros(high - low + 1, bool)
    used[numbers] = True
    places = np.flatnonzero(used)
    if len(places) < len(used):
        table = np.empty(len(used), np.int32)  # Only the places in use are ever touched.
        table[places] = np.arange(len(places))
        numbers = table.take(numbers).astype(np.intp)
    return numbers, places + low


def number_pairs(left: Ints, right: Ints, rights: int) -> tuple[Ints, Ints, Ints]:
    """Each pair's number, and both halves of the distinct pairs. `right` is from 0 to below `rights`."""
    numbers, pairs = number_integers(left.astype(np.int64, copy=False) * rights + right)
    return numbers, pairs // rights, pairs % rights


def by_shard(rows: Ints, shard_rows: int) -> list[tuple[int, Ints | None]]:
    """Each run of `shard_rows` numbers that has some of these, and where they are. None stands for all of them.

    >>> by_shard(np.array([25, 3, 21]), 10), by_shard(np.array([25, 21]), 10)
    ([(0, array([1])), (2, array([0, 2]))], [(2, None)])
    """
    if not len(rows):
        return []
    last = int(rows.max()) // shard_rows
    if not last or int(rows.min()) // shard_rows == last:
        return [(last, None)]
    shards = (rows // shard_rows).astype(np.uint16)  # which are sorted by counting
    places = np.split(np.argsort(shards, kind="stable"), np.bincount(shards).cumsum()[:-1])
    return [(shard, own) for shard, own in enumerate(places) if len(own)]


def latest(times: Floats | float, group: Ints, groups: int) -> Floats:
    """The greatest time in each group."""
    if not isinstance(times, np.ndarray):
        return np.full(groups, times)
    greatest = np.full(groups, -np.inf)
    np.maximum.at(greatest, group, times)
    return greatest


def earliest(times: Floats, group: Ints, groups: int) -> Floats:
    return -latest(-times, group, groups)


def ranks(groups: Ints) -> Ints:
    """How many earlier entries are of the same group.

    >>> ranks(np.array([7, 2, 7, 7, 2]))
    array([0, 0, 1, 2, 1])
    """
    order = np.argsort(groups, kind="stable")
    found = np.empty(len(groups), np.intp)
    found[order] = np.arange(len(groups)) - groups[order].searchsorted(groups[order])
    return found
