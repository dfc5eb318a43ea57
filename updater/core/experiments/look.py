"""One look at some tests with the same number of arms: what the evidence and the split check say now.

A look is cheap, since it is taken after every change. Posterior figures play no part in it.
"""

import math
from functools import cached_property

import numpy as np

from updater.core.experiments.periods import Periods
from updater.core.experiments.roster import Roster
from updater.inference.arrays import Flags, Floats, Ints
from updater.inference.experiments.cells import is_bounded, pairs_of, pooled
from updater.inference.experiments.clumping import clumping_of
from updater.inference.experiments.evidence import Evidence
from updater.inference.experiments.split import LOG_MISMATCH, split_log_e
from updater.inference.numerics import TINY

STRAY_SHARE = 1e-3  # of the traffic, tolerated in an arm that is no part of the test
STRAY_UNITS = 3  # and so many besides, where only its size marks an arm as such
STRAY_GAP = 10  # two other arms must then have more than so many times its traffic


class Split:
    """Counts and shares are (tests, arms). `log_e` is NaN where nothing is checked.

    A *stray* is an arm that comes from a misspelt label or the like: one that a written `split` does not name, or under
    an equal split one with next to no traffic. It takes no part in the verdict, and its traffic is tolerated if small.
    """

    def __init__(self, roster: Roster, seats: Ints, checked: bool) -> None:
        counts = roster.arms["counted"][seats]
        total = counts.sum(axis=1, keepdims=True)
        self.seen: Floats = counts / (total + TINY)
        if isinstance(roster.config.split, dict):
            weights = roster.arms["share"][seats]
            self.stray: Flags = weights == 0
        else:
            self.stray = np.zeros(seats.shape, bool)
            if checked and seats.shape[1] > 2:
                second = np.sort(counts, axis=1)[:, -2:-1]
                self.stray = (counts <= STRAY_UNITS + STRAY_SHARE * total) & (STRAY_GAP * counts < second)
                self.stray[:, 0] &= roster.config.control is None
            real = roster.arms["seen"][seats] & ~self.stray
            weights = real / (real.sum(axis=1, keepdims=True) + TINY)
        weights = np.where(self.stray, np.minimum(self.seen, STRAY_SHARE), weights)
        self.intended: Floats = weights / (weights.sum(axis=1, keepdims=True) + TINY)
        self.log_e = split_log_e(counts, self.intended) if checked else np.full(len(seats), np.nan)
        self.mismatch: Flags = self.log_e >= LOG_MISMATCH


class Contest:
    """Each variant against its control. Figures are (tests, variants)."""

    def __init__(self, roster: Roster, periods: Periods, tests: Ints, seats: Ints, stray: Flags) -> None:
        config, shape = roster.config, (len(tests), seats.shape[1] - 1)
        earliest, latest = roster.arms["earliest"][seats], roster.arms["latest"][seats]
        self.overlap: Flags = (earliest[:, 1:] <= latest[:, :1]) & (earliest[:, :1] <= latest[:, 1:])
        cells = periods.cells(tests)
        cells = pooled(cells, periods.sparse_joins(tests, cells))
        cells[:, 1:][~self.overlap] = 0  # pooling must not bring together arms that never met
        pairs = pairs_of(cells)
        self.overlap &= (pairs.n > 0).any(axis=1).reshape(shape)
        clumping = None if is_bounded(cells) else clumping_of(cells, pairs)
        self.too_few_records = np.zeros(shape, bool) if clumping is None else np.isnan(clumping).reshape(shape)
        self.evidence = evidence = Evidence(pairs, clumping)
        self.log_threshold = math.log(shape[1] / config.alpha)
        self.leaning: Floats = (np.sign(evidence.score) * (1 if config.goal == "higher" else -1)).reshape(shape)
        self.status = self.leaning * (evidence.log_e >= self.log_threshold).reshape(shape)  # 1 better, -1 worse
        self.within_margin = np.zeros(shape, bool)
        if config.margin:
            low, high = (evidence.side(1 + end, self.log_threshold) for end in (-config.margin, config.margin))
            self.within_margin = ((low > 0) & (high < 0)).reshape(shape)
        # Strays still count towards the threshold, which therefore never falls.
        self.stray, beaten = stray, (self.status < 0) | stray
        self.variant_wins: Flags = np.any((self.status > 0) & ~stray, axis=1)
        settled: Flags = np.all(self.within_margin | beaten, axis=1) & ~stray.all(axis=1)
        self.control_wins: Flags = settled & beaten.all(axis=1)
        self.decisive: Flags = self.variant_wins | settled  # as `equivalent`, if neither wins


class Look:
    def __init__(self, roster: Roster, periods: Periods, tests: Ints, checks_split: bool) -> None:
        self._roster, self._periods = roster, periods
        self.tests, self.seats = tests, roster.seats(tests)
        self.split = Split(roster, self.seats, checks_split)
        self.overfull: Flags = roster.tests["overfull"][tests]

    @cached_property
    def contest(self) -> Contest | None:
        if self._roster.config.control is None or self.seats.shape[1] < 2:
            return None
        return Contest(self._roster, self._periods, self.tests, self.seats, self.split.stray[:, 1:])

    @cached_property
    def decisive(self) -> Flags:
        """Which tests have reached a verdict that they do not have yet."""
        is_open: Flags = ~(self._roster.tests["decided"][self.tests] | self.split.mismatch | self.overfull)
        if not is_open.any() or not (contest := self.contest):
            return np.zeros_like(is_open)
        return is_open & contest.decisive
