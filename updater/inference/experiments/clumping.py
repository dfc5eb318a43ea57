"""How many times more counts vary than Poisson counts would. Events that come in bursts hold less evidence."""

import numpy as np

from updater.inference.arrays import Floats
from updater.inference.experiments.cells import EVENTS, MOMENTS, TRIALS, scatter_of, squares_about
from updater.inference.experiments.evidence import Pairs
from updater.inference.numerics import TINY, quietly

FEWEST_RECORDS = 10  # beyond one in each period
FEWEST_CLUMPS = 30


@quietly
def clumping_of(cells: Floats, pairs: Pairs) -> Floats:
    """At least 1 for each pair, or NaN while there are too few records to tell."""
    scatter, expected, records = scatter_of(cells).sum(axis=3).reshape(-1, 3).T
    within_periods = np.maximum(scatter / np.maximum(expected, TINY), 1)
    # A small arm that has yet to meet its first bursts looks steady, and hides them from the figure above. Until it
    # should have met enough of them, the large arm's own scatter about its overall rate is believed instead.
    own = _own_clumping(cells.sum(axis=3))
    control_is_larger = pairs.n.sum(axis=1) >= pairs.m.sum(axis=1)
    larger = np.where(control_is_larger, own[:, 0].repeat(own.shape[1] - 1), own[:, 1:].ravel())
    due = np.vecdot(pairs.a + pairs.b, np.minimum(pairs.n, pairs.m) / (pairs.n + pairs.m + TINY))
    lopsided = 3 * due < (pairs.a + pairs.b).sum(axis=1)
    clumping = np.where(lopsided & (due < FEWEST_CLUMPS * larger), np.maximum(within_periods, larger), within_periods)
    return np.where(records > FEWEST_RECORDS - 0.5, clumping, np.nan)


def _own_clumping(totals: Floats) -> Floats:
    events, rate = totals[..., EVENTS], totals[..., EVENTS] / (totals[..., TRIALS] + TINY)
    _, yy, yt, tt = np.moveaxis(totals[..., MOMENTS], 2, 0)
    return squares_about(rate, yy, yt, tt) / (events + TINY)
