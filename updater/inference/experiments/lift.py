"""Quantiles of the posterior of variant / control - 1, shaped (experiments, variants, chances)."""

import numpy as np
from scipy.special import ndtri

from updater.arrays.types import Floats
from updater.inference.experiments.ratio import Ratio
from updater.inference.laws.curves import Curves


def curve_lifts(curves: Curves, logs: Floats, masses: Floats, chances: Floats) -> Floats:
    """From the logs of the values at the nodes, and the masses (experiments, arms, nodes).

    The search for each quantile starts where it would be if the logarithm of the ratio were normal.
    """
    experiments, arms, _ = masses.shape
    mean = np.vecdot(masses, logs)
    variance = np.vecdot(masses, (logs - mean[..., None]) ** 2)
    rows = np.arange(experiments * arms).reshape(experiments, arms, 1)
    control, variant, centre, sd, chance = (
        np.broadcast_to(part, (experiments, arms - 1, len(chances))).ravel()
        for part in (
            rows[:, :1],
            rows[:, 1:],
            (mean[:, 1:] - mean[:, :1])[..., None],
            np.sqrt(variance[:, 1:] + variance[:, :1])[..., None],
            chances,
        )
    )
    found = Ratio(curves).log_quantiles(np.array([control, variant]), centre + sd * ndtri(chance), sd, chance)
    return np.expm1(found).reshape(experiments, arms - 1, len(chances))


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
