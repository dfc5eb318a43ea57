from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import betaln, digamma, xlog1py, xlogy

from updater.arrays.types import Array, Floats, Generator
from updater.inference import quantiles, specs
from updater.inference.laws.base import TabledLaw, with_ends
from updater.inference.laws.curves import BetaCurves, Curves
from updater.inference.numerics import deviance, floats, quietly, stirling
from updater.inference.scales import LANDMARKS, Scale
from updater.inference.tails import beta_tail


@dataclass
class Beta(TabledLaw):
    """The law of a chance.

    >>> Beta(101, 901).quantiles((0.05, 0.95)).round(8).tolist()
    [0.08562718, 0.11687576]
    """

    alpha: Any
    beta: Any

    support = (0.0, 1.0)
    forms = (("mean", "strength"),)

    @classmethod
    def flat(cls, categories: int) -> Self:
        return cls(1, 1)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any], categories: int) -> Self:
        first, second = (specs.positive(spec[key], key) for key in specs.choose_form(spec, *cls.spellings()))
        if "alpha" in spec:
            return cls(first, second)
        if first >= 1:
            raise specs.PriorError(f"mean must be between 0 and 1, not {spec['mean']!r}")
        return cls(first * second, (1 - first) * second)

    @quietly
    def log_kernel(self, x: Floats) -> Floats:
        return xlogy(self.alpha - 1, x) + xlog1py(self.beta - 1, -x)

    def log_normaliser(self) -> Floats:
        return floats(betaln(self.alpha, self.beta))

    @cached_property
    def _height(self) -> Floats:
        return stirling(self.alpha + self.beta) - stirling(self.alpha) - stirling(self.beta)

    def map(self, change: Callable[[Floats], Array]) -> Self:
        """A search takes fewer laws at each step, and their heights cost as much as the rest of a density."""
        law = super().map(change)
        if "_height" in vars(self):
            law._height = change(self._height)
        return law

    @quietly
    def log_density(self, x: Floats) -> Floats:
        strength = self.alpha + self.beta
        rest = 1 - x
        fall = deviance(self.alpha, strength * x) + deviance(self.beta, strength * rest)
        return np.where((x < 0) | (x > 1), -np.inf, with_ends(self, x, self._height - fall - np.log(x * rest)))

    def expected_features(self) -> list[Floats]:
        whole = digamma(self.alpha + self.beta)
        return [digamma(self.alpha) - whole, digamma(self.beta) - whole]

    def centre(self) -> Floats:
        return self.mean().clip(*Scale(*self.support).inside)

    def mean(self) -> Floats:
        return floats(self.alpha / (self.alpha + self.beta))

    def sd(self) -> Floats:
        strength = self.alpha + self.beta
        return floats(np.sqrt(self.alpha / strength * (self.beta / strength)) / np.sqrt(strength + 1))

    @quietly
    def mode(self) -> Floats:
        rise, fall = self.alpha - 1, self.beta - 1
        at_end = np.select([(rise < 0) & (fall < 0), rise < 0], [np.nan, 0.0], 1.0)
        return np.where((rise < 0) | (fall < 0), at_end, rise / (rise + fall))

    def cdf(self, x: Floats) -> Floats:
        return beta_tail(self.alpha, self.beta, np.clip(x, 0, 1), upper=False)

    def sf(self, x: Floats) -> Floats:
        return beta_tail(self.alpha, self.beta, np.clip(x, 0, 1), upper=True)

    def draw(self, count: int, rng: Generator) -> Floats:
        return rng.beta(self.alpha, self.beta, count)

    def landmarks(self) -> Floats:
        spread = np.sqrt(1 / self.alpha + 1 / self.beta)
        return Scale(*self.support).from_line(np.log(self.alpha / self.beta)[..., None] + spread[..., None] * LANDMARKS)

    def curves(self) -> Curves:
        return BetaCurves(self.alpha, self.beta)

    def _tabled(self, probabilities: tuple[float, ...]) -> Floats:
        mass = self.alpha * np.exp(quantiles.logit_shifts(self.alpha, self.beta, probabilities))
        return mass / (mass + self.beta)

    def _solved(self, p: Floats) -> Floats:
        return Scale(*self.support).from_line(quantiles.solved_logit(self.alpha, self.beta, p))
