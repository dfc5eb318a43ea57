"""How much evidence decides a comparison: in an open-ended test, in one with a planned size, or at a single look."""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from updater.arrays.types import Flags, Floats
from updater.inference.experiments.evidence import Evidence
from updater.inference.experiments.planned import Design

_design = cache(Design)


class Schedule(NamedTuple):
    """When a test is looked at. It has a planned size if it has an `effect`."""

    effect: float | None
    power: float
    looks_once: bool

    def planned_information(self, alpha: float) -> float:
        if self.effect is None:
            return math.inf
        if not self.looks_once:
            return _design(self.effect, self.power, alpha).information
        drift = critical_score(alpha) + NormalDist().inv_cdf(self.power)
        return (drift / math.log1p(self.effect)) ** 2


class Boundary:
    """A comparison is decided once its log E reaches `log_threshold`, or its |z| a bound. Both together spend `alpha`.

    `progress` is each pair's share of the planned size, and `is_last` says whether this look is its last.
    """

    def __init__(self, schedule: Schedule, alpha: float, progress: Floats, is_last: Flags) -> None:
        self._has_mixture = not schedule.looks_once
        self._bound: Floats | None = None
        self.log_threshold = -math.log(alpha)
        if schedule.looks_once:
            self._bound = np.where(is_last, critical_score(alpha), np.inf)
        elif schedule.effect:
            design = _design(schedule.effect, schedule.power, alpha)
            self.log_threshold = -math.log(design.mixture_alpha)
            # A test may be kept running past its size. Chance would cross a constant bound in the end, so it rises.
            overrun = np.where(is_last, 1, np.maximum(progress, 1))
            self._bound = design.bound(progress * design.information) * np.sqrt(overrun)

    def side(self, evidence: Evidence, ratio: float = 1.0) -> Floats:
        """1 where the true ratio is surely above this one, -1 where it is surely below, and otherwise 0."""
        if ratio == 1:
            side = np.sign(evidence.score) * (evidence.log_e >= self.log_threshold)
        else:
            side = evidence.side(ratio, self.log_threshold)
        if self._bound is None:
            return side
        z = evidence.z(ratio)
        return np.where(np.abs(z) >= self._bound, np.sign(z), side * self._has_mixture)

    def safe_lifts(self, evidence: Evidence) -> Floats:
        """The ends of the lifts that are not ruled out, shaped (pairs, 2)."""
        lifts = evidence.safe_lifts(self.log_threshold)
        if self._bound is None:
            return lifts
        if not self._has_mixture:
            lifts[:] = -np.inf, np.inf
        has_bound = np.isfinite(self._bound)
        within = evidence.lifts_within(np.where(has_bound, self._bound, 1))
        lifts[has_bound, 0] = np.fmax(lifts, within)[has_bound, 0]
        lifts[has_bound, 1] = np.fmin(lifts, within)[has_bound, 1]
        return lifts


def critical_score(alpha: float) -> float:
    """The |z| that chance exceeds with this probability at a single look."""
    return -NormalDist().inv_cdf(alpha / 2)
