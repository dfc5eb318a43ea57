"""CSV, with any usual separator.

Every line below the header ends up in a row or a fault, except blank rows and repeats of the header.
A row of the wrong width is a fault, even if it has the wanted columns: its cells may have shifted.
"""

import csv
import itertools
import re
from collections.abc import Collection, Iterator

import numpy as np

from updater.core.columns import Coded
from updater.files.ahead import worked_ahead
from updater.files.columns import Chunk, FieldPath, coded, taken
from updater.files.header import SEARCHED_LINES, find_header
from updater.files.source import Block, Source
from updater.files.split import Rows, split
from updater.files.table import Table
from updater.inference.arrays import Flags

_TOTAL = re.compile(r"\s*(grand total|totals?|sum):?\s*", re.IGNORECASE)

Part = tuple[Chunk, int]  # with lines counted from 0, and how many lines it took
Attempt = tuple[Block, Part | None]  # a block, and its rows if the shortcut could split it


class Delimited(Table):
    has_open_rows = True

    def __init__(self, source: Source, start: bytes, wanted: Collection[FieldPath], lone: FieldPath) -> None:
        """`lone` names the column of a file that is nothing but one column of numbers."""
        super().__init__(source)
        lines = [line.decode() for line in start.split(b"\n", SEARCHED_LINES)[:-1]]
        if not "".join(lines).strip():
            raise source.error(f"there is no header in the first {SEARCHED_LINES} lines, which are blank; remove them")
        self.header = find_header(lines, [".".join(path) for path in wanted], source.options.columns)
        self.names = self.header.names or [".".join(lone)]
        self.may_group_by_points = self.header.separator == ";"
        if not self.header.names:
            self.notes = [f"{source.name}: there is no header, so every line is taken for a {self.names[0]!r}"]
        elif any(line.strip() for line in lines[: max(self.header.lines - 1, 0)]):
            self.notes = [f"{source.name}: the header is on line {self.header.lines}; what is above it was skipped"]

    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        positions = self.positions(paths)
        attempts = worked_ahead(lambda block: self._shortcut(block, positions), self._data())
        first = self.header.lines + 1
        for block, part in attempts:
            chunk, count = part or self._row_by_row(block, attempts, positions)
            chunk.lines += first
            chunk.faults = [(first + line, fault) for line, fault in chunk.faults]
            first += count
            yield chunk

    def _data(self) -> Iterator[Block]:
        blocks = self.source.blocks()
        for first in itertools.islice(blocks, 1):
            if data := first.data.split(b"\n", self.header.lines)[-1]:
                yield first._replace(data=data)
        yield from blocks

    def _shortcut(self, block: Block, positions: dict[FieldPath, int]) -> Part | None:
        """Splits a block at once, and leaves only its odd rows to the csv module."""
        if self.header.padded or not positions:
            return None
        measured = [at for path, at in positions.items() if path in self.measured]
        rows = split(block.data, self.header.separator, len(self.names), positions.values(), measured)
        if rows is None:
            return None
        odd, kept, faults = ~rows.whole, rows.whole.copy(), []
        odd[rows.whole] = self._may_be_no_data(rows.columns)
        for at in np.flatnonzero(odd).tolist():
            row = self._cells(block, rows, at)
            if not self.header.is_data(row):
                kept[at] = False
            elif fault := self.header.fault(row):
                faults.append((int(rows.lines[at]), fault))
            elif not kept[at]:  # it only has more or fewer empty cells at its end
                return None
        if block.last and any(
            _TOTAL.fullmatch(self._cells(block, rows, at)[0]) for at in kept.nonzero()[0][-1:].tolist()
        ):
            return None
        columns, equal = {path: rows.columns[at] for path, at in positions.items()}, rows.equal
        if (kept != rows.whole).any():
            columns = {path: taken(column, np.flatnonzero(kept[rows.whole])) for path, column in columns.items()}
            equal = None
        return Chunk(columns, rows.lines[:-1][kept], faults, block.share, equal), int(rows.lines[-1])

    def _cells(self, block: Block, rows: Rows, at: int) -> list[str]:
        return list(next(self.header.read([block.data[rows.starts[at] : rows.starts[at + 1]].decode()])))

    def _may_be_no_data(self, columns: dict[int, Coded]) -> Flags | bool:
        """The rows that are blank or a header, as far as these columns show."""
        doubtful: Flags | bool = True
        for at, (codes, values) in sorted(columns.items(), key=lambda item: len(item[1].values)):
            own = [not value or value.isspace() or value == self.names[at] for value in values]
            if not any(own):
                return False
            doubtful = np.array(own).take(codes) & doubtful
        return doubtful

    def _row_by_row(self, block: Block, later: Iterator[Attempt], positions: dict[FieldPath, int]) -> Part:
        """Reads a block, and any more that a quoted cell runs on into."""
        texts = _lines(block)
        rows: list[list[str]] = []
        lines: list[int] = []
        faults: list[tuple[int, str]] = []

        def texts_from(at: int) -> Iterator[str]:
            nonlocal block
            while at < len(texts) or not block.last:
                if at == len(texts):
                    block = next(later)[0]
                    texts.extend(_lines(block))
                yield texts[at]
                at += 1

        done = 0
        while done < len(texts):
            start, reader = done, self.header.read(texts_from(done))
            try:
                for row in reader:
                    if not self.header.is_data(row):
                        pass
                    elif fault := self.header.fault(row):
                        faults.append((done, fault))
                    else:
                        rows.append(row)
                        lines.append(done)
                    done = start + reader.line_num
                    if done == len(texts):
                        break
            except csv.Error as error:  # the lines that it swallowed are read again
                faults.append((done, f"a quote is misplaced or never closed ({error})"))
                done += 1
        if block.last and rows and lines[-1] > 0 and _ends_in_totals(rows):
            faults.append((lines.pop(), f"{rows.pop()[0]!r} looks like a row of totals, which would count twice"))
        columns = {path: coded([row[at] or None for row in rows]) for path, at in positions.items()}
        return Chunk(columns, np.array(lines, np.int64), faults, block.share), done


def _lines(block: Block) -> list[str]:
    return [line.decode() for line in block.data.splitlines(keepends=True)]


def _ends_in_totals(rows: list[list[str]]) -> bool:
    return bool(_TOTAL.fullmatch(rows[-1][0])) and all(row[0] != rows[-1][0] for row in rows[:-1])
