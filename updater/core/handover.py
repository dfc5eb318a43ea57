"""Keeps receivers truthfully informed when the config changes under an alert that is firing."""

from typing import Any

from updater.core.compatible import changed_identity, misreadings
from updater.core.jobs import finish
from updater.core.monitor import Monitor
from updater.core.notices import UNKNOWN_RECEIVER
from updater.core.records import Announce, AnyRecord, Decision, Declare
from updater.core.state import State


def with_notices(declare: Declare, state: State) -> list[AnyRecord]:
    """The records of a change of config: notices under the old settings, the change, and notices under the new."""
    before: list[AnyRecord] = []
    after: list[AnyRecord] = []
    now = declare.time
    declared = {config.name: config for config in declare.alerts}
    streams = {config.name: config for config in declare.streams}
    for (kind, name), alert in state.monitors.items():
        if kind != "alert":
            continue
        firing = finish(alert.results(now))
        config = declared.get(name)
        if (
            config is None
            or alert.failure
            or changed_identity(alert, config)
            or any(misreadings(alert.stream.config, streams[config.stream]))
        ):
            ended = [_removed(alert, it, now, "is no longer watched: the alert was taken out") for it in firing]
            before += [Decision(time=now, kind=kind, name=name, data={}, notice=notice) for notice in ended]
        elif alert.config.webhook and not config.webhook:
            ended = [_removed(alert, it, now, "is no longer reported here: the webhook was removed") for it in firing]
            before += [Announce(time=now, name=name, notice=notice) for notice in ended]
        elif config.webhook != alert.config.webhook and alert.config.webhook != UNKNOWN_RECEIVER:
            after += [Announce(time=now, name=name, notice=notice) for notice in firing]
    return [*before, declare, *after]


def _removed(alert: Monitor[Any], firing: dict[str, Any], now: float, saying: str) -> dict[str, Any]:
    from updater.core.alerts import wording

    notice = {name: value for name, value in firing.items() if name in ("alert", "stream", "labels", "category")}
    notice |= {"state": "resolved", "time": max(now, firing["time"]), "cause": "removed"}
    return notice | {"text": wording.sentence(notice, alert.stream.family, saying)}
