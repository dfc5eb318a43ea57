"""Cells that are compared with a list in the config: `where`, `success` or `categories`.

Such cells are text, and 1.10 is not 1.1. But a cell that misses the list only by its spelling would be left out, or
counted as a failure or as `other`, with nobody the wiser. So it is either taken for what it means, or pointed out.
"""

from collections.abc import Collection

from updater.config.values import as_text
from updater.ingest.columns import Coded, FieldPath
from updater.ingest.numerals import read_plain, respelled
from updater.inputs.files.columns import Chunk, coded, mapped
from updater.inputs.files.labels import tidied
from updater.inputs.files.table import Table, loosely
from updater_client.errors import shown


class Listed:
    """Reads one such column. `kinds`: with bool, TRUE and yes match a listed true; with float, 1.0 matches 1."""

    def __init__(self, table: Table, path: FieldPath, listed: Collection[str], kinds: tuple[type, ...]) -> None:
        self._table = table
        self._path = path
        self._kinds = kinds
        self._listed = {tidied(text): text for text in listed if table.is_typed_by_hand} | {it: it for it in listed}
        self._by_meaning = {_meaning(text): text for text in listed}
        self._has_noted = False

    def read(self, chunk: Chunk) -> Coded:
        return mapped(coded(chunk.columns[self._path]), self._cell)

    def _cell(self, cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        if cell in self._listed:
            return self._listed[cell]
        if self._table.is_typed_by_hand and (cell := tidied(cell)) in self._listed:
            return self._listed[cell]
        meaning = _meaning(cell)
        if (near := self._by_meaning.get(meaning)) is None:
            return cell or None
        if near == respelled(cell, self._kinds):
            return near
        if not self._has_noted:
            self._has_noted = True
            column = ".".join(self._path)
            self._table.note(
                f"{shown(cell)} in {column!r} was not taken for {near!r}; if it should be, list both spellings"
            )
        return cell


def _meaning(text: str) -> str:
    return loosely(as_text(read_plain(text)) or text)
