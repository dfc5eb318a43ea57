"""Which arm is best, by quadrature.

All arms of an experiment share one set of nodes, made from the panels of every arm, so the chance that an arm is best
is a sum over nodes of its own mass times the others' distribution functions. A tie, which only a `points` prior allows,
is shared equally.

Thompson (1933), "On the likelihood that one unknown probability exceeds another in view of the evidence of two
samples", Biometrika 25.
"""

from dataclasses import dataclass

import numpy as np

from updater.arrays.types import Flags, Floats
from updater.inference.experiments.adaptive import AdaptiveCurves
from updater.inference.experiments.gauss import RULE, distinct
from updater.inference.experiments.lift import curve_lifts, point_lifts
from updater.inference.numerics import TINY, floats, quietly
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
        """The allocation of Thompson (1933), with a floor. An arm that cannot be compared yet gets an equal share."""
        arms = self.p_best.shape[1]
        is_compared = ~np.isnan(self.p_best)
        chances = np.where(is_compared, self.p_best * is_compared.mean(axis=1, keepdims=True), 1 / arms)
        return floats(EXPLORATION / arms + (1 - EXPLORATION) * chances)


class Comparison:
    """Experiments with the same number of arms. The posterior has a row for each arm, and each control comes first."""

    @quietly
    def __init__(self, posterior: Posterior, arms: int) -> None:
        atoms = posterior.atoms
        self._atoms = None if atoms is None else _distinct_points(*atoms, arms)
        # Rising values (experiments, 1, nodes), and their masses (experiments, arms, nodes).
        if self._atoms is not None:
            self._values, self._masses = _point_nodes(*self._atoms)
        else:
            law = posterior.law
            self._curves = curves = (law and law.curves()) or AdaptiveCurves(posterior)
            z, weights = RULE.place(distinct(curves.edges.reshape(len(curves.edges) // arms, -1)))
            self._logs = curves.log_value(z)
            self._values, self._masses = np.exp(self._logs), curves.masses(z, weights)

    @quietly
    def standing(self, higher_is_better: bool, left_out: Flags | None = None) -> Standing:
        """Arms that are `left_out` do not compete to be best."""
        values, masses = self._values, self._masses
        if not higher_is_better:
            values, masses = -values[..., ::-1], np.ascontiguousarray(masses[..., ::-1])
        below = np.maximum(RULE.running(masses), TINY)
        p_beats_control = np.minimum(np.vecdot(masses, below[:, :1]), 1.0)
        best = masses / below
        if left_out is not None:
            best[left_out] = 0
            below[left_out] = 1
        best *= below.prod(axis=1, keepdims=True)
        best /= best.sum(axis=(1, 2), keepdims=True)
        # Subtracting masses before they are weighted keeps a loss that is tiny beside the means.
        p_best = best.sum(axis=2)
        loss = np.vecdot(best.sum(axis=1, keepdims=True) - masses, values)
        if left_out is not None:
            p_best[left_out] = loss[left_out] = np.nan
        return Standing(p_best, np.maximum(loss, 0.0), p_beats_control)

    @quietly
    def lifts(self, level: float) -> Floats:
        """Lower end, median and upper end of variant / control - 1, shaped (experiments, arms - 1, 3)."""
        chances = np.array([(1 - level) / 2, 0.5, (1 + level) / 2])
        if self._atoms is None:
            return curve_lifts(self._curves, self._logs, self._masses, chances)
        return point_lifts(*self._atoms, chances)


def _distinct_points(points: Floats, weights: Floats, arms: int) -> tuple[Floats, Floats]:
    values, position = np.unique(points, return_inverse=True)
    merged = np.zeros((len(weights), len(values)))
    np.add.at(merged.T, position, weights.T)
    return values, merged.reshape(-1, arms, len(values))


def _point_nodes(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each point is spread evenly over panels of its own, where the order of tied arms is left to chance."""
    panels = 1 + weights.shape[1] // RULE.order
    masses = weights[..., None] * np.tile(RULE.shares / panels, panels)
    return points.repeat(panels * RULE.order)[None, None], masses.reshape(*weights.shape[:2], -1)
