"""Counts whose posterior says what the comparison within periods says.

An arm's plain totals mislead once the split has moved (Simpson's paradox), and claim too much when the data is
overdispersed. They are then replaced by *effective counts*: the rates weighted as the verdict weighs them (Mantel and
Haenszel, 1959), at sizes that have the same variance (Kish's effective sample size). Any prior can be put on those.
"""

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.inference.experiments.evidence import Pairs, unit_variance
from updater.inference.numerics import TINY, floats, quietly

# Under a steady split, comparing within periods of N trials costs about 1 / N of the precision, and N is 30 or more.
STEADY_VARIANCE_RATIO = 1.1
CRITICAL_SCORE = 3.29  # Chance passes this in either direction once in a thousand times.
NEGLIGIBLE_SCORE = 0.01  # A shift of so few standard errors changes no figure that anyone reads.
JUST_BEYOND = 0.1  # as a share of the reference's distance from the control


@quietly
def effective_counts(pairs: Pairs, dispersion: Floats | float = 1.0) -> Pairs:
    """One period for each pair that is worth as much as all of its own. It is empty if they share none."""
    weights = pairs.weights()
    weight = weights.sum(axis=1)
    counts = []
    for weighted_events, sizes in zip(pairs.cross_sums(), (pairs.n, pairs.m), strict=True):
        size = weight**2 / (np.vecdot(weights, weights / (sizes + TINY)) + TINY) / dispersion
        counts += [weighted_events.sum(axis=1) / (weight + TINY) * size, size]
    return Pairs(*counts)


@quietly
def totals_mislead(totals: Pairs, within: Pairs, bounded: bool) -> Flags:
    """For each pair, whether its plain totals and its effective counts tell different stories.

    They do if the split has moved enough to cost precision. They also do if their differences of rates are further
    apart than chance allows (Hausman, 1978, "Specification tests in econometrics").
    """
    of_totals, of_within = (1 / counts.n + 1 / counts.m for counts in (totals, within))
    gap = (totals.b / totals.m - totals.a / totals.n) - (within.b / within.m - within.a / within.n)
    variance = unit_variance((totals.a + totals.b) / (totals.n + totals.m), bounded)
    allowed = np.maximum(CRITICAL_SCORE**2 * (of_within - of_totals), NEGLIGIBLE_SCORE**2 * of_within) * variance
    return (of_within > STEADY_VARIANCE_RATIO * of_totals) | (gap**2 > allowed)


@quietly
def on_common_base(counts: Pairs, reference: Ints, sides: Floats, bounded: bool) -> tuple[Floats, Floats]:
    """Events and trials for every arm, as if all had run in the same periods. All shapes are (tests, arms).

    `counts` has each arm's effective counts against the reference arm. The pair that knows the reference best sets the
    base rate. Each other arm is moved to that base, and keeps its odds ratio (or rate ratio) to the reference and the
    variance of that ratio. `sides` is 1 or -1 for an arm that is surely above or below the first arm, and otherwise 0.
    """
    a, n, b, m = counts
    tests = np.arange(len(reference))
    known = np.where(n > 0, _information(a, n, bounded), 0)
    anchor = known.argmax(axis=1)
    base = _level(a, n, bounded)
    shift = base[tests, anchor, None] - base

    levels = _level(b, m, bounded) + shift
    levels[tests, reference] = base[tests, anchor]
    shift += _to_keep_sides(levels, reference, sides)

    # The reference is less well known in a shorter overlap, and the other arm carries that part of the variance.
    extra_variance = 1 / known - 1 / known[tests, anchor, None]
    kept = 1 / (1 + _information(b, m, bounded) * extra_variance)
    events, trials = _shifted(b * kept, m * kept, np.exp(shift), bounded)
    events[tests, reference] = a[tests, anchor]
    trials[tests, reference] = n[tests, anchor]
    return events, trials


def _to_keep_sides(levels: Floats, reference: Ints, sides: Floats) -> Floats:
    """Further shifts that leave no arm on the wrong side of the control.

    If effects change over time, the three ratios between the control, the reference and a late arm cannot all hold on
    one base. Their order can: such an arm is put just on its own side of the control.
    """
    above_control = levels - levels[:, :1]
    distance = JUST_BEYOND * np.abs(above_control[np.arange(len(reference)), reference, None])
    return np.where(sides * above_control < 0, sides * distance - above_control, 0)


def _level(events: Floats, trials: Floats, bounded: bool) -> Floats:
    """The log odds or the log rate. Half an event keeps it finite."""
    return floats(np.log((events + 0.5) / (trials - events + 0.5 if bounded else trials)))


def _information(events: Floats, trials: Floats, bounded: bool) -> Floats:
    """One over the variance of `_level`."""
    return (events + 0.5) * (trials - events + 0.5) / (trials + 1) if bounded else events + 0.5


def _shifted(events: Floats, trials: Floats, factor: Floats, bounded: bool) -> tuple[Floats, Floats]:
    """Counts with so many times the odds or the rate, and the same information."""
    if not bounded:
        return events, trials / factor
    failures = np.maximum(trials - events, 0)
    scale = (events * factor + failures) / trials
    return events * scale, events * scale + failures * scale / factor
