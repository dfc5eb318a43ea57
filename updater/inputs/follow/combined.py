"""The combined log format of nginx and Apache, and the common one, which ends after the bytes.

    192.0.2.7 - ann [08/Jan/2027:11:32:32 +0000] "GET /a?b=1 HTTP/1.1" 200 512 "https://example.com/" "curl/8.5"

Both servers escape any quote that a visitor sends, so the quotes in a line are the format's own, and every field can be
found from them. That takes a fifth of the time of a regular expression.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updater.arrays.types import Array, Flags, Floats, Ints
from updater.ingest.columns import Coded, Column, Columns
from updater.inputs.files.columns import as_numpy
from updater.inputs.follow.text import Text, column

TIME_FORMAT = "%d/%b/%Y:%H:%M:%S %z"
TIME_BYTES = len("08/Jan/2027:11:32:32 +0000")
QUOTES = 6
LONGEST_NUMBER = 15  # digits


def parse(data: bytes, wanted: set[str], now: float) -> Columns:
    if b"\\" in data:  # Apache's escapes become nginx's.
        data = data.replace(b"\\\\", b"\\x5C").replace(b'\\"', b"\\x22")
    lines = Combined(Text(data))
    malformed = lines.text.malformed(~lines.is_good, "is not in the combined format")
    fields = {name: FIELDS[name](lines) for name in wanted & FIELDS.keys()}
    return Columns(len(lines.is_good), fields, now, malformed=malformed, in_seconds=True)


class Combined:
    """Where the parts of each line are. A field is cut out only when it is asked for."""

    def __init__(self, text: Text) -> None:
        self.text = text
        places = np.append(text.places('"'), len(text.bytes))
        first = places.searchsorted(text.starts)
        # A quote that a line lacks is taken to be at its end.
        self.quotes = [np.minimum(places.take(first + number, mode="clip"), text.ends) for number in range(QUOTES)]
        opening, closing = self.quotes[:2]
        self._bracket = opening - TIME_BYTES - len("[] ")
        self.is_good: Flags = (self._bracket > text.starts) & (closing + len('" 200 0') <= text.ends)
        self.is_good &= text.has("[", self._bracket) & text.has("]", opening - 2)
        self.is_good &= text.has(" ", closing + 1) & text.has(" ", closing + 5)
        self.is_good &= (self.quotes[2] == text.ends) | (self.quotes[5] < text.ends)
        digits = [text.bytes.take(closing + place, mode="clip") - np.uint8(ord("0")) for place in (2, 3, 4)]
        self.is_good &= np.maximum.reduce(digits) <= 9
        self.status: Array = 100 * digits[0].astype(np.int64) + 10 * digits[1].astype(np.int64) + digits[2]
        self.time = self._times()
        self.is_good &= ~np.isnan(self.time)

    def _times(self) -> Floats:
        written = pc.dictionary_encode(self._cut(self._bracket + 1, self._bracket + 1 + TIME_BYTES))
        moments = pc.strptime(written.dictionary, TIME_FORMAT, "s", error_is_null=True).cast(pa.int64())
        return np.array(moments.to_pylist(), float).take(as_numpy(written.indices))

    def _cut(self, starts: Ints, ends: Ints) -> pa.Array:
        """The bounds in a bad line may fall within a character, so its piece is empty."""
        return self.text.cut(starts, ends * self.is_good)

    def _find(self, character: str, starts: Ints, ends: Ints) -> Ints:
        """The first place of that character in each span, or else the span's end."""
        found = as_numpy(pc.find_substring(self._cut(starts, ends), character))
        return np.where(found < 0, ends, starts + found)

    def between(self, before: Ints, after: Ints) -> Coded:
        return column(self._cut(before + 1, after))

    @cached_property
    def method_end(self) -> Ints:
        return self._find(" ", self.quotes[0] + 1, self.quotes[1])

    @cached_property
    def target_end(self) -> Ints:
        return self._find(" ", self.method_end + 1, self.quotes[1])

    @cached_property
    def path_end(self) -> Ints:
        return self._find("?", self.method_end + 1, self.target_end)

    @cached_property
    def address_end(self) -> Ints:
        return self._find(" ", self.text.starts, self._bracket)

    def method(self) -> Coded:
        """A request with no space in it is no request, such as the start of TLS on a plain port."""
        return self.between(self.quotes[0], self.method_end * (self.method_end < self.quotes[1]))

    def user(self) -> Coded:
        return self.between(self._find(" ", self.address_end + 1, self._bracket), self._bracket - 1)

    def bytes(self) -> Column:
        """Apache writes "-" for none."""
        starts = self.quotes[1] + len('" 200 ')
        codes, written = self.between(starts - 1, self._find(" ", starts, self.text.ends))
        return Coded(codes, [0 if it == "-" else _whole_number(it) for it in written])


def _whole_number(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() and len(text) <= LONGEST_NUMBER else text


FIELDS: dict[str, Callable[[Combined], Column]] = {
    "remote_addr": lambda it: it.between(it.text.starts - 1, it.address_end),
    "remote_user": Combined.user,
    "time": lambda it: it.time,
    "method": Combined.method,
    "path": lambda it: it.between(it.method_end, it.path_end),
    "query": lambda it: it.between(it.path_end, it.target_end),
    "protocol": lambda it: it.between(it.target_end, it.quotes[1]),
    "status": lambda it: it.status,
    "bytes": Combined.bytes,
    "referer": lambda it: it.between(it.quotes[2], it.quotes[3]),
    "user_agent": lambda it: it.between(it.quotes[4], it.quotes[5]),
    "rest": lambda it: it.between(it.quotes[5] + it.text.has(" ", it.quotes[5] + 1), it.text.ends),
}
