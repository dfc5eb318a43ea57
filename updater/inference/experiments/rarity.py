"""Evidence that almost no user has an event, which may be looked at as often as one likes.

A ratio of two rates cannot be bounded without events, but one rate can. The likelihood ratio of a lower share against
the supposed one is a supermartingale wherever the true share is at least that supposed, and so is a mean of such
ratios (Robbins, 1970). It therefore ever reaches 1 / alpha with chance at most alpha. No approximation is involved.
"""

import numpy as np

from updater.arrays.types import Floats
from updater.inference.numerics import floats

LOWER_SHARES = np.array([0.01, 0.1, 0.3, 0.6])  # as parts of the supposed share


def log_e_rarer_than(share: float, affected: Floats, users: Floats) -> Floats:
    """The log of the evidence that the chance for a user to be affected is below `share`.

    >>> np.exp(log_e_rarer_than(0.001, np.array([0, 0, 10]), np.array([3000, 4000, 10_000]))).round(1)
    array([11.5, 27.7,  0.1])
    """
    log_ratios = affected[..., None] * np.log(LOWER_SHARES)
    log_ratios += (users - affected)[..., None] * (np.log1p(-share * LOWER_SHARES) - np.log1p(-share))
    return floats(np.logaddexp.reduce(log_ratios, axis=-1) - np.log(len(LOWER_SHARES)))
