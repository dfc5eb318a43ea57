"""Lines of statsd and DogStatsD to columns: `name:value[:value...]|type[|@rate][|#tag:text,...][|Ttime]`.

A line is cut in three: its name, its value, and the rest. Names and rests repeat, so each is understood only once.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from updater.arrays.grouping import Numbering
from updater.arrays.types import Flags, Floats, Ints
from updater.ingest.columns import Coded, Column, Columns
from updater.inputs.base import as_utf8
from updater.inputs.files.columns import as_floats, as_numpy, coded
from updater.inputs.text import Text
from updater_client.errors import shown

TYPES = ("c", "g", "ms", "h", "d")  # counter, gauge, timer, histogram, distribution
LARGEST_COUNT = 2**32
LOWEST_RATE = 1e-6
NOT_UTF8 = "\ufffd"
REMEMBERED_BYTES = 2**25  # of rests, by these two estimates
BYTES_A_REST = 400
BYTES_A_CHARACTER = 8
SIGNS = ("+", "-")
NO_NUMBER = "the value must be a number"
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
        self._details: list[Details] = []
        self._size = 0
        self._columns: dict[tuple[str, bool], tuple[Numbering, Ints]] = {}

    def add(self, texts: list[str]) -> Ints:
        """Their numbers, which hold until the next call."""
        if self._size > REMEMBERED_BYTES:
            self._clear()
        numbers = self._numbering.add(texts)
        if len(numbers) and numbers.max() >= len(self._details):
            new = self._numbering.values()[len(self._details) :]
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
        text = Text(as_utf8(data).replace(b"\r", b"") + b"\n")
        colon = text.find(":", text.starts, text.ends)
        bar = text.find("|", colon, text.ends)
        self._text = text
        self._lines: Ints = np.arange(len(colon))  # of each row
        written = text.cut(colon + 1, bar)
        values = as_floats(written)
        if values is None and pc.any(pc.match_substring(written, ":")).as_py():
            several = pc.split_pattern(written, ":")
            self._lines = as_numpy(pc.list_parent_indices(several))
            written = several.flatten()
            values = as_floats(written)
        self._written = written
        self._values: Floats = coded(written).map(_number, float) if values is None else values
        names = coded(text.cut(text.starts, colon))
        self.names = names.take(self._lines)
        own_rests = coded(text.cut(bar, text.ends))
        self._rests = rests
        self._rest = rests.add(own_rests.values)[own_rests.codes[self._lines]]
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
        fields["metric"] = self.names.take(rows)
        fields["value"] = np.where(is_counter, 1.0, values)
        counts = np.where(is_count, values, 1).astype(np.int64)
        repeats = counts if counts.max() > 1 else None
        rates = self._rests.column("rate", rest).map(float, float)
        malformed = self._malformed(rows, is_counter & ~is_count)
        return Columns(len(rows), fields, now, repeats, malformed, sample_rates=rates if rates.min() < 1 else None)

    def _malformed(self, rows: Ints, is_bad_count: Flags) -> dict[int, str]:
        """By place among the rows. Only the last message is ever shown, and it tells that line's first fault."""
        faults = self._rests.column("fault", self._rest[rows])
        is_signed_gauge = self._is_gauge[rows]
        if is_signed_gauge.any():
            is_signed_gauge &= coded(pc.utf8_slice_codeunits(self._written, 0, 1)).map(SIGNS.__contains__, bool)[rows]
        problems = {NO_NUMBER: np.isnan(self._values[rows]), SIGNED_GAUGE: is_signed_gauge, BAD_COUNT: is_bad_count}
        places = np.flatnonzero(np.any([faults.map(bool, bool), *problems.values()], axis=0)).tolist()
        if not places:
            return {}
        last = places[-1]
        fault = faults.values[faults.codes[last]] or next(problem for problem, has in problems.items() if has[last])
        return dict.fromkeys(places, f"{shown(self._text.line(self._lines[rows[last]]))}: {fault}")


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
