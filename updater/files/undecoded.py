"""Cells of CSV that stay bytes until their text is asked for. Numbers and times can be read without it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from updater.inference.arrays import Ints


class Undecoded(Sequence[Any]):
    """Each cell is a row of words, padded with zeros."""

    def __init__(self, words: Ints) -> None:
        self._words = words

    def __len__(self) -> int:
        return len(self._words)

    def __getitem__(self, at: Any) -> Any:
        return self._texts[at]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._texts)

    @cached_property
    def _texts(self) -> list[str | None]:
        return decoded(self._joined(b"\0"))

    @cached_property
    def lines(self) -> bytes:
        return self._joined(b"\n")

    def _joined(self, separator: bytes) -> bytes:
        marked = np.column_stack([self._words.view(np.uint8), np.full(len(self), 0xFF, np.uint8)])  # never in UTF-8
        return marked.tobytes().translate(bytes.maketrans(b"\xff", separator), b"\0")[:-1]


def decoded(cells: bytes) -> list[str | None]:
    """From cells with NUL between them."""
    texts: list[Any] = cells.decode().replace('""', '"').split("\0")
    return [text or None for text in texts] if "" in texts else texts


def as_lines(cells: Sequence[Any]) -> bytes:
    """A line for each cell, or more if it holds a line break. Raises TypeError if one has been found to be no text."""
    return cells.lines if isinstance(cells, Undecoded) else "\n".join(cells).encode(errors="replace")
