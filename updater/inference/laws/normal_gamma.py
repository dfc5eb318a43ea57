from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import stdtr, stdtrit, xlogy

from updater import limits
from updater.arrays.types import Flags, Floats, Generator
from updater.inference import specs
from updater.inference.laws.base import Law, ScalarLaw
from updater.inference.laws.gamma import Gamma
from updater.inference.numerics import floats, quietly, stirling


@dataclass
class StudentT(ScalarLaw):
    """Student's t distribution: that of a normal mean whose variance is unknown."""

    freedom: Any
    location: Any
    scale: Any

    support = (-np.inf, np.inf)

    @classmethod
    def flat(cls, categories: int) -> Self:
        return cls(1, 0, np.inf)

    @quietly
    def log_kernel(self, x: Floats) -> Floats:
        return floats(-(self.freedom + 1) / 2 * np.log1p(((x - self.location) / self.scale) ** 2 / self.freedom))

    def log_normaliser(self) -> Floats:
        half = self.freedom / 2
        gammas = stirling(half) - stirling(half + 0.5) + 0.5 - half * np.log1p(0.5 / half) - np.log(half + 0.5) / 2
        return floats(gammas + np.log(self.scale) + np.log(np.pi * self.freedom) / 2)

    @property
    def proper(self) -> Flags:
        return np.asarray((self.freedom > 0) & (self.scale > 0))

    def mean(self) -> Floats:
        return np.where(self.freedom > 1, self.location, np.nan)

    @quietly
    def sd(self) -> Floats:
        return np.where(self.freedom > 2, self.scale * np.sqrt(self.freedom / (self.freedom - 2)), np.nan)

    def mode(self) -> Floats:
        return floats(self.location)

    @quietly
    def cdf(self, x: Floats) -> Floats:
        return floats(stdtr(self.freedom, (x - self.location) / self.scale))

    def sf(self, x: Floats) -> Floats:
        return StudentT(self.freedom, -self.location, self.scale).cdf(-floats(x))

    @quietly
    def quantile(self, p: Floats) -> Floats:
        standard = np.select([p == 0, p == 1], self.support, stdtrit(self.freedom, p))
        return floats(self.location + self.scale * standard)

    def draw(self, count: int, rng: Generator) -> Floats:
        return floats(self.location + self.scale * rng.standard_t(self.freedom, count))


@dataclass
class NormalGamma(Law):
    """The law of a mean and a precision. The precision is Gamma(shape, rate); the mean is worth `strength` values."""

    mean: Any
    strength: Any
    shape: Any
    rate: Any

    support = (-np.inf, np.inf)

    @classmethod
    def flat(cls, categories: int) -> Self:
        return cls(0, 0, 0.5, 0)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any], categories: int) -> Self:
        _, *others = specs.choose_form(spec, *cls.spellings())
        mean = specs.number(spec["mean"], "mean", -limits.LARGEST_VALUE, limits.LARGEST_VALUE)
        return cls(mean, *(specs.positive(spec[key], key) for key in others))

    @classmethod
    def read_point(cls, value: object, categories: int) -> Floats:
        mean, sd = specs.items(value, "value, which is [mean, sd],", 2)
        sd = specs.number(specs.positive(sd, "sd"), "sd", 1 / limits.LARGEST_VALUE, limits.LARGEST_VALUE)
        return floats([specs.number(mean, "mean", -limits.LARGEST_VALUE, limits.LARGEST_VALUE), sd**-2])

    @classmethod
    def summarised(cls, points: Floats) -> Floats:
        return points[..., 0]

    @property
    def proper(self) -> Flags:
        return np.asarray((self.strength > 0) & (self.shape > 0) & (self.rate > 0))

    @quietly
    def log_kernel(self, x: Floats) -> Floats:
        mean, precision = x[..., 0], x[..., 1]
        squares = self.rate + self.strength * (mean - self.mean) ** 2 / 2
        return floats(xlogy(self.shape - 0.5, precision) - precision * squares)

    def log_normaliser(self) -> Floats:
        return floats(Gamma(self.shape, self.rate).log_normaliser() + np.log(2 * np.pi / self.strength) / 2)

    @quietly
    def log_density(self, x: Floats) -> Floats:
        mean, precision = x[..., 0], x[..., 1]
        sureness = self.strength * precision
        of_mean = (np.log(sureness / (2 * np.pi)) - sureness * (mean - self.mean) ** 2) / 2
        return floats(Gamma(self.shape, self.rate).log_density(precision) + of_mean)

    @quietly
    def marginal(self) -> StudentT:
        parameters = 2 * self.shape, self.mean, np.sqrt(self.rate / self.shape) / np.sqrt(self.strength)
        return StudentT(*(np.where(self.proper, value, np.nan) for value in parameters))

    def centre(self) -> Floats:
        return np.stack([self.mean, self.shape / self.rate], axis=-1)
