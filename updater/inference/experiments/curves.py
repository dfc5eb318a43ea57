"""Posteriors as smooth curves, with panels on which quadrature is accurate.

A curve is a density of z, the logit of a share or the logarithm of a rate. On that scale no posterior has a pole, and
one rule serves from no data to 10^12 trials. A row's panels depend on that row alone, never on its neighbours.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, log_expit, logit, ndtr

from updater.inference.arrays import Flags, Floats
from updater.inference.experiments.fourier import HUGE
from updater.inference.experiments.panels import RULE
from updater.inference.laws import Beta, Gamma
from updater.inference.priors import Posterior

TAIL = 25.0  # panels end where the density has fallen by e^-25
BELL = 60.0  # from this shape on, a few cumulants describe a conjugate posterior
WIDEST_STEP = 1.0  # log2 of the widest central panel, in standard deviations
# Edges in steps from the centre. The wide panels serve the long straight tails of small shapes.
STEPS = np.concatenate([[1, 2, 3], np.rint(5 * 1.7 ** np.arange(40))])
LADDER = np.concatenate([-STEPS[::-1], [0], STEPS])
SCORES = np.array([-6.7, -5.5, -4.2, -2.8, -1.4, 0, 1.4, 2.8, 4.2, 5.5, 6.7])
PANEL_ERROR = 1e-8
REFINEMENTS = 24
SPLITS = 3  # panels halved in a row at each refinement


class Curves(ABC):
    """One curve a row. Rows whose posterior does not exist hold NaN."""

    bounded: bool  # z is a logit
    edges: Floats  # (rows, panels + 1), sorted; panels may be empty
    bell_shaped: Flags
    parameters: Floats | None = None  # of a conjugate law, as `fourier` takes them, shaped (2, rows)

    @abstractmethod
    def log_density(self, z: Floats) -> Floats:
        """Up to a constant in each row, at z shaped (groups, points): the rows fall into equal groups, in order."""

    def value(self, z: Floats) -> Floats:
        values: Floats = expit(z) if self.bounded else np.exp(z)
        return values

    def masses(self, z: Floats, weights: Floats) -> Floats:
        """The probability at nodes (groups, panels, order), shaped (groups, rows of a group, panels, order)."""
        masses = np.exp(self.log_density(z.reshape(len(z), -1))).reshape(len(z), -1, z[0].size)
        masses *= weights.reshape(len(z), 1, -1)
        masses /= masses.sum(axis=2, keepdims=True)
        return masses.reshape(len(z), -1, *z.shape[1:])


def curves_of(posterior: Posterior) -> Curves:
    law = posterior.law
    if isinstance(law, Beta):
        return BetaCurves(law.alpha, law.beta)
    if isinstance(law, Gamma):
        return GammaCurves(law.shape, law.rate)
    return AdaptiveCurves(posterior)


def _ladder(centre: Floats, scale: Floats, lowest: Floats, highest: Floats) -> Floats:
    """Edges between each row's ends. They lie on multiples of a power of two, so that similar arms share them."""
    step = np.exp2(np.floor(np.log2(scale) + WIDEST_STEP))
    centre = np.rint(centre / step)
    lowest, highest = np.floor(lowest / step) - centre, np.ceil(highest / step) - centre
    first, last = LADDER.searchsorted(
        (np.fmin.reduce(lowest, None, initial=-1), np.fmax.reduce(highest, None, initial=1))
    )
    rungs: Floats = centre + np.minimum(np.maximum(LADDER[max(first - 1, 0) : last + 1], lowest), highest)
    rungs *= step
    return rungs


class BetaCurves(Curves):
    bounded = True

    def __init__(self, alpha: Floats, beta: Floats) -> None:
        self._shapes = shapes = np.array([alpha, beta])
        self.parameters, self.bell_shaped = np.array([alpha, alpha + beta]), np.minimum(alpha, beta) >= BELL
        self._mode = mode = np.log(alpha / beta)[:, None]
        (below, above), (left, right) = TAIL / shapes[..., None], 1 / (shapes[..., None] + 1)
        reach = np.sqrt(2 * (below + above))
        self.edges = _ladder(np.log(right / left), np.sqrt(left + right), mode - reach - below, mode + reach + above)

    def log_density(self, z: Floats) -> Floats:
        alpha, beta = self._shapes.reshape(2, len(z), -1, 1)
        log_share = log_expit(z)[:, None]
        heights: Floats = alpha * log_share
        heights += beta * (log_share - z[:, None])
        heights = heights.reshape(len(self._mode), -1)
        heights -= heights.max(axis=1, keepdims=True)
        if (huge := (alpha + beta > HUGE).ravel().nonzero()[0]).size:
            heights[huge] = self._from_mode(z[huge // alpha.shape[1]] - self._mode[huge], *self._shapes[:, huge, None])
        return heights

    @staticmethod
    def _from_mode(offset: Floats, alpha: Floats, beta: Floats) -> Floats:
        """Slower, but no two huge terms cancel."""
        rare, total, offset = np.minimum(alpha, beta), alpha + beta, np.where(alpha <= beta, offset, -offset)
        heights: Floats = rare * offset - total * np.log1p(rare / total * np.expm1(offset))
        return heights


class GammaCurves(Curves):
    bounded = False

    def __init__(self, shape: Floats, rate: Floats) -> None:
        self.parameters, self.bell_shaped = np.array([shape, rate]), shape >= BELL
        self._shape = shape = shape[:, None]
        rate = np.where(rate > 0, rate, np.nan)[:, None]
        self._mode = np.log(shape / rate)
        reach = np.sqrt(2 * TAIL / shape) + TAIL / shape
        centre, scale = np.log((shape + 1) / rate), 1 / np.sqrt(shape + 1)
        self.edges = _ladder(centre, scale, self._mode - reach, self._mode + np.log1p(reach))

    def log_density(self, z: Floats) -> Floats:
        offset = z.repeat(len(self.edges) // len(z), axis=0) - self._mode
        return self._shape * (offset - np.expm1(offset))


class AdaptiveCurves(Curves):
    """Any continuous posterior. Panels start at its quantiles and corners, and are halved until each holds the mass
    that the distribution function says it should, so that a narrow spike is not missed."""

    def __init__(self, posterior: Posterior) -> None:
        self._posterior = posterior
        self.bounded = posterior.support[1] <= 1
        quantiles = self._scaled(posterior.quantile(ndtr(SCORES)[None, :]))
        corners = np.clip(self._scaled(posterior.corners), quantiles[:, :1], quantiles[:, -1:])
        self.edges = np.sort(np.hstack([quantiles, corners]), axis=1)
        self.bell_shaped = np.zeros(len(quantiles), dtype=bool)
        for _ in range(REFINEMENTS):
            if not self._refine():
                break

    def _scaled(self, x: Floats) -> Floats:
        z: Floats = logit(np.clip(x, 1e-300, 1 - 1e-15)) if self.bounded else np.log(np.maximum(x, 1e-300))
        return z

    def _refine(self) -> bool:
        z, weights = RULE.place(self.edges)
        masses = np.exp(self.log_density(z.reshape(len(z), -1))).reshape(z.shape) * weights
        # The running integral at a middle node is a sterner test than the whole panel's, which is of twice the order.
        middle = RULE.order // 2
        expected = self._posterior.cdf(self.value(z[..., middle])) - self._posterior.cdf(self.value(self.edges[:, :-1]))
        errors = np.abs(masses @ RULE.to_running[:, middle] - expected)
        errors += np.abs(RULE.within(masses) - np.diff(self._posterior.cdf(self.value(self.edges)), axis=1))
        worst = np.argsort(-errors, axis=1)[:, :SPLITS]
        coarse = np.take_along_axis(errors, worst, axis=1) > PANEL_ERROR
        if not coarse.any():
            return False
        halves = np.take_along_axis((self.edges[:, :-1] + self.edges[:, 1:]) / 2, worst, axis=1)
        added = np.where(coarse, halves, self.edges[:, :1])[:, coarse.any(axis=0)]
        self.edges = np.sort(np.hstack([self.edges, added]), axis=1)
        return True

    def log_density(self, z: Floats) -> Floats:
        z = z.repeat(len(self.edges) // len(z), axis=0)
        stretch = z - 2 * np.logaddexp(0, z) if self.bounded else z
        inside = np.clip(self.value(z), 1e-300, 1 - 1e-16 if self.bounded else np.inf)
        heights: Floats = self._posterior.log_density(inside) + stretch
        return heights
