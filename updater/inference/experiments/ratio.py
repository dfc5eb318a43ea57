"""The distribution of one curve's value over another's, by quadrature."""

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.inference.experiments.gauss import RULE, Rule, distinct
from updater.inference.laws.curves import Curves
from updater.inference.numerics import clipped, floats

RATIO_RULE = Rule(6)  # the panels of two arms, laid over each other, are narrow


class Ratio:
    """Each curve's distribution function is held as a polynomial on each of its panels."""

    def __init__(self, curves: Curves) -> None:
        self._bounded = curves.bounded
        self._edges = distinct(curves.edges)
        masses = curves.masses(*RULE.place(self._edges)).reshape(len(self._edges), -1, RULE.order)
        within = masses.sum(axis=2)
        cdf = (masses @ RULE.to_powers).transpose(2, 0, 1).reshape(RULE.order + 1, -1)
        cdf[0] += (within.cumsum(axis=1) - within).ravel()
        self._left = self._edges[:, :-1].ravel()
        self._stretch = 2 / np.maximum(self._edges[:, 1:].ravel() - self._left, 1e-200)
        self._cdf = cdf
        self._density = cdf[1:] * np.arange(1, RULE.order + 1)[:, None] * self._stretch

    def chance_below(self, controls: Ints, variants: Ints, log_ratio: Floats) -> Floats:
        """That the logarithm of each variant over its control is below this."""
        # Integrate over the arm that has to be the larger: the other's distribution function is then never asked about
        # a share above 1, where it has a corner.
        flipped = log_ratio > 0
        large, small = np.where(flipped, variants, controls), np.where(flipped, controls, variants)
        shrink = -np.abs(log_ratio)[:, None]
        rest = np.log(-np.expm1(shrink)) if self._bounded else np.full_like(shrink, -np.inf)
        own = self._edges[large]
        other = self._edges[small] - shrink
        other = other - np.log1p(-np.exp(other + rest))  # NaN where the larger arm would have to pass 1
        both = np.concatenate([own, np.fmax(np.fmin(other, own[:, -1:]), own[:, :1])], axis=1)
        order = both.argsort(axis=1)
        both.sort(axis=1)
        widths = both[:, 1:] - both[:, :-1]
        z = both[:, :-1] + widths * RATIO_RULE.places[:, None, None]
        own_edges_passed = (order[:, :-1] < own.shape[1]).cumsum(axis=1)
        other_edges_passed = np.arange(1, both.shape[1]) - own_edges_passed
        density = self._evaluate(self._density, large, own_edges_passed, z)
        below = self._evaluate(self._cdf, small, other_edges_passed, shrink - np.logaddexp(-z, rest))
        chance = np.vecdot(np.vecdot(density * below, widths).T, RATIO_RULE.shares)
        return floats(np.where(flipped, 1 - chance, chance))

    def _evaluate(self, powers: Floats, rows: Ints, edges_passed: Ints, z: Floats) -> Floats:
        panels = self._edges.shape[1] - 1
        panel = rows[:, None] * panels + np.minimum(np.maximum(edges_passed - 1, 0), panels - 1)
        local = (z - self._left[panel]) * self._stretch[panel] - 1
        local = clipped(local, -1.0, 1.0)
        constant, *coefficients, highest = powers.take(panel, axis=1)
        value: Floats = highest * local
        for coefficient in reversed(coefficients):  # Horner's rule in place, at twice the speed of polyval
            value += coefficient
            value *= local
        value += constant
        return value
