"""How many times more the data varies than independent events would. Events that come together hold less evidence.

Counts show it in the scatter of single records. All data can show it in the scatter between periods.
"""

from typing import NamedTuple

import numpy as np

from updater.arrays.types import Flags, Floats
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
    factor = np.ones(len(pairs.n))
    rows = np.flatnonzero(np.count_nonzero(pairs.n, axis=1) >= FEWEST_PERIODS)
    if len(rows):
        own = _without_gaps(Pairs(*(column[rows] for column in pairs)))
        series = _Series.of(own, bounded, np.broadcast_to(known, len(factor))[rows])
        factor[rows] = np.maximum(_of_steps(series), _of_an_episode(series))
    return factor


class _Series(NamedTuple):
    """The difference of rates in each period, with its weight and variance. All are zero in periods not in use."""

    difference: Floats
    weight: Floats
    variance: Floats

    @classmethod
    def of(cls, pairs: Pairs, bounded: bool, known: Floats) -> _Series:
        weight = pairs.weights()
        n = np.where(weight > 0, pairs.n, np.inf)
        m = np.where(weight > 0, pairs.m, np.inf)
        control = pairs.a / n
        variant = pairs.b / m
        # The variance at the arms' common rate is too small where a small arm really has the higher rate. That at
        # their own rates is too small where a small arm has had no events. Each pair takes the larger of the two.
        common = unit_variance((pairs.a + pairs.b) / (n + m), bounded) * (1 / n + 1 / m)
        own = unit_variance(control, bounded) / n + unit_variance(variant, bounded) / m
        own_is_larger = np.vecdot(weight**2, own - common) > 0
        return cls(variant - control, weight, np.where(own_is_larger[:, None], own, common) * known[:, None])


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


def _without_gaps(pairs: Pairs) -> Pairs:
    """The periods that have both arms, moved up to be neighbours."""
    empty = pairs.n == 0
    if not (empty[:, :-1] & ~empty[:, 1:]).any():
        return pairs
    order = empty.argsort(axis=1, kind="stable")
    return Pairs(*(np.take_along_axis(column, order, axis=1) for column in pairs))


def _neighbours(values: Floats) -> Floats:
    """The sum of each period's value and the next one's."""
    return values[:, :-1] + values[:, 1:]


def _is_significant(factor: Floats, freedom: Floats) -> Flags:
    from scipy.special import chdtrc

    significant: Flags = np.isfinite(factor) & (chdtrc(freedom, freedom * factor) < SIGNIFICANCE)
    return significant


def _about_own_rate(totals: Floats) -> Floats:
    events = totals[..., EVENTS]
    _, yy, yt, tt = np.moveaxis(totals[..., MOMENTS], 2, 0)
    return squares_about(events / (totals[..., TRIALS] + TINY), yy, yt, tt) / (events + TINY)
