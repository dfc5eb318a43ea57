"""JSON: one object a line, or one array of objects."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from updater.arrays.types import Ints
from updater.ingest.columns import Coded, FieldPath, distinct
from updater.ingest.fields import EventFields, explained
from updater.inputs.files.columns import SAMPLE_ROWS, Cells, Chunk, is_varied, mapped
from updater.inputs.files.source import Source
from updater.inputs.files.table import Table

CHUNK_ITEMS = 100_000
_UNDECODABLE = (ValueError, RecursionError)
_NOT_FINITE = re.compile(rb": ?(NaN|-?Infinity)")
_ESCAPE = re.compile(rb"\\[u/]")  # can hide a name from a search of the bytes

type Text = bytes | msgspec.Raw


class JsonLines(Table):
    """A file with one object on each line."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        names: dict[str, object] = {}
        for text in next(self._batches())[0][:100]:
            with suppress(*_UNDECODABLE):
                names |= msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        self.names = list(names)

    def find(self, paths: Collection[FieldPath]) -> set[FieldPath]:
        """A field may first appear on any line, so the whole file is searched for the names not yet seen."""
        missing = set(paths)
        for block in self.source.blocks() if paths else ():
            if likely := [path for path in missing if _may_have(block.data, path)]:
                missing -= self._present(block.data.splitlines(), likely)
            if not missing:
                break
        return set(paths) - missing

    def find_optional(self, paths: Collection[FieldPath]) -> set[FieldPath]:
        return self.find(paths)

    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        first = 1
        for texts, share in self._batches():
            columns, lines, faults = self._decode(texts, first, paths)
            cells = {path: _cells(column, path in self.measured) for path, column in columns.items()}
            yield Chunk(cells, lines, faults, share)
            first += len(texts)

    def _present(self, texts: Sequence[Text], paths: Collection[FieldPath]) -> set[FieldPath]:
        """Those that some event has. The first few events mostly have them all."""
        for some in (texts[:100], texts):
            columns, _, _ = self._decode(some, 1, paths)
            present = {path for path in paths if any(cell is not None for cell in columns[path])}
            if len(present) == len(paths):
                break
        return present

    def _batches(self) -> Iterator[tuple[Sequence[Text], float]]:
        """The text of each event, and how much of the file has been read."""
        return ((block.data.splitlines(), block.share) for block in self.source.blocks())

    def _decode(
        self, texts: Sequence[Text], first: int, paths: Collection[FieldPath]
    ) -> tuple[dict[FieldPath, list[Any]], Ints, list[tuple[int, str]]]:
        """The columns, the line of each row, and the faults. Only the wanted fields become Python objects."""
        fields = EventFields(paths)
        decode = msgspec.json.Decoder(fields.struct).decode
        faults: list[tuple[int, str]] = []
        try:
            events = list(map(decode, texts))
            lines = np.arange(first, first + len(texts))
        except _UNDECODABLE:
            decoded = {}
            for line, text in enumerate(map(bytes, texts), first):
                if text.lstrip().startswith(b"{"):
                    try:
                        decoded[line] = decode(text)
                    except _UNDECODABLE as error:
                        faults.append((line, f"not an event in json: {_explained(error, text)}"))
                elif text.strip():
                    faults.append((line, f"the {self.place} is not a JSON object"))
                self.refuse_if_hopeless(faults, len(decoded))
            events = list(decoded.values())
            lines = np.array(list(decoded), np.int64)
        return {path: fields.values(events, path) for path in paths}, lines, faults


class JsonArray(JsonLines):
    """A file that is one array of objects. It is held in memory."""

    place = "item"

    def find(self, paths: Collection[FieldPath]) -> set[FieldPath]:
        return self._present(self._items, paths)

    def _batches(self) -> Iterator[tuple[Sequence[Text], float]]:
        for start in range(0, len(self._items), CHUNK_ITEMS):
            yield self._items[start : start + CHUNK_ITEMS], min((start + CHUNK_ITEMS) / len(self._items), 1.0)

    @cached_property
    def _items(self) -> list[msgspec.Raw]:
        text = self.source.text()
        try:
            items = msgspec.json.decode(text, type=list[msgspec.Raw])
        except _UNDECODABLE as error:
            raise self.source.error(
                f"this starts as a JSON array, but is not one ({_explained(error, text)})"
            ) from None
        if not items:
            raise self.source.error("the array is empty")
        return items


def _may_have(data: bytes, path: FieldPath) -> bool:
    name = path[-1].rpartition(".")[2]
    return f'{name}"'.encode() in data or (b"\\" in data and bool(_ESCAPE.search(data)))


def _explained(error: Exception, text: bytes) -> str:
    if not isinstance(error, RecursionError) and _NOT_FINITE.search(text):
        return f"{explained(error)}; JSON has no NaN or Infinity, so write null"
    return explained(error)


def _cells(column: list[Any], is_measured: bool) -> Cells:
    is_left_whole = is_measured and is_varied(distinct(column[:SAMPLE_ROWS]))
    cells = Coded(np.arange(len(column)), column) if is_left_whole else distinct(column)
    return mapped(cells, _flat) if {list, dict} & set(map(type, cells.values)) else cells


def _flat(cell: object) -> object:
    """No field may be a list or a map. An empty one is rejected just as well, and can always be sent."""
    return type(cell)() if isinstance(cell, list | dict) else cell
