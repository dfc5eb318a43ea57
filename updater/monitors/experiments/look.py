"""One look at some tests with the same number of arms: what the evidence and the checks say now.

A look is cheap, since it is taken after every change. Posterior figures play no part in it.
"""

import math
from functools import cached_property

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.inference.experiments.cells import pooled
from updater.inference.experiments.evidence import Evidence
from updater.inference.experiments.matchups import Matchups
from updater.monitors.experiments.checks import Objection, Split
from updater.monitors.experiments.roster import Roster
from updater.monitors.experiments.tally import Tally

# A winner is given by its position among its test's arms.
CONTROL, NO_WINNER = 0, -1


class Contest:
    """Each variant against its control, and the verdict that this gives. Figures are (tests, variants)."""

    def __init__(self, roster: Roster, arms: Ints, matchups: Matchups, stray: Flags) -> None:
        self._roster = roster
        self._arms = arms
        self._matchups = matchups
        config = roster.config
        shape = stray.shape
        self._direction = 1 if config.goal == "higher" else -1
        self.stray = stray
        self.overlap: Flags = matchups.met[:, CONTROL, 1:]
        self.too_few_records: Flags = np.isnan(matchups.dispersion).reshape(shape)
        self.scatters: Flags = matchups.scatters_between_periods.reshape(shape)
        self.evidence = evidence = Evidence(matchups.pairs, matchups.bounded, matchups.dispersion)
        self.log_e = evidence.log_e.reshape(shape)
        # Strays still count towards the threshold, which therefore never falls.
        self.log_threshold = math.log(shape[1] / config.alpha)
        self.leaning: Floats = self._direction * np.sign(evidence.score).reshape(shape)
        self.status = self.leaning * (self.log_e >= self.log_threshold)  # 1 is better, and -1 is worse.
        self.within_margin = np.zeros(shape, bool)
        if config.margin:
            low, high = (evidence.side(1 + end, self.log_threshold) for end in (-config.margin, config.margin))
            self.within_margin = ((low > 0) & (high < 0)).reshape(shape)

        self.better: Flags = (self.status > 0) & ~stray
        beaten = (self.status < 0) | stray
        settled = np.all(self.within_margin | beaten, axis=1) & ~stray.all(axis=1)
        # A decisive test with NO_WINNER is `equivalent`.
        self.winner: Ints = np.where(settled & beaten.all(axis=1), CONTROL, NO_WINNER)
        has_better = self.better.any(axis=1)
        self.winner[has_better] = 1 + self._best_variant()[has_better]

        # A late arm may pass the control before an older one does, although the older one is ahead of it.
        self.challengers: Flags = (self.status == 0) & ~stray & has_better[:, None]
        if self.challengers.any():
            self.challengers &= self.log_e_ahead_of(self.winner) > 0
        self.decisive: Flags = (has_better | settled) & ~self.challengers.any(axis=1)

    def log_e_ahead_of(self, winner: Ints) -> Floats:
        """The evidence that each variant is ahead of its test's winning variant, in the periods that the two share.

        It is minus infinity for a variant that is behind, and in a test where no variant wins.
        """
        evidence = self._matchups.evidence_against(np.maximum(winner, CONTROL))
        is_ahead = (self._direction * evidence.score > 0).reshape(self._arms.shape) & (winner > CONTROL)[:, None]
        return np.where(is_ahead, evidence.log_e.reshape(self._arms.shape), -np.inf)[:, 1:]

    def _best_variant(self) -> Ints:
        """The `better` variant that no other one beats in the periods that they share, or else is beaten by least.

        Variants that never met are told apart by their lifts, and exact ties by name, never by the order of arrival.
        """
        shape = self.better.shape
        contested = self.better[self.better.sum(axis=1) > 1]
        if not len(contested):
            return self.better.argmax(axis=1)
        worst_defeat = np.zeros(shape)
        for variant in np.flatnonzero(contested.any(axis=0)):
            evidence = self._matchups.evidence_against(np.full(shape[0], 1 + variant))
            leads = self._direction * evidence.standard_score().reshape(self._arms.shape)[:, 1:]
            worst_defeat[:, variant] = leads.max(axis=1, where=self.better, initial=0)
        lifts = self._direction * self.evidence.present_lift().reshape(shape)
        names = np.array(self._roster.names(self._arms[:, 1:].ravel()), object).reshape(shape)
        alphabetical = names.argsort(axis=1).argsort(axis=1)
        return np.lexsort((alphabetical, lifts, -worst_defeat, self.better))[:, -1]


class Look:
    """`tests` are rows of the roster's tests, and `arms` the rows of their arms, shaped (tests, arms)."""

    def __init__(self, roster: Roster, tally: Tally, tests: Ints, objections: list[Objection]) -> None:
        self._roster = roster
        self._periods = tally.periods
        self.tests = tests
        self.arms = roster.arm_rows(tests)
        self.split = Split(roster, self.arms, tally.checks_split)
        self.objections = objections
        self.held_up: Flags = self.split.mismatch.copy()  # No verdict may be reached.
        self.invalidated: Flags = np.zeros(len(tests), bool)  # An objection makes the test invalid at once.
        for objection in objections:
            self.held_up |= objection.applies
            self.invalidated |= objection.applies & objection.invalidates

    @cached_property
    def matchups(self) -> Matchups | None:
        if self.arms.shape[1] < 2:
            return None
        cells = self._periods.cells(self.tests)
        earliest, latest = (self._roster.arms[end][self.arms] for end in ("earliest", "latest"))
        began_before_end = earliest[:, :, None] <= latest[:, None, :]
        concurrent = began_before_end & began_before_end.mT
        return Matchups(pooled(cells, self._periods.sparse_joins(self.tests, cells)), concurrent)

    @cached_property
    def contest(self) -> Contest | None:
        if self._roster.config.control is None or self.matchups is None:
            return None
        return Contest(self._roster, self.arms, self.matchups, self.split.stray[:, 1:])
