"""Curves for any continuous posterior, from its density and its distribution function.

Panels start at its quantiles and corners, and are halved until each holds the mass that the distribution function says
it should, so that a narrow spike is not missed.
"""

import numpy as np
from scipy.special import ndtr

from updater.arrays.types import Floats
from updater.inference.experiments.gauss import RULE
from updater.inference.laws.curves import Curves
from updater.inference.priors import Posterior
from updater.inference.scales import Scale

SCORES = np.array([-6.7, -5.5, -4.2, -2.8, -1.4, 0, 1.4, 2.8, 4.2, 5.5, 6.7])
PANEL_ERROR = 1e-8
REFINEMENTS = 24
SPLITS = 3  # panels halved in a row at each refinement


class AdaptiveCurves(Curves):
    def __init__(self, posterior: Posterior) -> None:
        self._posterior = posterior
        self.bounded = posterior.support[1] <= 1
        self._scale = scale = Scale(0, 1 if self.bounded else np.inf)
        quantiles = posterior.quantile(ndtr(SCORES)[None, :])
        corners = np.clip(posterior.corners, quantiles[:, :1], quantiles[:, -1:])
        self.edges = np.sort(scale.to_line(np.hstack([quantiles, corners]).clip(*scale.inside)), axis=1)
        for _ in range(REFINEMENTS):
            if not self._refine():
                break

    def log_density(self, z: Floats) -> Floats:
        x = self._scale.from_line(z[:, 0]).clip(*self._scale.inside).repeat(len(self.edges) // len(z), axis=0)
        return (self._posterior.log_density(x) + self._scale.log_slope(x)).reshape(len(z), -1, z.shape[2])

    def _cdf(self, z: Floats) -> Floats:
        return self._posterior.cdf(self._scale.from_line(z))

    def _refine(self) -> bool:
        z, weights = RULE.place(self.edges)
        masses, at_edges = RULE.by_panel(np.exp(self.log_density(z)) * weights), self._cdf(self.edges)
        # The running integral at a middle node is a sterner test than the whole panel's, which is of twice the order.
        middle = RULE.order // 2
        expected = self._cdf(RULE.by_panel(z)[..., middle]) - at_edges[:, :-1]
        errors = np.abs(masses @ RULE.to_running[:, middle] - expected) + np.abs(masses.sum(axis=2) - np.diff(at_edges))
        worst = np.argsort(-errors, axis=1)[:, :SPLITS]
        coarse = np.take_along_axis(errors, worst, axis=1) > PANEL_ERROR
        if not coarse.any():
            return False
        halves = np.take_along_axis((self.edges[:, :-1] + self.edges[:, 1:]) / 2, worst, axis=1)
        added = np.where(coarse, halves, self.edges[:, :1])[:, coarse.any(axis=0)]
        self.edges = np.sort(np.hstack([self.edges, added]), axis=1)
        return True
