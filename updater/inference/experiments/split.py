"""Evidence that traffic is not split as intended, which may be looked at as often as one likes."""

import math

import numpy as np
from scipy.special import gammaln

from updater.arrays.types import Floats

CONCENTRATIONS = np.array([1e2, 1e4, 1e6])[:, None, None]  # faults of about 10%, 1% and 0.1%
LOG_MISMATCH = math.log(1000)
LOG_DOUBTFUL = math.log(20)  # A sound split ever gets this far in at most one test of twenty.


def split_log_e(counts: Floats, shares: Floats) -> Floats:
    """Log Bayes factor of Dirichlet shares around those intended against exactly those, for each row of arms.

    >>> split_log_e(np.array([[51_000.0, 49_000.0]]), np.array([[0.5, 0.5]])).round(5)
    array([16.37503])
    """
    arms = _log_rising_excess(CONCENTRATIONS * np.where(counts > 0, shares, 1), counts).sum(axis=2)
    whole = _log_rising_excess(CONCENTRATIONS[..., 0], counts.sum(axis=1))
    return np.logaddexp.reduce(arms - whole, axis=0) - math.log(len(CONCENTRATIONS))


def _log_rising_excess(start: Floats, steps: Floats) -> Floats:
    """log of start (start + 1) ... (start + steps - 1) / start^steps."""
    return gammaln(start + steps) - gammaln(start) - steps * np.log(start)
