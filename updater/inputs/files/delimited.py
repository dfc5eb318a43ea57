"""CSV, with any usual separator. Arrow splits the rows into cells.

Every line of the table ends up in a row or a fault, except blank rows and repeats of the header. A row of the wrong
width is a fault, even if it has the wanted columns: its cells may have shifted. Most blocks hold nothing but whole
rows, and go to Arrow as they are. Any other block is first cleared of all else.
"""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from updater.arrays.types import Ints
from updater.ingest.columns import Coded, FieldPath
from updater.inputs.files.columns import Cells, Chunk, coded, is_varied
from updater.inputs.files.header import find_header
from updater.inputs.files.records import STRAY_QUOTE, Quoting, Records
from updater.inputs.files.sections import Sections
from updater.inputs.files.source import Block, Source
from updater.inputs.files.table import Table

_FEW_MISFITS = 10_000  # in a block, each of which costs a call from Arrow
_THREADS = min(os.cpu_count() or 1, 4)
_FILLERS = ' \t\xa0\ufeff"'
_TOTAL = re.compile(rb'[\s"]*(grand total|totals?|sum):?[ "]*([,;\t|]|$)', re.IGNORECASE)


class Delimited(Table):
    """A CSV file. `lone` names the column of a file that is nothing but one column of numbers."""

    is_typed_by_hand = has_open_rows = True

    def __init__(self, source: Source, start: bytes, wanted: Collection[FieldPath], lone: FieldPath) -> None:
        super().__init__(source)
        self.header = find_header(source, start, [".".join(path) for path in wanted])
        self.names = self.header.names or [".".join(lone)]
        self.header_lines = self.header.lines
        self.may_group_by_points = self.header.separator == ";"
        self._quoting = Quoting(self.header.separator, len(self.names))
        if not self.header.names:
            self.note(f"there is no header, so every line is taken for a {self.names[0]!r}")
        elif self.header.title_lines:
            self.note(f"the header is on line {self.header.title_lines + 1}; what is above it was skipped")

    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        positions = self.positions(paths)
        sections = Sections(self.header)
        first = self.header.lines + 1
        rest = b""
        for block, regular in self._parsed_ahead(positions):
            if regular and not rest and sections.continues(block.data):
                faults = [(first + line, reason) for line, reason in regular.faults]
                yield Chunk(regular.columns, regular.lines + first, faults, block.share)
                count = len(regular.lines) + len(faults)
            else:
                records = self._quoting.split(self._unpadded(rest + block.data), block.last)
                rows, lines, faults = self._whole_rows(records, sections, first, block.last)
                columns, _ = self._parse(b"\n".join([*rows, b""]), positions)
                if sections.other_table:
                    self.note(f"line {sections.other_table} starts another table; only the stream's table was read")
                yield Chunk(columns, lines, faults, block.share)
                rest = records.rest
                count = records.line_count
            first += count

    def _parsed_ahead(self, positions: dict[FieldPath, int]) -> Iterator[tuple[Block, Chunk | None]]:
        """The blocks below the header. Threads parse the next few meanwhile, since Arrow lets them run side by side."""
        blocks = self.source.blocks()
        first = next(blocks)
        if data := first.data.split(b"\n", self.header.lines)[-1]:
            blocks = itertools.chain([first._replace(data=data)], blocks)
        with ThreadPoolExecutor(_THREADS) as pool:
            yield from pool.map(lambda block: (block, self._regular(block, positions)), blocks, buffersize=_THREADS)

    def _unpadded(self, data: bytes) -> bytes:
        return self._quoting.unpadded(data) if self.header.padded else data

    def _regular(self, block: Block, positions: dict[FieldPath, int]) -> Chunk | None:
        """With lines from 0. None unless each line is sure to be one row, and few have the wrong width."""
        data = self._unpadded(block.data)
        if block.last and data.endswith(b"\n\n"):  # Many files end in a blank line.
            data = data.rstrip(b"\n") + b"\n"
        faults: list[tuple[int, str]] = []

        def on_misfit(row: csv.InvalidRow) -> str:
            faults.append((row.number - 1, self.header.misfit(row.actual_columns)))
            is_blank = not re.search(r"\w", row.text)
            may_be_no_fault = is_blank or self.header.fitted(row.text.encode(), row.actual_columns)
            return "error" if may_be_no_fault or len(faults) > _FEW_MISFITS else "skip"

        last_line = data[data.rfind(b"\n", 0, -1) + 1 :]
        if self._quoting.is_plain(data) and not _TOTAL.match(last_line):
            with suppress(pa.ArrowInvalid):
                columns, count = self._parse(data, positions, on_misfit)
                if block.last and faults and faults[-1][0] == count + len(faults) - 1:
                    return None  # These may be the footnotes below a row of totals.
                quickest_first = sorted(positions, key=lambda path: not isinstance(columns[path], Coded))
                if not all(_has_blank_or_name(columns[path], self.names[positions[path]]) for path in quickest_first):
                    lines = np.arange(count + len(faults))
                    return Chunk(columns, np.delete(lines, [line for line, _ in faults]) if faults else lines, faults)
        return None

    def _parse(
        self, data: bytes, positions: dict[FieldPath, int], on_misfit: Callable[[csv.InvalidRow], str] | None = None
    ) -> tuple[dict[FieldPath, Cells], int]:
        """The columns, and the number of rows."""
        if not data:
            return {path: Coded(np.zeros(0, np.intp), []) for path in positions}, 0
        names = [str(at) for at in range(len(self.names))]
        wanted = {names[at]: pa.string() for at in positions.values()}
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
            csv.ParseOptions(delimiter=self.header.separator, ignore_empty_lines=False, invalid_row_handler=on_misfit),
            csv.ConvertOptions(
                column_types=wanted,
                include_columns=list(wanted),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return {path: self._cells(path, table[names[at]].chunk(0)) for path, at in positions.items()}, len(table)

    def _cells(self, path: FieldPath, texts: pa.Array) -> Cells:
        if self.header.padded:
            texts = pc.ascii_ltrim(texts, " ")
        return texts if path in self.measured | self.ids and is_varied(texts) else coded(texts)

    def _whole_rows(
        self, records: Records, sections: Sections, first: int, is_last: bool
    ) -> tuple[list[bytes], Ints, list[tuple[int, str]]]:
        """The rows that have the header's width, their lines, and the faults. `first` is the block's first line."""
        kept = sections.rows(records, first, is_last)
        rows = list(map(records.texts.__getitem__, kept))
        lines = first + np.array(records.lines, np.int64)[kept]
        widths = self._quoting.widths(rows)
        faults = [(first + line, STRAY_QUOTE) for line in records.stray_quotes]
        self.refuse_if_hopeless(faults, len(kept))
        misfits: list[int] = []
        for at in np.flatnonzero(widths != len(self.names)).tolist():
            if (row := self.header.fitted(rows[at], int(widths[at]))) is not None:
                rows[at] = row
                continue
            faults.append((int(lines[at]), self.header.misfit(int(widths[at]))))
            self.refuse_if_hopeless(faults, at - len(misfits))
            misfits.append(at)
        if misfits:
            rows = list(itertools.compress(rows, np.isin(np.arange(len(rows)), misfits, invert=True).tolist()))
            lines = np.delete(lines, misfits)
        if is_last and rows and lines[-1] > first and (label := self._label_of_totals(rows)):
            rows.pop()
            faults.append((int(lines[-1]), f"{label!r} looks like a row of totals, which would count twice"))
            lines = lines[:-1]
        return rows, lines, sorted(faults)

    def _label_of_totals(self, rows: list[bytes]) -> str | None:
        """The first cell of the last row, if that says Total and is not a label that other rows have too."""
        if not _TOTAL.match(rows[-1]):
            return None
        *others, label = (self.header.cells(row)[0] for row in filter(_TOTAL.match, rows))
        return None if label in others else label


def _has_blank_or_name(cells: Cells, name: str) -> bool:
    """Whether this column allows that a row is blank, or a repeat of the header."""
    name = name.strip()
    if isinstance(cells, Coded):
        return any(not cell or cell.strip(_FILLERS) in ("", name) for cell in cells.values)
    return bool(cells.null_count or pc.any(pc.match_substring_regex(cells, rf"^[{_FILLERS}]*$|\Q{name}\E")).as_py())
