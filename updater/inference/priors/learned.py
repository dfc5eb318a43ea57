"""Priors that a stream learns from its own keys: one for each cohort, which is the keys that share `learned_by`.

Keys that look alike give a very strong fit, which would hide the one that breaks. So each fit is mixed with a weak
component, which takes over for a key whose data contradicts the rest. This is the robust prior of Schmidli and others
(2014), "Robust meta-analytic-predictive priors in clinical trials with historical control information", Biometrics 70.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.types import Flags, Floats, Ints
from updater.inference import specs
from updater.inference.families import Family, Statistics
from updater.inference.laws import Gamma, Law
from updater.inference.numerics import floats
from updater.inference.priors.base import Belief, Posterior, Prior
from updater.inference.priors.mixture import Mixture
from updater.inference.priors.summed import KEYS
from updater.inference.specs import PriorError

FAMILIES = ("bernoulli", "poisson", "categorical")
WEIGHTS = np.array([0.95, 0.05])  # of the fitted component and the weak one
BROKEN = 0.9  # the weak component's weight at which a key is clearly unlike the rest
FEWEST_KEYS = 20  # With fewer, the fit's own error would make intervals too narrow.


def learned_by(spec: object) -> tuple[str, ...] | None:
    """The labels for each value of which a prior is learned, or None if `spec` is another kind of prior."""
    if spec == "learned":
        return ()
    if not isinstance(spec, Mapping) or "learned_by" not in spec:
        return None
    specs.check_alone(spec, "learned_by")
    labels = spec["learned_by"]
    if not isinstance(labels, list | tuple) or not all(isinstance(label, str) for label in labels):
        raise PriorError(f'learned_by must be a list of labels, such as ["service"], not {labels!r}')
    return tuple(dict.fromkeys(labels))


def check_family(family: Family) -> None:
    if family.name not in FAMILIES:
        raise PriorError(f"only a bernoulli, poisson or categorical stream can learn its prior, not {family.name}")
    if len(family.categories) > limits.LEARNED_CATEGORIES:
        raise PriorError(
            f"a prior can be learned for at most {limits.LEARNED_CATEGORIES} categories; use `updater fit-prior`"
        )


class Fitted(Prior):
    """The learned mixtures, whose `laws` are (2, cohorts). Each row of statistics has its cohort in a last column.

    With `sums`, a row is the sum of the rates of several keys. It gets one key's prior times their number, as if they
    moved together. Taken as independent they would give too narrow an interval, since they share the fit's error.
    """

    cost = len(WEIGHTS)

    def __init__(self, family: Family, laws: Law, sums: bool) -> None:
        super().__init__(family)
        self.laws = laws
        self._sums = sums

    def mixture(self, cohorts: Ints, stats: Statistics) -> Mixture:
        """The priors of these rows."""
        laws = self.laws.take((slice(None), cohorts))
        if self._sums and isinstance(laws, Gamma):
            laws = Gamma(laws.shape, laws.rate / np.maximum(stats[:, KEYS], 1))
        return Mixture(self.family, WEIGHTS, laws)

    def update(self, stats: Statistics) -> Belief:
        return self.mixture(stats[:, -1].astype(np.intp), stats[:, :-1]).update(stats[:, :-1])


class ByRow(Prior):
    """A prior for each row: that of its cohort in `fitted`, or the default for -1. One cohort may stand for all."""

    cost = Fitted.cost

    def __init__(self, default: Prior, fitted: Fitted, cohorts: Ints) -> None:
        super().__init__(default.family)
        self.default = default
        self.fitted = fitted
        self.cohorts = cohorts

    def for_suspects(self, picked: Flags, stats: Statistics) -> Prior:
        """A key that has clearly left the rest gets the default, so that they cannot delay its page."""
        stats = stats[picked]
        cohorts = self.cohorts[picked]
        components = self.fitted.mixture(cohorts, stats).posterior(stats).belief.components()
        assert components
        (_, of_weak), _ = components
        return ByRow(self.default, self.fitted, np.where(of_weak < BROKEN, cohorts, -1))

    def posterior(self, stats: Statistics) -> Posterior:
        stats = floats(stats)
        cohorts = np.broadcast_to(self.cohorts, len(stats))
        if (cohorts < 0).all():
            return self.default.posterior(stats)
        if len(stats) == 1:
            return self.fitted.mixture(cohorts, stats).posterior(stats)
        learned = np.flatnonzero(cohorts >= 0)
        others = np.flatnonzero(cohorts < 0)
        parts: list[tuple[Ints, Posterior]]
        parts = [(learned, self.fitted.posterior(np.column_stack([stats[learned], cohorts[learned]])))]
        if len(others):
            parts.append((others, self.default.posterior(stats[others])))
        return Joined(self, stats, parts)

    def update(self, stats: Statistics) -> Belief:
        raise NotImplementedError("rows under different kinds of prior have no one belief")


class Joined(Posterior):
    """The posteriors of several rows, put together from parts that each hold some of them."""

    def __init__(
        self, prior: Prior, stats: Statistics, parts: list[tuple[Ints, Posterior]], category: int | None = None
    ) -> None:
        super().__init__(prior, stats, category)
        self._parts = parts
        self._order = np.argsort(np.concatenate([rows for rows, _ in parts]))

    def share(self, category: int | None) -> Posterior:
        return Joined(self.prior, self.stats, [(rows, part.share(category)) for rows, part in self._parts], category)

    def figures(self, names: Sequence[str], level: float) -> dict[str, Floats]:
        found = [part.figures(names, level) for _, part in self._parts]
        return {name: np.concatenate([own[name] for own in found])[self._order] for name in found[0]}

    def as_priors(self) -> list[dict[str, Any] | None]:
        found = [spec for _, part in self._parts for spec in part.as_priors()]
        return [found[place] for place in self._order.tolist()]

    def _at(self, figure: Callable[[Belief, Floats], Floats], x: Floats | float) -> Floats:
        x = floats(x)
        found = [part._at(figure, x[rows] if x.ndim else x) for rows, part in self._parts]
        return np.concatenate(found)[self._order]
