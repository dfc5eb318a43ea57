"""Small numerical tools that stay accurate where the textbook formula cancels."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import gammaln

from updater.arrays.types import Floats
from updater.jobs import slices

TINY = 1e-300  # stands in for zero where that would be divided by, or its logarithm taken

# A decorator. Inside it, infinities and NaNs are expected values: they mark figures that do not exist.
quietly = np.errstate(all="ignore")


def floats(values: Any) -> Floats:
    return np.asarray(values, dtype=np.float64)


def clipped(values: Any, low: Any, high: Any) -> Floats:
    """As np.clip, whose checks take several times as long as the work on a few hundred values."""
    return np.minimum(np.maximum(values, low), high)


def finite(values: Any) -> Floats:
    """The values, with NaN in place of infinities."""
    return np.where(np.isfinite(values), values, np.nan)


def known(value: Any) -> float | None:
    """A figure as it goes into JSON."""
    return float(value) if math.isfinite(value) else None


@quietly
def ratio(top: Any, bottom: Any) -> Floats:
    """top / bottom, or NaN where that is not a number."""
    return finite(np.divide(top, bottom))


def blocks(count: int, size: int) -> Iterator[slice]:
    """Slices that cover `count` rows; one empty slice if there are none, so that results keep their shape."""
    return slices(max(count, 1), max(size, 1))


@quietly
def stirling(a: Floats) -> Floats:
    """log Γ(a) − a·log a + a: what is left of log Γ once the terms that cancel in a density are taken out."""
    a = floats(a)
    square = 1 / (a * a)
    series = 1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188)))
    rest = floats(0.5 * np.log(2 * np.pi / a) + series / a)
    is_small = a < 12  # Below this Stirling's series is too rough, and nothing large cancels.
    small = a[is_small]
    rest[is_small] = gammaln(small) - small * np.log(small) + small
    return rest


def deviance(seen: Floats, expected: Floats) -> Floats:
    """seen·log(seen / expected) + expected − seen, accurate when both are huge and nearly equal.

    This and `stirling` are from Loader (2000), "Fast and accurate computation of binomial probabilities".
    """
    share = expected / seen
    return floats(seen * (share - 1 - np.log(share)))


def interpolated(known: Floats, values: Floats, wanted: Floats, points: int = 8) -> Floats:
    """By the polynomial through the nearest `points`. SciPy's splines would add a quarter of a second to every start.

    >>> interpolated(np.arange(10.0), np.arange(10.0) ** 3, np.array([0.5, 7.0])).round(9).tolist()
    [0.125, 343.0]
    """
    first = (known.searchsorted(wanted) - points // 2).clip(0, len(known) - points)
    near = first + np.arange(points)[:, None]
    x, estimates = known[near], values[near]
    for order in range(1, points):  # Neville's algorithm
        left, right = x[:-order], x[order:]
        estimates = ((right - wanted) * estimates[:-1] + (wanted - left) * estimates[1:]) / (right - left)
    return estimates[0]
