"""Which arm is best, when each arm's mean has a normal posterior of its own."""

import numpy as np
from scipy.special import ndtr

from updater.arrays.types import Flags, Floats
from updater.inference.experiments.comparison import Standing
from updater.inference.numerics import quietly

NODES = np.linspace(-7, 7, 281)  # in standard deviations about each arm's mean


@quietly
def normal_standing(means: Floats, deviations: Floats, competes: Flags) -> Standing:
    """Higher is better, and all shapes are (tests, arms). A test's arms are integrated on all their nodes."""
    p_best = np.full(means.shape, np.nan)
    loss = np.full(means.shape, np.nan)
    for test in (competes.sum(axis=1) > 1).nonzero()[0]:
        arms = competes[test]
        mean = means[test, arms, None] - means[test, arms].max()
        deviation = deviations[test, arms, None]
        nodes = np.sort(mean + deviation * NODES, axis=None)
        below = np.maximum(ndtr((nodes - mean) / deviation), 1e-300)
        logs = np.log(below)
        others_below = np.exp(logs.sum(axis=0) - logs)
        chances = np.trapezoid(others_below, below)
        p_best[test, arms] = chances / chances.sum()
        loss[test, arms] = np.trapezoid(below * (1 - others_below), nodes)
    p_beats_control = ndtr((means - means[:, :1]) / np.hypot(deviations, deviations[:, :1]))
    return Standing(p_best, loss, p_beats_control)
