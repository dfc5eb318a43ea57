"""Lines of statsd and DogStatsD to columns: `name:value[:value...]|type[|@rate][|#tag:text,...][|Ttime]`.

A line is cut in three: its name, its value, and the rest. Names and rests repeat, so each is understood only once.
"""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from updater.arrays.grouping import number_values
from updater.arrays.types import Floats, Ints
from updater.ingest.columns import Coded, Column, Columns, distinct
from updater_client.errors import shown

LINE = re.compile(r"([^:\n]*+):?([^|\n]*+)(.*+)\n+")  # It matches any line.
TYPES = ("c", "g", "ms", "h", "d")  # counter, gauge, timer, histogram, distribution
LARGEST_COUNT = 2**32
LOWEST_RATE = 1e-6
NOT_UTF8 = "\ufffd"
REMEMBERED_CHARACTERS = 512


class Details(NamedTuple):
    """What follows a line's value."""

    type: str = ""
    rate: float = 1.0
    fields: dict[str, Any] = {}  # noqa: RUF012
    fault: str | None = None


class Lines:
    """A row for each value."""

    def __init__(self, data: bytes) -> None:
        text = data.decode(errors="replace").replace("\r", "")
        parts = LINE.split(text.lstrip("\n") + "\n")
        self.names = Coded(*number_values(parts[1::4]))
        self._values = Coded(*number_values(parts[2::4]))
        self._rests = Coded(*number_values(parts[3::4]))
        if ":" in "".join(self._values.values):
            self._unpack(parts[2::4])

    def _unpack(self, values: list[str]) -> None:
        sizes = self._values.map(lambda text: text.count(":") + 1, np.intp)
        self.names = Coded(self.names.codes.repeat(sizes), self.names.values)
        self._rests = Coded(self._rests.codes.repeat(sizes), self._rests.values)
        self._values = Coded(*number_values(":".join(values).split(":")))

    def columns(self, rows: Ints, wanted: set[str]) -> Columns:
        """These rows as events, with the fields that are wanted. Their time of arrival is the caller's to set."""
        names, texts, rests = (
            distinct(Coded(column.codes[rows], column.values)) for column in (self.names, self._values, self._rests)
        )
        details = Coded(rests.codes, list(map(_details, rests.values)))
        values = _numbers(texts.values)[texts.codes]
        is_counter = details.map(lambda it: it.type == "c", bool)
        is_count = (values >= 0) & (values <= LARGEST_COUNT) & (values == np.floor(values))
        malformed: dict[int, str] = {}

        def refuse(is_bad: Any, why: Callable[[int], str]) -> None:
            for row in np.flatnonzero(is_bad).tolist():
                line = f"{names.values[names.codes[row]]}:{texts.values[texts.codes[row]]}"
                malformed.setdefault(row, f"{shown(line + rests.values[rests.codes[row]])}: {why(row)}")

        refuse(details.map(lambda it: bool(it.fault), bool), lambda row: details.values[details.codes[row]].fault)
        refuse(np.isnan(values), lambda _: "the value must be a number")
        refuse(is_counter & ~is_count, lambda _: f"a count must be a whole number from 0 to {LARGEST_COUNT:,}")
        if any(it.type == "g" for it in details.values):
            is_step = details.map(lambda it: it.type == "g", bool) & texts.map(lambda it: it[:1] in "+-", bool)
            refuse(is_step, lambda _: "a gauge with a sign is a change to some earlier value; send it as a histogram")

        fields: dict[str, Column] = {
            name: Coded(details.codes, [it.fields.get(name) for it in details.values]) for name in wanted
        }
        fields = {name: column for name, column in fields.items() if any(it is not None for it in column.values)}
        fields |= {"metric": names, "value": np.where(is_counter, 1.0, values)}
        repeats = np.where(is_counter & is_count, values, 1).astype(np.int64)
        rates = details.map(lambda it: it.rate, float) if any(it.rate < 1 for it in details.values) else None
        return Columns(len(rows), fields, math.nan, repeats, malformed, sample_rates=rates)

    def are_events(self) -> Any:
        """False for a counter of zero, which some clients send to say that nothing happened."""
        if "0" not in self._values.values:
            return True
        is_zero = self._values.codes == self._values.values.index("0")
        return ~(is_zero & self._rests.map(lambda rest: _details(rest).type == "c", bool))


def _numbers(texts: list[str]) -> Floats:
    """NaN for what is none."""
    try:
        return np.fromiter(map(float, texts), float, len(texts))
    except ValueError:
        return np.fromiter(map(_number, texts), float, len(texts))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _details(rest: str) -> Details:
    return _remembered(rest) if len(rest) <= REMEMBERED_CHARACTERS else _read_details(rest)


def _read_details(rest: str) -> Details:
    """A section that is not known, such as a container's id, is passed over.

    >>> _read_details("|ms|@0.5|#route:/a:b,canary|c:83c0")
    Details(type='ms', rate=0.5, fields={'route': '/a:b', 'canary': 'true'}, fault=None)
    """
    kind, *sections = rest[1:].split("|")
    if kind not in TYPES:
        return Details(fault=f"expected name:value|type, where the type is one of {', '.join(TYPES)}")
    if NOT_UTF8 in rest:
        return Details(fault="the line is not UTF-8")
    rate = 1.0
    fields: dict[str, Any] = {}
    for section in sections:
        if section.startswith("@"):
            rate = _number(section[1:])
        elif section.startswith("T"):
            fields["time"] = section[1:]
        elif section.startswith("#"):
            tags = (tag.partition(":") for tag in section[1:].split(","))
            fields |= {name: text if colon else "true" for name, colon, text in tags}
    if not LOWEST_RATE <= rate <= 1:
        return Details(fault=f"a sample rate must be from {LOWEST_RATE:f} to 1")
    return Details(kind, rate, fields)


_remembered = lru_cache(16_384)(_read_details)
