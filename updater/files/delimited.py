"""CSV, with any usual separator.

Every line below the header ends up in a row or a fault, except blank rows and repeats of the header.
A row of the wrong width is a fault, even if it has the wanted columns: its cells may have shifted.
"""

import csv
import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from updater.core.columns import Coded
from updater.files.columns import Chunk, FieldPath, coded
from updater.files.header import SEARCHED_LINES, find_header
from updater.files.source import Block, Source
from updater.files.split import split
from updater.files.table import Table

_THREADS = min(os.cpu_count() or 1, 4)
_TOTAL = re.compile(r"\s*(grand total|totals?|sum):?\s*", re.IGNORECASE)

Attempt = tuple[Block, list[Coded] | None]  # a block, and its columns if the shortcut could split it


class Delimited(Table):
    def __init__(self, source: Source, start: bytes, wanted: Collection[FieldPath], lone: FieldPath) -> None:
        """`lone` names the column of a file that is nothing but one column of numbers."""
        super().__init__(source)
        lines = [line.decode() for line in start.split(b"\n", SEARCHED_LINES)[:-1]]
        self.header = find_header(lines, [".".join(path) for path in wanted], source.options.columns)
        self.names = self.header.names or [".".join(lone)]
        self.may_group_by_points = self.header.separator == ";"
        self._named = max((at + 1 for at, name in enumerate(self.names) if name.strip()), default=0)
        if not self.header.names:
            self.notes = [f"{source.name}: there is no header, so every line is taken for a {self.names[0]!r}"]
        elif any(line.strip() for line in lines[: max(self.header.lines - 1, 0)]):
            self.notes = [f"{source.name}: the header is on line {self.header.lines}; what is above it was skipped"]

    def find(self, paths: Collection[FieldPath]) -> set[FieldPath]:
        return {path for path in paths if self.position(path) is not None}

    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        positions = {path: at for path in paths if (at := self.position(path)) is not None}
        attempts = _in_threads(lambda block: self._shortcut(block, list(positions.values())), self._data())
        line = self.header.lines + 1
        for block, columns in attempts:
            if columns:
                lines = np.arange(line, line + len(columns[0].codes))
                chunk = Chunk(dict(zip(positions, columns, strict=True)), lines, [], block.share)
                line += len(lines)
            else:
                chunk, line = self._row_by_row(block, attempts, line, positions)
            yield chunk

    def _data(self) -> Iterator[Block]:
        blocks = self.source.blocks()
        for first in itertools.islice(blocks, 1):
            if data := first.data.split(b"\n", self.header.lines)[-1]:
                yield first._replace(data=data)
        yield from blocks

    def _shortcut(self, block: Block, positions: list[int]) -> list[Coded] | None:
        """The columns, unless the block is irregular or may hold a row that is no data."""
        last_line = block.data[block.data.rfind(b"\n", 0, -1) + 1 :].decode()
        if self.header.padded or not positions or (block.last and _TOTAL.match(last_line.lstrip('"'))):
            return None
        columns = split(block.data, self.header.separator, len(self.names), positions)
        if columns is None or self.names[positions[0]] in columns[0].values:
            return None
        blank = np.ones(len(columns[0].codes), bool)
        for column in columns:
            empty = [not value or value.isspace() for value in column.values]
            if not any(empty):
                return columns
            blank &= np.array(empty)[column.codes]
        return None if blank.any() else columns

    def _row_by_row(
        self, block: Block, later: Iterator[Attempt], line: int, positions: dict[FieldPath, int]
    ) -> tuple[Chunk, int]:
        """Reads a block, and any more that a quoted cell runs on into. Also returns the next line's number."""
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

        done, width, named, names = 0, len(self.names), self._named, self.header.names
        while done < len(texts):
            start = done
            reader = csv.reader(
                texts_from(start), delimiter=self.header.separator, skipinitialspace=self.header.padded, strict=True
            )
            try:
                for row in reader:
                    if row == names or not "".join(row).strip():
                        pass
                    elif len(row) == width or (len(row) >= named and not "".join(row[named:]).strip()):
                        rows.append(row)
                        lines.append(line + done)
                    else:
                        faults.append((line + done, f"the row has {len(row)} cells and the header has {named}"))
                    done = start + reader.line_num
                    if done == len(texts):
                        break
            except csv.Error as error:  # the lines that it swallowed are read again
                faults.append((line + done, f"a quote is misplaced or never closed ({error})"))
                done += 1
        if block.last and rows and lines[-1] > self.header.lines + 1 and _ends_in_totals(rows):
            faults.append((lines.pop(), f"{rows.pop()[0]!r} looks like a row of totals, which would count twice"))
        columns = {path: coded([row[at] or None for row in rows]) for path, at in positions.items()}
        return Chunk(columns, np.array(lines, np.int64), faults, block.share), line + done


def _lines(block: Block) -> list[str]:
    return [line.decode() for line in block.data.splitlines(keepends=True)]


def _ends_in_totals(rows: list[list[str]]) -> bool:
    return bool(_TOTAL.fullmatch(rows[-1][0])) and all(row[0] != rows[-1][0] for row in rows[:-1])


def _in_threads(work: Callable[[Block], list[Coded] | None], blocks: Iterator[Block]) -> Iterator[Attempt]:
    """Works a few blocks ahead of the caller; numpy lets the threads run side by side."""
    # Once it has freed an array this large, glibc keeps its pages rather than ask the kernel anew for every block.
    np.empty(30 * 2**20, np.uint8)
    ahead: deque[tuple[Block, Future[list[Coded] | None]]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for block in blocks:
            ahead.append((block, pool.submit(work, block)))
            while ahead and (block.last or len(ahead) > 2 * _THREADS):
                oldest, future = ahead.popleft()
                yield oldest, future.result()
