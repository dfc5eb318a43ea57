from collections.abc import Iterator

import numpy as np

from updater import limits
from updater.arrays.types import Array, Floats
from updater.inference.families.base import Events, Family, Fault, Statistics, amount, count_checks
from updater.inference.laws import Gamma
from updater.inference.numerics import floats, quietly, ratio

SMALLEST_EXPOSURE = np.float64(1 / limits.LARGEST_VALUE)


class Poisson(Family):
    """Events in an exposure. Gamma(shape, rate) becomes Gamma(shape + events, rate + exposure)."""

    name = "poisson"
    statistics = ("events", "exposure", "squares", "records")  # the last two only measure dispersion
    law = Gamma
    optional = ("exposure",)
    counts_events = whole_outcomes = True

    def features(self, events: Events) -> tuple[Array | float, ...]:
        count = floats(events["value"])
        if "exposure" not in events:
            return count, 1.0, count * count, 1.0
        exposure = events["exposure"]
        return count, exposure, count * count / np.maximum(exposure, SMALLEST_EXPOSURE), exposure > 0

    def update(self, prior: Gamma, stats: Statistics) -> Gamma:
        exposure, events = self.counts(stats)
        return Gamma(prior.shape + events, prior.rate + exposure)

    def observations(self, stats: Statistics) -> Floats:
        """Exposure is in any unit, so a row holds something if either it or its records come to one."""
        _, exposure, _, records = stats.T
        return np.maximum(exposure, records)

    def named_priors(self) -> dict[str, Gamma]:
        return {"jeffreys": Gamma(0.5, 0)}

    def checks(self, events: Events) -> Iterator[Fault]:
        yield from count_checks("value", events["value"])
        if "exposure" in events:
            exposure = events["exposure"]
            yield "negative", "exposure must not be negative", exposure < 0
            is_none = (exposure >= 0) & (exposure < SMALLEST_EXPOSURE)
            yield "no_exposure", "events need an exposure above zero", is_none & (events["value"] > 0)

    @quietly
    def extras(self, stats: Statistics) -> dict[str, Floats]:
        """Pearson's statistic over its degrees of freedom: variance over mean, when exposures are equal."""
        events, exposure, squares, records = stats.T
        pearson = np.maximum(squares * (exposure / events) - events, 0)
        return {"dispersion": np.where(records > 1, ratio(pearson, records - 1), np.nan)}

    def worth(self, prior: Gamma) -> str:
        return f"{amount(prior.shape, 'event')} in an exposure of {prior.rate:.6g}"

    def outcome_mean(self, point: Floats, n: float) -> Floats:
        return n * point

    def outcome_cdf(self, total: Floats, point: Floats, n: float) -> Floats:
        return Gamma(total + 1, n).sf(point)

    def log_ways(self, total: Floats, n: float) -> Floats:
        return floats(-np.log(n) - Gamma(total + 1, n).log_normaliser())
