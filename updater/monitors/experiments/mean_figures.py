"""The posterior figures of a look's arms, for a metric or a `normal` stream.

They are normal, about the differences within periods and with the variance that the verdict uses, so the two agree.
"""

from functools import cached_property

import numpy as np

from updater.arrays.types import Flags, Floats
from updater.inference.experiments.boundary import critical_score
from updater.inference.experiments.comparison import Standing
from updater.inference.experiments.matchups import MeanMatchups
from updater.inference.experiments.normal_standing import normal_standing
from updater.inference.families import make_family
from updater.inference.numerics import quietly
from updater.inference.priors import Posterior, parse_prior
from updater.monitors.experiments.look import CONTROL, Look

NOTICEABLE_SHIFT = 0.5  # standard errors between the plain difference and the one that is used
MANY = 1e6  # values, at which a mean's posterior is as good as normal


class MeanFigures:
    """Arrays are (tests, arms), and hold NaN for a figure that does not exist."""

    @quietly
    def __init__(self, look: Look, metric: str | None) -> None:
        self._direction = look.direction(metric)
        matchups = look.matchups_of(metric)
        assert isinstance(matchups, MeanMatchups)
        self._matchups = matchups
        self.trials, self.events, self._means = matchups.totals()
        self.has_data: Flags = self.trials > 0
        tests = np.arange(len(look.tests))
        has_control = self.has_data[:, CONTROL] & (look.contest is not None)
        reference = np.where(has_control, CONTROL, self.trials.argmax(axis=1))
        difference, variance = matchups.differences(reference)
        is_compared = np.isfinite(variance)

        # Each pair's variance is shared out by the arms' sizes. The pair that knows the reference best sets its part.
        share = self.trials / (self.trials + self.trials[tests, reference, None])
        of_reference = np.min(variance * share, axis=1, where=is_compared, initial=np.inf)
        self._variances = variance - of_reference[:, None]
        self._variances[tests, reference] = of_reference
        base = self._means[tests, reference, None]
        self._centres = base + difference
        self._competes = np.isfinite(self._variances) & ~look.split.stray
        is_shifted = np.abs(self._means - self._centres) > NOTICEABLE_SHIFT * np.sqrt(variance)
        self.adjusted: Flags = np.any(is_compared & (is_shifted | matchups.has_covariate), axis=1)
        self.has_posterior: Flags = np.isfinite(self._variances)

    def posterior(self, test: int, arm: int) -> Posterior:
        squares = self._variances[test, arm] * MANY * MANY
        statistics = np.array([[MANY, self._centres[test, arm], 0, squares]])
        return parse_prior(make_family("normal", ()), None).posterior(statistics)

    def means(self) -> Floats:
        return np.where(self.has_data, self._means, np.nan)

    @cached_property
    @quietly
    def standing(self) -> Standing:
        return normal_standing(self._direction * self._centres, np.sqrt(self._variances), self._competes)

    def against_control(self, level: float) -> tuple[Floats, Floats]:
        """Each variant's chance to beat the control, and the three quantiles of its lift along a last axis."""
        evidence = self._matchups.evidence
        chances = self.standing.p_beats_control[:, 1:].copy()
        lower, upper = evidence.lifts_within(critical_score(1 - level)).T
        lifts = np.stack([lower, evidence.present_lift(), upper], axis=1).reshape(*chances.shape, 3)
        is_unknown = np.isinf(evidence.variance).reshape(chances.shape)
        chances[is_unknown] = lifts[is_unknown] = np.nan
        return chances, lifts
