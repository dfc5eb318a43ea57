"""Event times as Unix seconds."""

import math
from datetime import datetime
from typing import Any

import numpy as np

from updater.config.values import as_text, moment
from updater.core.columns import Column, distinct, numbers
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
        if text is None or ":" in text or "-" in text[1:]:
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
    return distinct(column).map(lambda value: parse_time(value, time_format), float)
