from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from updater.arrays.types import Array, Floats, Ints
from updater.inference.families.base import Events, Family, Fault, Statistics, amount, count_checks
from updater.inference.laws import NormalGamma, StudentT
from updater.inference.numerics import floats

NO_VARIANCE = -1.0  # stands for a variance that was left out, which only a single value may do


class Normal(Family):
    """Measurements with unknown mean and variance. Summaries are of the mean.

    Sums of squares would cancel for values near 10^9, so rows hold the mean and the squares about it, and are merged
    rather than added. `residue` is what rounding took from the mean; without it, late events would stop moving it.
    The merge is that of Chan, Golub and LeVeque (1983), "Algorithms for computing the sample variance".

    An event may sum up `sample_size` values: `value` is their mean, and `sample_variance` has the divisor n - 1.
    """

    name = "normal"
    statistics = ("count", "mean", "residue", "squares")
    law = NormalGamma
    optional: ClassVar[tuple[str, ...]] = ("sample_size", "sample_variance")
    defaults: ClassVar[Mapping[str, float]] = {"sample_variance": NO_VARIANCE}

    def features(self, events: Events) -> tuple[Array | float, ...]:
        if "sample_size" not in events:
            return 1.0, events["value"], 0.0, 0.0
        size = floats(events["sample_size"])
        return size, events["value"], 0.0, (size - 1) * events.get("sample_variance", 0.0)

    def checks(self, events: Events) -> Iterator[Fault]:
        if not events.keys() & self.optional:
            return
        size = events.get("sample_size", np.ones(len(events["value"])))
        variance = events.get("sample_variance", NO_VARIANCE)
        yield from count_checks("sample_size", size)
        yield "no_sample", "sample_size must be at least 1", size == 0
        yield "no_variance", "a sample_size above 1 needs a sample_variance of 0 or more", (size > 1) & (variance < 0)
        yield "no_sample", "a sample_variance needs a sample_size above 1", (size == 1) & (variance > 0)

    def update(self, prior: NormalGamma, stats: Statistics) -> NormalGamma:
        count, mean, residue, squares = stats.T
        strength = prior.strength + count
        pull = _share(count, strength)
        gap = mean - prior.mean + residue
        centre = np.where(pull > 0.5, mean - _share(prior.strength, strength) * gap, prior.mean + pull * gap)
        rate = prior.rate + (squares + prior.strength * pull * gap * gap) / 2
        return NormalGamma(centre, strength, prior.shape + count / 2, rate)

    def named_priors(self) -> dict[str, NormalGamma]:
        return {"jeffreys": NormalGamma(0, 0, -0.5, 0)}  # flat in the mean and in log sd, which gives the t interval

    def fold(self, events: Events, group: Ints, groups: int, weight: Floats | None = None) -> Statistics:
        count, mean, residue, squares = self.features(events)
        weight = np.ones(len(group)) if weight is None else weight
        return self._pooled((count * weight, mean, residue, squares * weight), group, groups)

    def pool(self, stats: Statistics, group: Ints, groups: int) -> Statistics:
        return self._pooled(stats.T, group, groups)

    def _pooled(self, columns: Iterable[Any], group: Ints, groups: int) -> Statistics:
        count, mean, residue, squares = columns
        total = np.bincount(group, count, groups)
        share = count / np.where(total > 0, total, 1)[group]
        rough = np.bincount(group, share * mean, groups)
        gap = mean - rough[group] + residue
        correction = np.bincount(group, share * gap, groups)
        spread = np.bincount(group, squares + count * (gap - correction[group]) ** 2, groups)
        centre = rough + correction
        # Equal values must leave no spread at all, or rounding would pass for a tiny variance.
        spread = np.where(spread > total * (1e-20 * centre) ** 2, spread, 0)
        return floats(np.stack([total, centre, rough - centre + correction, spread], axis=1))

    def merge(self, a: Statistics, b: Statistics) -> Statistics:
        return self.pool(np.concatenate([a, b]), np.tile(np.arange(len(a)), 2), len(a))

    def scale(self, stats: Statistics, factor: Floats | float) -> Statistics:
        count, mean, residue, squares = stats.T
        return np.column_stack([count * factor, mean, residue, squares * factor])

    def counts(self, stats: Statistics) -> tuple[Floats, Floats]:
        count, mean, *_ = stats.T
        return count, count * mean

    def mle(self, stats: Statistics) -> Floats:
        count, mean, *_ = stats.T
        return np.where(count > 0, mean, np.nan)

    def worth(self, prior: NormalGamma) -> str:
        sd = np.sqrt(prior.rate / prior.shape)
        return f"{amount(prior.strength, 'value')} for the mean, and {2 * prior.shape:.6g} for an sd of {sd:.6g}"

    def outcome_mean(self, point: Floats, n: float) -> Floats:
        return n * point[..., 0]

    def outcome_cdf(self, total: Floats, point: Floats, n: float) -> Floats:
        return StudentT(np.inf, n * point[..., 0], np.sqrt(n / point[..., 1])).cdf(total)

    def predictive(self, law: NormalGamma, n: float) -> StudentT:
        return StudentT(2 * law.shape, n * law.mean, np.sqrt(law.rate / law.shape * n * (1 + n / law.strength)))


def _share(part: Array, whole: Array) -> Floats:
    return floats(part / np.where(whole > 0, whole, 1))
