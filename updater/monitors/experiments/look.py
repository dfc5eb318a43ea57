"""One look at some tests with the same number of arms: what the evidence and the checks say now.

A look is cheap, since it is taken after every change. Posterior figures play no part in it.
"""

from functools import cached_property

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.config.settings import DEFAULT_POWER
from updater.inference.experiments.boundary import Boundary, Schedule
from updater.inference.experiments.matchups import Matchups, MeanMatchups
from updater.monitors.experiments.checks import Objection, Split
from updater.monitors.experiments.guardrail import Guardrail
from updater.monitors.experiments.life import Stage
from updater.monitors.experiments.tally import MeanTally, Tally

# A winner is given by its position among its test's arms.
CONTROL = 0
NO_WINNER = -1
FEWEST_UNITS = 30  # in each arm of a mean, before its variance is believed enough to say that the size is reached


class Contest:
    """Each variant against its control on one metric, and the verdict of that. Figures are (tests, variants)."""

    def __init__(self, look: Look, metric: str | None, guardrails: list[Guardrail]) -> None:
        self._look = look
        self._arms = look.arms
        self._matchups = matchups = look.matchups_of(metric)
        self._direction = look.direction(metric)
        margin = look.roster.config.margin
        self.stray = stray = look.stray
        shape = stray.shape
        self.overlap: Flags = matchups.met[:, CONTROL, 1:]
        self.too_few_records: Flags = np.isnan(matchups.dispersion).reshape(shape)
        self.scatters: Flags = matchups.scatters_between_periods.reshape(shape)
        self.evidence = evidence = matchups.evidence
        self.log_e = evidence.log_e.reshape(shape)
        # Strays still count towards the threshold, which therefore never falls.
        self.boundary = boundary = look.boundary(look.alpha / shape[1])
        self.log_threshold = boundary.log_threshold
        self.leaning: Floats = self._direction * np.sign(evidence.score).reshape(shape)
        self.status = self._direction * boundary.side(evidence).reshape(shape)  # 1 is better, and -1 is worse.
        self.within_margin = np.zeros(shape, bool)
        if margin:
            low, high = (boundary.side(evidence, 1 + end) for end in (-margin, margin))
            self.within_margin = ((low > 0) & (high < 0)).reshape(shape)

        is_safe = np.ones(shape, bool)
        self.seems_breached: Flags = np.zeros(shape, bool)
        for guardrail in guardrails:
            is_safe &= guardrail.passed
            self.seems_breached |= guardrail.seems_breached
            self.status[guardrail.breached] = -1

        self.better: Flags = (self.status > 0) & is_safe & ~stray
        beaten = (self.status < 0) | stray
        settled = np.all((self.within_margin & is_safe) | beaten, axis=1) & ~stray.all(axis=1)
        # A decisive test with NO_WINNER is `equivalent`.
        self.winner: Ints = np.where(settled & beaten.all(axis=1), CONTROL, NO_WINNER)
        has_better = self.better.any(axis=1)
        if has_better.any():
            self.winner[has_better] = 1 + self._best_variant()[has_better]

        # A late arm may pass the control before an older one does, although the older one is ahead of it.
        self.challengers: Flags = ~self.better & ~beaten & (has_better & ~look.is_last)[:, None]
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
        names = np.array(self._look.roster.names(self._arms[:, 1:].ravel()), object).reshape(shape)
        alphabetical = names.argsort(axis=1).argsort(axis=1)
        return np.lexsort((alphabetical, lifts, -worst_defeat, self.better))[:, -1]


class Look:
    """`tests` are rows of the roster's tests, and `arms` the rows of their arms, shaped (tests, arms).

    Wherever a metric is named, None stands for the stream itself in an experiment without metrics.
    """

    def __init__(self, tally: Tally, tests: Ints, objections: list[Objection], stage: Stage, alpha: float) -> None:
        self._tally = tally
        self.roster = roster = tally.roster
        self._config = config = roster.config
        self._schedule = Schedule(config.effect, config.power or DEFAULT_POWER, config.look == "once")
        self._matchups: dict[str | None, Matchups | MeanMatchups] = {}
        self.tests = tests
        self.stage = stage
        self.alpha = alpha
        self.arms = roster.arm_rows(tests)
        self.split = Split(roster, self.arms, tally.checks_split)
        self.stray = self.split.stray[:, 1:]
        self.objections = objections
        self.held_up: Flags = self.split.mismatch.copy()  # No verdict may be reached.
        self.invalidated: Flags = np.zeros(len(tests), bool)  # An objection makes the test invalid at once.
        for objection in objections:
            self.held_up |= objection.applies
            self.invalidated |= objection.applies & objection.invalidates

    def direction(self, metric: str | None) -> int:
        """1 if higher is better, and -1 if lower is."""
        goal = self._config.metrics[metric].goal if metric else self._config.goal
        return 1 if goal == "higher" else -1

    def matchups_of(self, metric: str | None) -> Matchups | MeanMatchups:
        if metric not in self._matchups:
            self._matchups[metric] = self._tally.matchups(self.tests, self.arms, metric)
        return self._matchups[metric]

    @property
    def matchups(self) -> Matchups | MeanMatchups | None:
        return self.matchups_of(self._config.primary) if self.arms.shape[1] > 1 else None

    @cached_property
    def contest(self) -> Contest | None:
        """On the primary metric, and subject to the guardrails."""
        if self._config.control is None or self.arms.shape[1] < 2:
            return None
        return Contest(self, self._config.primary, list(self.guardrails.values()))

    @cached_property
    def guardrails(self) -> dict[str, Guardrail]:
        if not isinstance(self._tally, MeanTally):
            return {}
        names = [name for name, metric in self._config.metrics.items() if metric.guardrail]
        return {name: Guardrail(self, self._tally, name, len(names)) for name in names}

    def boundary(self, alpha: float) -> Boundary:
        """For a row for each variant of each test. Every metric goes by the progress of the primary one."""
        is_last = self.is_last.repeat(self.stray.shape[1])
        return Boundary(self._schedule, alpha, self._progress.ravel(), is_last)

    @cached_property
    def progress(self) -> Floats:
        """Each test's share of its planned size. The variant with the least counts, unless it has surely lost."""
        if not self._progress.any():
            return np.zeros(len(self.tests))
        evidence = self.matchups_of(self._config.primary).evidence
        pairs = self._progress.ravel()
        so_far = Boundary(self._schedule, self.alpha / self.stray.shape[1], pairs, np.zeros(len(pairs), bool))
        has_lost = self.direction(None) * so_far.side(evidence).reshape(self.stray.shape) < 0
        is_out = self.stray | (has_lost & ~np.all(has_lost | self.stray, axis=1, keepdims=True))
        least: Floats = self._progress.min(axis=1, where=~is_out, initial=1)
        return np.where(is_out.all(axis=1), 0, least)

    @cached_property
    def is_last(self) -> Flags:
        """Whether each test ends with this look, whatever it shows."""
        return self.stage.is_over | ((self.progress >= 1) & ~self.stage.is_young & ~self.held_up)

    @cached_property
    def _progress(self) -> Floats:
        """Of each variant. It may be above 1."""
        if self._config.effect is None or self.matchups is None:
            return np.zeros(self.stray.shape)
        planned = self._schedule.planned_information(self.alpha / self.stray.shape[1])
        progress: Floats = self.matchups.information().reshape(self.stray.shape) / planned
        if isinstance(self.matchups, MeanMatchups):
            units = self.matchups.totals()[0]
            progress = np.minimum(progress, np.minimum(units[:, :1], units[:, 1:]) / FEWEST_UNITS)
        return progress
