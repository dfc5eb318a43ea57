"""Whether a parameter is past a threshold, for any family and prior.

A threshold asks what happened: 8% of the requests failed, in bursts or not. So overdispersion plays no part, and only
the fewness of the events is a reason for doubt. The posterior must be sure, and so must an exact one-sided test of the
same data, so that neither a prior nor one unlucky event can raise an alarm.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from updater.arrays.types import Flags, Floats
from updater.inference.families import Family, Statistics
from updater.inference.laws import Beta, Gamma
from updater.inference.numerics import quietly
from updater.inference.priors import Posterior, Prior, parse_prior

LENIENCE = 3  # An exact test of few events is conservative, so it may leave this many times the posterior's doubt.
FEWEST_VALUES = 1.5  # Two values are needed, and count as two although the first has faded a little.
FADED = 0.5  # Less than this much of one value keeps no alarm going.


class Threshold(NamedTuple):
    """One side of an alert's settings."""

    side: Literal["above", "below"]
    value: float
    probability: float
    category: int | None


class Verdict(NamedTuple):
    """What each row of `stats` says of a threshold."""

    threshold: Threshold
    stats: Statistics
    estimate: Floats  # NaN without data
    past: Flags  # the estimate is past the threshold
    likely: Flags  # the parameter is more likely past it than not
    sure: Flags  # the parameter is past it with the probability asked for
    probability: Floats  # 0 where the estimate is not past it


def pick(figures: Floats, category: int | None) -> Floats:
    return figures if category is None else figures[:, category]


@quietly
def judge(prior: Prior, threshold: Threshold, stats: Statistics) -> Verdict:
    family = prior.family
    estimate = pick(family.mle(stats), threshold.category)
    past = estimate > threshold.value if threshold.side == "above" else estimate < threshold.value
    probability = np.zeros(len(stats))
    confidence = np.zeros(len(stats))
    if past.any():  # Most groups are well most of the time, and cost no more than this.
        posterior = prior.for_suspects(past, stats).posterior(stats[past])
        probability[past] = _tail(posterior.share(threshold.category), threshold)
        confidence[past] = _confidence(family, stats[past], threshold)
    size = family.counts(stats)[0]
    # Values that are all the same, as from a gauge that is stuck, give no variance and so no posterior. They are all
    # past the threshold, which is what a sign test needs.
    sign_test = 0.0 if family.counts_events else 1 - 0.5**size
    probability = np.where(np.isnan(probability), sign_test, probability)
    confidence = np.where(np.isnan(confidence), sign_test, confidence)
    likely = (probability >= 0.5) & (confidence >= 0.5)
    least_confidence = max(0.5, 1 - LENIENCE * (1 - threshold.probability))
    sure = (probability >= threshold.probability) & (confidence > least_confidence)
    if family.bounded or not family.counts_events:  # Otherwise the size is an exposure, in any unit.
        likely &= size >= FADED
        sure &= size >= FEWEST_VALUES
    return Verdict(threshold, stats, estimate, past, likely, sure, probability)


def conclusive_exposure(threshold: Threshold) -> float:
    """The exposure without an event that rules out the threshold's rate, at which that has the chance e^(−rate × t)."""
    return -math.log1p(-threshold.probability) / threshold.value


def _tail(law: Posterior | Beta | Gamma, threshold: Threshold) -> Floats:
    value = np.asarray(threshold.value)
    return law.sf(value) if threshold.side == "above" else law.cdf(value)


def _confidence(family: Family, stats: Statistics, threshold: Threshold) -> Floats:
    """One minus the p-value of the threshold. For measured values, the default prior gives just that."""
    if not family.counts_events:
        return _tail(parse_prior(family, None).posterior(stats), threshold)
    size, total = family.counts(stats)
    return _tail(exact_law(pick(total, threshold.category), size, family.bounded, threshold.side), threshold)


def exact_law(events: Floats, size: Floats, bounded: bool, side: str) -> Beta | Gamma:
    """The law whose tails give exact one-sided tests and confidence bounds (Clopper and Pearson, 1934)."""
    if side == "below":
        return Beta(events + 1, size - events) if bounded else Gamma(events + 1, size)
    return Beta(events, size - events + 1) if bounded else Gamma(events, size)
