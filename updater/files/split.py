"""A shortcut through regular CSV, many times faster than the csv module, which remains the authority.

A block is regular if each line is one row of the right width, and quotes stand only where RFC 4180 puts them.
For any other block `split` gives up. It never gives an answer that the csv module would not.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from updater.core.columns import Coded
from updater.files.columns import coded, distinct_rows, factorize, mapped
from updater.inference.arrays import Flags, Ints

_QUOTE, _LINE_FEED = b'"\n'
_WORD_BYTES = 8
_SHORT_BYTES = 32  # longer cells are quicker to compare in a dict than word by word
_FIRST_BYTES = np.array([256**count - 1 for count in range(_WORD_BYTES + 1)], np.uint64).view(np.int64)


def split(data: bytes, separator: str, width: int, positions: Sequence[int]) -> list[Coded] | None:
    """The columns at these positions.

    >>> [[column.values[code] for code in column.codes] for column in split(b'a,1\\n"b,c",\\n', ",", 2, [0, 1])]
    [['a', 'b,c'], ['1', None]]
    """
    if b"\0" in data:  # words are padded with zeros
        return None
    text = np.frombuffer(data, np.uint8)
    is_end = text == _LINE_FEED
    rows = np.count_nonzero(is_end)
    is_end |= text == ord(separator)
    ends = _outside_quotes(text, is_end) if b'"' in data else np.flatnonzero(is_end)
    if ends is None or len(ends) != rows * width:
        return None
    ends = ends.reshape(rows, width)
    if (text.take(ends[:, -1]) != _LINE_FEED).any():
        return None
    data += bytes(_SHORT_BYTES)
    return [
        _column(data, ends[:, at - 1] + 1 if at else np.concatenate([[0], ends[:-1, -1] + 1]), ends[:, at])
        for at in positions
    ]


def _outside_quotes(text: NDArray[np.uint8], is_end: Flags) -> Ints | None:
    """Where cells end, if every quote opens a cell, closes one or is doubled."""
    is_quote = text == _QUOTE
    is_mark = is_end | is_quote
    marks = np.flatnonzero(is_mark)
    quotes = is_quote.take(marks)
    inside = np.logical_xor.accumulate(quotes)
    places = marks[quotes]
    if inside[-1] or not (is_mark.take(places[::2] - 1).all() and is_mark.take(places[1::2] + 1).all()):
        return None
    return marks.compress(~(inside | quotes))


def _column(data: bytes, starts: Ints, ends: Ints) -> Coded:
    lengths = ends - starts
    longest = int(lengths.max())
    if longest > _SHORT_BYTES:
        return mapped(coded(_cells(data, starts, ends)), _text)
    words = np.ndarray(len(data) - _WORD_BYTES + 1, "<i8", data, strides=(1,))  # one starts at every byte
    if longest <= _WORD_BYTES:
        codes, distinct = factorize(words[starts] & _FIRST_BYTES.take(lengths))
        return mapped(Coded(codes, distinct.astype("<i8").view("S8").tolist()), _text)
    parts = [
        factorize(words[starts + skip] & _FIRST_BYTES.take(lengths - skip, mode="clip"))
        for skip in range(0, longest, _WORD_BYTES)
    ]
    codes, examples = distinct_rows([(codes, len(distinct)) for codes, distinct in parts])
    return mapped(Coded(codes, _cells(data, starts[examples], ends[examples])), _text)


def _cells(data: bytes, starts: Ints, ends: Ints) -> list[bytes]:
    return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _text(cell: bytes) -> str | None:
    text = cell.decode()
    return (text[1:-1].replace('""', '"') if text[:1] == '"' else text) or None
