"""Cells that name a key or a user. They are text, and are never read as numbers."""

import unicodedata

from updater.ingest.columns import Coded, FieldPath
from updater.inputs.files.columns import Chunk, coded
from updater.inputs.files.table import Table, loosely
from updater_client.errors import shown

_REMEMBERED = 100_000  # labels of one column, among which near misses are sought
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
        for label in labels:
            if (first := self._spellings.setdefault(loosely(label), label)) != label:
                self._table.note(
                    f"{shown(first)} and {shown(label)} in {'.'.join(self._path)!r} differ only in letter case, "
                    "spaces or Unicode form, and are separate keys"
                )
                self._has_noted = True
                return
