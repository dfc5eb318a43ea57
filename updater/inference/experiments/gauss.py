"""Gauss-Legendre quadrature on panels that several curves share, which also gives the running integral at every node.

Nodes lie along the last axis, panel after panel.
"""

import numpy as np
from numpy.polynomial import legendre, polynomial

from updater.arrays.types import Floats
from updater.inference.numerics import floats


class Rule:
    """The Gauss-Legendre rule with `order` nodes on each panel."""

    def __init__(self, order: int) -> None:
        nodes, weights = legendre.leggauss(order)
        self.order = order
        self.places = (nodes + 1) / 2
        self.shares = weights / 2  # on a panel from 0 to 1
        through_nodes = np.linalg.inv(polynomial.polyvander(nodes, order - 1)) / weights
        # masses @ to_powers: the coefficients of a panel's running integral, a polynomial on (-1, 1)
        self.to_powers = floats(polynomial.polyint(through_nodes, lbnd=-1).T)
        self.to_running: Floats = self.to_powers @ polynomial.polyvander(nodes, order).T
        self._beyond_sum = self.to_running - np.tri(order).T

    def place(self, edges: Floats) -> tuple[Floats, Floats]:
        """Nodes and weights, shaped (rows, 1, nodes), between the sorted edges of each row."""
        left = edges[:, :-1, None]
        width = edges[:, 1:, None] - left
        shape = (len(edges), 1, -1)
        return (left + width * self.places).reshape(shape), (width * self.shares).reshape(shape)

    def running(self, masses: Floats) -> Floats:
        """The mass to the left of each node."""
        running: Floats = masses.cumsum(axis=-1)
        running += masses.reshape(-1, self.order).dot(self._beyond_sum).reshape(masses.shape)
        return running


RULE = Rule(10)


def distinct(edges: Floats) -> Floats:
    """Each row sorted, with its repeats moved to the end and cut off as far as the longest row allows."""
    edges = edges.copy()
    edges.sort()
    is_repeat = edges[:, 1:] == edges[:, :-1]
    np.copyto(edges[:, 1:], edges[:, -1:], where=is_repeat)
    edges.sort()
    return edges[:, : max(2, edges.shape[1] - is_repeat.sum(axis=1).min())]
