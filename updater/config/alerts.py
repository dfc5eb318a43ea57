"""Settings of an alert that are each well formed but make no sense together."""

from collections.abc import Iterator

from updater.config import experiments
from updater.config.settings import AlertConfig, StreamConfig
from updater.inference.families import Family

KINDS = "give just one thing to watch for: either a threshold (above or below), change, spike, absent or objective"
LEAST_OBJECTIVE = 0.9  # Under a much lower one, not even a total outage would count as a burn.
SHORTEST_PERIOD_S = 3600.0


def faults(alert: AlertConfig, stream: StreamConfig, family: Family) -> Iterator[str]:
    kinds = alert.kinds
    needs_category = kinds in (["threshold"], ["spike"]) or isinstance(alert.change, str)
    yield from experiments.picks(stream, [*(alert.by or ()), *alert.where], alert.category, needed=needs_category)
    if stream.cumulative == "latest":
        yield 'an alert follows events over time, and with cumulative = "latest" there are only totals; use true'
    if len(kinds) != 1:
        yield KINDS
    if alert.half_life and alert.window:
        yield "choose half_life or window, not both"
    if alert.period and alert.objective is None:
        yield "period is that of an error budget, so it needs objective"
    if kinds in (["spike"], ["absent"], ["budget"]) and (alert.half_life or alert.window):
        yield "window and half_life are the memory of a threshold; this kind of alert has its own"
    if alert.change and not family.counts_events:
        yield "change needs a bernoulli, poisson or categorical stream"
    if alert.quantile and not (family.has_sketch and kinds == ["threshold"]):
        yield "quantile needs a histogram stream, and a threshold in above or below"
    match kinds:
        case ["threshold"]:
            yield from _threshold(alert, stream, family)
        case ["spike"]:
            yield from _spike(alert, family)
        case ["absent"]:
            yield from _absent(alert, stream)
        case ["budget"]:
            yield from _budget(alert, family)


def _threshold(alert: AlertConfig, stream: StreamConfig, family: Family) -> Iterator[str]:
    thresholds = [bound for bound in (alert.above, alert.below) if bound is not None]
    if not (alert.half_life or alert.window or stream.half_life or stream.window):
        yield 'window or half_life is missing, such as "5m": without forgetting, old data would hide an outage'
    if family.counts_events and any(bound <= 0 or (family.bounded and bound >= 1) for bound in thresholds):
        yield "a threshold is " + ("a share between 0 and 1: write 2% as 0.02" if family.bounded else "above 0")
    if family.has_sketch and not alert.quantile:
        yield "quantile is missing: say which one the threshold is for, such as quantile = 0.99"
    if family.has_sketch and (min(thresholds) < 0 or alert.below == 0):
        yield "no value is below 0, so this alert would fire always or never; raise the threshold"
    if alert.quantile and len(thresholds) > 1:
        yield "a quantile takes above or below, not both; declare an alert for each"
    elif alert.above is not None and alert.below is not None and alert.below >= alert.above:
        yield "below must be less than above, or the alert would always fire"


def _spike(alert: AlertConfig, family: Family) -> Iterator[str]:
    if not family.counts_events and family.name != "normal":
        yield "spike needs a bernoulli, poisson, categorical or normal stream"
    if alert.hold:
        yield "a spike is a single step, so `for` does not apply; to pass over short ones, make step longer"


def _absent(alert: AlertConfig, stream: StreamConfig) -> Iterator[str]:
    assert alert.absent
    if alert.category is not None:
        yield "absent is about all of a group's events, so category does not apply"
    if stream.expire and stream.expire <= alert.absent + alert.hold:
        yield "the stream's expire must be longer than absent, or a silent key would be gone before it is missed"


def _budget(alert: AlertConfig, family: Family) -> Iterator[str]:
    assert alert.objective is not None
    if family.name != "bernoulli":
        yield "objective needs a bernoulli stream that counts failures"
    if not LEAST_OBJECTIVE <= alert.objective < 1:
        yield f"objective is the share that should succeed, from {LEAST_OBJECTIVE} to under 1: write 99.9% as 0.999"
    if alert.period_s < SHORTEST_PERIOD_S:
        yield 'period is the time that the budget must last, such as "30d", and at least "1h"'
