from collections.abc import Iterator

import numpy as np

from updater.arrays.types import Array, Floats
from updater.inference.families.base import Events, Family, Fault, Statistics, amount, count_checks
from updater.inference.laws import Beta
from updater.inference.numerics import floats


class Bernoulli(Family):
    """Successes out of trials. Beta(a, b) becomes Beta(a + successes, b + failures)."""

    name = "bernoulli"
    statistics = ("successes", "trials")
    law = Beta
    optional = ("trials",)
    takes_booleans = counts_events = bounded = whole_outcomes = True

    def features(self, events: Events) -> tuple[Array, Array | float]:
        return events["value"], events.get("trials", 1.0)

    def update(self, prior: Beta, stats: Statistics) -> Beta:
        successes, trials = stats.T
        return Beta(prior.alpha + successes, prior.beta + np.maximum(trials - successes, 0.0))

    def named_priors(self) -> dict[str, Beta]:
        return {"uniform": Beta(1, 1), "jeffreys": Beta(0.5, 0.5)}

    def checks(self, events: Events) -> Iterator[Fault]:
        yield from count_checks("value", events["value"])
        if "trials" in events:
            yield from count_checks("trials", events["trials"])
        yield "above_trials", "value must not be above trials", events["value"] > events.get("trials", 1)

    def worth(self, prior: Beta) -> str:
        if min(prior.alpha, prior.beta) < 1:
            return amount(prior.alpha + prior.beta, "trial")
        return f"a uniform prior after {amount(prior.alpha - 1, 'success')} and {amount(prior.beta - 1, 'failure')}"

    def outcome_cdf(self, total: Floats, point: Floats, n: float) -> Floats:
        return np.where(total >= n, 1.0, Beta(total + 1, n - total).sf(point))

    def log_ways(self, total: Floats, n: float) -> Floats:
        return floats(-np.log1p(n) - Beta(total + 1, n - total + 1).log_normaliser())
