from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import digamma, gammaln, xlogy

from updater.arrays.types import Floats, Generator
from updater.inference import quantiles, specs
from updater.inference.laws.base import TabledLaw, with_ends
from updater.inference.laws.curves import Curves, GammaCurves
from updater.inference.numerics import deviance, floats, quietly, stirling
from updater.inference.scales import LANDMARKS
from updater.inference.tails import gamma_tail


@dataclass
class Gamma(TabledLaw):
    """The law of a rate.

    >>> round(float(Gamma(6, 7).sf(1.0)), 10)
    0.3007082762
    """

    shape: Any
    rate: Any

    support = (0.0, np.inf)
    forms = (("mean", "strength"),)

    @classmethod
    def flat(cls, categories: int) -> Self:
        return cls(1, 0)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any], categories: int) -> Self:
        first, rate = (specs.positive(spec[key], key) for key in specs.choose_form(spec, *cls.spellings()))
        return cls(first if "shape" in spec else specs.positive(first * rate, "mean × strength"), rate)

    @quietly
    def log_kernel(self, x: Floats) -> Floats:
        return floats(xlogy(self.shape - 1, x) - self.rate * x)

    def log_normaliser(self) -> Floats:
        return floats(gammaln(self.shape) - self.shape * np.log(self.rate))

    @quietly
    def log_density(self, x: Floats) -> Floats:
        inside = -deviance(self.shape, self.rate * x) - stirling(self.shape) - np.log(x)
        return np.where((x < 0) | (x == np.inf), -np.inf, with_ends(self, x, inside))

    def expected_features(self) -> list[Floats]:
        return [digamma(self.shape) - np.log(self.rate), -self.shape / self.rate]

    def centre(self) -> Floats:
        return self.mean()

    @quietly
    def mean(self) -> Floats:
        return np.where(self.proper, self.shape / self.rate, np.nan)

    @quietly
    def sd(self) -> Floats:
        return np.where(self.proper, np.sqrt(self.shape) / self.rate, np.nan)

    @quietly
    def mode(self) -> Floats:
        return np.where(self.proper, np.maximum(self.shape - 1, 0) / self.rate, np.nan)

    @quietly
    def cdf(self, x: Floats) -> Floats:
        return np.where(self.proper, gamma_tail(self.shape, self.rate * np.maximum(x, 0), upper=False), np.nan)

    @quietly
    def sf(self, x: Floats) -> Floats:
        return np.where(self.proper, gamma_tail(self.shape, self.rate * np.maximum(x, 0), upper=True), np.nan)

    def draw(self, count: int, rng: Generator) -> Floats:
        return floats(rng.standard_gamma(self.shape, count) / self.rate)

    def landmarks(self) -> Floats:
        return floats(self.mean()[..., None] * np.exp(LANDMARKS / np.sqrt(self.shape)[..., None]))

    def curves(self) -> Curves:
        return GammaCurves(self.shape, self.rate)

    def _tabled(self, probabilities: tuple[float, ...]) -> Floats:
        shifts = quantiles.logit_shifts(self.shape, np.full(len(self.shape), np.inf), probabilities)
        return self.shape * np.exp(shifts) / self.rate

    def _solved(self, p: Floats) -> Floats:
        beta = 1e18 * np.maximum(self.shape, 1)  # So large a beta makes a beta law a gamma law, to the last digit.
        return beta * np.exp(quantiles.solved_logit(self.shape, beta, p)) / self.rate
