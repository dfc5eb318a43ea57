"""Events as they came, a column for each field, and the conversions from such a column to numbers or text.

Nothing here trusts a type: numpy would turn "1.5", None and True into numbers without a word.
"""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from updater import limits
from updater.arrays.grouping import number_integers, number_values
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.config.values import as_text

SCALARS = (str, float, int)


class Coded(NamedTuple):
    """Row i holds values[codes[i]]."""

    codes: Ints
    values: list[Any]

    def map(self, convert: Callable[[Any], Any], dtype: Any) -> Array:
        """A value for each row, converting each distinct one once."""
        return np.fromiter(map(convert, self.values), dtype, len(self.values)).take(self.codes)

    def take(self, rows: Ints | slice) -> Coded:
        return Coded(self.codes[rows], self.values)


class Compact(Coded):
    """Its maker knows that every value is used, and is listed once."""

    __slots__ = ()


type Column = list[Any] | Array | Coded  # None stands for a missing value
type FieldPath = tuple[str, ...]  # into nested maps


@dataclass
class Columns:
    """A batch of events that nobody has checked yet."""

    size: int
    fields: dict[Any, Column]  # by name, or straight from a decoder by path; one that no event has may be left out
    arrived: Floats | float
    repeats: Ints | None = None  # how many events each row stands for
    malformed: dict[int, str] = field(default_factory=dict)  # rows that were not events at all, and why
    in_seconds: bool = False  # the times have been parsed already
    outside: bool = False  # the stream's `where`, `success` and constants apply
    loose: bool = False  # text may spell a number, a yes or no, or a date
    sample_rates: Floats | None = None  # the share of such events that the source sends
    derived: dict[Any, Any] = field(default_factory=dict)  # see `once`

    def renamed(self, sources: Mapping[str, FieldPath], **flags: Any) -> Columns:
        """One stream's view of decoded columns."""
        fields = {name: self.fields[path] for name, path in sources.items() if path in self.fields}
        return replace(self, fields=fields, **flags)

    def column(self, name: str) -> Column:
        return self.fields[name] if name in self.fields else constant(None, self.size)

    def once[T](self, derive: Callable[..., T], *arguments: Any) -> T:
        """`derive(*arguments)`, worked out only once for all the streams that view these events. Do not change it."""
        name = derive, *[it if isinstance(it, SCALARS) else id(it) for it in arguments]
        if name not in self.derived:
            self.derived[name] = derive(*arguments), arguments  # An id stays unique for as long as its object lives.
        return self.derived[name][0]

    def count(self, rows: Ints | None = None) -> int:
        """The number of events in these rows, or in all."""
        if self.repeats is None:
            return self.size if rows is None else len(rows)
        return int(self.repeats.sum() if rows is None else self.repeats[rows].sum())

    def cell(self, name: str, row: int) -> Any:
        column = self.fields.get(name)
        if column is None or isinstance(column, Coded):
            return column and column.values[column.codes[row]]
        value = column[row] if isinstance(column, list) else column[row].item()
        is_whole = type(value) is float and value.is_integer() and abs(value) <= limits.LARGEST_COUNT
        return int(value) if is_whole else value  # In an array of floats, it may well have been written so.


def constant(value: Any, size: int) -> Coded:
    return Coded(np.zeros(size, np.uint8), [value])


def take(column: Column, rows: Ints) -> Column:
    if isinstance(column, Coded):
        return column.take(rows)
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column[rows]


def missing(column: Column) -> Flags:
    if isinstance(column, Coded):
        return column.map(lambda value: value is None, bool)
    if isinstance(column, list):
        return np.array([value is None for value in column], bool)
    return np.isnat(column) if column.dtype.kind == "M" else np.zeros(len(column), bool)


def numbers(column: Column, booleans: bool = False, default: float = np.nan) -> Array:
    """The column as numbers of any dtype, with NaN for what is not one and `default` for what is missing."""
    if isinstance(column, Coded):
        return numbers(column.values, booleans, default).take(column.codes)
    if not isinstance(column, list):
        return column if column.dtype.kind in ("biuf" if booleans else "iuf") else np.full(len(column), np.nan)
    if booleans:
        with suppress(TypeError, ValueError):  # takes nothing but booleans and small whole numbers
            return np.frombuffer(bytes(column), np.uint8)
    with suppress(msgspec.ValidationError):
        return np.array(msgspec.convert(column, list[float]), float)
    allowed = {int, float, bool} if booleans else {int, float}
    plain = [value if type(value) in allowed else default if value is None else math.nan for value in column]
    try:
        return np.array(plain, float)
    except OverflowError:  # JSON's whole numbers have no limit.
        return np.array([math.inf if abs(value) > sys.float_info.max else value for value in plain], float)


def distinct(column: Column) -> Coded:
    """The column with each of its values listed about once, and only those that it uses."""
    if isinstance(column, Compact):
        return column
    if isinstance(column, Coded):
        codes, used = number_integers(column.codes)
        return Coded(
            codes, column.values if len(used) == len(column.values) else [column.values[i] for i in used.tolist()]
        )
    if isinstance(column, list):
        try:
            codes, values = number_values(column)
        except TypeError:  # a list or a map among the values
            return Coded(np.arange(len(column)), column)
        if set(map(type, values)) != {str} and (0 in values or 1 in values):
            kinds = set(map(type, column))
            if bool in kinds and kinds & {int, float}:  # True equals 1, but their texts differ
                return Coded(np.arange(len(column)), column)
        return Coded(codes, values)
    codes, found = (
        number_integers(column) if column.dtype.kind in "iu" else np.unique(column, return_inverse=True)[::-1]
    )
    if found.dtype.kind == "f":
        found = found.astype(str).astype(float)  # a float32 of 0.1 is meant as 0.1
    return Coded(codes, found.tolist())


def texts(column: Column) -> tuple[Coded, Flags | None]:
    """The column as distinct texts, and the rows that have none, if there are such."""
    codes, values = distinct(column)
    if values and type(values[0]) is int and set(map(type, values)) == {int}:
        values = list(map(str, values))
    if _all_usable(values) and (type(column) is not Coded or len(set(values)) == len(values)):
        return Coded(codes, values), None
    converted = [text if text is not None and _all_usable([text]) else None for text in map(as_text, values)]
    merged, values = number_values(converted)
    coded = Coded(codes if len(values) == len(converted) else merged[codes], values)
    return coded, missing(coded) if None in values else None


def _all_usable(values: list[Any]) -> bool:
    try:
        return "\0" not in "".join(values) and max(map(len, values), default=0) <= limits.LABEL_CHARACTERS
    except TypeError:
        return False
