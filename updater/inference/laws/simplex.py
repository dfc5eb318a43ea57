"""Points and weights that stand for a Dirichlet law in an average.

A Dirichlet vector is a stick broken at independent beta shares. With few categories each break gets a Gauss rule.
With many, that product is too large, and a fixed lattice is used, weighted so that every mean is exact.

The rules are from Golub and Welsch (1969), "Calculation of Gauss quadrature rules", Mathematics of Computation 23.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from updater.arrays.types import Floats
from updater.inference.laws.beta import Beta
from updater.inference.numerics import floats
from updater.inference.scales import Scale

LEAST_ORDER, MOST_ORDER = 20, 128  # a coarser Gauss rule misplaces steps by more than the lattice does
LATTICE_SIZE = 4093
LATTICE_STEP = 219  # a prime, and a multiplier that spreads its points well
SCORES = np.linspace(-3.7, 3.7, 149)


def _gauss_rule(alpha: float, beta: float, order: int) -> tuple[Floats, Floats]:
    """From the chain sequence of a beta law, which stays accurate for huge shapes."""
    n = alpha + beta
    k = np.arange(1, order)
    even = k / (n + (2 * k - 2)) * (beta + (k - 1)) / (n + (2 * k - 1))
    odd = np.r_[alpha / n, (alpha + k) / (n + (2 * k - 1)) * (n + (k - 1)) / (n + 2 * k)]
    nodes, vectors = np.linalg.eigh(np.diag(odd + np.r_[0, even]) + np.diag(np.sqrt(odd[:-1] * even), -1))
    return nodes.clip(0, 1), vectors[0] ** 2


def _broken(shares: Floats) -> Floats:
    ones = np.ones((len(shares), 1))
    return floats(np.hstack([shares, ones]) * np.hstack([ones, 1 - shares]).cumprod(axis=1))


def simplex_nodes(alpha: Floats, budget: int) -> tuple[Floats, Floats]:
    breaks = Beta(alpha[:-1], alpha[:0:-1].cumsum()[::-1])
    order = min(int(budget ** (1 / (len(alpha) - 1))), MOST_ORDER)
    if order >= LEAST_ORDER:
        rules = [_gauss_rule(a, b, order) for a, b in zip(breaks.alpha, breaks.beta, strict=True)]
        nodes, weights = zip(*rules, strict=True)
        shares = np.stack(np.meshgrid(*nodes), axis=-1).reshape(-1, len(nodes))
        return _broken(shares), floats(np.prod(np.meshgrid(*weights), axis=0)).ravel()
    steps = [pow(LATTICE_STEP, power, LATTICE_SIZE) for power in range(len(alpha) - 1)]
    scores = ndtri((np.outer(steps, np.arange(LATTICE_SIZE)) % LATTICE_SIZE + 0.5) / LATTICE_SIZE)
    # A quantile's logit is nearly straight in its normal score, so a few are solved and the rest read between them.
    scale = Scale(0, 1)
    logits = scale.to_line(breaks.quantile(ndtr(SCORES)[:, None]).clip(*scale.inside)).T
    x = _broken(
        scale.from_line(np.column_stack([np.interp(s, SCORES, t) for s, t in zip(scores, logits, strict=True)]))
    )
    mean = alpha / alpha.sum()
    moments = np.vstack([np.ones(LATTICE_SIZE), ((x - mean) / np.sqrt(mean)).T])
    return x, floats(np.linalg.lstsq(moments, np.eye(len(moments))[0], rcond=1e-9)[0])
