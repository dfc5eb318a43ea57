"""Quantiles of the posterior of variant / control - 1, shaped (experiments, variants, chances).

The cumulants of the logarithm of the ratio are sums of the arms' own. For two bell-shaped arms their Cornish-Fisher
expansion is the answer. For others it is a first guess at solving the ratio's distribution function, which comes from
`fourier` where that converges, and otherwise from `ratio`.
"""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from updater.arrays.types import Floats, Ints
from updater.inference.experiments.fourier import polish
from updater.inference.experiments.ratio import Ratio
from updater.inference.laws.curves import ConjugateCurves, Curves

BELL = 60.0  # from this shape on, five cumulants describe a conjugate posterior
CONTROL_SIGNS = np.array([-1.0, 1.0, -1.0, 1.0, -1.0])[:, None, None]
STANDARDISING = np.array([3.0, 4.0, 5.0])[:, None]


def curve_lifts(curves: Curves, logs: Floats, masses: Floats, chances: Floats) -> Floats:
    """From the logs of the values at the nodes, and the masses (experiments, arms, nodes)."""
    experiments, arms, _ = masses.shape
    own = _cumulants(logs, masses)
    cumulants = (own[..., 1:] + CONTROL_SIGNS * own[..., :1]).reshape(5, -1)
    sd = np.sqrt(cumulants[1])
    scores = _expanded(chances, cumulants[2:] / sd**STANDARDISING)
    sd = sd[:, None]
    found = _solved(curves, _pairs(experiments, arms), cumulants[0, :, None] + sd * scores, sd, chances)
    return np.expm1(found).reshape(experiments, arms - 1, len(chances))


def _solved(curves: Curves, rows: Ints, guesses: Floats, sd: Floats, chances: Floats) -> Floats:
    if isinstance(curves, ConjugateCurves):
        shapes = curves.least_shape.take(rows)
        least = np.minimum(shapes[0], shapes[1])
        rough = (least < BELL).nonzero()[0]
        if not len(rough):
            return guesses
        terms = 24 if min(least.tolist()) > 3 else 48  # the smallest shapes have the longest tails
        found, own = guesses.copy(), (rows.take(rough, axis=1), guesses.take(rough, axis=0), sd.take(rough, axis=0))
        found[rough] = polish(curves, *own, chances, terms)
    else:
        found = np.full_like(guesses, np.nan)
    pair, column = np.isnan(found).nonzero()
    if len(pair):
        own = rows[:, pair], guesses[pair, column], sd[pair, 0]
        found[pair, column] = Ratio(curves).log_quantiles(*own, chances[column])
    return found


@lru_cache(maxsize=64)
def _pairs(experiments: int, arms: int) -> Ints:
    """The rows of each variant's control and of the variant itself, shaped (2, pairs)."""
    rows = np.arange(experiments * arms).reshape(experiments, arms)
    return np.array([rows[:, 0].repeat(arms - 1), rows[:, 1:].ravel()])


def _cumulants(values: Floats, masses: Floats) -> Floats:
    """The first five, along a new first axis."""
    mean = np.vecdot(masses, values)
    offsets = values - mean[..., None]
    squares, weighted = offsets * offsets, masses * offsets
    second, third = np.vecdot(weighted, offsets), np.vecdot(weighted, squares)
    weighted *= squares
    fourth, fifth = np.vecdot(weighted, offsets), np.vecdot(weighted, squares)
    return np.array([mean, second, third, fourth - 3.0 * second * second, fifth - 10.0 * third * second])


def _expanded(chances: Floats, standardised: Floats) -> Floats:
    """Standardised quantiles (rows, chances), held near the normal ones where the series means nothing."""
    scores, polynomials = _polynomials(*chances.tolist())
    skew, kurtosis, fifth = standardised[0], standardised[1], standardised[2]
    square = skew * skew
    terms = np.array([skew, kurtosis, square, fifth, skew * kurtosis, skew * square])
    quantiles: Floats = scores + np.minimum(np.maximum(terms.T.dot(polynomials), -1.0), 1.0)
    return quantiles


@lru_cache(maxsize=64)
def _polynomials(*chances: float) -> tuple[Floats, Floats]:
    x = ndtri(chances)
    third_order = (x**4 - 6 * x**2 + 3) / 120, -(x**4 - 5 * x**2 + 2) / 24, (12 * x**4 - 53 * x**2 + 17) / 324
    return x, np.array([(x**2 - 1) / 6, (x**3 - 3 * x) / 24, -(2 * x**3 - 5 * x) / 36, *third_order])


def point_lifts(points: Floats, weights: Floats, chances: Floats) -> Floats:
    """Lifts under a `points` prior, from distinct rising points and weights (experiments, arms, points).

    The ratio has only so many values. Halving the range of a float's bits, which are ordered as it is, ends on one.
    """
    controls, below = weights[:, :1, None], np.insert(weights[:, 1:, None].cumsum(axis=3), 0, 0, axis=3)
    both_zero = weights[:, :1, :1] * weights[:, 1:, :1] * (points[0] == 0)  # which is a ratio of 1
    low = np.full((len(weights), weights.shape[1] - 1, len(chances)), -1)
    high = np.full(low.shape, np.inf).view(np.int64)
    while (high - low > 1).any():
        middle = high - (high - low) // 2
        ratio = middle.view(np.float64)
        passed = np.take_along_axis(below, points.searchsorted(ratio[..., None] * points, "right"), axis=3)
        is_enough = np.vecdot(controls, passed) - both_zero * (ratio < 1) >= chances
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return (high.view(np.float64) - 1).round(14)
