"""Curves for any continuous posterior, on the panels that adaptive integration finds for it."""

import numpy as np
from scipy.special import ndtr

from updater.arrays.grouping import ranks
from updater.arrays.types import Floats, Ints
from updater.inference.averaging import landmarks
from updater.inference.integration import Integrand, Measure, refine
from updater.inference.laws.curves import Curves
from updater.inference.priors import Posterior
from updater.inference.scales import Scale

SHARES = ndtr([-6.7, -4.2, -1.4, 1.4, 4.2, 6.7])  # The first and last leave out 1e-11 of the mass each.


class AdaptiveCurves(Curves):
    """For posteriors that have no curves in closed form."""

    def __init__(self, posterior: Posterior) -> None:
        self._posterior = posterior
        self.bounded = posterior.support[1] <= 1
        self._scale = scale = Scale(0, 1 if self.bounded else np.inf)
        cuts = landmarks(posterior, SHARES)
        first, last = scale.to_line(cuts[:, [0, len(SHARES) - 1]].clip(*scale.inside)).T
        integrand = Integrand(Measure(scale, edges=posterior.corners), self._log_density_at, cuts)
        grid = refine(integrand, np.arange(len(cuts)), within=(first, last))
        # Arms are compared by a rule of lower order than the grid's, so each panel is halved.
        rows = np.tile(grid.row, 2)
        columns = ranks(rows)
        edges = np.tile(last[:, None], columns.max(initial=0) + 2)
        edges[rows, columns] = np.concatenate([grid.low, (grid.low + grid.high) / 2])
        self.edges = np.sort(edges)

    def log_density(self, z: Floats) -> Floats:
        x = self._scale.from_line(z[:, 0]).clip(*self._scale.inside).repeat(len(self.edges) // len(z), axis=0)
        return (self._posterior.log_density(x) + self._scale.log_slope(x)).reshape(len(z), -1, z.shape[2])

    def _log_density_at(self, x: Floats, keys: Ints) -> Floats:
        """Each column of x belongs to one of `keys`, whereas a posterior takes one row for each key."""
        columns = ranks(keys)
        table = np.full((len(self._posterior.stats), columns.max(initial=0) + 1, len(x)), np.nan)
        table[keys, columns] = x.T
        return self._posterior.log_density(table.reshape(len(table), -1)).reshape(table.shape)[keys, columns].T
