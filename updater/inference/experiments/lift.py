"""Quantiles of the posterior of variant / control - 1, shaped (experiments, variants, chances)."""

import numpy as np
from scipy.special import ndtri

from updater.arrays.types import Floats, Ints
from updater.inference.experiments.ratio import Ratio
from updater.inference.laws.curves import Curves
from updater.inference.numerics import clipped, floats
from updater.inference.search import secant

TOLERANCE = 1e-7  # standard deviations; beside a pole the chance changes steeply
BELL = 1.0  # The expansion means nothing for arms that are more misshapen.
LEAST_MISSHAPE = 1e-3
CONTROL_SIGNS = np.array([-1.0, 1.0, -1.0, 1.0])[:, None, None, None]  # in each cumulant of the log of the ratio


def curve_lifts(curves: Curves, logs: Floats, masses: Floats, chances: Floats) -> Floats:
    """From the logs of the values at the nodes, and the masses (experiments, arms, nodes).

    The search for each quantile starts at the Cornish-Fisher (1938) estimate, which leaves bell-shaped arms one step.
    """
    arms = masses.shape[1]
    own = _cumulants(logs, masses)[..., None]
    mean, variance, third, fourth = own[:, :, 1:] + CONTROL_SIGNS * own[:, :, :1]
    sd = np.sqrt(variance)
    skew = third / (variance * sd)
    kurtosis = fourth / variance**2
    score = ndtri(chances)
    square = score * score
    shift = skew * ((square - 1) / 6 - skew * (score * (2 * square - 5) / 36)) + kurtosis * (score * (square - 3) / 24)
    # Like arms have opposite skews, which cancel. So it is the arms that show how far the ratio may be from normal.
    misshape = (own[2] ** 2 / own[1] ** 3 + np.abs(own[3]) / own[1] ** 2) * (1 + square)
    misshape = np.maximum(misshape[:, 1:], misshape[:, :1])
    is_bell = misshape < BELL
    guess = mean + sd * (score + np.where(is_bell, shift, 0))
    stretch = sd * np.where(is_bell, 1 + skew * score / 3, 1)
    # A step leaves an error of its length times that of `stretch`, which is under `misshape`.
    tolerance = TOLERANCE * np.minimum(sd, 1) / np.where(is_bell, np.maximum(misshape, LEAST_MISSHAPE), 1)

    pair, column = np.divmod(np.arange(guess.size), len(chances))
    controls = pair // (arms - 1) * arms
    variants = controls + 1 + pair % (arms - 1)
    ratio = Ratio(curves)

    def move(which: Ints, at: Floats) -> Floats:
        chance = clipped(ratio.chance_below(controls[which], variants[which], at), 1e-12, 1 - 1e-12)
        return floats(stretch.take(which) * (score[column[which]] - ndtri(chance)))

    return np.expm1(secant(move, guess.ravel(), tolerance.ravel())).reshape(guess.shape)


def _cumulants(values: Floats, masses: Floats) -> Floats:
    """The first four, along a new first axis."""
    mean = np.vecdot(masses, values)
    offsets = values - mean[..., None]
    squares = offsets * offsets
    weighted = masses * squares
    variance = weighted.sum(axis=-1)
    return np.array([mean, variance, np.vecdot(weighted, offsets), np.vecdot(weighted, squares) - 3 * variance**2])


def point_lifts(points: Floats, weights: Floats, chances: Floats) -> Floats:
    """Lifts under a `points` prior, from distinct rising points and weights (experiments, arms, points).

    The ratio has only so many values. Halving the range of a float's bits, which are ordered as it is, ends on one.
    """
    controls = weights[:, :1, None]
    below = np.insert(weights[:, 1:, None].cumsum(axis=3), 0, 0, axis=3)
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
