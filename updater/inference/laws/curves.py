"""Laws as smooth curves, with panels on which quadrature is accurate. This is the form in which arms are compared.

A curve is a density of z, the logit of a share or the logarithm of a rate. On that scale no posterior has a pole, and
one rule serves from no data to 10^12 trials. A row's panels depend on that row alone, never on its neighbours.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import log_expit

from updater.arrays.types import Floats
from updater.inference.numerics import clipped

TAIL = 25.0  # panels end where the density has fallen by e^-25
HUGE = 1e7  # parameters from which a difference of logs loses too many digits
# Edges in steps from the centre. The wide panels serve the long straight tails of small shapes.
STEPS = np.concatenate([[1, 2, 3], np.rint(5 * 1.7 ** np.arange(40))])


class Curves(ABC):
    """One curve a row. Rows whose posterior does not exist hold NaN."""

    bounded: bool  # z is a logit
    edges: Floats  # (rows, panels + 1), sorted; panels may be empty

    @abstractmethod
    def log_density(self, z: Floats) -> Floats:
        """Up to a constant in each row. The rows fall into equal groups, in order, that each share a row of z: it is
        shaped (groups, 1, points), and the result (groups, rows of a group, points)."""

    def log_value(self, z: Floats) -> Floats:
        """The logarithm of the share or rate."""
        return log_expit(z) if self.bounded else z

    def masses(self, z: Floats, weights: Floats) -> Floats:
        """The probability at each node."""
        masses = np.exp(self.log_density(z))
        masses *= weights
        masses /= masses.sum(axis=2, keepdims=True)
        return masses


def _ladder(centre: Floats, scale: Floats, lowest: Floats, highest: Floats) -> Floats:
    """Edges between each row's ends. They lie on multiples of a power of two, so that similar arms share them."""
    step = np.ldexp(1.0, np.frexp(scale)[1])  # one to two standard deviations
    lowest, highest = np.floor(lowest / step), np.ceil(highest / step)
    widest = np.fmax.reduce(highest - lowest, None, initial=1)
    steps = STEPS[: STEPS.searchsorted(widest) + 1]
    rungs = np.rint(centre / step) + np.concatenate([-steps[::-1], [0], steps])
    return clipped(rungs, lowest, highest) * step


class BetaCurves(Curves):
    """Beta distributions, as densities of the logit."""

    bounded = True

    def __init__(self, alpha: Floats, beta: Floats) -> None:
        self._huge = (alpha + beta > HUGE).nonzero()[0]
        self._alpha = alpha = alpha[:, None]
        self._beta = beta = beta[:, None]
        self._mode = mode = np.log(alpha / beta)
        below, above = TAIL / alpha, TAIL / beta
        left, right = 1 / (alpha + 1), 1 / (beta + 1)
        reach = np.sqrt(2.0 * (below + above))
        self.edges = _ladder(np.log(right / left), np.sqrt(left + right), mode - reach - below, mode + reach + above)

    def log_density(self, z: Floats) -> Floats:
        log_share = log_expit(z)
        heights: Floats = self._alpha.reshape(len(z), -1, 1) * log_share
        heights += self._beta.reshape(len(z), -1, 1) * (log_share - z)
        heights -= heights.max(axis=2, keepdims=True)
        if len(huge := self._huge):
            group, row = np.divmod(huge, heights.shape[1])
            heights[group, row] = self._from_mode(z[group, 0] - self._mode[huge], self._alpha[huge], self._beta[huge])
        return heights

    @staticmethod
    def _from_mode(offset: Floats, alpha: Floats, beta: Floats) -> Floats:
        """Slower, but no two huge terms cancel."""
        rare = np.minimum(alpha, beta)
        total = alpha + beta
        offset = np.where(alpha <= beta, offset, -offset)
        return rare * offset - total * np.log1p(rare / total * np.expm1(offset))


class GammaCurves(Curves):
    """Gamma distributions, as densities of the logarithm."""

    bounded = False

    def __init__(self, shape: Floats, rate: Floats) -> None:
        self._shape = shape = shape[:, None]
        rate = np.where(rate > 0, rate, np.nan)[:, None]
        self._mode = np.log(shape / rate)
        reach = np.sqrt(2 * TAIL / shape) + TAIL / shape
        centre, scale = np.log((shape + 1) / rate), 1 / np.sqrt(shape + 1)
        self.edges = _ladder(centre, scale, self._mode - reach, self._mode + np.log1p(reach))

    def log_density(self, z: Floats) -> Floats:
        offset = z - self._mode.reshape(len(z), -1, 1)
        return self._shape.reshape(len(z), -1, 1) * (offset - np.expm1(offset))
