"""Rows of a file, held as coded columns, so that work is done once for each distinct cell."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from updater.core.columns import Coded
from updater.core.grouping import number_integers, number_values
from updater.inference.arrays import Ints

FieldPath = tuple[str, ...]  # a column's name, or the way into nested maps

_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio: the usual multiplier for hashing


@dataclass
class Chunk:
    """Consecutive rows of one file. Every row is either in the columns or among the faults."""

    columns: dict[FieldPath, Coded]  # an empty cell is None
    lines: Ints  # where each row starts, from 1; for Parquet, the row's number
    faults: list[tuple[int, str]] = field(default_factory=list)  # line and reason of what is no whole row
    share: float = 1.0  # how much of the file has been read


def coded(cells: Sequence[Hashable]) -> Coded:
    return Coded(*number_values(cells))


def mapped(column: Coded, change: Callable[[Any], Any]) -> Coded:
    return Coded(column.codes, list(map(change, column.values)))


def taken(column: Coded, rows: Ints) -> Coded:
    """These rows, with only the values that they use."""
    codes, used = number_integers(column.codes[rows])
    return Coded(codes, [column.values[code] for code in used.tolist()])


def factorize(keys: Ints) -> tuple[Ints, Ints]:
    """Codes and distinct keys, as from `np.unique` but unsorted and several times faster.

    >>> codes, distinct = factorize(np.array([7, 10**15, 7]))
    >>> distinct[codes].tolist(), len(distinct)
    ([7, 1000000000000000, 7], 2)
    """
    bits = max(len(keys).bit_length() - 1, 1)
    hashes = keys.view(np.uint64) * _SPREAD
    hashes >>= np.uint64(64 - bits)
    slots = hashes.view(np.int64)
    table = np.zeros(1 << bits, np.int64)
    table[slots] = keys
    beaten = np.flatnonzero(table.take(slots) != keys)  # another key took their slot
    taken = table != 0
    taken[0] |= not keys.all()  # the key 0 belongs in slot 0, and looks like no key
    used = np.flatnonzero(taken)
    winners = table[used]
    table[used] = np.arange(len(used))
    codes = table.take(slots)
    others, positions = np.unique(keys[beaten], return_inverse=True)
    codes[beaten] = positions + len(used)
    return codes, np.concatenate([winners, others])


def distinct_rows(columns: Sequence[tuple[Ints, int]]) -> tuple[Ints, Ints]:
    """From the codes of each column and how many it has: each row's group, and one row of each group."""
    keys, size = columns[0]
    for codes, count in columns[1:]:
        if size * count >= 2**62:
            keys, distinct = factorize(keys)
            size = len(distinct)
        keys, size = keys * count + codes, size * count
    group, distinct = factorize(keys) if size > len(keys) else number_integers(keys)
    examples = np.empty(len(distinct), np.intp)
    examples[group] = np.arange(len(group))
    return group, examples
