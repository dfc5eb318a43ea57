"""Whether a parameter is past a threshold, for any family and prior.

Two witnesses must agree. One is the posterior, with the data's weight divided by its clumping. The other is the same
data with no prior, by an exact one-sided test, so that neither a prior nor one unlucky event can raise an alarm.
"""

from typing import NamedTuple

import numpy as np

from updater.inference.arrays import Array, Flags, Floats
from updater.inference.detection import clumping
from updater.inference.families import Family, Statistics
from updater.inference.laws import Beta, Gamma
from updater.inference.numerics import quietly
from updater.inference.priors import Posterior, Prior, parse_prior

LENIENCE = 3  # the data alone may leave this many times the doubt that the posterior may
FEWEST_VALUES = 1.5  # so that two count, although the first has faded a little
FADED = 0.5  # less than this much of one value keeps no alarm going
YOUNG_STEPS = 10  # until then, the scatter of single records stands in for that of steps
LEAST_FREEDOM = 3


class Threshold(NamedTuple):
    side: str  # "above" or "below"
    value: float
    probability: float
    category: int | None


class Verdict(NamedTuple):
    threshold: Threshold
    stats: Statistics
    sure: Flags  # past the threshold with the probability asked for
    likely: Flags  # more likely past it than not
    probability: Floats  # 0 where the estimate is not past it


def pick(figures: Floats, category: int | None) -> Floats:
    return figures if category is None else figures[:, category]


@quietly
def judge(
    prior: Prior, threshold: Threshold, recent: Statistics, exposure: Floats | None, series: Array, firing: Flags
) -> Verdict:
    """`exposure` replaces that of the `recent` data. A row's clumping `series` can hold an alarm back, not end it."""
    family, (side, value, probability, category) = prior.family, threshold
    stats = recent if exposure is None else family.with_exposure(recent, exposure)
    estimate = pick(family.mle(stats), category)
    past = np.flatnonzero(estimate > value if side == "above" else estimate < value)
    believed, shown = np.zeros((2, len(stats)))
    if len(past):  # most keys are well most of the time, and cost no more than this
        weight = np.where(firing[past], 1, 1 / _discount(family, recent[past], series[past], probability))
        discounted = family.scale(stats[past], weight)
        posterior = prior.posterior(discounted)
        believed[past] = _tail(posterior if category is None else posterior.share(category), threshold)
        shown[past] = _without_prior(family, discounted, threshold)
    if family.bounded or not family.counts_events:
        size = family.counts(stats)[0]
        shown = np.minimum(shown, (size >= FADED) / 2 + (size >= FEWEST_VALUES) / 2)
    sure = (believed >= probability) & (shown > max(0.5, 1 - LENIENCE * (1 - probability)))
    return Verdict(threshold, stats, sure, (believed >= 0.5) & (shown >= 0.5), believed)


def _tail(law: Posterior | Beta | Gamma, threshold: Threshold) -> Floats:
    value = np.asarray(threshold.value)
    return np.nan_to_num(law.sf(value) if threshold.side == "above" else law.cdf(value))


def _without_prior(family: Family, stats: Statistics, threshold: Threshold) -> Floats:
    """One minus the p-value of the threshold. For measured values, the default prior gives just that."""
    if not family.counts_events:
        return _tail(parse_prior(family, None).posterior(stats), threshold)
    t, total = family.counts(stats)
    y, is_below = pick(total, threshold.category), threshold.side == "below"
    law = Beta(y + is_below, t - y + (not is_below)) if family.bounded else Gamma(y + is_below, t)
    return _tail(law, threshold)


def _discount(family: Family, stats: Statistics, series: Array, probability: float) -> Floats:
    """φ, widened as Student's t widens the normal, since φ is itself an estimate."""
    from scipy.special import ndtri, stdtrit

    factor, freedom = clumping.factor(series), series["freedom"].astype(float)
    dispersion = family.extras(stats).get("dispersion")
    if dispersion is not None:
        # One record shows no scatter. Its events are taken to be halfway between independent and a single clump.
        records = np.maximum(stats[:, family.statistics.index("records")], 1)
        scatter = np.fmax(dispersion, np.sqrt(family.counts(stats)[1]) / records)
        is_young = series["age"] < YOUNG_STEPS
        factor = np.where(is_young, np.maximum(factor, scatter), factor)
        freedom = np.where(is_young, np.maximum(freedom, records - 1), freedom)
    widening = (stdtrit(np.maximum(freedom, LEAST_FREEDOM), probability) / ndtri(probability)) ** 2
    return np.asarray(1 + (factor - 1) * widening)
