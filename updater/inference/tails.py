"""Tail probabilities of beta and gamma laws.

SciPy's sums grow slower as the shapes grow, and its gamma series gives up in the lower tail of a large shape. Near the
bulk of such laws Temme's uniform expansion takes over; its first correction is enough for eight digits.

Temme (1979), "The asymptotic expansion of the incomplete gamma functions", SIAM Journal on Mathematical Analysis 10.
"""

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import betainc, betaincc, gammainc, gammaincc, ndtr

from updater.arrays.types import Floats
from updater.inference.numerics import floats, quietly

LARGE_SHAPE = 5000
NEAR = 0.05  # relative distance from the mean; beyond it SciPy's sums converge quickly
# (2·(e − log(1 + e))/e² − 1)/e as a power series, which does not cancel at the mean
SERIES = [2 * (-1) ** (power + 1) / (power + 3) for power in range(9)]


def _expansion(alpha: Floats, beta: Floats, excess: Floats, upper: bool) -> Floats:
    """The tail at the point where the expected count is alpha + excess."""
    spread = np.sqrt(1 / alpha + 1 / beta)
    bend = (polyval(excess / alpha, SERIES) / alpha**2 - polyval(-excess / beta, SERIES) / beta**2) / spread**2
    stretch = np.sqrt(1 + excess * bend)
    z = excess * spread * stretch
    correction = -np.exp(-z * z / 2) / np.sqrt(2 * np.pi) * bend / (spread * stretch * (1 + stretch))
    return floats(np.maximum(ndtr(-z) - correction if upper else ndtr(z) + correction, 0))


@quietly
def beta_tail(alpha: Floats, beta: Floats, x: Floats, upper: bool) -> Floats:
    alpha, beta, x = np.broadcast_arrays(alpha, beta, x)
    excess = x * beta - (1 - x) * alpha
    smaller = np.minimum(alpha, beta)
    near = (smaller > LARGE_SHAPE) & (np.abs(excess) < NEAR * smaller)
    tail = np.empty(x.shape)
    tail[~near] = (betaincc if upper else betainc)(alpha[~near], beta[~near], x[~near])
    if near.any():
        tail[near] = _expansion(alpha[near], beta[near], excess[near], upper)
    return tail


@quietly
def gamma_tail(shape: Floats, x: Floats, upper: bool) -> Floats:
    shape, x = np.broadcast_arrays(shape, x)
    near = (shape > LARGE_SHAPE) & (np.abs(x - shape) < NEAR * shape)
    tail = np.empty(x.shape)
    tail[~near] = (gammaincc if upper else gammainc)(shape[~near], x[~near])
    if near.any():
        tail[near] = _expansion(shape[near], floats(np.inf), (x - shape)[near], upper)
    return tail
