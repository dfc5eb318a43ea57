"""Event times as Unix seconds."""

import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import itemgetter, sub
from typing import Any

import numpy as np

from updater.config.values import as_text, moment
from updater.core.columns import Coded, Column, distinct, numbers
from updater.inference.arrays import Floats

EARLIEST = -62_135_596_800  # the year 1


def parse_time(value: Any, time_format: str | None = None) -> float:
    """Unix seconds, or NaN if the value is no time.

    >>> parse_time("1970-01-02"), parse_time(1500, "ms"), parse_time(1971, "%Y"), parse_time("soon")
    (86400.0, 1.5, 31536000.0, nan)
    """
    text = as_text(value)
    if text is not None and time_format not in (None, "ms"):
        try:
            return moment(datetime.strptime(text, str(time_format)))
        except (ValueError, OverflowError):
            if not isinstance(value, str):
                return math.nan
    try:
        if text is None or ":" in text or "T" in text or "-" in text[1:]:
            return moment(value)
        return float(text) / (1000 if time_format == "ms" else 1)
    except (ValueError, OverflowError):
        return math.nan


def seconds(column: Column, time_format: str | None) -> Floats:
    """Unix seconds for each row, or NaN."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        return np.asarray((column - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if time_format in (None, "ms"):
        plain = numbers(column).astype(float, copy=False)
        if not np.isnan(plain).any():
            return plain / 1000 if time_format else plain
    codes, values = distinct(column)
    if time_format is None:
        with suppress(TypeError, ValueError, LookupError):
            return _all_iso(values)[codes]
    return Coded(codes, values).map(lambda value: parse_time(value, time_format), float)


def _all_iso(texts: list[str]) -> Floats:
    """As `parse_time`, with no Python for each. Raises unless all are ISO 8601, either with a zone or without."""
    if set(map(itemgetter(4), texts)) != {"-"}:
        raise ValueError
    moments = list(map(datetime.fromisoformat, texts))
    epoch = datetime(1970, 1, 1, tzinfo=moments[0].tzinfo and UTC)
    return np.fromiter(map(timedelta.total_seconds, map(sub, moments, repeat(epoch))), float, len(moments))
