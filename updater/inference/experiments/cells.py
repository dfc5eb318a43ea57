"""Totals by arm and period, and the two ways in which periods become one.

Cells are shaped (experiments, arms, columns, periods), the control first. Sparse periods are *pooled*: their totals are
added, which lets trials meet that had nobody to be compared with. Old periods are *merged*, to bound memory. Adding
their totals would let a change of split and of base rate fake a lift, so each variant keeps corrections that restore
the rates weighted as U weighs them, at sizes that have the same variance. U(r) is then unchanged for every r.
"""

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.inference.experiments.evidence import Pairs
from updater.inference.numerics import TINY

EVENTS, TRIALS = 0, 1
PAIR_CORRECTIONS = slice(2, 6)
BOUNDED_COLUMNS = 6
RECORDS = 6
MOMENTS = slice(6, 10)  # records, Σy², Σyt and Σt²
SCATTER_CORRECTIONS = slice(10, 13)
COUNT_COLUMNS = 13
SPARSE = 30  # a period of N trials wastes about 1 / N of them


def is_bounded(cells: Floats) -> bool:
    return bool(cells.shape[2] == BOUNDED_COLUMNS)


def pairs_of(cells: Floats) -> Pairs:
    """A row for each variant of each experiment."""
    events, trials = cells[:, :, EVENTS], cells[:, :, TRIALS]
    more_a, more_n, more_b, more_m = cells[:, 1:, PAIR_CORRECTIONS].transpose(2, 0, 1, 3)
    n, m = trials[:, :1] + more_n, trials[:, 1:] + more_m
    both = (n > 0) & (m > 0)
    n, m = n * both, m * both
    # Events are scaled with their trials, so that one which comes late has the weight of those before it.
    a = (events[:, :1] + more_a) * (n / (trials[:, :1] + TINY))
    b = (events[:, 1:] + more_b) * (m / (trials[:, 1:] + TINY))
    if is_bounded(cells):
        a, b = np.minimum(a, n), np.minimum(b, m)
    return Pairs(*(column.reshape(-1, cells.shape[3]) for column in (a, n, b, m)))


def squares_about(rate: Floats, yy: Floats, yt: Floats, tt: Floats) -> Floats:
    """Σ(y - rate · t)², from the records' moments."""
    return yy - rate * (2 * yt - rate * tt)


def scatter_of(cells: Floats) -> Floats:
    """For each variant with its control, period by period: the records' squared distance from the period's rate, what
    that would be for Poisson counts, and the records beyond the first. Shaped (experiments, variants, 3, periods)."""
    events, exposure, records, yy, yt, tt = (
        cells[:, :1, column] + cells[:, 1:, column] for column in (EVENTS, TRIALS, *range(MOMENTS.start, MOMENTS.stop))
    )
    both = (cells[:, :1, TRIALS] > 0) & (cells[:, 1:, TRIALS] > 0)
    exposure = np.where(both, exposure, 1)
    rate = events / exposure
    terms = np.stack([squares_about(rate, yy, yt, tt), events * (1 - tt / exposure**2), records - 1], axis=2)
    return terms * both[:, :, None] + cells[:, 1:, SCATTER_CORRECTIONS]


def sparse_joins(cells: Floats) -> Flags:
    """Which periods are to be pooled with the one before, shaped (experiments, periods).

    Only sparse periods join, and only each other. The choice never depends on which arm is doing better.
    """
    sizes = (cells[:, :, TRIALS] if is_bounded(cells) else cells[:, :, RECORDS] + cells[:, :, EVENTS]).sum(axis=1)
    sparse = (sizes > 0) & (sizes < SPARSE)
    joins = np.zeros(sparse.shape, bool)
    joins[:, 1:] = sparse[:, 1:] & sparse[:, :-1]
    if joins.any():
        sizes *= sparse
        rounds = np.floor((sizes.cumsum(axis=1) - sizes) / SPARSE)
        joins[:, 1:] &= rounds[:, 1:] == rounds[:, :-1]
    return joins


def places(joins: Flags) -> Ints:
    """Where each period ends up."""
    return np.cumsum(~joins, axis=1, dtype=np.intp) - 1


def pooled(cells: Floats, joins: Flags) -> Floats:
    """Periods added to those they join, and moved up to close the gaps. The shape stays."""
    if not joins.any():
        return cells
    rows = np.arange(0, cells.size, cells.shape[3]).reshape(*cells.shape[:3], 1)
    sums = np.bincount((rows + places(joins)[:, None, None]).ravel(), cells.ravel(), cells.size)
    return sums.astype(np.float64, copy=False).reshape(cells.shape)


def merged(cells: Floats, joins: Flags) -> Floats:
    """The same, with corrections that keep the comparison within the periods as they were."""
    after = pooled(cells, joins).copy()
    if cells.shape[1] == 1:  # there is no comparison to keep
        return after
    pairs = pairs_of(cells)
    weights = pairs.weights()
    terms = [weights, *pairs.cross_sums(), weights**2 / (pairs.n + TINY), weights**2 / (pairs.m + TINY)]
    sums = pooled(np.stack(terms, axis=1).reshape(len(cells), cells.shape[1] - 1, len(terms), -1), joins)
    weight, control, variant, control_variance, variant_variance = np.moveaxis(sums, 2, 0)
    corrections = []
    for arm, weighted, variance in (after[:, :1], control, control_variance), (after[:, 1:], variant, variant_variance):
        corrections.append(weighted / (weight + TINY) * arm[:, :, TRIALS] - arm[:, :, EVENTS] * (weight > 0))
        corrections.append(weight**2 / (variance + TINY) - arm[:, :, TRIALS])
    both = (after[:, :1, TRIALS] > 0) & (after[:, 1:, TRIALS] > 0)
    after[:, 1:, PAIR_CORRECTIONS] = np.stack(corrections, axis=2) * both[:, :, None]
    if not is_bounded(cells):
        after[:, 1:, SCATTER_CORRECTIONS] += pooled(scatter_of(cells), joins) - scatter_of(after)
    return after


def drop_corrections(cells: Floats) -> None:
    """For when another arm becomes the control. Takes cells shaped (arms, columns, periods)."""
    cells[:, PAIR_CORRECTIONS] = cells[:, SCATTER_CORRECTIONS] = 0
