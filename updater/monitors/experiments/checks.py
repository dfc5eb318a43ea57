"""Reasons not to trust a test's data, whatever its evidence says: a broken split, and other objections."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.inference.experiments.split import LOG_DOUBTFUL, LOG_MISMATCH, split_log_e
from updater.inference.numerics import TINY
from updater.monitors.experiments import sentences
from updater.monitors.experiments.roster import Roster

STRAY_SHARE = 1e-3  # of the traffic, tolerated in an arm that is no part of the test
STRAY_UNITS = 3  # and so many besides, where only its size marks an arm as such
STRAY_GAP = 10  # two other arms must then have more than so many times its traffic


@dataclass(frozen=True)
class Objection:
    """Holds up the verdict of the tests that it applies to, or makes them `invalid`. Their `reason` then says why."""

    applies: Flags  # for each test of a look
    invalidates: bool
    sentence: Callable[[int], str]  # for the test at this position in the look, without a full stop


def objections_to(roster: Roster, tests: Ints) -> list[Objection]:
    """All of them, the gravest first."""
    return [Objection(roster.tests["overfull"][tests], invalidates=True, sentence=lambda _: sentences.TOO_MANY_ARMS)]


class Split:
    """The check for a sample ratio mismatch. Shares are (tests, arms). `log_e` is NaN where nothing is checked.

    A *stray* is an arm that comes from a misspelt label or the like: one that a written `split` does not name, or under
    an equal split one with next to no traffic. It takes no part in the verdict, and its traffic is tolerated if small.
    """

    def __init__(self, roster: Roster, arms: Ints, checked: bool) -> None:
        counts = roster.arms["counted"][arms]
        total = counts.sum(axis=1, keepdims=True)
        self.seen: Floats = counts / (total + TINY)
        if isinstance(roster.config.split, dict):
            weights = roster.arms["share"][arms]
            self.stray: Flags = weights == 0
        else:
            self.stray = np.zeros(arms.shape, bool)
            if checked and arms.shape[1] > 2:
                second = np.sort(counts, axis=1)[:, -2:-1]
                self.stray = (counts <= STRAY_UNITS + STRAY_SHARE * total) & (STRAY_GAP * counts < second)
                self.stray[:, 0] &= roster.config.control is None
            real = roster.arms["seen"][arms] & ~self.stray
            weights = real / (real.sum(axis=1, keepdims=True) + TINY)
        weights = np.where(self.stray, np.minimum(self.seen, STRAY_SHARE), weights)
        self.intended: Floats = weights / (weights.sum(axis=1, keepdims=True) + TINY)
        self.log_e = split_log_e(counts, self.intended) if checked else np.full(len(arms), np.nan)
        self.mismatch: Flags = self.log_e >= LOG_MISMATCH

    def status(self, row: int) -> str:
        log_e = float(self.log_e[row])
        if math.isnan(log_e):
            return "unchecked"
        if log_e >= LOG_MISMATCH:
            return "mismatch"
        return "doubtful" if log_e >= LOG_DOUBTFUL else "ok"
