"""Evidence that a variant differs from its control, which may be looked at as often as one likes.

In each period the control has a events in n trials and the variant b in m. For a supposed ratio r of variant to
control, U(r) = sum of (b n - r a m) / (n + m) has mean zero whatever the base rate and the split do from one period to
the next. With its variance V(r) this is the stratified score of Miettinen and Nurminen (1985). Robbins' normal mixture
(1970) turns it into E(r), which at the true ratio ever reaches 1 / alpha with chance at most alpha, as far as U
is normal.
"""

import math
import sys
from functools import cached_property
from typing import NamedTuple

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.inference.numerics import TINY, floats, quietly
from updater.inference.search import secant

EFFECT_SQUARES = np.array([0.05, 0.2, 1.0])[:, None] ** 2  # of the sizes of log ratio that the mixture looks for
LOG_PARTS = float(np.logaddexp.reduce(np.zeros(len(EFFECT_SQUARES))))  # rounded so that no data gives exactly 0
NO_INFORMATION = 1e-9  # what rounding leaves of none
GROWTHS = np.geomspace(0.01, 10_000, 100)  # amounts of further data, as multiples of what there is


class Pairs(NamedTuple):
    """Control and variant side by side, shaped (pairs, periods). All four are zero in a period that lacks either."""

    a: Floats
    n: Floats
    b: Floats
    m: Floats

    def weights(self) -> Floats:
        """What each period is worth to a difference of rates."""
        return self.n * self.m / (self.n + self.m + TINY)

    def cross_sums(self) -> tuple[Floats, Floats]:
        """The events of control and variant, each weighted by the other's share: U(r) is the second less r firsts."""
        size = self.n + self.m + TINY
        return self.a * (self.m / size), self.b * (self.n / size)


def unit_variance(rate: Floats, bounded: bool) -> Floats:
    """The variance of one trial, or of the count in one unit of exposure."""
    return rate * (1 - rate) if bounded else rate


class Evidence:
    """Of many pairs at once: successes in trials if `bounded`, and otherwise counts in an exposure.

    `dispersion` multiplies each pair's variance. Where it is NaN, which means unknown, there is no evidence.
    """

    @quietly
    def __init__(self, pairs: Pairs, bounded: bool = True, dispersion: Floats | float = 1.0) -> None:
        self._pairs = pairs
        self._bounded = bounded
        self._is_dispersion_known = ~np.isnan(dispersion)
        self._control, self._variant = (terms.sum(axis=1) for terms in pairs.cross_sums())
        size = pairs.n + pairs.m
        events = pairs.a + pairs.b
        rate = events / (size + TINY)
        if bounded:
            weights = pairs.weights() / np.maximum(size - 1, 1)
            plain = np.vecdot(weights * rate, size - events)
            self._weights = weights * np.reshape(dispersion, (-1, 1))
        else:
            plain = np.vecdot(pairs.weights(), rate)
        scaled = np.array([plain * dispersion, plain / dispersion])
        self._variance, self.information = np.where(np.isnan(scaled), 0, np.minimum(scaled, sys.float_info.max))
        self.score: Floats = self._variant - self._control
        self._square = self.score**2 / (self._variance + TINY)
        self._slope, self._intercept = _mixture_lines(self.information)
        self.log_e = self._log_e(self._square)

    @quietly
    def side(self, ratio: float, log_threshold: float) -> Floats:
        """1 where the true ratio is surely above this one, -1 where it is surely below, and otherwise 0."""
        z = self.z(ratio)
        return np.where(self._log_e(z**2) >= log_threshold, np.sign(z), 0)

    @quietly
    def z(self, ratio: Floats | float) -> Floats:
        """The standard score against a supposed ratio of variant to control, or 0 where nothing is known."""
        score = self._variant - ratio * self._control
        variance = ratio * self._variance_per_ratio(np.arange(len(score)), np.full(len(score), ratio))
        return np.where(variance > 0, score / np.sqrt(variance), 0)

    @quietly
    def safe_lifts(self, log_threshold: float) -> Floats:
        """The ends of the lifts that the evidence does not rule out, shaped (pairs, 2). They may be infinite."""
        decisive = self.log_e >= log_threshold
        critical = np.where(
            decisive | (self.information > NO_INFORMATION), self._critical_square(log_threshold), np.inf
        )
        return self._agree_on_zero(self.lifts_within(np.sqrt(critical)), decisive)

    @quietly
    def lifts_within(self, bound: Floats | float) -> Floats:
        """The ends of the lifts whose |z| is under the bound."""
        critical = np.square(bound) + np.zeros(len(self._square))
        both = np.array([self._variant, self._control])
        upper, rows = (np.isfinite(critical) & self._is_dispersion_known & (both > 0)).nonzero()
        near = both[upper, rows]
        # With V(r) / r held fixed, U(r)^2 = critical V(r) is a quadratic, whose roots lie evenly about U = 0.
        terms = np.array([2.0 * upper - 1, both[1 - upper, rows] / near, critical[rows] / (2.0 * near * near)])

        def end(terms: Floats, variance_per_ratio: Floats) -> Floats:
            sign, centre, slack = terms[0], terms[1], terms[2] * variance_per_ratio
            middle = centre + slack
            return floats(sign * np.log(middle + np.sqrt(slack * (middle + centre))))

        def move(which: Ints, log_ratio: Floats) -> Floats:
            variance = self._variance_per_ratio(rows[which], np.exp(log_ratio))
            return end(terms.take(which, axis=1), variance) - log_ratio

        variance = self._variance[rows]
        if self._bounded:  # If every trial succeeds V(1) is zero, which is no place to start from.
            variance = np.where(self.information[rows] > NO_INFORMATION, variance, 1.0)
        ends = end(terms, variance)
        if self._bounded:
            ends = secant(move, ends, 1e-6 * np.minimum(np.sqrt(variance) / near, 1.0))
        lifts = np.full((len(critical), 2), [-1, np.inf])
        lifts[rows, upper] = np.expm1(ends)
        return lifts

    @quietly
    def standard_score(self) -> Floats:
        """U in standard errors, or 0 where nothing is known."""
        return np.where(self._variance > 0, self.score / np.sqrt(self._variance), 0)

    @quietly
    def present_lift(self) -> Floats:
        """The lift at which U is zero."""
        return self._variant / self._control - 1

    @quietly
    def growth_needed(self, log_threshold: float) -> Floats:
        """How many times the present data must be added for the present lift to be decisive; infinite if too many."""
        times = 1.0 + GROWTHS
        slope, intercept = _mixture_lines((self.information[:, None] * times).ravel())
        parts = np.exp(slope * (self._square[:, None] * times).ravel() + intercept)
        enough = (parts.sum(axis=0) >= math.exp(log_threshold + LOG_PARTS)).reshape(-1, len(GROWTHS))
        return np.where(enough.any(axis=1), GROWTHS[enough.argmax(axis=1)], np.inf)

    def _log_e(self, square: Floats) -> Floats:
        return floats(np.logaddexp.reduce(self._slope * square + self._intercept) - LOG_PARTS)

    def _critical_square(self, log_threshold: float) -> Floats:
        """The U^2 / V at which log E reaches the threshold. log E is convex and nearly straight, so Newton is quick."""
        slope, intercept = self._slope, self._intercept - (log_threshold + LOG_PARTS)
        square: Floats = -(intercept / slope).max(axis=0)
        for _ in range(4):
            parts = np.exp(slope * square + intercept)
            total = parts.sum(axis=0)
            square -= np.log(total) * total / (parts * slope).sum(axis=0)
        return square

    @cached_property
    def _profile(self) -> Floats:
        """The terms of V(r) that do not depend on r."""
        a, n, b, m = self._pairs
        return np.array([n, m, n + b, m + a, 4.0 * (n - a) * (m - b), 2.0 * (a + b), self._weights])

    def _variance_per_ratio(self, rows: Ints, ratio: Floats) -> Floats:
        if not self._bounded:
            return floats(self._variance[rows])
        n, m, one, other, misses, events, weights = self._profile.take(rows, axis=1)
        r = ratio[:, None]
        other = r * other
        # The likeliest rate of the control if the ratio is r, with the discriminant written so that nothing cancels.
        q = events / (one + other + np.sqrt(np.square(one - other) + r * misses) + TINY)
        spread: Floats = np.vecdot(weights * q, n * (1.0 - r * q) + r * m * (1.0 - q))
        return np.maximum(spread, 0.0)

    def _agree_on_zero(self, lifts: Floats, decisive: Flags) -> Floats:
        """Rounding must not let the interval and the rule disagree at the very edge."""
        above, below = decisive & (self.score > 0), decisive & (self.score < 0)
        lifts[:, 0] = np.where(above, np.maximum(lifts[:, 0], TINY), np.minimum(lifts[:, 0], -TINY))
        lifts[:, 1] = np.where(below, np.minimum(lifts[:, 1], -TINY), np.maximum(lifts[:, 1], TINY))
        return lifts


def _mixture_lines(information: Floats) -> tuple[Floats, Floats]:
    """E is a mean of parts whose logs are linear in U^2 / V: their slopes and intercepts, shaped (parts, pairs)."""
    precision = EFFECT_SQUARES * information
    return precision / (2.0 + 2.0 * precision), -0.5 * np.log1p(precision)
