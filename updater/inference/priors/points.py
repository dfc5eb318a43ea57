"""A few named hypotheses, each one value of the parameter."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from updater import limits
from updater.arrays.types import Floats, Generator
from updater.inference import specs
from updater.inference.families import Family, Statistics
from updater.inference.numerics import blocks, floats
from updater.inference.priors.base import BLOCK_CELLS, LISTED, Belief, Prior, listing

IMPOSSIBLE = "the data is impossible under every hypothesis; add a point to the prior that allows it"


def parse(family: Family, spec: Mapping[str, Any]) -> Prior:
    def read(entry: dict[str, Any]) -> tuple[dict[str, Any], Floats]:
        specs.check_known(entry, ("name", "weight", "value"))
        if "value" not in entry:
            raise specs.PriorError("it has no value")
        name = entry.get("name", str(entry["value"]))
        if not isinstance(name, str):
            raise specs.PriorError(f"name must be text, not {name!r}")
        return {"name": name, "value": entry["value"]}, family.law.read_point(entry["value"], len(family.categories))

    weights, parts = specs.weighted(spec, "points", limits.PRIOR_POINTS, read)
    entries = [entry for entry, _ in parts]
    name, uses = Counter(entry["name"] for entry in entries).most_common(1)[0]
    if uses > 1:
        raise specs.PriorError(f"{uses} points are named {name!r}; give each a name of its own")
    return Points(family, floats(weights), np.stack([point for _, point in parts]), entries)


class Points(Prior):
    """A discrete prior."""

    can_fail = True

    def __init__(self, family: Family, weights: Floats, points: Floats, entries: list[dict[str, Any]]) -> None:
        super().__init__(family)
        self.weights = weights
        self.points = points
        self.entries = entries
        self.cost = len(weights)

    def update(self, stats: Statistics) -> Belief:
        likelihood = self.family.likelihood(stats)
        logs = np.log(self.weights)[:, None]
        points = self.points[:, None]
        weights = softmax(logs + likelihood.log_relative(points), axis=0)
        evidence = np.logaddexp.reduce(logs + likelihood.log_kernel(points))
        law = self.family.law
        return PointsBelief(weights, self.points, law.summarised(self.points), evidence, self.entries, law.support)

    def describe(self) -> list[str]:
        pairs = zip(self.weights[:LISTED], self.entries, strict=True)
        lines = [f"weight {weight:.4g}: {entry['name']!r} at {entry['value']}" for weight, entry in pairs]
        return ["hypotheses; no other value is possible", *listing(lines, len(self.entries), "hypotheses")]


@dataclass
class PointsBelief(Belief):
    """A discrete prior's posterior: new weights for the same points."""

    weights: Floats  # (points, keys); NaN for a key whose data no point allows
    points: Floats
    values: Floats  # what summaries describe, at each point
    evidence: Floats
    entries: list[dict[str, Any]]
    support: tuple[float, float]

    def _average(self, values: Floats) -> Floats:
        return floats(np.einsum("pk,pk...->k...", self.weights, values))

    def _possible(self, figure: Floats) -> Floats:
        """The figure, whose first axis is the keys, with NaN for those that have no posterior."""
        return np.where(np.isnan(self.weights[0]), np.nan, figure.T).T

    def mean(self) -> Floats:
        return self._average(self.values[:, None])

    def sd(self) -> Floats:
        return np.sqrt(self._average((self.values[:, None] - self.mean()) ** 2))

    def mode(self) -> Floats:
        return self._possible(self.values[self.weights.argmax(axis=0)])

    def log_evidence(self) -> Floats:
        return self.evidence

    def quantiles(self, probabilities: tuple[float, ...]) -> Floats:
        if self.values.ndim == 1:
            return super().quantiles(probabilities)
        return np.stack([self.share(index).quantiles(probabilities) for index in range(self.values.shape[1])], axis=-1)

    def quantile(self, p: Floats) -> Floats:
        """The lowest value with at least p of the weight at or below it."""
        order = np.argsort(self.values)
        reached = self.weights[order].cumsum(axis=0)
        passed = ((reached < p[:, None] * (1 - 1e-12) * reached[-1]) | (reached == 0)).sum(axis=1)
        return self._possible(self.values[order][passed].T).T

    def cdf(self, x: Floats) -> Floats:
        return floats((self.weights * (self.values[:, None] <= x[:, None])).sum(axis=1).clip(0, 1))

    def sf(self, x: Floats) -> Floats:
        return floats((self.weights * (self.values[:, None] > x[:, None])).sum(axis=1).clip(0, 1))

    def log_density(self, x: Floats) -> Floats:
        """The log of the weight at exactly x."""
        return floats(np.log((self.weights * (self.values[:, None] == x[:, None])).sum(axis=1)))

    def as_priors(self) -> list[dict[str, Any] | None]:
        def point(entry: dict[str, Any], weight: float) -> dict[str, Any]:
            return {"name": entry["name"], "weight": weight, "value": entry["value"]}

        rows = self.weights.T.tolist()
        return [
            None if np.isnan(row[0]) else {"points": list(map(point, self.entries, row, strict=True))} for row in rows
        ]

    def draw(self, count: int, rng: Generator) -> Floats:
        return self.values[rng.choice(len(self.values), count, p=self.weights[:, 0])]

    def log_chances(self, family: Family, stats: Statistics) -> Floats:
        laws = (family.likelihood(stats[rows]) for rows in blocks(len(stats), BLOCK_CELLS // len(self.weights)))
        return np.concatenate(
            [np.logaddexp.reduce(np.log(self.weights) + law.log_kernel(self.points[:, None])) for law in laws]
        )

    def share(self, category: int) -> Belief:
        return replace(self, points=self.values[:, category], values=self.values[:, category])

    def atoms(self) -> tuple[Floats, Floats]:
        return self.points, self.weights

    def problems(self) -> dict[int, str]:
        return dict.fromkeys(np.flatnonzero(np.isnan(self.weights[0])).tolist(), IMPOSSIBLE)
