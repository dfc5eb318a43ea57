"""A mixture of conjugate priors. Each component is updated, and its weight follows its evidence."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri, softmax

from updater import limits
from updater.arrays.types import Floats, Generator, Ints
from updater.inference import specs
from updater.inference.families import Family, Statistics
from updater.inference.laws import Beta, Gamma, Law, ScalarLaw
from updater.inference.numerics import blocks, floats
from updater.inference.priors.base import BLOCK_CELLS, LISTED, Belief, Prior, listing
from updater.inference.priors.conjugate import Conjugate, log_evidence, weigh
from updater.inference.scales import Scale
from updater.inference.search import newton, peak_or_end, summit

QUARTILES = (0.25, 0.75)
CANDIDATE_PEAKS = 8
MOST_STEPS = 500  # of a climb


def parse(family: Family, spec: Mapping[str, Any]) -> Prior:
    def read(entry: dict[str, Any]) -> Law:
        specs.check_known(entry, dict.fromkeys(["weight", *(key for form in family.law.spellings() for key in form)]))
        return family.law.from_spec(entry, len(family.categories))

    weights, laws = specs.weighted(spec, "mixture", limits.PRIOR_COMPONENTS, read)
    stacked = (np.stack(values)[:, None] for values in zip(*(law.parameters for law in laws), strict=True))
    return Mixture(family, floats(weights), family.law(*stacked))


class Mixture(Prior):
    """A weighted sum of conjugate priors."""

    def __init__(self, family: Family, weights: Floats, laws: Law) -> None:
        """`laws` has the shape (components, 1), so that it broadcasts against keys."""
        super().__init__(family)
        self.weights = weights
        self.laws = laws
        self.cost = len(weights)

    def update(self, stats: Statistics) -> Belief:
        laws, own, shared = weigh(self.family, self.laws, stats)
        logs = np.log(self.weights)[:, None] + own
        best = np.take_along_axis(shared, logs.argmax(axis=0)[None], axis=0)[0]
        return MixtureBelief(softmax(logs, axis=0), laws, np.logaddexp.reduce(logs) + best)

    def describe(self) -> list[str]:
        parts = [
            f"weight {weight:.4g}: {Conjugate(self.family, self.laws.take((index, 0))).describe()[0]}"
            for index, weight in enumerate(self.weights[:LISTED])
        ]
        return ["a mixture", *listing(parts, len(self.weights), "components")]


class MixtureBelief(Belief):
    """A mixture's posterior. Weights and laws are (components, keys)."""

    def __init__(self, weights: Floats, laws: Law, evidence: Floats) -> None:
        self.weights = weights
        self.laws = laws
        self.evidence = evidence
        self.support = laws.support

    @cached_property
    def parts(self) -> ScalarLaw:
        return self.laws.marginal()

    @cached_property
    def shares(self) -> Floats:
        """The weights, with an axis for categories if the parts have one."""
        shape = self.parts.parameters[0].shape
        return np.broadcast_to(self.weights.reshape(self.weights.shape + (1,) * (len(shape) - 2)), shape)

    def _average(self, values: Floats, axis: int = 0) -> Floats:
        return floats(np.where(self.shares == 0, 0, self.shares * values).sum(axis=axis))

    def mean(self) -> Floats:
        return self._average(self.parts.mean())

    def sd(self) -> Floats:
        spreads = np.hypot(self.parts.sd(), self.parts.mean() - self.mean())
        return floats(np.hypot.reduce(np.where(self.shares == 0, 0, np.sqrt(self.shares) * spreads)))

    def log_evidence(self) -> Floats:
        return self.evidence

    def cdf(self, x: Floats) -> Floats:
        return self._average(self.parts.cdf(x[:, None]), axis=1).clip(0, 1)

    def sf(self, x: Floats) -> Floats:
        return self._average(self.parts.sf(x[:, None]), axis=1).clip(0, 1)

    def log_density(self, x: Floats) -> Floats:
        logs = np.log(self.weights) + self.parts.log_density(x[:, None])
        return np.logaddexp.reduce(np.where(self.weights == 0, -np.inf, logs), axis=1)

    def quantiles(self, probabilities: tuple[float, ...]) -> Floats:
        own = self.parts.quantiles(probabilities)
        return self._invert(floats(probabilities).reshape(-1, *[1] * (own.ndim - 2)), own)

    def quantile(self, p: Floats) -> Floats:
        return self._invert(p, self.parts.quantile(p[:, None]))

    @cached_property
    def _widths(self) -> Floats:
        lower, upper = self.parts.quantiles(QUARTILES)
        return floats(upper - lower)

    def _invert(self, p: Floats, own: Floats) -> Floats:
        """The mixture's quantiles, which lie between the parts' `own`. Those are (probabilities, components, keys)."""
        shape = (len(own), *own.shape[2:])

        def side_by_side(values: Floats) -> Floats:
            """A row for each component, and a column for each quantile that is sought."""
            return np.broadcast_to(values, own.shape).swapaxes(0, 1).reshape(len(self.weights), -1)

        parts = self.parts.map(side_by_side)
        shares, widths, own = map(side_by_side, (self.shares, self._widths, own))
        p = np.broadcast_to(p, shape).ravel()
        counts = shares > 1e-10 * np.minimum(p, 1 - p)
        low, high = own.min(0, where=counts, initial=np.inf), own.max(0, where=counts, initial=-np.inf)
        tolerance = 1e-4 * widths.min(0, where=counts, initial=np.inf)
        target = ndtri(p)

        def miss(x: Floats, rows: Ints) -> tuple[Floats, Floats]:
            # In normal scores one component is nearly a straight line, which suits Newton's method.
            part, column = np.nonzero(counts[:, rows])
            laws = parts.take((part, rows[column]))
            weight = shares[part, rows[column]]
            score = ndtri(np.bincount(column, weight * laws.cdf(x[column]), len(rows)).clip(0, 1))
            density = np.bincount(column, weight * np.exp(laws.log_density(x[column])), len(rows))
            return score - target[rows], density * np.sqrt(2 * np.pi) * np.exp(score * score / 2)

        start = (shares * own).sum(0, where=counts).clip(low, high)
        start = np.where(counts.any(axis=0), start, np.nan)
        return newton(miss, start, low, high, tolerance).reshape(shape)

    def mode(self) -> Floats:
        if self.shares.ndim > self.weights.ndim:
            centres = self.laws.centre()
            tallest = (np.log(self.weights) + self.laws.log_density(centres)).argmax(axis=0)
            return self._climbed(centres[tallest, np.arange(len(tallest))], np.full(len(tallest), 1e-11))
        tallest = np.argsort(-self.weights / self._widths, axis=0)[:CANDIDATE_PEAKS]
        peaks = self.parts.mode()
        peaks = np.where(np.isnan(peaks), self.parts.centre(), peaks)
        peaks, widths = (np.take_along_axis(values, tallest, axis=0) for values in (peaks, self._widths))
        starts = np.concatenate([peaks, peaks - widths / 2, peaks + widths / 2]).clip(*self.support)
        best = self.log_density(starts).argmax(axis=0)[None]
        start, reach = (np.take_along_axis(values, best, axis=0)[0] for values in (starts, np.tile(widths, (3, 1))))
        scale = Scale(*self.support)
        if not isinstance(self.laws, Beta | Gamma):
            return summit(self.log_density, start, reach, scale)
        return peak_or_end(self.log_density, self._climbed(start.clip(*scale.inside), 1e-7 * reach), scale)

    def _climbed(self, point: Floats, tolerance: Floats) -> Floats:
        """The peak above each point. It is the mode of the components' parameters, averaged by their density there.

        That holds where the log kernel is linear in the parameters, and is the EM algorithm of Dempster, Laird and
        Rubin (1977), "Maximum likelihood from incomplete data via the EM algorithm", JRSS B 39.
        """
        logs = np.log(self.weights)
        rows = np.arange(len(point))
        for _ in range(MOST_STEPS):
            laws = self.laws.take((slice(None), rows))
            pulls = softmax(logs[:, rows] + laws.log_density(point[rows]), axis=0)
            averaged = (np.einsum("ck,ck...->k...", pulls, values) for values in laws.parameters)
            moved = type(laws)(*averaged).mode()
            if moved.ndim == 1:  # The density has no use at an end of the range, and a flat law has no mode.
                moved = np.where(np.isnan(moved), point[rows], moved).clip(*Scale(*self.support).inside)
            steps = np.abs(moved - point[rows]).max(axis=tuple(range(1, moved.ndim)))
            point[rows] = moved
            rows = rows[steps > tolerance[rows]]
            if not len(rows):
                break
        return floats(point)

    def as_priors(self) -> list[dict[str, Any] | None]:
        columns = [
            [{"weight": weight, **spec} for weight, spec in zip(row, self.laws.take(index).to_specs(), strict=True)]
            for index, row in enumerate(self.weights.tolist())
        ]
        return [{"mixture": list(parts)} for parts in zip(*columns, strict=True)]

    def draw(self, count: int, rng: Generator) -> Floats:
        sizes = rng.multinomial(count, self.weights[:, 0])
        return rng.permutation(np.concatenate([self.laws.take((i, 0)).draw(size, rng) for i, size in enumerate(sizes)]))

    def log_chances(self, family: Family, stats: Statistics) -> Floats:
        parts = (stats[rows] for rows in blocks(len(stats), BLOCK_CELLS // len(self.weights)))
        return np.concatenate(
            [np.logaddexp.reduce(np.log(self.weights) + log_evidence(family, self.laws, part)) for part in parts]
        )

    def share(self, category: int) -> Belief:
        return MixtureBelief(self.weights, self.parts.take((..., category)), self.evidence)

    def components(self) -> tuple[Floats, Law]:
        return self.weights, self.laws
