"""Gauss-Legendre quadrature on panels, which also gives the running integral at every node."""

import numpy as np
from numpy.polynomial import legendre, polynomial

from updater.inference.arrays import Floats
from updater.inference.numerics import floats


class Rule:
    """Nodes and weights on (-1, 1), and the matrices that turn masses at the nodes into running integrals."""

    def __init__(self, order: int) -> None:
        self.order = order
        self.nodes, self.weights = legendre.leggauss(order)
        through_nodes = np.linalg.inv(polynomial.polyvander(self.nodes, order - 1)) / self.weights
        # masses @ to_powers: the coefficients of the running integral, a polynomial on (-1, 1)
        self.to_powers = floats(polynomial.polyint(through_nodes, lbnd=-1).T)
        self.to_running: Floats = self.to_powers @ polynomial.polyvander(self.nodes, order).T

    def place(self, edges: Floats) -> tuple[Floats, Floats]:
        """Nodes and weights, shaped (..., panels, order), between edges that are sorted along their last axis."""
        left = edges[..., :-1, None]
        half = (edges[..., 1:, None] - left) / 2
        return left + half * (self.nodes + 1), half * self.weights

    def within(self, masses: Floats) -> Floats:
        """The mass of each panel. A product is several times faster than a sum along so short an axis."""
        return (masses.reshape(-1, self.order) @ np.ones(self.order)).reshape(masses.shape[:-1])

    def before(self, masses: Floats) -> Floats:
        """The mass to the left of each panel."""
        within = self.within(masses)
        return floats(within.cumsum(axis=-1) - within)

    def running(self, masses: Floats) -> Floats:
        """The mass to the left of each node."""
        inside = (masses.reshape(-1, self.order) @ self.to_running).reshape(masses.shape)
        inside += self.before(masses)[..., None]
        return inside


RULE = Rule(10)
