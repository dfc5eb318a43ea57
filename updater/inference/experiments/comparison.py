"""Which arm is best, by quadrature.

All arms of an experiment share one set of nodes, made from the panels of every arm, so the chance that an arm is best
is a sum over nodes of its own mass times the others' distribution functions. A tie, which only a `points` prior allows,
is shared equally.
"""

from dataclasses import dataclass

import numpy as np

from updater.inference.arrays import Floats
from updater.inference.experiments.curves import curves_of
from updater.inference.experiments.lift import curve_lifts, point_lifts
from updater.inference.experiments.panels import RULE
from updater.inference.numerics import floats, quietly
from updater.inference.priors import Posterior

EXPLORATION = 0.2  # the part of a bandit's traffic that is shared equally, so that every arm goes on being measured


@dataclass
class Standing:
    """Figures shaped (experiments, arms)."""

    p_best: Floats
    expected_loss: Floats
    p_beats_control: Floats

    @property
    def weight(self) -> Floats:
        """Thompson's allocation, with a floor."""
        return floats(EXPLORATION / self.p_best.shape[1] + (1 - EXPLORATION) * self.p_best)


class Comparison:
    """Experiments with the same number of arms. The posterior has a row for each arm, and each control comes first."""

    @quietly
    def __init__(self, posterior: Posterior, arms: int) -> None:
        atoms = posterior.atoms
        self._arms, self._atoms = arms, None if atoms is None else _distinct_points(*atoms, arms)
        # Rising values (experiments, panels, order), and their masses (experiments, arms, panels, order).
        if self._atoms is not None:
            self._values, self._masses = _point_nodes(*self._atoms)
        else:
            self._curves = curves = curves_of(posterior)
            self._z, weights = RULE.place(_distinct(curves.edges.reshape(len(curves.edges) // arms, -1)))
            self._values, self._masses = curves.value(self._z), curves.masses(self._z, weights)

    @quietly
    def standing(self, higher_is_better: bool) -> Standing:
        values, masses = self._values, self._masses
        if not higher_is_better:
            values, masses = -values[:, ::-1, ::-1], np.ascontiguousarray(masses[:, :, ::-1, ::-1])
        shape = (len(masses), self._arms, -1)
        below = np.maximum(RULE.running(masses), 1e-300).reshape(shape)
        masses = masses.reshape(shape)
        best = masses / below
        best *= below.prod(axis=1, keepdims=True)
        p_best = best.sum(axis=2)
        total = p_best.sum(axis=1, keepdims=True)
        # Subtracting masses before they are weighted keeps a loss that is tiny beside the means.
        shortfall = (best.sum(axis=1) / total)[:, None] - masses
        loss = np.vecdot(shortfall, values.reshape(len(values), 1, -1))
        return Standing(p_best / total, np.maximum(loss, 0), np.minimum(np.vecdot(masses, below[:, :1]), 1))

    @quietly
    def lifts(self, level: float) -> Floats:
        """Lower end, median and upper end of variant / control - 1, shaped (experiments, arms - 1, 3)."""
        chances = np.array([(1 - level) / 2, 0.5, (1 + level) / 2])
        if self._atoms is None:
            return curve_lifts(self._curves, self._z, self._masses, chances)
        return point_lifts(*self._atoms, chances)


def _distinct_points(points: Floats, weights: Floats, arms: int) -> tuple[Floats, Floats]:
    distinct, position = np.unique(points, return_inverse=True)
    merged = np.zeros((len(weights), len(distinct)))
    np.add.at(merged.T, position, weights.T)
    return distinct, merged.reshape(-1, arms, len(distinct))


def _point_nodes(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each point is spread evenly over panels of its own, where the order of tied arms is left to chance."""
    panels = 1 + weights.shape[1] // RULE.order
    masses = weights.repeat(panels, axis=2)[..., None] * RULE.weights / (2 * panels)
    return np.broadcast_to(points.repeat(panels)[:, None], masses[:, 0].shape), masses


def _distinct(edges: Floats) -> Floats:
    """Each row sorted, with its repeats moved to the end and cut off as far as the longest row allows."""
    edges = np.sort(edges, axis=1)
    repeats = edges[:, 1:] == edges[:, :-1]
    np.copyto(edges[:, 1:], edges[:, -1:], where=repeats)
    edges.sort(axis=1)
    return edges[:, : max(2, edges.shape[1] - repeats.sum(axis=1).min())]
