"""Rows of a file, held as coded columns, so that work is done once for each distinct cell."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from updater.core.columns import Coded
from updater.core.equal import Groups, equal_words
from updater.core.grouping import number_integers, number_values
from updater.inference.arrays import Floats, Ints

SAMPLE_ROWS = 2048

FieldPath = tuple[str, ...]  # a column's name, or the way into nested maps
type Values = Coded | Floats  # a column that has been read for its role; numbers that hardly repeat are not coded


@dataclass
class Chunk:
    """Consecutive rows of one file. Every row is either in the columns or among the faults."""

    columns: dict[FieldPath, Coded]  # an empty cell is None; the values may be `Undecoded`
    lines: Ints  # where each row starts, from 1; for Parquet, the row's number
    faults: list[tuple[int, str]] = field(default_factory=list)  # line and reason of what is no whole row
    share: float = 1.0  # how much of the file has been read
    equal: Groups | None = None  # the rows that are equal in all the columns, if reading has found that out


def is_varied(kinds: int) -> bool:
    """Whether so many kinds among the first SAMPLE_ROWS show that cells hardly repeat, as times and measurements do."""
    return kinds > 0.99 * SAMPLE_ROWS


def coded(cells: Sequence[Hashable]) -> Coded:
    return Coded(*number_values(cells))


def mapped(column: Coded, change: Callable[[Any], Any]) -> Coded:
    return Coded(column.codes, list(map(change, column.values)))


def taken(column: Coded, rows: Ints) -> Coded:
    """These rows, with only the values that they use."""
    codes, used = number_integers(column.codes[rows])
    return Coded(codes, [column.values[code] for code in used.tolist()])


def as_coded(column: Values) -> Coded:
    return column if isinstance(column, Coded) else Coded(np.arange(len(column)), column.tolist())


def equal_cells(columns: Sequence[Coded]) -> Groups:
    """For the rows of some coded columns."""
    keys = columns[0].codes.astype(np.int64)
    if math.prod(len(column.values) for column in columns) > 4 * len(keys):
        return equal_words(np.stack([column.codes for column in columns], axis=1, dtype=np.int64))
    for codes, values in columns[1:]:
        keys *= len(values)
        keys += codes
    group, used = number_integers(keys)
    examples = np.empty(len(used), np.intp)
    examples[group] = np.arange(len(group))
    return Groups(group, examples)
