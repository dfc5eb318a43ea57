"""A CSV file's header and separator: the line, and the way to split it, that shows most of the wanted names."""

import csv
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from updater.ingest.numerals import read_plain
from updater.inputs.files.source import Source
from updater.inputs.files.table import loosely

SEPARATORS = ",;\t|"
SEARCHED_LINES = 100  # at the top of a file; as many later tables are looked at
_BEFORE_TABLE = re.compile(rb"\n\n(?:#.*\n|\n)*")


@dataclass(frozen=True)
class Header:
    """The names of a table's columns, and what they ask of a row."""

    names: list[str]  # empty if the file is one bare column of numbers
    separator: str
    lines: int  # how many lines come before the data
    title_lines: int = 0  # how many come before the header, unless all of them are blank
    padded: bool = False  # a space follows each separator

    def cells(self, record: bytes) -> list[str]:
        return _first_row([record.decode()], self.separator)[0] or [""]

    def fitted(self, record: bytes, width: int) -> bytes | None:
        """The record with the header's width, if it differs from that only by empty cells at its end."""
        if width < self._named:
            return None
        separator = self.separator.encode()
        for _ in range(width - self._named):
            record, _separator, cell = record.rpartition(separator)
            if cell.strip() not in (b"", b'""'):
                return None
        return record + separator * (len(self.names) - self._named)

    def misfit(self, width: int) -> str:
        return sys.intern(f"the row has {width} cells and the header has {self._named}")  # There may be millions.

    @cached_property
    def _named(self) -> int:
        return max((at + 1 for at, name in enumerate(self.names) if name.strip()), default=1)


class Candidate(NamedTuple):
    """A line, read as a header. Its merit counts the wanted names first, and then how well the rows below fit."""

    merit: tuple[int, bool, bool]
    names: list[str]
    separator: str
    line: int  # from 0
    height: int  # in lines, since a quoted name may hold line breaks


def find_header(source: Source, start: bytes, wanted: Collection[str]) -> Header:
    """`start` is the file's first block. If the options name the columns, only the separator is sought."""
    lines = _lines(start)
    if not "".join(lines).strip():
        raise source.error(f"there is no header in the first {SEARCHED_LINES} lines, which are blank; remove them")
    if given := source.options.columns:
        fits = {each: sum(len(_first_row([line], each)[0]) == len(given) for line in lines) for each in SEPARATORS}
        return Header(list(given), max(fits, key=fits.__getitem__), 0)
    best = _best(lines, wanted, len(lines))
    text = lines[best.line]
    for gap in islice(_BEFORE_TABLE.finditer(start), SEARCHED_LINES):
        below = _lines(start[gap.end() : gap.end() + 4096])
        if below and below[0].strip() and (later := _best(below[:3], wanted, 1)).merit[0] > best.merit[0]:
            best = later._replace(line=start.count(b"\n", 0, gap.end()))
            text = below[0]
    first = next(at for at, line in enumerate(lines) if line.strip())
    cell = read_plain(lines[first])
    is_data = isinstance(cell, float) or (isinstance(cell, bool) and len(lines[first].strip()) > 1)  # y, n, t are names
    if is_data and not best.merit[0]:
        return Header([], best.separator, first)
    padded = len(best.names) > 1 and text.rstrip().count(best.separator + " ") >= len(best.names) - 1
    return Header(best.names, best.separator, best.line + best.height, best.line if best.line > first else 0, padded)


def _lines(data: bytes) -> list[str]:
    return [line.decode() + "\n" for line in data.split(b"\n", SEARCHED_LINES)[:-1]]


def _best(lines: list[str], wanted: Collection[str], searched: int) -> Candidate:
    """Among the first `searched` lines. The earliest wins a tie."""
    names = set(map(loosely, wanted))
    candidates = []
    for separator in SEPARATORS:
        rows = [_first_row(lines[at:], separator) for at in range(len(lines))]
        for at, (row, height) in enumerate(rows[:searched]):
            if lines[at].strip():
                widths = [len(other) for other, _ in rows[at + height :] if other] or [len(row)]
                fits = 2 * widths.count(len(row)) >= len(widths)
                merit = len(names.intersection(map(loosely, row))), fits, len(row) > 1
                candidates.append(Candidate(merit, row, separator, at, height))
    return max(candidates, key=lambda candidate: (candidate.merit, -candidate.line))


def _first_row(lines: list[str], separator: str) -> tuple[list[str], int]:
    """Its cells, and how many lines it takes. A quote that is never closed reaches only to the end of its line."""
    for reach, is_strict in ((lines, True), (lines[:1], False)):
        reader = csv.reader(reach, delimiter=separator, skipinitialspace=True, strict=is_strict)
        try:
            return next(reader), reader.line_num
        except csv.Error:
            continue
    return [], 1  # A cell is too long to be a name.
