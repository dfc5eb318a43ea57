"""Turns a column's cells into numbers or times, and never guesses.

Some cells read differently by convention: 1,234 and 03/01/2026. At the first cell that depends on a convention
the whole column is searched for cells that fit only one (12,5 or 31/01/2026). If there are none, or some of
each kind, reading stops with the option that settles it. A cell that cannot be read stays text.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updater.arrays.types import Floats
from updater.ingest import dates, numerals
from updater.ingest.columns import Coded, FieldPath, numbers
from updater.ingest.times import EARLIEST
from updater.inputs.files.columns import (
    Cells,
    Chunk,
    Values,
    as_arrow,
    as_floats,
    as_numpy,
    cast_all,
    coded,
    is_varied,
    mapped,
)
from updater.inputs.files.labels import read_text
from updater.inputs.files.table import Table

_REMEMBERED = 2**16  # cells, since a file that is sorted by key has the same dates in every chunk
_GROUPED_BY_POINT = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.Z+-]+")
_PLAIN_NUMBER = r"^-?\d+(\.\d+)?$"
_PLAIN_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?$"
# As Unix seconds these all fall in 1970, so a column that stays within one of them means something else.
_LOOKALIKES = [
    (1500, 2100, "a year", 'set time_format = "%Y"'),
    (30_000, 60_000, "a spreadsheet's date", "add --dates spreadsheet"),
    (19000101, 21001231, "a date", 'set time_format = "%Y%m%d"'),
]


class Spelling(ABC):
    """Reads one column, in the convention that an option names or that its cells show."""

    option: str
    conventions: tuple[str, str]

    def __init__(self, table: Table, path: FieldPath) -> None:
        self.table = table
        self.path = path
        self.options = table.source.options
        self._read = lru_cache(_REMEMBERED)(self._read_anew)

    @abstractmethod
    def read(self, chunk: Chunk) -> Values: ...

    @abstractmethod
    def _read_with(self, convention: str, cell: str) -> object | None: ...

    def _read_anew(self, cell: str, given: str | None) -> object:
        readings = {self._read_with(convention, cell) for convention in ([given] if given else self.conventions)}
        reading = readings.pop() if len(readings) == 1 else self._read_with(self._convention, cell)
        return cell if reading is None else reading

    def _fits(self, cell: str) -> list[str]:
        """The conventions that can read the cell; none if the choice makes no difference."""
        readings = {convention: self._read_with(convention, cell) for convention in self.conventions}
        fits = [convention for convention, reading in readings.items() if reading is not None]
        return fits if len(set(readings.values())) > 1 else []

    @cached_property
    def _convention(self) -> str:
        examples: dict[str, tuple[int, str]] = {}  # the first line and cell that fits only this convention, or "both"
        for chunk in self.table.chunks([self.path]):
            column = coded(chunk.columns[self.path])
            fits = [self._fits(cell) if isinstance(cell, str) else [] for cell in column.values]
            kinds = np.array([fit[0] if len(fit) == 1 else "both" if fit else "" for fit in fits], str)
            for kind in set(kinds.tolist()) - {"", *examples}:
                row = np.argmax((kinds == kind)[column.codes])
                examples[kind] = int(chunk.lines[row]), column.values[column.codes[row]]
        settled = [convention for convention in self.conventions if convention in examples]
        if len(settled) == 1:
            return settled[0]
        if settled:
            (other_line, other), (line, cell) = sorted(examples[convention] for convention in settled)
            problem = f"is written another way than {other!r} on {self.table.place} {other_line}"
        else:
            line, cell = examples["both"]
            problem = "could be " + " or ".join(self._show(self._read_with(each, cell)) for each in self.conventions)
        choices = " or ".join(f"{self.option} {convention}" for convention in self.conventions)
        raise self.table.source.error(f"{cell!r} in {'.'.join(self.path)!r} {problem}; add {choices}", line)

    @staticmethod
    def _show(reading: object) -> str:
        return str(reading).removesuffix("T00:00:00").removesuffix(".0")


class Numbers(Spelling):
    """Numbers, and yes/no values as booleans."""

    option = "--decimal"
    conventions = ("point", "comma")

    def read(self, chunk: Chunk) -> Values:
        cells = chunk.columns[self.path]
        if is_varied(cells) and not self._has_doubtful_point(cells):
            if (plain := _all_numbers(cells)) is not None:
                return plain
            if mostly := _in_two_parts(cells, _PLAIN_NUMBER, _all_numbers, self._number):
                return mostly
        return mapped(coded(cells), self._number)

    def _has_doubtful_point(self, cells: Cells) -> bool:
        if not isinstance(cells, pa.StringArray):
            return False
        if self.options.decimal:
            return self.options.decimal == "comma"
        pattern = f"^{_GROUPED_BY_POINT.pattern}$"
        return self.table.may_group_by_points and pc.any(pc.match_substring_regex(cells, pattern)).as_py()

    def _number(self, cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        plain = numerals.read_plain(cell)
        if isinstance(plain, str) or (isinstance(plain, float) and "." in cell and self._doubts_point(cell)):
            return self._read(cell, self.options.decimal)
        return plain

    def _doubts_point(self, cell: str) -> bool:
        if self.options.decimal:
            return self.options.decimal == "comma"
        return self.table.may_group_by_points and bool(_GROUPED_BY_POINT.fullmatch(cell))

    def _read_with(self, convention: str, cell: str) -> float | None:
        return numerals.read_with(convention, cell)

    def _fits(self, cell: str) -> list[str]:
        fits = super()._fits(cell)
        # Such a cell may already have been read with a decimal point, so it counts as a sign of one.
        return ["point"] if len(fits) == 2 and "." in cell and not self._doubts_point(cell) else fits


class Times(Spelling):
    """Times where no `time_format` is set: as Unix seconds, or as ISO 8601 text."""

    option = "--dates"
    conventions = dates.ORDERS
    _checked = False

    def read(self, chunk: Chunk) -> Values:
        cells = chunk.columns[self.path]
        is_first = not self._checked
        self._checked = True
        column = None
        if self.options.dates != "spreadsheet":
            plain = _all_numbers(cells)
            if plain is not None and (not is_first or (plain > _LOOKALIKES[-1][1]).any()):
                return plain
            if (seconds := _all_times(cells)) is not None:
                return seconds
            column = _in_two_parts(cells, _PLAIN_NUMBER, _all_numbers, self._time)
            column = column or _in_two_parts(cells, _PLAIN_TIME, _all_times, self._time)
        column = column or mapped(coded(cells), self._time)
        if is_first and not self.options.dates:
            self._refuse_lookalikes(chunk, column)
        return column

    def _time(self, cell: object) -> object:
        if isinstance(cell, str):
            if _ISO.fullmatch(cell):
                return cell
            given = self.options.dates if self.options.dates in self.conventions else None
            plain = numerals.read_plain(cell)
            if self.options.dates == "spreadsheet" and isinstance(plain, str):
                plain = numerals.read_with("comma", cell) or plain
            cell = self._read(cell, given) if isinstance(plain, str) else plain
        if self.options.dates == "spreadsheet" and isinstance(cell, float | int):
            return dates.from_spreadsheet(cell) or str(cell)
        return cell

    def _read_with(self, convention: str, cell: str) -> str | None:
        return dates.read_with(convention, cell)

    def _refuse_lookalikes(self, chunk: Chunk, column: Coded) -> None:
        numeric = [type(value) in (float, int) for value in column.values]
        seconds = [value for value, is_number in zip(column.values, numeric, strict=True) if is_number]
        for low, high, meaning, fix in _LOOKALIKES:
            if seconds and all(low <= value <= high for value in seconds):
                row = np.argmax(np.array(numeric)[column.codes])
                problem = f"{self._show(column.values[column.codes[row]])} in {'.'.join(self.path)!r} looks like"
                advice = f"{fix}, or add --dates unix if it is Unix seconds"
                raise self.table.source.error(f"{problem} {meaning}; {advice}", int(chunk.lines[row]))


def _in_two_parts(
    cells: Cells, pattern: str, read_all: Callable[[Cells], Floats | None], read_one: Callable[[object], object]
) -> Coded | None:
    """The cells that match are read together, so that a few odd ones do not slow them all. None if that fails."""
    if not isinstance(cells, pa.StringArray):
        return None
    matches = pc.and_kleene(pc.match_substring_regex(cells, pattern), cells.is_valid())
    if (plain := read_all(cells.filter(matches))) is None:
        return None
    others = mapped(coded(cells.filter(pc.invert(matches))), read_one)
    is_plain = as_numpy(matches.cast(pa.uint8())).view(bool)
    codes = is_plain.cumsum() - 1
    codes[~is_plain] = len(plain) + others.codes
    return Coded(codes, plain.tolist() + others.values)


def read_ticks(table: Table, path: FieldPath, chunk: Chunk) -> Values:
    """Times that are counted in a unit such as milliseconds."""
    plain = _all_numbers(chunk.columns[path])
    return read_text(table, path, chunk) if plain is None else plain


def _all_numbers(cells: Cells) -> Floats | None:
    """With no Python for each cell, if all are finite numbers or, in an Arrow array, spell one as programs do."""
    found = numbers(cells).astype(float) if isinstance(cells, Coded) else as_floats(cells)
    return found if found is not None and np.isfinite(found).all() else None


def _all_times(cells: Cells) -> Floats | None:
    """Unix seconds, if all cells are times or ISO 8601. None if one may be rejected, since that must quote its text."""
    if isinstance(cells, Coded):
        texts = as_arrow(cells.values) if is_varied(cells) else None
        found = None if texts is None else _all_times(texts)
        return None if found is None else found[cells.codes]
    if not (pa.types.is_string(cells.type) or pa.types.is_temporal(cells.type)):
        return None
    for unit, per_second in (("us", 1e6), ("ns", 1e9)):
        for zone in (None, "UTC"):
            if (times := cast_all(cells, pa.timestamp(unit, zone))) is not None:
                seconds: Floats = as_numpy(times.cast(pa.int64())) / per_second
                return seconds if seconds.min() >= EARLIEST and seconds.max() <= time.time() else None
    return None
