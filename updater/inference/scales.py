"""Mapping a parameter's range onto the whole line, where a pile of mass at an end becomes an ordinary hump."""

import math
from dataclasses import dataclass

import numpy as np

from updater.arrays.types import Floats
from updater.inference.numerics import TINY, floats

FARTHEST = 1e150
LANDMARKS = np.array([-8.0, -3.0, 0.0, 3.0, 8.0])  # in standard deviations on the line: where a hump is first cut


@dataclass(frozen=True)
class Scale:
    """The logit for a range with two ends, the log for one with a lower end, asinh for the whole line."""

    low: float
    high: float
    origin: float = 0.0  # on the whole line: where, and on what scale, floats should be finest
    unit: float = 1.0

    def to_line(self, x: Floats) -> Floats:
        if math.isinf(self.low):
            return floats(np.arcsinh((x - self.origin) / self.unit))
        return floats(np.log(x - self.low) - (0 if math.isinf(self.high) else np.log(self.high - x)))

    def from_line(self, t: Floats) -> Floats:
        if math.isinf(self.low):
            return self.origin + self.unit * np.sinh(t)
        if math.isinf(self.high):
            return self.low + np.exp(t)
        gap = (self.high - self.low) / (1 + np.exp(np.abs(t)))
        return floats(np.where(t < 0, self.low + gap, self.high - gap))

    def log_slope(self, x: Floats) -> Floats:
        """log dx/dt at x."""
        if math.isinf(self.low):
            return floats(np.log(np.hypot(self.unit, x - self.origin)))
        if math.isinf(self.high):
            return np.log(x - self.low)
        return np.log((x - self.low) * ((self.high - x) / (self.high - self.low)))

    @property
    def inside(self) -> Floats:
        """The two values nearest the ends that floats can still tell from them."""
        low = -FARTHEST if math.isinf(self.low) else self.low + max(4 * math.ulp(self.low), TINY)
        high = FARTHEST if math.isinf(self.high) else self.high - 2 * math.ulp(self.high)
        return np.array([low, high])
