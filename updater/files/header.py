"""A CSV file's header and separator, and what they ask of a row.

They are the line, and the way to split it, that shows most of the wanted names.
"""

import csv
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from updater.files.numbers import read_plain
from updater.files.table import loosely

SEPARATORS = ",;\t|"
SEARCHED_LINES = 100


@dataclass(frozen=True)
class Header:
    names: list[str]  # empty if the file is one bare column of numbers
    separator: str
    lines: int  # how many lines come before the data
    padded: bool = False  # a space follows each separator

    def read(self, lines: Iterable[str]) -> Any:
        """A csv reader for the lines below."""
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=self.padded, strict=True)

    def is_data(self, row: list[str]) -> bool:
        return row != self.names and bool("".join(row).strip())

    def fault(self, row: list[str]) -> str | None:
        """Empty cells at the end do not count, in the row or in the header."""
        if len(row) == len(self.names) or (len(row) >= self._named and not "".join(row[self._named :]).strip()):
            return None
        return f"the row has {len(row)} cells and the header has {self._named}"

    @cached_property
    def _named(self) -> int:
        return max((at + 1 for at, name in enumerate(self.names) if name.strip()), default=1)


def find_header(lines: list[str], wanted: Collection[str], given: Collection[str] = ()) -> Header:
    """With names `given`, the file has no header and only the separator is sought.

    >>> find_header(["Sales, by day", "", "Day;Value", "1;2,5"], ["value"])
    Header(names=['Day', 'Value'], separator=';', lines=3, padded=False)
    """
    splits = {separator: [_cells(line, separator) for line in lines] for separator in SEPARATORS}
    if given:
        separator = max(splits, key=lambda each: sum(len(row) == len(given) for row in splits[each]))
        return Header(list(given), separator, 0)
    names = {loosely(name) for name in wanted}

    def merit(choice: tuple[str, int]) -> tuple[int, bool, bool, int]:
        separator, at = choice
        row = splits[separator][at]
        matches = len(names.intersection(map(loosely, row)))
        widths = [len(other) for other in splits[separator][at + 1 :] if other] or [len(row)]
        return matches, 2 * widths.count(len(row)) >= len(widths), len(row) > 1, -at

    choices = [(separator, at) for separator in splits for at, line in enumerate(lines) if line.strip()]
    separator, at = max(choices, key=merit)
    row = splits[separator][at]
    first = choices[0][1]
    cell = read_plain(lines[first])
    is_data = isinstance(cell, float) or (isinstance(cell, bool) and len(lines[first].strip()) > 1)  # y, n, t are names
    if is_data and not merit((separator, at))[0]:
        return Header([], separator, first)
    padded = len(row) > 1 and lines[at].rstrip().count(separator + " ") >= len(row) - 1
    return Header(row, separator, at + 1, padded)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a huge cell: no header
        return []
