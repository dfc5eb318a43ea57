"""The combined log format of nginx and Apache, and the common one, which ends after the bytes.

    192.0.2.7 - ann [08/Jan/2027:11:32:32 +0000] "GET /a?b=1 HTTP/1.1" 200 512 "https://example.com/" "curl/8.5"

Both servers escape any quote that a visitor sends, so the quotes in a line are the format's own, and every field can be
found from them. That is done for all lines at once, in less time than a regular expression takes.
"""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updater.arrays.types import Array, Flags, Floats, Ints
from updater.ingest.columns import Coded, Column, Columns
from updater.inputs.text import Text, column

TIME_FORMAT = "%d/%b/%Y:%H:%M:%S %z"
TIME_BYTES = len("08/Jan/2027:11:32:32 +0000")
ESCAPE = re.compile(rb"\\.")
LONGEST_NUMBER = 15  # digits


def parse(data: bytes, wanted: set[str], now: float) -> Columns:
    lines = Combined(Text(_with_plain_quotes(data)))
    malformed = lines.text.malformed(~lines.is_good, "is not in the combined format")
    fields = {name: FIELDS[name](lines) for name in wanted & FIELDS.keys()}
    return Columns(len(lines.is_good), fields, now, malformed=malformed, in_seconds=True)


def _with_plain_quotes(data: bytes) -> bytes:
    """Apache's way to escape a quote becomes nginx's, which has no quote in it."""
    if b"\\" in data and b'\\"' in data:  # The first search is by far the quicker.
        return ESCAPE.sub(lambda escape: rb"\x22" if escape[0] == rb"\"" else escape[0], data)
    return data


class Combined:
    """Where the parts of each line are. A part is looked for only when it is needed."""

    def __init__(self, text: Text) -> None:
        self.text = text
        self._quotes = [text.find('"', text.starts, text.ends)]
        opening = self.quote(0)
        closing = self.quote(1)
        self._bracket = opening - TIME_BYTES - len("[] ")
        self.is_good: Flags = (self._bracket > text.starts) & (closing + len('" 200 0') <= text.ends)
        self.is_good &= text.has("[", self._bracket) & text.has("]", opening - 2)
        self.is_good &= text.has(" ", closing + 1) & text.has(" ", closing + 5)
        digits = [text.bytes.take(closing + place, mode="clip") - np.uint8(ord("0")) for place in (2, 3, 4)]
        self.is_good &= np.maximum.reduce(digits) <= 9
        self.status: Array = 100 * digits[0].astype(np.int64) + 10 * digits[1] + digits[2]
        self.time = _seconds(text.windows(self._bracket + 1, TIME_BYTES))
        self.is_good &= ~np.isnan(self.time)

    def quote(self, number: int) -> Ints:
        """One that a line lacks is taken to be at its end."""
        while len(self._quotes) <= number:
            self._quotes.append(self.text.find('"', self._quotes[-1] + 1, self.text.ends))
        return self._quotes[number]

    def between(self, before: Ints, after: Ints) -> Coded:
        """The bounds in a bad line may fall within a character, so its piece is empty."""
        return column(self.text.cut(before + 1, after * self.is_good))

    @cached_property
    def method_end(self) -> Ints:
        return self.text.find(" ", self.quote(0) + 1, self.quote(1))

    @cached_property
    def target_end(self) -> Ints:
        return self.text.find(" ", self.method_end + 1, self.quote(1))

    @cached_property
    def path_end(self) -> Ints:
        return self.text.find("?", self.method_end + 1, self.target_end)

    @cached_property
    def address_end(self) -> Ints:
        return self.text.find(" ", self.text.starts, self._bracket)

    def method(self) -> Coded:
        """A request with no space in it is no request, such as the start of TLS on a plain port."""
        return self.between(self.quote(0), self.method_end * (self.method_end < self.quote(1)))

    def user(self) -> Coded:
        before = self.text.find(" ", self.address_end + 1, self._bracket)
        return self.between(before, self._bracket - self.text.has(" ", self._bracket - 1))

    def size(self) -> Column:
        """Apache writes "-" for none."""
        before = self.quote(1) + len('" 200')
        codes, written = self.between(before, self.text.find(" ", before + 1, self.text.ends))
        return Coded(codes, [0 if it == "-" else _whole_number(it) for it in written])


def _seconds(written: Array) -> Floats:
    """NaN for what is no time. Neighbouring lines mostly have the same one, so each run of them is read once."""
    characters = written.view(np.uint8)  # They are compared far faster than strings.
    begins_run = np.arange(len(written)) == 0
    begins_run[1 + np.flatnonzero(characters[TIME_BYTES:] != characters[:-TIME_BYTES]) // TIME_BYTES] = True
    runs = written[begins_run].tobytes()
    bounds = np.arange(0, len(runs) + 1, TIME_BYTES, dtype=np.int32)
    texts = pa.Array.from_buffers(pa.string(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(runs)])
    moments = pc.strptime(texts, TIME_FORMAT, "s", error_is_null=True).cast(pa.int64())
    return np.array(moments.to_pylist(), float).take(np.cumsum(begins_run) - 1)


def _whole_number(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() and len(text) <= LONGEST_NUMBER else text


FIELDS: dict[str, Callable[[Combined], Column]] = {
    "remote_addr": lambda it: it.between(it.text.starts - 1, it.address_end),
    "remote_user": Combined.user,
    "time": lambda it: it.time,
    "method": Combined.method,
    "path": lambda it: it.between(it.method_end, it.path_end),
    "query": lambda it: it.between(it.path_end, it.target_end),
    "protocol": lambda it: it.between(it.target_end, it.quote(1)),
    "status": lambda it: it.status,
    "bytes": Combined.size,
    "referer": lambda it: it.between(it.quote(2), it.quote(3)),
    "user_agent": lambda it: it.between(it.quote(4), it.quote(5)),
    "rest": lambda it: it.between(it.quote(5) + it.text.has(" ", it.quote(5) + 1), it.text.ends),
}
