"""Cells that stay as the file has them until their text is asked for. Numbers and times can be read without it."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from updater.core.columns import Coded, distinct
from updater.core.equal import equal_words
from updater.core.times import EARLIEST, end_to_end
from updater.inference.arrays import Array, Floats, Ints


class Undecoded(Sequence[Any]):
    """Each cell of a CSV file is a row of words, padded with zeros."""

    def __init__(self, words: Ints) -> None:
        self.padded = words.view(np.uint8)

    def __len__(self) -> int:
        return len(self.padded)

    def __getitem__(self, at: Any) -> Any:
        return Undecoded(self.padded[at]) if isinstance(at, slice) else self._texts[at]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._texts)

    @cached_property
    def _texts(self) -> list[str | None]:
        return decoded(self.joined(b"\0"))

    def joined(self, separator: bytes) -> bytes:
        marked = np.column_stack([self.padded, np.full(len(self), 0xFF, np.uint8)])  # never in UTF-8
        return marked.tobytes().translate(bytes.maketrans(b"\xff", separator), b"\0")[:-1]


class Moments(Sequence[Any]):
    """Parquet's times and dates, from Unix microseconds. Their text is ISO 8601."""

    def __init__(self, microseconds: Ints) -> None:
        self.seconds, self._times = microseconds / 1e6, microseconds.view("M8[us]")

    def __len__(self) -> int:
        return len(self._times)

    def __getitem__(self, at: Any) -> Any:
        return self._texts[at]

    @cached_property
    def _texts(self) -> list[str]:
        texts: list[str] = np.datetime_as_string(self._times).tolist()
        return texts


def are_past(seconds: Floats) -> bool:
    """If so, their text is not needed: no rejection will have to quote one."""
    return bool(seconds.min() >= EARLIEST and seconds.max() <= time.time())


def merged(column: Coded) -> Coded:
    """With equal cells listed once, which those of a measured column need not be."""
    cells: Sequence[Any] = column.values
    if isinstance(cells, Undecoded):
        codes, examples = equal_words(cells.padded.view(np.int64))
        values = list(Undecoded(cells.padded[examples]))
    else:
        codes, values = distinct(list(cells))
    return Coded(codes.take(column.codes), values)


def decoded(cells: bytes) -> list[str | None]:
    """From cells with NUL between them."""
    texts: list[Any] = cells.decode().replace('""', '"').split("\0")
    return [text or None for text in texts] if "" in texts else texts


def joined(cells: Sequence[Any], separator: bytes) -> bytes:
    """Raises TypeError if a cell has been found to be no text."""
    if isinstance(cells, Undecoded):
        return cells.joined(separator)
    return separator.decode().join(cells).encode(errors="replace")


def as_bytes(cells: Sequence[Any]) -> Array:
    """As `alike_iso` takes them. Raises TypeError if a cell has been found to be no text."""
    return cells.padded if isinstance(cells, Undecoded) else end_to_end(cells)
