"""What every conjugate law has. A law states its kernel and its log normaliser; the rest has a default.

A law is a dataclass whose fields are its parameters. They broadcast against each other, and against any `x`, by
NumPy's rules. A point of a law with several dimensions lies along the last axis of `x`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from updater.arrays.types import Array, Flags, Floats, Generator
from updater.inference import specs
from updater.inference.integration import Integrand, Measure
from updater.inference.laws.curves import Curves
from updater.inference.numerics import blocks, floats, quietly
from updater.inference.panels import Panels
from updater.inference.scales import Scale

INTEGRATED_AT_ONCE = 512


@dataclass
class Law(ABC):
    """A probability distribution, or an array of them."""

    __match_args__: ClassVar[tuple[str, ...]]  # the names of the fields, which `dataclass` fills in
    support: ClassVar[tuple[float, float]]  # of the quantity that summaries describe
    forms: ClassVar[tuple[tuple[str, ...], ...]] = ()  # ways to write a prior, besides naming every field

    def __post_init__(self) -> None:
        values: Sequence[Floats] = [floats(value) for value in self.parameters]
        if len({value.shape for value in values}) > 1:
            values = np.broadcast_arrays(*values)
        vars(self).update(zip(self.__match_args__, values, strict=True))

    @abstractmethod
    def log_kernel(self, x: Floats) -> Floats:
        """The log density, up to a term that is free of x."""

    @abstractmethod
    def log_normaliser(self) -> Floats:
        """The log of the kernel's integral."""

    @classmethod
    @abstractmethod
    def flat(cls, categories: int) -> Self:
        """The law whose kernel is 1 everywhere. Updated with data, its kernel is the likelihood."""

    @abstractmethod
    def marginal(self) -> ScalarLaw:
        """The law of the quantity that summaries describe."""

    @abstractmethod
    def centre(self) -> Floats:
        """A point where the density is neither zero nor infinite, and near its mass."""

    @quietly
    def log_density(self, x: Floats) -> Floats:
        return self.log_kernel(x) - self.log_normaliser()

    def log_relative(self, x: Floats) -> Floats:
        """The kernel less a constant. Where it can, it keeps the digits that a huge kernel loses."""
        if self.proper.all():
            return self.log_density(x)
        return np.where(self.proper, self.log_density(x), self.log_kernel(x))

    def mode(self) -> Floats:
        return self.marginal().mode()

    def draw(self, count: int, rng: Generator) -> Floats:
        """Samples of the quantity that summaries describe, from a single law."""
        return self.marginal().draw(count, rng)

    def nodes(self, budget: int) -> tuple[Floats, Floats]:
        """For a single law of vectors: about `budget` points and weights that stand for it in an average."""
        raise NotImplementedError

    def expected_features(self) -> list[Floats]:
        """The slope of the log normaliser along each parameter. Only fitting a prior needs it."""
        raise NotImplementedError

    @property
    def parameters(self) -> list[Floats]:
        return [getattr(self, name) for name in self.__match_args__]

    @property
    def proper(self) -> Flags:
        return np.asarray(np.all([value > 0 for value in self.parameters], axis=0))

    def map(self, change: Callable[[Floats], Array]) -> Self:
        """The same kind of law, with each parameter changed: reshaped, say, or indexed."""
        return type(self)(*map(change, self.parameters))

    def take(self, index: Any) -> Self:
        return self.map(lambda value: value[index])

    @classmethod
    def spellings(cls) -> tuple[tuple[str, ...], ...]:
        """The sets of keys that can describe the law in a config."""
        return (cls.__match_args__, *cls.forms)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any], categories: int) -> Self:
        """The law that a table of the config describes."""
        return cls(*(specs.positive(spec[key], key) for key in specs.choose_form(spec, cls.spellings()[0])))

    def to_specs(self) -> list[dict[str, Any]]:
        """For each law along the first axis, the table that `from_spec` reads."""
        names = self.spellings()[0]
        columns = [value.tolist() for value in self.parameters]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    @classmethod
    def read_point(cls, value: object, categories: int) -> Floats:
        """The point that the `value` of a hypothesis describes."""
        return floats(specs.number(value, "value", *cls.support))

    @classmethod
    def summarised(cls, points: Floats) -> Floats:
        """The quantity that summaries describe, at each point."""
        return points

    def __str__(self) -> str:
        values = [
            f"{value:.{6 if abs(value) < 1e4 else 13}g}" for parameter in self.parameters for value in parameter.ravel()
        ]
        return f"{type(self).__name__}({', '.join(values if len(values) <= 8 else [*values[:6], '…'])})"


@dataclass
class ScalarLaw(Law):
    """A law of one number. Whatever a subclass does not give in closed form is found by integration."""

    def marginal(self) -> ScalarLaw:
        return self

    def centre(self) -> Floats:
        return floats(self.quantiles((0.5,))[0])

    def mean(self) -> Floats:
        return self._integrated(Panels.mean)

    def sd(self) -> Floats:
        return self._integrated(Panels.sd)

    def mode(self) -> Floats:
        return self._integrated(Panels.mode)

    def cdf(self, x: Floats) -> Floats:
        return self._integrated(Panels.cdf, x)

    def sf(self, x: Floats) -> Floats:
        return self._integrated(Panels.sf, x)

    def quantile(self, p: Floats) -> Floats:
        return self._integrated(Panels.quantile, p)

    def quantiles(self, probabilities: tuple[float, ...]) -> Floats:
        """The same few quantiles of every law, along a new first axis."""
        return np.stack([self.quantile(floats(p)) for p in probabilities])

    def draw(self, count: int, rng: Generator) -> Floats:
        return self.map(np.ravel)._panels().draw(count, rng)

    def landmarks(self) -> Floats:
        """Values around the mass, along a new last axis, to start an integration from. They only save time."""
        return np.empty((*self.parameters[0].shape, 0))

    def curves(self) -> Curves | None:
        """For laws along one axis, a closed form in which to compare them. It only saves time."""
        return None

    def flattened(self, *others: Floats) -> tuple[tuple[int, ...], Self, list[Floats]]:
        """The shape that the law and `others` broadcast to, and each of them at that size in one dimension."""
        shape = np.broadcast_shapes(self.parameters[0].shape, *map(np.shape, others))
        law = self.map(lambda value: np.broadcast_to(value, shape).ravel())
        return shape, law, [np.broadcast_to(floats(other), shape).ravel() for other in others]

    def _panels(self) -> Panels:
        density = Integrand(
            Measure(Scale(*self.support)), lambda x, rows: self.take(rows).log_kernel(x), self.landmarks()
        )
        return Panels(density)

    @quietly
    def _integrated(self, figure: Callable[..., Floats], *arguments: Floats) -> Floats:
        shape, law, flat = self.flattened(*arguments)
        proper = np.flatnonzero(law.proper)
        values = np.full(shape, np.nan)
        for part in blocks(len(proper), INTEGRATED_AT_ONCE):
            rows = proper[part]
            values.flat[rows] = figure(law.take(rows)._panels(), *(argument[rows] for argument in flat))
        return values


@dataclass
class TabledLaw(ScalarLaw):
    """A law whose usual quantiles come from tables, and the others from a solver."""

    @abstractmethod
    def _tabled(self, probabilities: tuple[float, ...]) -> Floats: ...

    @abstractmethod
    def _solved(self, p: Floats) -> Floats: ...

    @quietly
    def quantile(self, p: Floats) -> Floats:
        shape, law, (p,) = self.flattened(p)
        values = np.select([~law.proper, p == 0, p == 1], [np.nan, *self.support], np.nan)
        rows = law.proper & (p > 0) & (p < 1)
        values[rows] = law.take(rows)._solved(p[rows])
        return values.reshape(shape)

    @quietly
    def quantiles(self, probabilities: tuple[float, ...]) -> Floats:
        shape, law, _ = self.flattened()
        values = np.where(law.proper, law._tabled(probabilities), np.nan)
        for row, p in zip(values, probabilities, strict=True):
            missed = np.flatnonzero(np.isnan(row) & law.proper)
            if len(missed):  # small shapes repeat, so each distinct law is solved once
                first, second = law.take(missed).parameters
                _, distinct, back = np.unique(first + 1j * second, return_index=True, return_inverse=True)
                row[missed] = law.take(missed[distinct]).quantile(floats(p))[back]
        return values.reshape(len(probabilities), *shape)


def with_ends(law: Law, x: Floats, inside: Floats) -> Floats:
    """A log density whose accurate form, `inside`, breaks down only at the ends of the range."""
    broken = ~np.isfinite(inside)
    return np.where(broken, Law.log_density(law, x), inside) if broken.any() else inside
