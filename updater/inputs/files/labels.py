"""Cells that name a key or a user. They are text, and are never read as numbers."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updater.ingest.columns import Coded, FieldPath
from updater.inputs.files.columns import Chunk, Values, as_numpy, coded
from updater.inputs.files.table import Table, loosely
from updater_client.errors import shown

_REMEMBERED = 100_000  # labels of one column, among which near misses are sought
_WIDEST_ID = 72  # bytes, which hold a SHA-256 in hexadecimal
_SPACES = " \t\xa0\u2009\u202f\u3000\u200b\ufeff"  # with the no-break, thin, wide and zero-width ones


def tidied(cell: str) -> str:
    """Without spaces around it, and with each accent joined to its letter."""
    return unicodedata.normalize("NFC", cell.strip(_SPACES))


def read_text(table: Table, path: FieldPath, chunk: Chunk) -> Coded:
    column = coded(chunk.columns[path])
    if not table.is_typed_by_hand:
        return column
    text = "".join(filter(None, column.values))
    if text.isascii() and " " not in text and "\t" not in text and "" not in column.values:
        return column  # A million ids are checked together in a fraction of the time that it takes to tidy each.
    return Coded(column.codes, [tidied(cell or "") or None for cell in column.values])


def read_ids(table: Table, path: FieldPath, chunk: Chunk, as_written: bool = False) -> Values:
    """Ids seldom repeat. So those that need no tidying stay bytes of one width, with no Python object for each."""
    cells = chunk.columns[path]
    if isinstance(cells, pa.StringArray) and len(cells):
        cells = pc.fill_null(cells, "") if cells.null_count else cells
        lengths = as_numpy(pc.binary_length(cells))
        width = int(lengths.max()) + 1
        if width <= _WIDEST_ID:
            padded = np.frombuffer(pc.ascii_rpad(cells, width, "\0").buffers()[2], np.int8, width * len(cells))
            if np.count_nonzero(padded > ord(" ")) == lengths.sum():  # As signed bytes, all but ASCII are negative.
                return padded.view(f"S{width}")
    return coded(chunk.columns[path]) if as_written else read_text(table, path, chunk)


class Labels:
    """Reads one column of labels, and points out two that look like spellings of one."""

    def __init__(self, table: Table, path: FieldPath) -> None:
        self._table = table
        self._path = path
        self._seen: set[object] = set()
        self._spellings: dict[str, str] = {}  # the first of each label
        self._has_noted = False

    def read(self, chunk: Chunk) -> Coded:
        column = read_text(self._table, self._path, chunk)
        if not self._has_noted and len(self._seen) < _REMEMBERED:
            self._compare([cell for cell in column.values if isinstance(cell, str) and cell not in self._seen])
        return column

    def _compare(self, labels: list[str]) -> None:
        self._seen.update(labels)
        text = "".join(labels)
        is_simple = text.isascii() and text.split() == [text]  # Then lower case is all that `loosely` would change.
        for label, loose in zip(labels, map(str.lower if is_simple else loosely, labels), strict=True):
            if (first := self._spellings.setdefault(loose, label)) != label:
                self._table.note(
                    f"{shown(first)} and {shown(label)} in {'.'.join(self._path)!r} differ only in letter case, "
                    "spaces or Unicode form, and are separate keys"
                )
                self._has_noted = True
                return
