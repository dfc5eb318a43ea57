"""Any prior density for a one-parameter family. The grid is placed afresh for each read, where the posterior lies."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from updater.arrays.types import Floats, Generator
from updater.inference.families import Family, Statistics
from updater.inference.integration import ORDER, Integrand, Measure
from updater.inference.laws import ScalarLaw
from updater.inference.numerics import floats
from updater.inference.panels import Panels
from updater.inference.priors.base import Belief, Prior
from updater.inference.specs import PriorError


def check_one_parameter(family: Family, kind: str) -> None:
    if not issubclass(family.law, ScalarLaw):
        raise PriorError(f"a {kind} prior needs a family with one parameter; for {family.name} use a mixture or points")


class Arbitrary(Prior):
    """A prior that is known only by its density."""

    def __init__(self, family: Family, measure: Measure, corners: Floats, description: str) -> None:
        super().__init__(family)
        self.measure = measure
        self.corners = corners
        self.description = description
        self.cost = (ORDER + len(measure.edges)) * 4 // family.width + 1

    def update(self, stats: Statistics) -> Belief:
        return GridBelief(self, stats)

    def describe(self) -> list[str]:
        return [self.description]


class GridBelief(Belief):
    """The posterior under such a prior, found by integration."""

    def __init__(self, prior: Arbitrary, stats: Statistics) -> None:
        self.prior = prior
        self.likelihood = prior.family.likelihood(stats).marginal()
        self.support = prior.measure.scale.low, prior.measure.scale.high
        self.corners = prior.corners

    @cached_property
    def marginal(self) -> Panels:
        law = self.likelihood
        return Panels(Integrand(self.prior.measure, lambda x, keys: law.take(keys).log_relative(x), law.landmarks()))

    def log_evidence(self) -> Floats:
        point = self.marginal.heaviest()
        constant = self.likelihood.log_kernel(point) - self.likelihood.log_relative(point)
        return floats(self.marginal.log_mass + constant)

    def as_priors(self) -> list[dict[str, Any] | None]:
        return [None] * len(self.likelihood.proper)

    def draw(self, count: int, rng: Generator) -> Floats:
        return self.marginal.draw(count, rng)

    def log_chances(self, family: Family, stats: Statistics) -> Floats:
        """This posterior becomes the prior for the further data."""
        old = self.prior.measure
        law = self.likelihood.take(0)
        log_mass = self.marginal.log_mass[0]
        low, high = floats(old.log_beyond) + law.log_relative(old.scale.inside) - log_mass
        measure = replace(
            old,
            log_density=lambda x: old.log_density(x) + law.log_relative(x) - log_mass,
            edges=np.r_[self.corners, self.quantiles((1e-6, 0.5, 1 - 1e-6))[:, 0]],
            log_beyond=(low, high),
        )
        evidence = Arbitrary(family, measure, self.corners, "").posterior(stats).figures(["log_evidence"], 0)
        return np.nan_to_num(evidence["log_evidence"], nan=-np.inf)
