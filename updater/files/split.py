"""A shortcut through CSV, many times faster than the csv module, which remains the authority.

It takes any block whose quotes stand only where RFC 4180 puts them, and gives up on others.
It never gives an answer that the csv module would not.
"""

import csv
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from updater.core.columns import Coded
from updater.core.equal import Groups
from updater.files.cells import QUOTE, Cells
from updater.inference.arrays import Flags, Ints

_LINE_FEED = ord("\n")


@dataclass
class Rows:
    """The rows of a block. Those that have the right width are whole."""

    starts: Ints  # the byte at which each row starts, and then the length of the block
    lines: Ints  # likewise the line, from 0
    whole: Flags
    columns: dict[int, Coded]  # of the whole rows, by position
    equal: Groups | None  # those that are equal in all these columns, if that came to light


def split(
    data: bytes, separator: str, width: int, positions: Collection[int], measured: Collection[int] = ()
) -> Rows | None:
    """A `measured` column may list equal cells more than once.

    >>> rows = split(b'a,1\\nshort\\n"b\\nc",\\n', ",", 2, [0])
    >>> rows.lines.tolist(), rows.whole.tolist(), list(rows.columns[0].values)
    ([0, 1, 2, 4], [True, False, True], ['a', 'b\\nc'])
    """
    text = np.frombuffer(data, np.uint8)
    if text.min() == 0:  # unlike `in`, this lets other threads run
        return None
    cells = Cells(data)
    is_end = text == _LINE_FEED
    count = np.count_nonzero(is_end)
    is_end |= text == ord(separator)
    ends = _outside_quotes(text, is_end) if cells.has_quotes else np.flatnonzero(is_end)
    if ends is None:
        return None
    starts = np.concatenate([[-1], ends[width - 1 :: width]])
    if len(ends) == count * width and (text.take(starts) == _LINE_FEED).all():  # each line is one whole row
        starts += 1
        lines, whole, firsts = np.arange(count + 1), np.ones(count, bool), starts[:-1]
    else:
        lasts = np.flatnonzero(text.take(ends) == _LINE_FEED)
        widths, starts = np.diff(lasts, prepend=-1), np.concatenate([[0], ends[lasts] + 1])
        whole = widths == width
        if not whole.any() or np.diff(starts).max() > csv.field_size_limit():  # such a row may be a stray quote's work
            return None
        lines = np.arange(count + 1) if len(lasts) == count else np.flatnonzero(text == _LINE_FEED).searchsorted(starts)
        ends, firsts = ends[whole.repeat(widths)], starts[:-1][whole]
    ends = ends.reshape(-1, width)
    columns: dict[int, Coded] = {}
    for run in _runs(positions):
        begins = ends[:, run.start - 1] + 1 if run.start else firsts
        found, equal = cells.columns(begins, ends[:, run.start : run.stop], [at in measured for at in run])
        columns.update(zip(run, found, strict=True))
    return Rows(starts, lines, whole, columns, equal if len(run) == len(columns) else None)


def _outside_quotes(text: NDArray[np.uint8], is_end: Flags) -> Ints | None:
    """Where cells end, if every quote opens a cell, closes one or is doubled."""
    is_quote = text == QUOTE
    inside = _after_odd_count(is_quote)
    bare = ~(inside | is_quote | is_end)
    if inside[-1] or (bare[:-1] & is_quote[1:]).any() or (is_quote[:-1] & bare[1:]).any():
        return None
    return np.flatnonzero(is_end & ~inside)


def _after_odd_count(flags: Flags) -> Flags:
    """As `np.logical_xor.accumulate`, but 64 flags at a time."""
    packed = np.packbits(flags, bitorder="little")
    words = np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<i8")
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << shift
    words[1:] ^= np.bitwise_xor.accumulate(words[:-1] >> 63)  # all ones where the words before hold an odd count
    return np.unpackbits(words.view(np.uint8), count=len(flags), bitorder="little").view(bool)


def _runs(positions: Collection[int]) -> Iterator[range]:
    """
    >>> list(_runs([4, 0, 3]))
    [range(0, 1), range(3, 5)]
    """
    starts = sorted({at for at in positions if at - 1 not in positions})
    stops = sorted({at + 1 for at in positions if at + 1 not in positions})
    return map(range, starts, stops, strict=True)
