"""Event times as Unix seconds."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import itemgetter, sub
from typing import Any

import numpy as np

from updater.arrays.types import Floats
from updater.config.values import TIME_UNITS, as_text, moment
from updater.ingest import dates
from updater.ingest.columns import Column, distinct, numbers, take
from updater.jobs import slices

EARLIEST = -62_135_596_800  # the year 1
PARSED_TOGETHER = 64
COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")  # As Unix seconds it would fall in 1970.
ZONE_NAME = re.compile(r"\b[A-Z]{3,5}\b(?!.*\b[A-Z]{3,5}\b)")


def seconds(column: Column, time_format: str | None, loose: bool = False) -> Floats:
    """Unix seconds for each row, or NaN."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        return np.asarray((column - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if time_format is None and isinstance(column, list):
        with suppress(TypeError, ValueError, LookupError):
            return _all_iso(column)
    if time_format and time_format not in TIME_UNITS:
        return _from_text(column, time_format, loose)
    found = numbers(column).astype(float, copy=False)
    found = found / TIME_UNITS[time_format] if time_format else found
    others = np.flatnonzero(np.isnan(found))
    if len(others):
        found = found.copy()  # It may be the column itself.
        found[others] = _from_text(take(column, others), time_format, loose)
    return found


def _from_text(column: Column, time_format: str | None, loose: bool) -> Floats:
    """A few at a time, so that one odd value slows only its neighbours."""
    codes, values = distinct(column)
    found = np.empty(len(values))
    for part in slices(len(values), PARSED_TOGETHER):
        with suppress(TypeError, ValueError, LookupError):
            if time_format is None:
                found[part] = _all_iso(values[part])
                continue
        found[part] = [parse_time(value, time_format, loose) for value in values[part]]
    return found[codes]


def parse_time(value: Any, time_format: str | None = None, loose: bool = False) -> float:
    """Unix seconds, or NaN if the value is no time. If `loose`, any date will do that can be read in only one way.

    >>> parse_time("1970-01-02"), parse_time(1500, "ms"), parse_time(1971, "%Y"), parse_time("soon")
    (86400.0, 1.5, 31536000.0, nan)
    """
    text = as_text(value)
    if text is not None and time_format and time_format not in TIME_UNITS:
        with suppress(ValueError, OverflowError):
            return moment(_by_pattern(text, time_format))
        if not isinstance(value, str):
            return math.nan
    with suppress(ValueError, OverflowError):
        if text is None or ":" in text or "T" in text or "-" in text[1:]:
            return moment(value)
        if time_format or not (isinstance(value, str) and COMPACT_DATE.fullmatch(text)):
            return float(text) / TIME_UNITS.get(time_format or "", 1)
    if loose and text and not time_format:
        readings = {dates.read_with(order, text) for order in dates.ORDERS} - {None}
        if len(readings) == 1:
            return moment(readings.pop())
    return math.nan


def _by_pattern(text: str, pattern: str) -> datetime:
    """`strptime` takes the names of this machine's own zone for `%Z`, and then reads the time as if it were UTC.

    So a name counts only if it is UTC or GMT, or stands beside an offset.
    """
    if "%Z" in pattern:
        text = ZONE_NAME.sub("UTC", text) if "%z" in pattern else text.replace("GMT", "UTC")
    return datetime.strptime(text, pattern.replace("%Z", "UTC"))


def _all_iso(texts: list[str]) -> Floats:
    """As `parse_time`, with no Python for each. Raises unless all are ISO 8601, either with a zone or without."""
    if set(map(itemgetter(4), texts)) != {"-"}:  # Eight digits alone would pass for a date.
        raise ValueError
    moments = list(map(datetime.fromisoformat, texts))
    epoch = datetime(1970, 1, 1, tzinfo=moments[0].tzinfo and UTC)
    return np.fromiter(map(timedelta.total_seconds, map(sub, moments, repeat(epoch))), float, len(moments))
