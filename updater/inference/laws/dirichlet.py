from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import digamma, gammaln, xlogy

from updater.arrays.types import Flags, Floats, Generator
from updater.inference import specs
from updater.inference.laws.base import Law, with_ends
from updater.inference.laws.beta import Beta
from updater.inference.laws.simplex import simplex_nodes
from updater.inference.numerics import TINY, deviance, floats, quietly, stirling


@dataclass
class Dirichlet(Law):
    """The law of the shares of several categories, which lie along the last axis of `alpha`."""

    alpha: Any

    support = (0.0, 1.0)

    @classmethod
    def flat(cls, categories: int) -> Self:
        return cls(np.ones(categories))

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any], categories: int) -> Self:
        specs.choose_form(spec, *cls.spellings())
        alpha = spec["alpha"] if isinstance(spec["alpha"], list | tuple) else [spec["alpha"]] * categories
        return cls([specs.positive(value, "alpha") for value in specs.items(alpha, "alpha", categories)])

    @classmethod
    def read_point(cls, value: object, categories: int) -> Floats:
        shares = floats([specs.number(share, "a share", 0, 1) for share in specs.items(value, "value", categories)])
        if abs(shares.sum() - 1) > 0.011:  # leaves room for thirds written as 0.33
            raise specs.PriorError(f"the probabilities in value must sum to 1, not {shares.sum():g}")
        return floats(shares / shares.sum())

    @property
    def proper(self) -> Flags:
        return np.asarray((self.alpha > 0).all(axis=-1))

    @quietly
    def log_kernel(self, x: Floats) -> Floats:
        return floats(xlogy(self.alpha - 1, x).sum(axis=-1))

    def log_normaliser(self) -> Floats:
        return floats(gammaln(self.alpha).sum(axis=-1) - gammaln(self.alpha.sum(axis=-1)))

    @quietly
    def log_density(self, x: Floats) -> Floats:
        strength = self.alpha.sum(axis=-1)
        fall = deviance(self.alpha, strength[..., None] * x) + stirling(self.alpha) + np.log(x)
        return with_ends(self, x, stirling(strength) - fall.sum(axis=-1))

    def marginal(self) -> Beta:
        # The other categories are added up from both sides, since the total less a huge count would lose them.
        others = np.zeros_like(self.alpha)
        others[..., 1:] += self.alpha[..., :-1].cumsum(axis=-1)
        others[..., :-1] += self.alpha[..., :0:-1].cumsum(axis=-1)[..., ::-1]
        return Beta(self.alpha, others)

    def expected_features(self) -> list[Floats]:
        return [digamma(self.alpha) - digamma(self.alpha.sum(axis=-1, keepdims=True))]

    def nodes(self, budget: int) -> tuple[Floats, Floats]:
        return simplex_nodes(self.alpha, budget)

    def centre(self) -> Floats:
        return floats(np.maximum(self.alpha / self.alpha.sum(axis=-1, keepdims=True), TINY))

    @quietly
    def mode(self) -> Floats:
        """The joint mode. A category with alpha below 1 has its mode at zero."""
        excess = np.maximum(self.alpha - 1, 0)
        return floats(excess / excess.sum(axis=-1, keepdims=True))

    def draw(self, count: int, rng: Generator) -> Floats:
        return rng.dirichlet(self.alpha, count)
