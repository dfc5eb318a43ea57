"""Quantiles of the posterior of variant / control - 1.

The cumulants of the logarithm of the ratio are sums of the arms' own. For two bell-shaped arms their Cornish-Fisher
expansion is the answer. For others it is a first guess at solving the ratio's distribution function, which comes from
`fourier` where that converges, and otherwise from quadrature.
"""

from functools import lru_cache

import numpy as np
from scipy.special import log_expit, ndtri

from updater.inference.arrays import Floats, Ints
from updater.inference.experiments.curves import Curves
from updater.inference.experiments.fourier import polish
from updater.inference.experiments.panels import RULE, Rule
from updater.inference.experiments.roots import solve
from updater.inference.numerics import floats

RATIO_RULE = Rule(6)  # the panels of two arms, laid over each other, are narrow
TOLERANCE = 2e-5  # standard deviations, for the last step; the error left after it is far smaller
CONTROL_SIGNS = np.array([-1, 1, -1, 1, -1])[:, None, None]
STANDARDISING = np.array([3.0, 4.0, 5.0])[:, None]


def curve_lifts(curves: Curves, z: Floats, masses: Floats, chances: Floats) -> Floats:
    """Shaped (experiments, variants, chances), from nodes and masses as `Curves.masses` takes and gives them."""
    experiments, arms = masses.shape[:2]
    logs = log_expit(z) if curves.bounded else z
    own = _cumulants(logs.reshape(experiments, 1, -1), masses.reshape(experiments, arms, -1))
    cumulants = (own[..., 1:] + CONTROL_SIGNS * own[..., :1]).reshape(5, -1)
    scores, sd = ndtri(chances), np.sqrt(cumulants[1])
    log_ratios = cumulants[0][:, None] + sd[:, None] * _expand(scores, cumulants[2:] / sd**STANDARDISING)
    if not curves.bell_shaped.all():
        controls = np.arange(0, experiments * arms, arms).repeat(arms - 1)
        rows = np.array([controls, controls + 1 + np.arange(len(controls)) % (arms - 1)])
        rough = ~curves.bell_shaped[rows].all(axis=0)
        log_ratios[rough] = _solved(curves, rows[:, rough], log_ratios[rough], sd[rough], chances)
    lifts: Floats = np.expm1(log_ratios).reshape(experiments, arms - 1, len(chances))
    return lifts


def _solved(curves: Curves, rows: Ints, guesses: Floats, sd: Floats, chances: Floats) -> Floats:
    """`rows` holds each pair's control and variant, shaped (2, pairs)."""
    found = np.full_like(guesses, np.nan)
    if curves.parameters is not None:
        shapes, totals = curves.parameters[:, rows]
        found = polish(guesses, sd, chances, shapes, totals, curves.bounded)
    pair, column = np.nonzero(np.isnan(found))
    if len(pair):
        ratio, scale, scores = _Ratio(curves), sd[pair], ndtri(chances)[column]

        def move(which: Ints, at: Floats) -> Floats:
            chance = ratio.cdf(rows[0, pair[which]], rows[1, pair[which]], at)
            step: Floats = scale[which] * (scores[which] - ndtri(np.clip(chance, 1e-12, 1 - 1e-12)))
            return step

        found[pair, column] = solve(move, guesses[pair, column], TOLERANCE * np.minimum(scale, 1))
    return found


def point_lifts(points: Floats, weights: Floats, chances: Floats) -> Floats:
    """The same under a `points` prior, from distinct rising points and weights (experiments, arms, points).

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


def _cumulants(values: Floats, masses: Floats) -> Floats:
    """The first five, along a new first axis."""
    mean = np.vecdot(masses, values)
    offsets = values - mean[..., None]
    squares, weighted = offsets * offsets, masses * offsets
    second, third = np.vecdot(weighted, offsets), np.vecdot(weighted, squares)
    weighted *= squares
    fourth, fifth = np.vecdot(weighted, offsets), np.vecdot(weighted, squares)
    return np.array([mean, second, third, fourth - 3 * second * second, fifth - 10 * third * second])


def _expand(scores: Floats, standardised: Floats) -> Floats:
    """Standardised quantiles (rows, scores), held near the normal ones where the series means nothing."""
    skew, kurtosis, fifth = standardised
    square = skew * skew
    terms = np.array([skew, kurtosis, square, fifth, skew * kurtosis, skew * square])
    quantiles: Floats = scores + np.minimum(np.maximum(terms.T @ _polynomials(*scores.tolist()), -1), 1)
    return quantiles


@lru_cache(maxsize=64)
def _polynomials(*scores: float) -> Floats:
    x = np.array(scores)
    third_order = (x**4 - 6 * x**2 + 3) / 120, -(x**4 - 5 * x**2 + 2) / 24, (12 * x**4 - 53 * x**2 + 17) / 324
    return np.array([(x**2 - 1) / 6, (x**3 - 3 * x) / 24, -(2 * x**3 - 5 * x) / 36, *third_order])


class _Ratio:
    """The distribution of one curve's value over another's, from each one's distribution function, which is held as a
    polynomial on each of its panels."""

    def __init__(self, curves: Curves) -> None:
        masses = curves.masses(*RULE.place(curves.edges))[:, 0]
        self._bounded, self._edges = curves.bounded, curves.edges
        cdf = np.moveaxis(masses @ RULE.to_powers, 2, 0).reshape(RULE.order + 1, -1)
        cdf[0] += RULE.before(masses).ravel()
        self._left = self._edges[:, :-1].ravel()
        self._stretch = 2 / np.maximum(np.diff(self._edges, axis=1).ravel(), 1e-200)
        self._cdf = cdf
        self._density = cdf[1:] * np.arange(1, RULE.order + 1)[:, None] * self._stretch

    def cdf(self, controls: Ints, variants: Ints, log_ratio: Floats) -> Floats:
        # Integrate over the arm that has to be the larger: the other's distribution function is then never asked about
        # a share above 1, where it has a corner.
        flipped = log_ratio > 0
        large, small = np.where(flipped, variants, controls), np.where(flipped, controls, variants)
        shrink = -np.abs(log_ratio)[:, None]
        rest = np.log(-np.expm1(shrink)) if self._bounded else np.full_like(shrink, -np.inf)
        own, other = self._edges[large], self._edges[small] - shrink
        other = other - np.log1p(-np.exp(other + rest))  # NaN where the larger arm would have to pass 1
        both = np.hstack([own, np.fmax(np.fmin(other, own[:, -1:]), own[:, :1])])
        order = both.argsort(axis=1)
        z, weights = RATIO_RULE.place(np.take_along_axis(both, order, axis=1))
        z, weights = np.moveaxis(z, 2, 0).copy(), np.moveaxis(weights, 2, 0)
        own_edges_passed = (order[:, :-1] < own.shape[1]).cumsum(axis=1)
        other_edges_passed = np.arange(1, both.shape[1]) - own_edges_passed
        density = self._evaluate(self._density, large, own_edges_passed, z)
        below = self._evaluate(self._cdf, small, other_edges_passed, shrink - np.logaddexp(-z, rest))
        chance = (density * below * weights).sum(axis=(0, 2))
        return floats(np.where(flipped, 1 - chance, chance))

    def _evaluate(self, powers: Floats, rows: Ints, edges_passed: Ints, z: Floats) -> Floats:
        panels = self._edges.shape[1] - 1
        panel = rows[:, None] * panels + np.minimum(np.maximum(edges_passed - 1, 0), panels - 1)
        local = np.minimum(np.maximum((z - self._left[panel]) * self._stretch[panel] - 1, -1), 1)
        *lower, highest = powers.take(panel, axis=1)
        values: Floats = highest * local
        for coefficient in lower[:0:-1]:
            values += coefficient
            values *= local
        values += lower[0]
        return values
