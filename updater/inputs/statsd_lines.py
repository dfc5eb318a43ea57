"""Lines of statsd and DogStatsD to columns: `name:value[:value...]|type[|@rate][|#tag:text,...][|Ttime]`.

A line is cut in three: its name, its value, and the rest. Names and rests repeat, so each is understood only once.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from updater.arrays.grouping import Numbering, number_values
from updater.arrays.types import Flags, Floats, Ints
from updater.ingest.columns import Coded, Column, Columns
from updater_client.errors import shown

LINE = re.compile(r"([^:\n]*+):?([^|\n]*+)(.*+)\n+")  # It matches any line.
TYPES = ("c", "g", "ms", "h", "d")  # counter, gauge, timer, histogram, distribution
LARGEST_COUNT = 2**32
LOWEST_RATE = 1e-6
NOT_UTF8 = "\ufffd"
REMEMBERED_BYTES = 2**25  # of rests, by these two estimates
BYTES_A_REST = 400
BYTES_A_CHARACTER = 8
BAD_COUNT = f"a count must be a whole number from 0 to {LARGEST_COUNT:,}"
SIGNED_GAUGE = "a gauge with a sign is a change to some earlier value; send the value itself, as a histogram"


class Details(NamedTuple):
    """What follows a line's value."""

    type: str = ""
    rate: float = 1.0
    fields: dict[str, Any] = {}  # noqa: RUF012
    fault: str | None = None


class Rests:
    """The rests that have been seen, numbered. They last from batch to batch, so that a known one costs one look-up."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._numbering = Numbering()
        self.texts: list[str] = []
        self._details: list[Details] = []
        self._size = 0
        self._columns: dict[tuple[str, bool], tuple[Numbering, Ints]] = {}

    def add(self, texts: list[str]) -> Ints:
        """Their numbers, which hold until the next call."""
        if self._size > REMEMBERED_BYTES:
            self._clear()
        numbers = self._numbering.add(texts)
        if len(numbers) and numbers.max() >= len(self.texts):
            new = self._numbering.values()[len(self.texts) :]
            self.texts += new
            self._details += map(_details, new)
            self._size += sum(map(len, new)) * BYTES_A_CHARACTER + len(new) * BYTES_A_REST
        return numbers

    def column(self, name: str, numbers: Ints, is_field: bool = False) -> Coded:
        """One attribute of `Details`, or one of its fields."""
        numbering, codes = self._columns.get((name, is_field)) or (Numbering(), np.zeros(0, np.intp))
        if new := self._details[len(codes) :]:
            codes = np.append(
                codes, numbering.add([it.fields.get(name) if is_field else getattr(it, name) for it in new])
            )
            self._columns[name, is_field] = numbering, codes
        return Coded(codes[numbers], numbering.values())


class Lines:
    """A row for each value."""

    def __init__(self, data: bytes, rests: Rests) -> None:
        text = data.decode(errors="replace").replace("\r", "")
        parts = LINE.split(text.lstrip("\n") + "\n")
        names, distinct_names = number_values(parts[1::4])
        self._rests = rests
        self._rest = rests.add(parts[3::4])
        self._texts = parts[2::4]
        if ":" in "".join(self._texts):
            sizes = [text.count(":") + 1 for text in self._texts]
            names = names.repeat(sizes)
            self._rest = self._rest.repeat(sizes)
            self._texts = ":".join(self._texts).split(":")
        self.names = Coded(names, distinct_names)
        self._values = _numbers(self._texts)
        types = rests.column("type", self._rest)
        self._is_counter = types.map("c".__eq__, bool)
        self._is_gauge = types.map("g".__eq__, bool)
        # Some clients send a count of zero to say that nothing happened.
        self.are_events: Flags = ~self._is_counter | (self._values != 0)

    def columns(self, rows: Ints, wanted: set[str], now: float) -> Columns:
        """These rows as events, with the fields that are wanted."""
        rest, values, is_counter = self._rest[rows], self._values[rows], self._is_counter[rows]
        is_count = is_counter & (values >= 0) & (values <= LARGEST_COUNT) & (values == np.floor(values))
        tags = {name: self._rests.column(name, rest, is_field=True) for name in wanted}
        fields: dict[str, Column] = {name: tag for name, tag in tags.items() if tag.values != [None]}
        fields["metric"] = Coded(self.names.codes[rows], self.names.values)
        fields["value"] = np.where(is_counter, 1.0, values)
        repeats = np.where(is_count, values, 1).astype(np.int64)
        rates = self._rests.column("rate", rest).map(float, float)
        malformed = self._malformed(rows, is_counter & ~is_count)
        return Columns(len(rows), fields, now, repeats, malformed, sample_rates=rates if rates.min() < 1 else None)

    def _malformed(self, rows: Ints, is_bad_count: Flags) -> dict[int, str]:
        """By place among the rows. Where a line has several faults, the last one here is told."""
        found = dict.fromkeys(np.flatnonzero(is_bad_count).tolist(), BAD_COUNT)
        gauges = np.flatnonzero(self._is_gauge[rows]).tolist()
        found |= {place: SIGNED_GAUGE for place in gauges if self._texts[rows[place]].startswith(("+", "-"))}
        found |= dict.fromkeys(np.flatnonzero(np.isnan(self._values[rows])).tolist(), "the value must be a number")
        faults = self._rests.column("fault", self._rest[rows])
        found |= {
            place: faults.values[faults.codes[place]] for place in np.flatnonzero(faults.map(bool, bool)).tolist()
        }
        return {place: f"{shown(self._line(rows[place]))}: {fault}" for place, fault in found.items()}

    def _line(self, row: int) -> str:
        return f"{self.names.values[self.names.codes[row]]}:{self._texts[row]}{self._rests.texts[self._rest[row]]}"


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
    """A section that is not known, such as a container's id, is passed over.

    >>> _details("|ms|@0.5|#route:/a:b,canary|c:83c0")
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
