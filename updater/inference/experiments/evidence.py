"""Evidence that a variant differs from its control, which may be looked at as often as one likes.

In each period the control has a events in n trials and the variant b in m. For a supposed ratio r of variant to
control, U(r) = sum of (b n - r a m) / (n + m) has mean zero whatever the base rate and the split do from one period to
the next. With its variance V(r) this is the stratified score of Miettinen and Nurminen. Robbins' normal mixture turns
it into E(r), which at the true ratio ever reaches 1 / alpha with chance at most alpha, as far as U is normal.
"""

from typing import NamedTuple

import numpy as np

from updater.inference.arrays import Flags, Floats, Ints
from updater.inference.experiments.roots import solve
from updater.inference.numerics import floats, quietly

EFFECTS = np.array([0.05, 0.2, 1.0])  # the sizes of log ratio that the mixture looks for
GROWTHS = np.geomspace(0.01, 10_000, 100)  # amounts of further data, as multiples of what there is
TINY = 1e-300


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


class Evidence:
    """Of many pairs at once. Counts with no upper bound come with their `clumping`, which is NaN while unknown."""

    @quietly
    def __init__(self, pairs: Pairs, clumping: Floats | None = None) -> None:
        self._pairs, self._bounded = pairs, clumping is None
        self._control, self._variant = (terms.sum(axis=1) for terms in pairs.cross_sums())
        size, events = pairs.n + pairs.m, pairs.a + pairs.b
        rate = events / (size + TINY)
        if clumping is None:
            self._weights = pairs.weights() / np.maximum(size - 1, 1)
            self._variance = self.information = np.vecdot(self._weights * rate, size - events)
        else:
            plain = np.vecdot(pairs.weights(), rate)
            self._variance, self.information = np.nan_to_num([plain * clumping, plain / clumping])
        self.score: Floats = self._variant - self._control
        self.log_e = _log_mixture(self.score**2 / (self._variance + TINY), self.information)

    @quietly
    def side(self, ratio: float, log_threshold: float) -> Floats:
        """1 where the true ratio is surely above this one, -1 where it is surely below, and otherwise 0."""
        score = self._variant - ratio * self._control
        rows = np.arange(len(score))
        variance = ratio * self._variance_per_ratio(rows, np.full(len(score), ratio))
        sure = _log_mixture(score**2 / (variance + TINY), self.information) >= log_threshold
        return np.where(sure, np.sign(score), 0)

    @quietly
    def safe_lifts(self, log_threshold: float) -> Floats:
        """The ends of the lifts that the evidence does not rule out, shaped (pairs, 2). The upper may be infinite."""
        decisive = self.log_e >= log_threshold
        known = decisive | (self.information > 1e-9)  # less is what rounding leaves of none
        rows, upper = np.nonzero(np.array([known & (self._variant > 0), known & (self._control > 0)]).T)
        critical = _critical_square(self.information[rows], log_threshold)
        control, variant, sign = self._control[rows], self._variant[rows], 2.0 * upper - 1
        near, far = np.where(upper, control, variant), np.where(upper, variant, control)

        def end(which: Ints | slice, variance_per_ratio: Floats) -> Floats:
            """Solves U(r)^2 = critical V(r) for log r, as if V(r) / r did not depend on r."""
            slack, own = critical[which] * variance_per_ratio / 2, near[which]
            product = own * far[which]
            return floats(sign[which] * np.log((product + slack + np.sqrt(slack * (slack + 2 * product))) / own**2))

        def move(which: Ints, log_ratio: Floats) -> Floats:
            return end(which, self._variance_per_ratio(rows[which], np.exp(log_ratio))) - log_ratio

        ends = end(slice(None), self._variance[rows])
        if self._bounded:
            ends = solve(move, ends, 1e-6 * np.minimum(np.sqrt(self._variance[rows]) / near, 1))
        lifts = np.full((len(known), 2), [-1, np.inf])
        lifts[rows, upper] = np.expm1(ends)
        return self._agree_on_zero(lifts, decisive)

    @quietly
    def present_lift(self) -> Floats:
        """The lift at which U is zero."""
        lift: Floats = self._variant / self._control - 1
        return lift

    def growth_needed(self, log_threshold: float) -> Floats:
        """How many times the present data must be added for the present lift to be decisive; infinite if too many."""
        times = 1 + GROWTHS
        square = (self.score**2 / (self._variance + TINY))[:, None] * times
        enough = _log_mixture(square, self.information[:, None] * times) >= log_threshold
        return np.where(enough.any(axis=1), GROWTHS[enough.argmax(axis=1)], np.inf)

    def _variance_per_ratio(self, rows: Ints, ratio: Floats) -> Floats:
        if not self._bounded:
            return floats(self._variance[rows])
        a, n, b, m = (column.take(rows, axis=0) for column in self._pairs)
        r = ratio[:, None]
        one, other = n + b, r * (m + a)
        # The likeliest rate of the control if the ratio is r, with the discriminant written so that nothing cancels.
        q = 2 * (a + b) / (one + other + np.sqrt((one - other) ** 2 + 4 * r * (n - a) * (m - b)) + TINY)
        spread: Floats = np.vecdot(self._weights[rows] * q, n * (1 - r * q) + r * m * (1 - q))
        return np.maximum(spread, 0)

    def _agree_on_zero(self, lifts: Floats, decisive: Flags) -> Floats:
        """Rounding must not let the interval and the rule disagree at the very edge."""
        above, below = decisive & (self.score > 0), decisive & (self.score < 0)
        lifts[:, 0] = np.where(above, np.maximum(lifts[:, 0], TINY), np.minimum(lifts[:, 0], -TINY))
        lifts[:, 1] = np.where(below, np.minimum(lifts[:, 1], -TINY), np.maximum(lifts[:, 1], TINY))
        return lifts


def _mixture_lines(information: Floats) -> tuple[Floats, Floats]:
    """Each part of the mixture has a logarithm that is linear in U^2 / V: its slope and intercept, parts first."""
    precision = np.multiply.outer(EFFECTS**2, information)
    return precision / (2 + 2 * precision), -0.5 * np.log1p(precision)


def _log_mean_exp(logs: Floats) -> Floats:
    top = logs.max(axis=0)
    mean: Floats = top + np.log(np.exp(logs - top).sum(axis=0) / len(logs))
    return mean


def _log_mixture(square: Floats, information: Floats) -> Floats:
    slope, intercept = _mixture_lines(information)
    return _log_mean_exp(slope * square + intercept)


def _critical_square(information: Floats, log_threshold: float) -> Floats:
    """The U^2 / V at which log E reaches the threshold. log E is convex and nearly straight, so Newton is quick."""
    slope, intercept = _mixture_lines(information)
    intercept -= log_threshold + np.log(len(EFFECTS))
    square: Floats = (-intercept / slope).min(axis=0)
    for _ in range(4):
        parts = np.exp(slope * square + intercept)
        total = parts.sum(axis=0)
        square -= np.log(total) * total / (parts * slope).sum(axis=0)
    return square
