"""JSON Lines: one object a line."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import numpy as np

from updater.core.columns import Coded
from updater.files.columns import Chunk, FieldPath, coded, mapped
from updater.files.source import Source
from updater.files.table import Table

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class JsonLines(Table):
    def __init__(self, source: Source, start: bytes) -> None:
        super().__init__(source)
        records, _, _ = _records(start.split(b"\n", 100)[:-1], 1)
        self.names = list(dict.fromkeys(name for record in records for name in record))

    def find(self, paths: Collection[FieldPath]) -> set[FieldPath]:
        """A field may first appear on any line, so the whole file is searched for the names not yet seen."""
        missing = set(paths)
        for block in self.source.blocks():
            # Only a backslash can hide a name from a search of the bytes.
            likely = [path for path in missing if path[-1].encode() in block.data or b"\\" in block.data]
            records = _records(block.data.splitlines(), 1)[0] if likely else []
            missing -= {path for path in likely if any(cell is not None for cell in _cells(records, path))}
            if not missing:
                break
        return set(paths) - missing

    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        line = 1
        for block in self.source.blocks():
            texts = block.data.splitlines()
            records, lines, faults = _records(texts, line)
            columns = {path: _column(_cells(records, path)) for path in paths}
            yield Chunk(columns, np.array(lines, np.int64), faults, block.share)
            line += len(texts)


def _records(texts: list[bytes], first: int) -> tuple[list[dict[str, Any]], list[int], list[tuple[int, str]]]:
    records, lines, faults = [], [], []
    for line, text in enumerate(texts, first):
        try:
            records.append(_decode(text))
            lines.append(line)
        except (msgspec.DecodeError, RecursionError) as error:
            if text.strip():
                faults.append((line, f"the line is not one JSON object ({error})"))
    return records, lines, faults


def _cells(records: list[dict[str, Any]], path: FieldPath) -> list[Any]:
    cells = [record.get(path[0]) for record in records]
    for name in path[1:]:
        cells = [cell.get(name) if type(cell) is dict else None for cell in cells]
    return cells


def _column(cells: list[Any]) -> Coded:
    # The type is part of the key because True == 1. No field may be a list or a map, so one stands for them all.
    keys: list[Any] = [(list, ()) if type(cell) in (list, dict) else (type(cell), cell) for cell in cells]
    return mapped(coded(keys), lambda key: str(key[1]) if key[0] is int and abs(key[1]) >= 2**63 else key[1])
