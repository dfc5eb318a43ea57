"""Format 2 stored a structured column as its raw bytes. These were the layouts."""

from typing import Any

import numpy as np

from updater.arrays.types import Array

OVERDISPERSION = np.dtype(
    [
        *((name, "<i8") for name in ("age", "aligned")),
        *((name, "<f4") for name in ("excess", "freedom", "drift")),
        *((name, "<f8", 11) for name in ("y", "t")),
        *((name, "<f4", 11) for name in ("ratio", "weight", "pairs")),
    ],
    align=True,
)
CYCLE = np.dtype(
    [
        *((name, "<i8") for name in ("hour", "busy")),
        *((name, "<f8") for name in ("y", "t")),
        *((name, "<f4") for name in ("centre", "steps")),
        ("period", "<i2"),
        ("usual", "<f2", 26),
        ("levels", "<f2", 528),
    ],
    align=True,
)
SERIES = np.dtype(
    [
        ("clumping", OVERDISPERSION),
        ("cycle", CYCLE),
        *((name, "<f4") for name in ("recent_changes", "relief")),
        *((name, "<f8") for name in ("ended", "y", "t", "steps")),
        *((name, "<f8", 6) for name in ("y_before", "run_y", "run_t", "run_began")),
        *((name, "<f4", 6) for name in ("run_steps", "score", "run_excess", "run_freedom", "run_drift")),
    ],
    align=True,
)


def named_fields(raw: Array, layout: np.dtype) -> dict[str, Any]:
    """A column whose last axis is the bytes of one record, as a map from each field's name to its values."""
    return _fields(raw.view(layout)[..., 0])


def _fields(records: Array) -> Any:
    return {name: _fields(records[name]) for name in records.dtype.names} if records.dtype.names else records
