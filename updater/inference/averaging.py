"""Averages over the posterior of one key, for any kind of prior that has a density."""

import numpy as np

from updater.arrays.types import Floats
from updater.inference.integration import Integrand, Measure
from updater.inference.panels import Panels
from updater.inference.priors import Posterior
from updater.inference.scales import Scale

TAILS = np.array([1e-15, 1e-12, 1e-9, 1e-6, 1e-3])
NARROWEST = 32
SLICES = 256  # of equal mass; a step in the function is then misplaced by a small part of one


def as_measure(posterior: Posterior, slices: int) -> Measure:
    """The posterior, with edges that cut it into `slices` of equal mass and follow its tails."""
    lower, median, upper = posterior.quantile(np.array([[0.25, 0.5, 0.75]]))[0]
    scale = Scale(*posterior.support, origin=median, unit=max(upper - lower, np.spacing(abs(median))))
    shares = np.r_[TAILS, np.arange(1, slices) / slices, 1 - TAILS]
    edges = np.r_[posterior.quantile(shares[None])[0], posterior.corners]
    if (components := posterior.belief.components()) and len(components[0]) > 1:
        # A narrow component with little weight could fall between the nodes.
        marks = components[1].marginal().quantiles((1e-9, 0.5, 1 - 1e-9))[:, components[0] > 1e-12]
        edges = np.r_[edges, marks[:, np.argsort(marks[2] - marks[0])[:NARROWEST]].ravel()]

    def log_density(x: Floats) -> Floats:
        return posterior.log_density(x.reshape(1, -1)).reshape(x.shape)

    beyond = np.log(posterior.cdf(scale.inside[0])[0]), np.log(posterior.sf(scale.inside[1])[0])
    return Measure(scale, log_density, edges, beyond)


def scalar_nodes(posterior: Posterior) -> tuple[Floats, Floats]:
    panels = Panels(Integrand(as_measure(posterior, SLICES), lambda x, _: np.zeros_like(x), np.empty((1, 0))))
    x, weights = panels.grid.x.T.ravel(), panels.weights.T.ravel()
    # Far nodes that add nothing even to the variance are left out, so that the user's function is not tried there.
    matters = weights * (1 + ((x - panels.scale.origin) / panels.scale.unit) ** 2) > 1e-22
    return x[matters], weights[matters]
