"""Small numerical tools that stay accurate where the textbook formula cancels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from updater.arrays.types import Floats

TINY = 1e-300  # stands in for zero where that would be divided by, or its logarithm taken

# A decorator. Inside it, infinities and NaNs are expected values: they mark figures that do not exist.
quietly = np.errstate(all="ignore")


def floats(values: Any) -> Floats:
    return np.asarray(values, dtype=np.float64)


def finite(values: Any) -> Floats:
    """The values, with NaN in place of infinities."""
    return np.where(np.isfinite(values), values, np.nan)


@quietly
def ratio(top: Any, bottom: Any) -> Floats:
    """top / bottom, or NaN where that is not a number."""
    return finite(np.divide(top, bottom))


def blocks(count: int, size: int) -> Iterator[slice]:
    """Slices that cover `count` rows; one empty slice if there are none, so that results keep their shape."""
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, max(count, 1), size))


def times_log(factor: Floats, log: Floats) -> Floats:
    """factor · log, where 0 · log 0 is 0."""
    return np.where(factor == 0, 0.0, factor * log)


def log_sum(logs: Floats, axis: int = 0) -> Floats:
    top = logs.max(axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    return floats(np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis))


def normalised(logs: Floats) -> Floats:
    """Weights that sum to 1 along the first axis, from their logs; NaN where all of them are zero."""
    weights = np.exp(logs - logs.max(axis=0))
    return floats(weights / weights.sum(axis=0))


def stirling(a: Floats) -> Floats:
    """log Γ(a) − a·log a + a: what is left of log Γ once the terms that cancel in a density are taken out."""
    a = floats(a)
    is_small = a < 12
    large = a + 12 * is_small
    square = 1 / (large * large)
    series = 1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188)))
    rest = floats(0.5 * np.log(2 * np.pi / large) + series / large)
    if len(small := a[is_small]):  # Γ(a + 12) = Γ(a)·a·(a + 1)···(a + 11), whose factors are paired from the ends
        q = small * (small + 11)
        product = q * (q + 10) * (q + 18) * (q + 24) * (q + 28) * (q + 30)
        rest[is_small] += (small + 12) * np.log(small + 12) - 12 - np.log(product) - small * np.log(small)
    return rest


def deviance(seen: Floats, expected: Floats) -> Floats:
    """seen·log(seen / expected) + expected − seen, accurate when both are huge and nearly equal."""
    share = expected / seen
    return floats(seen * (share - 1 - np.log(share)))
