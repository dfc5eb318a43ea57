"""The posterior figures of a look's arms.

They come from each arm's plain totals where those tell the same story as the verdict. Otherwise the test is
*adjusted*: they come from effective counts, which compare within periods and allow for overdispersion.
"""

from functools import cached_property

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.inference.experiments.adjustment import effective_counts, on_common_base, totals_mislead
from updater.inference.experiments.comparison import Comparison, Standing
from updater.inference.experiments.evidence import Pairs
from updater.inference.experiments.matchups import Matchups, dispersion_against
from updater.inference.numerics import TINY, quietly
from updater.inference.priors import Posterior
from updater.monitors.experiments.look import CONTROL, Look
from updater.monitors.experiments.tally import RateTally


class Figures:
    """Arrays are (tests, arms), and hold NaN for a figure that does not exist."""

    @quietly
    def __init__(self, tally: RateTally, look: Look, now: float) -> None:
        self._tally = tally
        self._look = look
        self._higher_is_better = look.direction(None) > 0
        self._matchups = look.matchups if isinstance(look.matchups, Matchups) else None
        self._totals = tally.statistics(look.arms.ravel(), now).reshape(*look.arms.shape, -1)
        self.trials, self.events = tally.counts(self._totals)
        self.has_data: Flags = self.trials > 0
        self.has_posterior = self.has_data
        self.adjusted: Flags = np.zeros(len(look.tests), bool)
        self._competes: Flags = self.has_data & ~look.split.stray
        self._statistics = self._totals
        if self._matchups and not self._matchups.totals_say_all:
            self._adjust(self._matchups)
        self._competes &= self._competes.sum(axis=1, keepdims=True) > 1

    def posterior(self, test: int, arm: int) -> Posterior:
        return self._tally.posterior(self._statistics[test, [arm]])

    @quietly
    def means(self) -> Floats:
        means = self._posterior.belief.mean().reshape(self.has_data.shape)
        return np.where(self.has_data, means, np.nan)

    @cached_property
    def standing(self) -> Standing:
        return self._comparison.standing(self._higher_is_better, left_out=~self._competes)

    @quietly
    def against_control(self, level: float) -> tuple[Floats, Floats]:
        """Each variant's chance to beat the control, and the three quantiles of its lift along a last axis."""
        matchups = self._matchups
        assert matchups
        chances = self.standing.p_beats_control[:, 1:].copy()
        lifts = self._comparison.lifts(level)
        is_compared = matchups.met[:, CONTROL, 1:] & self.has_data[:, :1] & self.has_data[:, 1:]
        # A common base suits all the arms at once. Each pair with the control has periods of its own, as its verdict.
        tests, variants = np.nonzero(is_compared & self.adjusted[:, None])
        if len(tests) and matchups.arms > 2:
            counts = effective_counts(matchups.pairs, matchups.significant_dispersion)
            a, n, b, m = (part.reshape(is_compared.shape)[tests, variants] for part in counts)
            scale = self._exposure_scale[tests, 0]
            control = self._tally.restated(self._totals[tests, CONTROL], a, n * scale)
            variant = self._tally.restated(self._totals[tests, 1 + variants], b, m * scale)
            pairs = Comparison(self._tally.posterior(np.stack([control, variant], axis=1)), 2)
            chances[tests, variants] = pairs.standing(self._higher_is_better).p_beats_control[:, 1]
            lifts[tests, variants] = pairs.lifts(level)[:, 0]
        chances[~is_compared] = lifts[~is_compared] = np.nan
        return chances, lifts

    @cached_property
    def _posterior(self) -> Posterior:
        """An arm with no data may have no posterior, which would spoil its whole test. The busiest arm stands in."""
        busiest = self._statistics[np.arange(len(self.trials)), self.trials.argmax(axis=1), None]
        return self._tally.posterior(np.where(self.has_data[..., None], self._statistics, busiest))

    @cached_property
    def _comparison(self) -> Comparison:
        return Comparison(self._posterior, self.trials.shape[1])

    @cached_property
    def _exposure_scale(self) -> Floats:
        """From the periods' unit of exposure to the stream's. They differ only with `per`."""
        assert self._matchups
        _, in_periods = self._matchups.totals()
        return self.trials.sum(axis=1, keepdims=True) / (in_periods.sum(axis=1, keepdims=True) + TINY)

    def _adjust(self, matchups: Matchups) -> None:
        look = self._look
        shape = look.arms.shape
        tests = np.arange(shape[0])
        reference = self._reference(matchups)
        has_met = matchups.met[tests, reference]
        if look.contest:
            self._competes &= has_met
        # With no control there is no verdict to agree with, and the totals still describe arms that never met.
        can_adjust = np.all(has_met | ~self._competes, axis=1)

        within = Pairs(*(part.reshape(shape) for part in effective_counts(matchups.against(reference))))
        dispersion = dispersion_against(reference, matchups.significant_dispersion).reshape(shape)
        events, trials = matchups.totals()
        totals = Pairs(events[tests, reference, None], trials[tests, reference, None], events, trials)
        is_rival = self._competes & (within.m > 0)
        is_off = totals_mislead(totals, within, matchups.bounded) | (dispersion > 1)
        self.adjusted = can_adjust & np.any(is_rival & is_off, axis=1)
        if not self.adjusted.any():
            return

        sides = np.zeros(shape)
        if look.contest:
            sides[:, 1:] = look.contest.status * (1 if self._higher_is_better else -1)
        counts = Pairs(*(part * is_rival / dispersion for part in within))
        events, trials = on_common_base(counts, reference, sides, matchups.bounded)
        restated = self._tally.restated(self._totals, events, trials * self._exposure_scale)
        is_restated = self.adjusted[:, None] & (is_rival | (np.arange(shape[1]) == reference[:, None]))
        self._statistics = np.where(is_restated[..., None], restated, self._totals)

    def _reference(self, matchups: Matchups) -> Ints:
        """The arm that the others are measured against: one that has met the most of them.

        Among those it is the winning variant, so that no arm that it beats looks better, and otherwise the control.
        """
        is_winner: Flags = np.zeros(self._competes.shape, bool)
        if self._look.contest:
            is_winner = np.arange(matchups.arms) == self._look.contest.winner[:, None]
        arms_met = (matchups.met & self._competes[:, None, :]).sum(axis=2) * self._competes
        return (2 * arms_met + is_winner).argmax(axis=1)
