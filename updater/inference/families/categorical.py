from collections.abc import Iterator, Sequence

import numpy as np

from updater.arrays.types import Array, Floats, Ints
from updater.inference.families.base import Events, Family, Fault, Statistics, amount, count_checks
from updater.inference.laws import Dirichlet
from updater.inference.numerics import floats


class Categorical(Family):
    """One of several categories, given by its index. Dirichlet(alpha) becomes Dirichlet(alpha + counts)."""

    name = "categorical"
    law = Dirichlet
    optional = ("count",)
    takes_categories = counts_events = bounded = True

    def __init__(self, categories: Sequence[str] = ()) -> None:
        if len(categories) < 2:
            raise ValueError("a categorical stream needs at least two categories")
        super().__init__(categories)
        self.statistics = self.categories

    def features(self, events: Events) -> list[Array]:
        return [(events["value"] == index) * events.get("count", 1.0) for index in range(self.width)]

    def fold(self, events: Events, group: Ints, groups: int, weight: Floats | None = None) -> Statistics:
        """The sums of the features, in one pass however many categories there are."""
        count = events.get("count")
        if count is not None:
            weight = floats(count) if weight is None else count * weight
        cell = np.multiply(group, self.width, dtype=np.intp) + events["value"].astype(np.intp, copy=False)
        return floats(np.bincount(cell, weight, groups * self.width)).reshape(groups, self.width)

    def update(self, prior: Dirichlet, stats: Statistics) -> Dirichlet:
        return Dirichlet(prior.alpha + stats)

    def named_priors(self) -> dict[str, Dirichlet]:
        return {"uniform": Dirichlet(np.ones(self.width)), "jeffreys": Dirichlet(np.full(self.width, 0.5))}

    def checks(self, events: Events) -> Iterator[Fault]:
        if "count" in events:
            yield from count_checks("count", events["count"], whole=False)

    def counts(self, stats: Statistics) -> tuple[Floats, Floats]:
        return stats.sum(axis=1), stats

    def worth(self, prior: Dirichlet) -> str:
        if prior.alpha.min() < 1:
            return amount(prior.alpha.sum(), "observation")
        return f"a uniform prior after {amount(prior.alpha.sum() - self.width, 'observation')}"
