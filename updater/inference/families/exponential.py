from collections.abc import Iterator

from updater.arrays.types import Array, Floats
from updater.inference.families.base import Events, Family, Fault, Statistics, amount
from updater.inference.laws import Gamma
from updater.inference.numerics import ratio


class Exponential(Family):
    """Waiting times. The rate's Gamma(shape, rate) becomes Gamma(shape + waits, rate + time waited)."""

    name = "exponential"
    statistics = ("time", "waits")
    law = Gamma

    def features(self, events: Events) -> tuple[Array, float]:
        return events["value"], 1.0

    def update(self, prior: Gamma, stats: Statistics) -> Gamma:
        time, waits = stats.T
        return Gamma(prior.shape + waits, prior.rate + time)

    def named_priors(self) -> dict[str, Gamma]:
        return {"jeffreys": Gamma(0, 0)}

    def checks(self, events: Events) -> Iterator[Fault]:
        yield "negative", "a waiting time must not be negative", events["value"] < 0

    def mle(self, stats: Statistics) -> Floats:
        return ratio(*self.counts(stats))

    def worth(self, prior: Gamma) -> str:
        return f"{amount(prior.shape, 'wait')} that took {prior.rate:.6g} in all"

    def outcome_mean(self, point: Floats, n: float) -> Floats:
        return n / point

    def outcome_cdf(self, total: Floats, point: Floats, n: float) -> Floats:
        return Gamma(n, 1).cdf(total * point)
