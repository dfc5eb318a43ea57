"""How many times more the data varies than independent events would. Events that come together hold less evidence.

Counts show it in the scatter of single records. All data can show it in the scatter between periods.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from updater.arrays.types import Flags, Floats, Ints
from updater.inference.experiments.cells import EVENTS, MOMENTS, TRIALS, scatter_of, squares_about
from updater.inference.experiments.evidence import Pairs, unit_variance
from updater.inference.numerics import TINY, quietly

FEWEST_RECORDS = 10  # beyond one in each period
FEWEST_BURSTS = 30
FEWEST_PERIODS = 5
SIGNIFICANCE = 1e-3  # Independent events are taken for overdispersed about this often.
# Neighbouring steps share a period, so their squares are correlated and each is worth less than a degree of freedom.
FREEDOM_OF_A_STEP = 2 / 3
# A Brownian bridge rises by x with a chance of about 4 x² exp(-2 x²) or less, which is under SIGNIFICANCE from here.
CRITICAL_RISE = 2.3
# An episode is over once this many times its traffic has followed. Less would end one at each lull of a crash loop.
AFTERMATH = 2


@quietly
def between_records(cells: Floats, pairs: Pairs) -> tuple[Floats, Flags]:
    """For each pair of counts: the factor, and whether it is too large to be chance.

    The factor is at least 1, or NaN while there are too few records to tell.
    """
    scatter, expected, records = scatter_of(cells).sum(axis=3).reshape(-1, 3).T
    within_periods = np.maximum(scatter / np.maximum(expected, TINY), 1)
    # A small arm that has yet to meet its first bursts looks steady, and hides them from the figure above. Until it
    # should have met enough of them, the large arm's own scatter about its overall rate is believed instead.
    own = _about_own_rate(cells.sum(axis=3))
    control_is_larger = pairs.n.sum(axis=1) >= pairs.m.sum(axis=1)
    larger = np.where(control_is_larger, own[:, 0].repeat(own.shape[1] - 1), own[:, 1:].ravel())
    due = np.vecdot(pairs.a + pairs.b, np.minimum(pairs.n, pairs.m) / (pairs.n + pairs.m + TINY))
    lopsided = 3 * due < (pairs.a + pairs.b).sum(axis=1)
    factor = np.where(lopsided & (due < FEWEST_BURSTS * larger), np.maximum(within_periods, larger), within_periods)
    factor = np.where(records > FEWEST_RECORDS - 0.5, factor, np.nan)
    return factor, _is_significant(factor, records)


@quietly
def between_periods(pairs: Pairs, bounded: bool, known: Floats | float = 1.0) -> Floats:
    """For each pair, the factor by which the scatter of its periods raises the variance, beyond the `known` factor.

    It is exactly 1 unless the scatter is too large to be chance. A lasting change in the effect is scatter too, but
    must not hide itself, so neither of the two measures counts one.
    """
    if pairs.n.shape[1] < FEWEST_PERIODS:
        return np.ones(len(pairs.n))
    a, n, b, m = pairs
    rates = (a + b) / (n + m), a / n, b / m
    return _of_periods(pairs, *(unit_variance(rate, bounded) * np.reshape(known, (-1, 1)) for rate in rates))


@quietly
def between_periods_of_means(sums: Floats) -> Floats:
    """The same for measurements, from sums shaped (pairs, 2, 3 or more, periods) that begin with n, Σy and Σy²."""
    is_shared = (sums[:, :, 0] > 0).all(axis=1)
    (n, a, aa), (m, b, bb) = np.moveaxis(sums[:, :, :3], 0, 2) * is_shared
    common = (aa + bb - (a + b) ** 2 / (n + m)) / (n + m - 1)
    control = (aa - a * a / n) / np.maximum(n - 1, 1)
    variant = (bb - b * b / m) / np.maximum(m - 1, 1)
    return _of_periods(Pairs(a, n, b, m), common, control, variant)


def _of_periods(pairs: Pairs, common: Floats, control: Floats, variant: Floats) -> Floats:
    """The other arguments are the variance of one unit in each period: in both arms together, and in each."""
    factor = np.ones(len(pairs.n))
    rows = np.flatnonzero(np.count_nonzero(pairs.n, axis=1) >= FEWEST_PERIODS)
    if len(rows):
        series = _Series.of(pairs, common, control, variant).take(rows)
        factor[rows] = _of_steps(series)
        if len(doubtful := np.flatnonzero(_may_have_an_episode(series))):
            factor[rows[doubtful]] = np.maximum(factor[rows[doubtful]], _of_an_episode(series.take(doubtful)))
    return factor


class _Series(NamedTuple):
    """The difference of rates in each period, with its weight and variance. All are zero in periods not in use."""

    difference: Floats
    weight: Floats
    variance: Floats

    @classmethod
    def of(cls, pairs: Pairs, common: Floats, control: Floats, variant: Floats) -> _Series:
        """The periods that have both arms are moved up to be neighbours."""
        a, n, b, m = pairs
        weight = pairs.weights()
        # The variance at the arms' common rate is too small where a small arm really has the higher rate. That at
        # their own rates is too small where a small arm has had no events. Each pair takes the larger of the two.
        difference = b / m - a / n
        common = common / weight
        own = control / n + variant / m
        is_unused = weight == 0
        difference[is_unused] = common[is_unused] = own[is_unused] = 0
        own_is_larger = np.vecdot(weight**2, own - common) > 0
        series = cls(difference, weight, np.where(own_is_larger[:, None], own, common))
        with_gaps = np.flatnonzero((is_unused[:, :-1] > is_unused[:, 1:]).any(axis=1))
        order = is_unused[with_gaps].argsort(axis=1, kind="stable")
        for column in series:
            column[with_gaps] = column[with_gaps[:, None], order]
        return series

    def take(self, rows: Ints) -> _Series:
        """`rows` are distinct and rising."""
        return self if len(rows) == len(self.weight) else _Series(*(column[rows] for column in self))


def _of_steps(series: _Series) -> Floats:
    """For events that come in bursts all along: the steps between neighbouring periods, over what chance would give.

    This is the mean square successive difference (von Neumann, 1941). The largest step is left out, since a lasting
    change makes one step and a burst makes two.
    """
    step_weight = (series.weight[:, :-1] * series.weight[:, 1:] / (_neighbours(series.weight) + TINY)) ** 2
    steps = step_weight * np.diff(series.difference) ** 2
    expected = step_weight * _neighbours(series.variance)
    factor = (steps.sum(axis=1) - steps.max(axis=1)) / expected.sum(axis=1)
    # Satterthwaite's count of steps, since a few large periods may outweigh all the others.
    freedom = FREEDOM_OF_A_STEP * expected.sum(axis=1) ** 2 / np.vecdot(expected, expected)
    return np.where(_is_significant(factor, freedom), factor, 1.0)


def _may_have_an_episode(series: _Series) -> Flags:
    """A quick look that rules out nearly all pairs: no run can rise by more than the residuals' whole range."""
    level = np.vecdot(series.weight, series.difference) / series.weight.sum(axis=1)
    residuals = np.cumsum(series.weight * (series.difference - level[:, None]), axis=1)
    return np.ptp(residuals, axis=1) ** 2 > CRITICAL_RISE**2 * np.vecdot(series.weight**2, series.variance)


def _of_an_episode(series: _Series) -> Floats:
    """For one run of periods that is over, such as a bot's visit or an outage: no verdict may rest on that alone.

    The run is the one in which the cumulative sum of residuals rises furthest in the direction of the overall
    difference (the test for an epidemic change of Levin and Kline, 1985). It counts as one burst, so its excess is
    added to the standard error in quadrature. But the evidence never falls below that of the other periods.
    """
    terms = series.weight * series.difference
    terms *= np.sign(terms.sum(axis=1, keepdims=True))
    sums = np.cumulative_sum([terms, series.weight, series.weight**2 * series.variance], axis=2, include_initial=True)
    score, weight, variance = sums[..., -1]
    (run_score, run_weight, _), _ = _highest_run(sums, score / weight)
    rise = run_score - run_weight * score / weight
    # Noise draws that run out at both ends. Its edges are sharpest half way between its own level and the others'.
    half_way = (run_score / run_weight + (score - run_score) / (weight - run_weight)) / 2
    (run_score, run_weight, run_variance), weight_after = _highest_run(sums, half_way)

    excess = run_score - run_weight * (score - run_score) / (weight - run_weight)
    as_one_burst = 1 + excess**2 / variance
    square_of_others = np.maximum(score - run_score, 0) ** 2 / (variance - run_variance)
    factor = np.fmin(as_one_burst, score**2 / variance / square_of_others)
    is_episode = (rise**2 > CRITICAL_RISE**2 * variance) & (weight_after >= AFTERMATH * run_weight)
    return np.where(is_episode & (factor > 1), factor, 1.0)


def _highest_run(sums: Floats, level: Floats) -> tuple[Floats, Floats]:
    """The run of periods that adds up to the most above this level: its sums, and the weight of the periods after it.

    `sums` holds the score, the weight and the variance of the periods before each boundary, from none to all.
    """
    rows = np.arange(len(level))
    residual = sums[0] - sums[1] * level[:, None]
    lowest_so_far = np.minimum.accumulate(residual, axis=1)
    end = (residual - lowest_so_far).argmax(axis=1)
    start = (residual == lowest_so_far[rows, end, None]).argmax(axis=1)
    return sums[:, rows, end] - sums[:, rows, start], sums[1, :, -1] - sums[1, rows, end]


def _neighbours(values: Floats) -> Floats:
    """The sum of each period's value and the next one's."""
    return values[:, :-1] + values[:, 1:]


def _is_significant(factor: Floats, freedom: Floats) -> Flags:
    return np.isfinite(factor) & (chdtrc(freedom, freedom * factor) < SIGNIFICANCE)


def _about_own_rate(totals: Floats) -> Floats:
    events = totals[..., EVENTS]
    _, yy, yt, tt = np.moveaxis(totals[..., MOMENTS], 2, 0)
    return squares_about(events / (totals[..., TRIALS] + TINY), yy, yt, tt) / (events + TINY)
