"""Settings of an alert that are each well formed but make no sense together."""

from collections.abc import Iterator

from updater.config import experiments
from updater.config.settings import AlertConfig, StreamConfig
from updater.inference.families import Family


def faults(alert: AlertConfig, stream: StreamConfig, family: Family) -> Iterator[str]:
    thresholds = [bound for bound in (alert.above, alert.below) if bound is not None]
    yield from experiments.picks(stream, [*(alert.by or ()), *alert.where], alert.category, needed=bool(thresholds))
    if stream.cumulative == "latest":
        yield 'an alert follows events over time, and with cumulative = "latest" there are only totals; use true'
    if alert.change == bool(thresholds):
        yield "give either a threshold (above or below) or change = true"
    if alert.change and not family.counts_events:
        yield "change needs a bernoulli, poisson or categorical stream"
    if thresholds and not (alert.half_life or alert.window or stream.half_life or stream.window):
        yield 'window or half_life is missing, such as "5m": without forgetting, old data would hide an outage'
    if alert.half_life and alert.window:
        yield "choose half_life or window, not both"
    if family.counts_events and any(bound <= 0 or (family.bounded and bound >= 1) for bound in thresholds):
        yield "a threshold is " + ("a share between 0 and 1: write 2% as 0.02" if family.bounded else "above 0")
    if alert.above is not None and alert.below is not None and alert.below >= alert.above:
        yield "below must be less than above, or the alert would always fire"
