"""Averages over the posterior of one key, for any kind of prior that has a density."""

import numpy as np

from updater.arrays.types import Floats
from updater.inference.integration import Integrand, Measure
from updater.inference.panels import Panels
from updater.inference.priors import Posterior
from updater.inference.scales import Scale

TAILS = np.array([1e-15, 1e-12, 1e-9, 1e-6, 1e-3])
NARROWEST = 32  # components of a mixture that get landmarks of their own
SLICES = 256  # of equal mass; a step in the function is then misplaced by a small part of one


def landmarks(posterior: Posterior, shares: Floats) -> Floats:
    """For each key, where to cut its posterior before integrating: at these quantiles, and around narrow components.

    A narrow component of a mixture could otherwise fall between the nodes. One with no weight gets NaN.
    """
    quantiles = posterior.quantile(shares[None])
    components = posterior.belief.components()
    if components is None or len(components[0]) == 1:
        return quantiles
    weights, laws = components
    spans = np.where(weights > 1e-12, laws.marginal().quantiles((1e-9, 0.5, 1 - 1e-9)), np.nan)
    narrowest = np.argsort(spans[2] - spans[0], axis=0)[:NARROWEST]
    return np.hstack([quantiles, *np.take_along_axis(spans, narrowest[None], axis=1).swapaxes(1, 2)])


def as_measure(posterior: Posterior, slices: int) -> Measure:
    """The posterior, with edges that cut it into `slices` of equal mass and follow its tails."""
    lower, median, upper = posterior.quantile(np.array([[0.25, 0.5, 0.75]]))[0]
    scale = Scale(*posterior.support, origin=median, unit=max(upper - lower, np.spacing(abs(median))))
    shares = np.r_[TAILS, np.arange(1, slices) / slices, 1 - TAILS]
    edges = np.r_[landmarks(posterior, shares)[0], posterior.corners]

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
