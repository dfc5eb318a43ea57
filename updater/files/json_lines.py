"""JSON Lines: one object a line."""

from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec
import numpy as np

from updater.core.columns import Coded, Column, constant, distinct
from updater.core.decode import UNDECODABLE, EventDecoder
from updater.files.columns import SAMPLE_ROWS, Chunk, FieldPath, coded, is_varied, mapped, taken
from updater.files.source import Block, Source
from updater.files.table import Table


class JsonLines(Table):
    def __init__(self, source: Source, start: bytes) -> None:
        super().__init__(source)
        names: dict[str, object] = {}
        for line in start.split(b"\n", 100)[:-1]:
            with suppress(*UNDECODABLE):
                names |= msgspec.json.decode(line, type=dict[str, msgspec.Raw])
        self.names = list(names)

    def find(self, paths: Collection[FieldPath]) -> set[FieldPath]:
        """A field may first appear on any line, so the whole file is searched for the names not yet seen."""
        missing = set(paths)
        for block in self.source.blocks():
            # Only a backslash can hide a name from a search of the bytes.
            if likely := [path for path in missing if f'"{path[-1]}"'.encode() in block.data or b"\\" in block.data]:
                columns = _chunk(block, 1, likely, _decoder(likely)).columns
                missing -= {path for path in likely if any(cell is not None for cell in columns[path].values)}
            if not missing:
                break
        return set(paths) - missing

    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        line, decoder = 1, _decoder(paths)
        for block in self.source.blocks():
            yield _chunk(block, line, paths, decoder, self.measured)
            line += block.data.count(b"\n")


def _decoder(paths: Collection[FieldPath]) -> EventDecoder:
    return EventDecoder({repr(path): path for path in paths}, "json")


def _chunk(
    block: Block, first: int, paths: Collection[FieldPath], decoder: EventDecoder, measured: Collection[FieldPath] = ()
) -> Chunk:
    texts = block.data.splitlines()
    data = np.frombuffer(block.data, np.uint8)
    is_object = data.take(np.r_[0, np.flatnonzero(data == ord("\n"))[:-1] + 1]) == ord("{")
    for at in np.flatnonzero(~is_object).tolist():
        is_object[at] = texts[at].lstrip()[:1] == b"{"
    others, lines = np.flatnonzero(~is_object).tolist(), np.flatnonzero(is_object) + first
    faults = [(first + at, "the line is not a JSON object") for at in others if texts[at].strip()]
    if not len(lines):
        return Chunk({path: coded([]) for path in paths}, lines, faults, block.share)
    decoded, _ = decoder.decode([texts[at] for at in lines - first] if others else texts, 0.0)
    columns = {
        path: _cells(decoded.fields.get(repr(path), constant(None, len(lines))), path in measured) for path in paths
    }
    if decoded.malformed:
        faults += [(int(lines[row]), message) for row, message in decoded.malformed.items()]
        whole = np.delete(np.arange(len(lines)), list(decoded.malformed))
        columns, lines = {path: taken(column, whole) for path, column in columns.items()}, lines[whole]
    return Chunk(columns, lines, sorted(faults), block.share)


def _cells(column: Column, is_measured: bool) -> Coded:
    if is_measured and isinstance(column, list) and is_varied(len(distinct(column[:SAMPLE_ROWS]).values)):
        cells = Coded(np.arange(len(column)), column)
    else:
        cells = distinct(column)
    return mapped(cells, _flat) if {list, dict} & set(map(type, cells.values)) else cells


def _flat(cell: object) -> object:
    """No field may be a list or a map. An empty one is rejected just as well, and can always be sent."""
    return type(cell)() if isinstance(cell, list | dict) else cell
