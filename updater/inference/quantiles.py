"""Quantiles of beta and gamma laws, in about the time of a few logarithms.

SciPy's inverse is slow, and wrong for many laws with a parameter of exactly 1000, so it is never used. Instead:

- With s = sqrt(1/α + 1/β) and r = α/(α + β), the logit of a beta quantile is log(α/β) + s·w(s, r), and w is smooth
  all the way to infinite α and β. A gamma law is the edge r = 0.
- For each probability, w is solved once at Chebyshev nodes. Any number of laws then cost one small matrix product.
- Shapes too small for the table, and probabilities so extreme that its series has not converged, are solved singly.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy.special import expit, ndtri

from updater.arrays.types import Floats, Ints
from updater.inference.numerics import blocks, deviance, floats, stirling
from updater.inference.search import newton
from updater.inference.tails import beta_tail

REACHES = (0.3, 1.1, 2.0)  # the largest s in each table. Near ones need few terms; the last takes in Jeffreys' prior
TERMS_S, TERMS_R = 28, 20
TABLE_ERROR = 1e-7
RAREST = 1e-9  # the least tail that has a table
NEGLIGIBLE_TERM = 1e-10
# Products of one fixed, small shape round alike whatever else is in the call, and BLAS keeps them on one thread.
LANES = 128
BLOCK = 32 * LANES


def _lower_logit(alpha: Floats, beta: Floats, p: Floats) -> Floats:
    """The logit at which the lower tail is p, which is at most ½."""
    strength = alpha + beta
    peak = stirling(strength) - stirling(alpha) - stirling(beta)

    def miss(t: Floats, rows: Ints) -> tuple[Floats, Floats]:
        a, b, n = alpha[rows], beta[rows], strength[rows]
        x, rest = expit(t), expit(-t)
        density = np.exp(peak[rows] - deviance(a, n * x) - deviance(b, n * rest))
        is_near_one = rest < 1e-3  # There x has lost digits that its complement still has.
        below = np.empty(len(x))
        below[~is_near_one] = beta_tail(a[~is_near_one], b[~is_near_one], x[~is_near_one], upper=False)
        below[is_near_one] = beta_tail(b[is_near_one], a[is_near_one], rest[is_near_one], upper=True)
        value, slope = np.log(below / p[rows]), density / below
        bent = slope - value * (a * rest - b * x - slope) / 2  # Halley's correction: errors are cubed, not squared
        return value, bent.clip(slope / 2, 2 * slope)

    mode = np.log(alpha / beta)
    spread = np.sqrt(1 / alpha + 1 / beta)
    low, high = np.full(len(p), -700.0), (mode + 1 / beta + spread / 10).clip(-699, 700)  # beyond the median
    z = ndtri(p)
    skew = (1 / beta - 1 / alpha).clip(-1, 1) * (z * z + 2) / 6
    # The first term of the tail's series is nearly exact for tiny shapes, where the normal guess is poor.
    tiny = (np.log(p * alpha) - peak - beta * np.log1p(alpha / beta)) / alpha - np.log1p(beta / alpha)
    start = np.where(alpha < 1, tiny, mode + spread * z + skew).clip(low, high)
    return newton(miss, start, low, high, 1e-4 * np.minimum(spread, 1))


def solved_logit(alpha: Floats, beta: Floats, p: Floats) -> Floats:
    """The logit of each quantile, for any shapes."""
    is_upper = p > 0.5  # mirrored, so that the tail being matched is always the small one
    logit = _lower_logit(np.where(is_upper, beta, alpha), np.where(is_upper, alpha, beta), np.minimum(p, 1 - p))
    logit = np.where(np.abs(logit) > 699.9, np.sign(logit) * np.inf, logit)
    return np.where(is_upper, -logit, logit)


@lru_cache(maxsize=256)
def _table(p: float, reach: float) -> Floats | None:
    """The Chebyshev coefficients of w, or None if they do not die away."""
    if p > 0.5:  # w(s, r) is the lower tail's −w(s, 1 − r).
        lower = _table(1 - p, reach)
        return None if lower is None else lower * -((-1.0) ** np.arange(len(lower)))[:, None]
    if p < RAREST:
        return None
    nodes_s, nodes_r = chebpts1(TERMS_S), chebpts1(TERMS_R)
    s, r = (grid.ravel() for grid in np.meshgrid(reach * (nodes_s + 1) / 2, (nodes_r + 1) / 2))
    alpha, beta = 1 / (s * s * (1 - r)), 1 / (s * s * r)
    logit = _lower_logit(alpha, beta, np.full(len(s), p))
    w = (logit - np.log(alpha / beta)) / s
    by_r = np.linalg.solve(chebvander(nodes_r, TERMS_R - 1), w.reshape(TERMS_R, TERMS_S))
    table = floats(np.linalg.solve(chebvander(nodes_s, TERMS_S - 1), by_r.T).T)
    sizes = np.abs(table)
    if not sizes[-1].max() + sizes[:, -1].max() < TABLE_ERROR:
        return None
    terms_r, terms_s = np.argwhere(sizes > NEGLIGIBLE_TERM).max(axis=0) + 1
    return table[:terms_r, :terms_s].copy()


def _chebyshev(x: Floats, terms: int) -> Floats:
    """Each polynomial at each x, as (groups, terms, LANES)."""
    padded = np.pad(x, (0, -len(x) % LANES))
    values = np.empty((terms, len(padded)))
    values[0] = 1
    values[1] = padded
    twice = 2 * values[1]
    for term in range(2, terms):
        np.multiply(twice, values[term - 1], out=values[term])
        values[term] -= values[term - 2]
    return values.reshape(terms, -1, LANES).swapaxes(0, 1)


def logit_shifts(alpha: Floats, beta: Floats, probabilities: tuple[float, ...]) -> Floats:
    """For each probability and law, the quantile's logit less log(α/β); NaN where the tables do not reach."""
    shifts = np.full((len(probabilities), len(alpha)), np.nan)
    square = 1 / alpha + 1 / beta
    s = np.sqrt(square)
    r = 1 / (beta * square)
    for nearest, reach in pairwise((0, *REACHES)):
        within = np.flatnonzero((s > nearest) & (s <= reach))
        found = (_table(p, reach) if 0 < p < 1 and len(within) else None for p in probabilities)
        tables = [(shift, table) for shift, table in zip(shifts, found, strict=True) if table is not None]
        if not tables:
            continue
        terms_r, terms_s = (max(table.shape[axis] for _, table in tables) for axis in (0, 1))
        for part in blocks(len(within), BLOCK):
            rows = within[part]
            spread = s[rows]
            by_s, by_r = _chebyshev(spread * (2 / reach) - 1, terms_s), _chebyshev(2 * r[rows] - 1, terms_r)
            for shift, table in tables:
                w = np.einsum("gtl,gtl->gl", table @ by_s[:, : table.shape[1]], by_r[:, : len(table)])
                shift[rows] = spread * w.ravel()[: len(rows)]
    return shifts
