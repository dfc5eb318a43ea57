"""A conjugate prior, whose posterior is a law of the same kind."""

from functools import cached_property
from typing import Any

import numpy as np

from updater.arrays.types import Floats, Generator
from updater.inference.families import Family, Statistics
from updater.inference.laws import Law, ScalarLaw
from updater.inference.numerics import floats
from updater.inference.priors.base import Belief, Prior


def weigh(family: Family, prior: Law, stats: Statistics) -> tuple[Law, Floats, Floats]:
    """The posterior, and the log evidence in two parts: one that tells priors apart, and one that they share.

    The evidence is a ratio of normalisers, but those are huge and cancel. Bayes' theorem gives the same ratio at any
    one point as likelihood times prior over posterior, and densities near their peak can be had to full accuracy.
    This is the identity of Chib (1995), "Marginal likelihood from the Gibbs output", JASA 90.
    """
    posterior = family.update(prior, stats)
    likelihood = family.likelihood(stats)
    point = posterior.centre()
    relative = likelihood.log_relative(point)
    own = relative + (prior.log_density(point) - posterior.log_density(point))
    return posterior, own, likelihood.log_kernel(point) - relative


def log_evidence(family: Family, prior: Law, stats: Statistics) -> Floats:
    _, own, shared = weigh(family, prior, stats)
    return np.where(prior.proper, own + shared, np.nan)


class Conjugate(Prior):
    """One distribution of the family's own kind."""

    is_conjugate = True

    def __init__(self, family: Family, law: Law) -> None:
        super().__init__(family)
        self.law = law

    def update(self, stats: Statistics) -> Belief:
        return ConjugateBelief(self, stats, self.family.update(self.law, stats))

    def describe(self) -> list[str]:
        if self.family.has_sketch:
            return ["no prior: the quantiles and the mean come from the values alone"]
        if not self.law.proper:
            return [f"{self.law}, which is improper: there are no estimates until there is data"]
        worth = self.family.worth(self.law)
        return [f"{self.law}, worth {worth}" if worth else str(self.law)]


class ConjugateBelief(Belief):
    """A conjugate prior's posterior, which is one distribution for each key."""

    law: Law

    def __init__(self, prior: Conjugate, stats: Statistics, law: Law) -> None:
        self.prior = prior
        self.stats = stats
        self.law = law
        self.support = law.support

    @cached_property
    def marginal(self) -> ScalarLaw:
        return self.law.marginal()

    def mode(self) -> Floats:
        return self.law.mode()

    def log_evidence(self) -> Floats:
        return log_evidence(self.prior.family, self.prior.law, self.stats)

    def quantiles(self, probabilities: tuple[float, ...]) -> Floats:
        return self.marginal.quantiles(probabilities)

    def log_density(self, x: Floats) -> Floats:
        return np.where(self.law.proper, self.marginal.log_density(x), np.nan)

    def as_priors(self) -> list[dict[str, Any] | None]:
        return [spec if proper else None for spec, proper in zip(self.law.to_specs(), self.law.proper, strict=True)]

    def draw(self, count: int, rng: Generator) -> Floats:
        return self.law.take(0).draw(count, rng)

    def log_chances(self, family: Family, stats: Statistics) -> Floats:
        return floats(log_evidence(family, self.law, stats))

    def share(self, category: int) -> Belief:
        return ConjugateBelief(self.prior, self.stats, self.marginal.take((..., category)))

    def components(self) -> tuple[Floats, Law]:
        return np.ones((1, len(self.stats))), self.law.take(None)
