"""Priors and posteriors, whatever their kind.

A Prior turns statistics into a Belief, which does the mathematics of its kind for some keys at once. A Posterior is
what the rest of the program holds: it is lazy, works in blocks so that memory stays bounded, and never lets an
infinity or a floating-point warning out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from updater.arrays.types import Flags, Floats, Generator
from updater.inference.families import Bernoulli, Family, Statistics
from updater.inference.laws import Law, ScalarLaw
from updater.inference.numerics import blocks, finite, floats, quietly

BLOCK_CELLS = 1 << 16
LISTED = 10  # the most components, hypotheses or categories that an explanation lists


class Belief(ABC):
    """Figures are (keys,) or (keys, categories). An `x` or `p` is (m, keys), and needs a belief about one number.

    They come from its `marginal`. A belief that is not one distribution for each key works them out itself.
    """

    support: tuple[float, float]
    corners: Floats = np.empty(0)
    law: Law | None = None  # if the belief is one conjugate law
    marginal: Any  # a ScalarLaw or Panels

    def mean(self) -> Floats:
        return self.marginal.mean()

    def sd(self) -> Floats:
        return self.marginal.sd()

    def mode(self) -> Floats:
        return self.marginal.mode()

    @abstractmethod
    def log_evidence(self) -> Floats: ...

    def quantiles(self, probabilities: tuple[float, ...]) -> Floats:
        """The same few quantiles for every key, along a new first axis."""
        return self.quantile(floats(probabilities)[:, None])

    def quantile(self, p: Floats) -> Floats:
        return self.marginal.quantile(p)

    def cdf(self, x: Floats) -> Floats:
        return self.marginal.cdf(x)

    def sf(self, x: Floats) -> Floats:
        return self.marginal.sf(x)

    def log_density(self, x: Floats) -> Floats:
        return self.marginal.log_density(x)

    @abstractmethod
    def as_priors(self) -> list[dict[str, Any] | None]: ...

    @abstractmethod
    def draw(self, count: int, rng: Generator) -> Floats:
        """Samples for the only key."""

    @abstractmethod
    def log_chances(self, family: Family, stats: Statistics) -> Floats:
        """For the only key, the log evidence for each row of further data."""

    def share(self, category: int) -> Belief:
        raise NotImplementedError

    def components(self) -> tuple[Floats, Law] | None:
        """Weights and conjugate laws, both (components, keys), if the belief is made of such."""
        return None

    def atoms(self) -> tuple[Floats, Floats] | None:
        """Points and their weights (points, keys), if the belief rests on such."""
        return None

    def problems(self) -> dict[int, str]:
        return {}


class Prior(ABC):
    """What is believed of every key before its data."""

    cost = 1  # roughly how many numbers a key needs for each of its statistics
    is_conjugate = False
    can_fail = False  # some data contradicts it

    def __init__(self, family: Family) -> None:
        self.family = family

    @abstractmethod
    def update(self, stats: Statistics) -> Belief: ...

    def describe(self) -> list[str]:
        """What the prior is and what it is worth. Only those that a config spells out are asked."""
        raise NotImplementedError

    def for_suspects(self, picked: Flags, stats: Statistics) -> Prior:
        """The prior by which an alert judges the `picked` rows. Only a learned one differs from row to row."""
        return self

    def posterior(self, stats: Statistics) -> Posterior:
        return Posterior(self, floats(stats))

    @quietly
    def explain(self, level: float) -> list[str]:
        """Lines that say what the prior means."""
        figures = self.posterior(np.zeros((1, self.family.width))).figures(["mean", "lower", "upper"], level)
        prefixes = [f"{name}: " for name in self.family.categories[:LISTED]] or [""]
        lines = []
        for prefix, mean, lower, upper in zip(prefixes, *(column.ravel() for column in figures.values()), strict=False):
            if not np.isnan(lower):
                digits = 6 if upper - lower > 1e-3 * abs(upper) else 13
                centre = "no mean" if np.isnan(mean) else f"mean {mean:.{digits}g}"
                lines.append(f"{prefix}{centre}, {100 * level:g}% interval {lower:.{digits}g} to {upper:.{digits}g}")
        return self.describe() + listing(lines, len(self.family.categories), "categories")


def listing(lines: list[str], count: int, things: str) -> list[str]:
    return lines if count <= LISTED else [*lines, f"and {count - LISTED:,} more {things}"]


class Posterior:
    """The posteriors of all the keys in `stats`. A figure that does not exist is NaN.

    An `x` or `p` is one number, (keys,) or (keys, m).
    """

    def __init__(self, prior: Prior, stats: Statistics, category: int | None = None) -> None:
        self.prior = prior
        self.stats = stats
        self.category = category
        self.family = prior.family if category is None else Bernoulli()  # one category against all the others

    def share(self, category: int | None) -> Posterior:
        """The posterior of one category's share or, for None, this one."""
        return self if category is None else Posterior(self.prior, self.stats, category)

    @quietly
    def _believe(self, stats: Statistics) -> Belief:
        belief = self.prior.update(stats)
        return belief if self.category is None else belief.share(self.category)

    @cached_property
    def belief(self) -> Belief:
        return self._believe(self.stats)

    def _blocks(self, stats: Statistics, each: int = 1) -> list[slice]:
        return list(blocks(len(stats), BLOCK_CELLS // (self.prior.cost * stats.shape[1] * each)))

    @quietly
    def figures(self, names: Sequence[str], level: float) -> dict[str, Floats]:
        """Any of mean, sd, mode, median, lower, upper and log_evidence."""
        probability = {"median": 0.5, "lower": 1 - (1 + level) / 2, "upper": (1 + level) / 2}  # exact mirrors
        cuts = {name: probability[name] for name in names if name in probability}
        stats, back = (self.stats, slice(None)) if self.prior.is_conjugate else distinct_rows(self.stats)
        columns: dict[str, Floats] = {}
        for rows in self._blocks(stats):
            belief = self._believe(stats[rows])
            found = dict(zip(cuts, belief.quantiles(tuple(cuts.values())), strict=True)) if cuts else {}
            for name in names:
                figure = found[name] if name in cuts else getattr(belief, name)()
                if name not in columns:
                    columns[name] = np.empty((len(stats), *figure.shape[1:]))
                columns[name][rows] = finite(figure)
        if "lower" in columns:
            np.maximum(columns["lower"], self.family.least, out=columns["lower"])
        return {name: column[back] for name, column in columns.items()}

    @quietly
    def as_priors(self) -> list[dict[str, Any] | None]:
        """Each posterior in the form that `prior` takes, or None if it has no such form."""
        return [spec for rows in self._blocks(self.stats) for spec in self._believe(self.stats[rows]).as_priors()]

    @quietly
    def problems(self) -> dict[int, str]:
        """Why a row has no posterior, for the rows whose data contradicts the prior."""
        parts = self._blocks(self.stats) if self.prior.can_fail else []
        return {
            rows.start + row: why for rows in parts for row, why in self._believe(self.stats[rows]).problems().items()
        }

    @quietly
    def _at(self, figure: Callable[[Belief, Floats], Floats], x: Floats | float) -> Floats:
        x = floats(x)
        columns = x.shape[1] if x.ndim == 2 else 1
        table = np.broadcast_to(x.T, (columns, len(self.stats)))
        parts = self._blocks(self.stats, max(columns, 1))
        if len(parts) == 1:
            values = figure(self.belief, table)
        else:
            values = np.concatenate([figure(self._believe(self.stats[rows]), table[:, rows]) for rows in parts], axis=1)
        return values.T if x.ndim == 2 else values[0]

    def cdf(self, x: Floats | float) -> Floats:
        return self._at(lambda belief, x: belief.cdf(x), x)

    def sf(self, x: Floats | float) -> Floats:
        return self._at(lambda belief, x: belief.sf(x), x)

    def quantile(self, p: Floats | float) -> Floats:
        return self._at(lambda belief, p: belief.quantile(p), p)

    def log_density(self, x: Floats | float) -> Floats:
        return self._at(lambda belief, x: belief.log_density(x), x)

    @property
    def support(self) -> tuple[float, float]:
        return self._believe(self.stats[:0]).support

    @property
    def corners(self) -> Floats:
        """Where the density has a kink or a jump."""
        return self._believe(self.stats[:0]).corners

    @property
    def atoms(self) -> tuple[Floats, Floats] | None:
        """Under a `points` prior: the values, and their weights as (keys, points)."""
        found = self.belief.atoms()
        return None if found is None else (self.family.law.summarised(found[0]), found[1].T)

    @property
    def law(self) -> ScalarLaw | None:
        """The posterior as one conjugate law of one number, if it is that."""
        law = self.belief.law
        return law if isinstance(law, ScalarLaw) else None


def distinct_rows(stats: Statistics) -> tuple[Statistics, Any]:
    """The distinct rows, and the index that restores them all. Small counts repeat, so this saves much work."""
    packed = np.ascontiguousarray(stats).view(np.dtype((np.void, stats.shape[1] * stats.itemsize))).ravel()
    _, first, back = np.unique(packed, return_index=True, return_inverse=True)
    return stats[first], back
