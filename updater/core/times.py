"""Event times as Unix seconds."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import itemgetter, sub
from typing import Any

import numpy as np

from updater.config.values import as_text, moment
from updater.core.columns import Coded, Column, distinct, numbers
from updater.core.grouping import number_integers
from updater.inference.arrays import Array, Floats, Ints

EARLIEST = -62_135_596_800  # the year 1
ISO = re.compile(
    rb"(?P<clock>(\d{4})-(\d\d)-(\d\d)[T ](\d\d):(\d\d)(?::(\d\d)(?:\.(\d{1,6})\d*)?)?)"
    rb"(?P<zone>Z|[+-]\d\d:?\d\d)?(?:\n|\0*)"
)


def parse_time(value: Any, time_format: str | None = None) -> float:
    """Unix seconds, or NaN if the value is no time.

    >>> parse_time("1970-01-02"), parse_time(1500, "ms"), parse_time(1971, "%Y"), parse_time("soon")
    (86400.0, 1.5, 31536000.0, nan)
    """
    text = as_text(value)
    if text is not None and time_format not in (None, "ms"):
        try:
            return moment(datetime.strptime(text, str(time_format)))
        except ValueError, OverflowError:
            if not isinstance(value, str):
                return math.nan
    try:
        if text is None or ":" in text or "T" in text or "-" in text[1:]:
            return moment(value)
        return float(text) / (1000 if time_format == "ms" else 1)
    except ValueError, OverflowError:
        return math.nan


def seconds(column: Column, time_format: str | None) -> Floats:
    """Unix seconds for each row, or NaN."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        return np.asarray((column - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if time_format is None and isinstance(column, list):
        with suppress(TypeError):
            if (found := alike_iso(end_to_end(column), len(column))) is not None:
                return found
    if time_format in (None, "ms"):
        plain = numbers(column).astype(float, copy=False)
        if not np.isnan(plain).any():
            return plain / 1000 if time_format else plain
    codes, values = distinct(column)
    if time_format is None:
        with suppress(TypeError, ValueError, LookupError):
            return _all_iso(values)[codes]
    return Coded(codes, values).map(lambda value: parse_time(value, time_format), float)


def alike_iso(cells: Array, count: int) -> Floats | None:
    """As `parse_time` on each cell, if all are ISO 8601 of one shape and zone, as one program writes them.

    The cells are bytes, end to end. Each is followed by a line feed, or padded with zeros.

    >>> alike_iso(end_to_end(["1970-01-01T01:00:01.5+01:00", "1970-01-01T01:01:00.0+01:00"]), 2)
    array([ 1.5, 60. ])
    """
    if not count or cells.size % count:
        return None
    cells = cells.reshape(count, -1)
    if not (first := ISO.fullmatch(cells[0].tobytes())):
        return None
    ahead = -parse_time(f"1970-01-01T00:00{(first['zone'] or b'').decode()}")
    may_vary = (cells[0] - ord("0") <= 9) & (np.arange(cells.shape[1]) < first.end("clock"))
    digits = np.subtract(cells.T, np.where(may_vary, ord("0"), cells[0])[:, None], order="C")
    if math.isnan(ahead) or (digits.max(axis=1) > 9 * may_vary).any():
        return None
    # numpy's own parser would do, but an impossible date in a long array makes it crash the process.
    year, month, day, hour, minute, second, part = (_number(digits[slice(*first.span(at))]) for at in range(2, 9))
    if not ((year > 0) & (month > 0) & (month <= 12) & (day > 0) & (hour < 24) & (minute < 60) & (second < 60)).all():
        return None
    place, months = number_integers(12 * (year - 1970) + month - 1)
    opens, closes = ((months + it).astype("M8[M]").astype("M8[D]").view(np.int64) for it in (0, 1))
    if (day > (closes - opens).take(place)).any():
        return None
    clock = (((day - 1) * 24 + hour) * 60 + minute) * 60 + second - round(ahead)
    whole = (opens * 86_400).take(place) + clock
    return np.asarray((whole * 10**6 + part * 10 ** (6 - len(first[8] or b""))) / 1e6)


def end_to_end(texts: Sequence[Any]) -> Array:
    """The bytes of each, and a line feed. Raises TypeError unless all are text."""
    return np.frombuffer("\n".join(texts).encode(errors="replace") + b"\n", np.uint8)


def _number(digits: Array) -> Ints:
    """From a row for each decimal place."""
    number = np.zeros(digits.shape[1], np.int32)
    for place in digits:
        number *= 10
        number += place
    return number


def _all_iso(texts: list[str]) -> Floats:
    """As `parse_time`, with no Python for each. Raises unless all are ISO 8601, either with a zone or without."""
    if set(map(itemgetter(4), texts)) != {"-"}:
        raise ValueError
    moments = list(map(datetime.fromisoformat, texts))
    epoch = datetime(1970, 1, 1, tzinfo=moments[0].tzinfo and UTC)
    return np.fromiter(map(timedelta.total_seconds, map(sub, moments, repeat(epoch))), float, len(moments))
