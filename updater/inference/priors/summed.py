"""The prior of a rate that is the sum of several keys' rates, as when keys of a stream with `per` are pooled.

The sum of k independent Gamma(a + yᵢ, b + t) is Gamma(k·a + Σyᵢ, b + t). So each key brings its own prior events, while
all share the prior exposure. A prior of another kind is first replaced by the Gamma of the same mean and variance.
"""

import numpy as np

from updater.inference.families import Statistics
from updater.inference.families.poisson import Poisson
from updater.inference.laws import Gamma
from updater.inference.numerics import floats, quietly
from updater.inference.priors.base import Belief, Posterior, Prior
from updater.inference.priors.conjugate import Conjugate

# The column of the statistics that counts the pooled keys. Elapsed time is not made of records, so it is free.
KEYS = Poisson.statistics.index("squares")


class Summed(Prior):
    """Stands in for the prior of one key. An improper one says nothing about any key, and so is used once."""

    def __init__(self, single: Prior) -> None:
        super().__init__(single.family)
        self._single = single
        self.cost = single.cost
        self.is_conjugate = single.is_conjugate
        self.can_fail = single.can_fail
        self._gamma = _matching_gamma(single)

    def posterior(self, stats: Statistics) -> Posterior:
        stats = floats(stats)
        if self._gamma is None or not (stats[:, KEYS] > 1).any():
            return self._single.posterior(stats)
        return Posterior(self, stats)

    def update(self, stats: Statistics) -> Belief:
        assert self._gamma is not None
        keys = np.maximum(stats[:, KEYS], 1)
        return Conjugate(self.family, Gamma(keys * self._gamma.shape, self._gamma.rate)).update(stats)


@quietly
def _matching_gamma(prior: Prior) -> Gamma | None:
    belief = prior.update(np.zeros((1, prior.family.width)))
    mean = float(belief.mean()[0])
    variance = float(belief.sd()[0]) ** 2
    return Gamma(mean * mean / variance, mean / variance) if 0 < variance < np.inf else None
