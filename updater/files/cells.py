"""Cuts cells out of a block of CSV as coded columns. Only distinct cells ever become Python objects."""

from collections.abc import Sequence

import numpy as np

from updater.core.columns import Coded
from updater.core.equal import Groups, equal_words
from updater.core.grouping import number_values
from updater.files.columns import SAMPLE_ROWS, is_varied
from updater.files.undecoded import Undecoded, decoded
from updater.inference.arrays import Ints

QUOTE = ord('"')
_WORD_BYTES = 8
_SHORT_BYTES = 128  # longer cells are quicker to compare in a dict than word by word
_FIRST_BYTES = (255 * np.tri(_SHORT_BYTES + 1, _SHORT_BYTES, -1, np.uint8)).view(np.int64)  # row n keeps n bytes


class Cells:
    """`data` holds no NUL, and its quotes stand only where RFC 4180 puts them. Rows are given in its order."""

    def __init__(self, data: bytes) -> None:
        self._data, self.has_quotes = data.ljust(_SHORT_BYTES), QUOTE in data

    def columns(self, starts: Ints, ends: Ints, measured: Sequence[bool]) -> tuple[list[Coded], Groups | None]:
        """Neighbouring columns, from where the first starts in each row and where each ends.

        Labels and outcomes repeat together, so they are first compared as one piece of text, which also finds the
        equal rows.

        >>> ends = np.array([[1, 3], [7, 8], [10, 12]])
        >>> found = Cells(b'a,1\\n"b",\\na,1\\n').columns(np.array([0, 4, 9]), ends, [False, True])[0]
        >>> [(codes.tolist(), list(values)) for codes, values in found]
        [([0, 1, 0], ['a', 'b']), ([0, 1, 0], ['1', None])]
        """
        has_rare = ends.shape[1] == 1 or self._all_differ(starts, ends[:, -1])
        if has_rare or (words := self._words(starts, ends[:, -1])) is None:
            return self._one_by_one(starts, ends, measured), None
        group, examples = equal = equal_words(words)
        columns = self._one_by_one(starts[examples], ends[examples], [False] * len(measured))
        return [Coded(codes.take(group), values) for codes, values in columns], equal

    def _all_differ(self, starts: Ints, ends: Ints) -> bool:
        words = self._words(starts[:SAMPLE_ROWS], ends[:SAMPLE_ROWS])
        return words is not None and is_varied(len(equal_words(words).examples))

    def _one_by_one(self, starts: Ints, ends: Ints, measured: Sequence[bool]) -> list[Coded]:
        return list(map(self._column, [starts, *(ends.T[:-1] + 1)], ends.T, measured, strict=True))

    def _column(self, starts: Ints, ends: Ints, is_measured: bool) -> Coded:
        if self.has_quotes:
            quoted = np.frombuffer(self._data, np.uint8).take(starts) == QUOTE
            starts, ends = starts + quoted, ends - quoted
        if (words := self._words(starts, ends)) is None:
            codes, cells = number_values([self._data[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)])
            return Coded(codes, decoded(b"\0".join(cells)))
        if is_measured and self._all_differ(starts, ends):
            codes = np.arange(len(words))
        else:
            codes, examples = equal_words(words)
            words = words.take(examples, axis=0)
        return Coded(codes, Undecoded(words))  # type: ignore[arg-type]

    def _words(self, starts: Ints, ends: Ints) -> Ints | None:
        """Each piece of text as a row of words, padded with zeros; None if they are too long for that."""
        lengths = ends - starts
        count = max(-(-int(lengths.max()) // _WORD_BYTES), 1)
        size = count * _WORD_BYTES
        if size > _SHORT_BYTES or size * len(starts) > 8 * len(self._data):  # or one long piece swells all the rest
            return None
        last = len(self._data) - size
        at_every_byte = np.ndarray(last + 1, f"V{size}", self._data, strides=(1,))
        pieces = at_every_byte[np.minimum(starts, last)]
        for row in range(starts.searchsorted(last, "right"), len(starts)):  # too near the end for that
            pieces[row] = self._data[starts[row] :].ljust(size, b"\0")
        words: Ints = pieces.view(np.int64).reshape(-1, count)
        words &= _FIRST_BYTES[:, :count].take(lengths, axis=0)
        return words
