"""Keeps receivers truthfully informed when the config changes under an alert that is firing."""

from updater.jobs import finish
from updater.state.compatible import changed_identity, misreadings
from updater.state.notices import UNKNOWN_RECEIVER
from updater.state.records import Announce, AnyRecord, Decision, Declare
from updater.state.state import State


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
        config = declared.get(name)
        if (
            config is None
            or alert.failure
            or changed_identity(alert, config)
            or any(misreadings(alert.stream.config, streams[config.stream]))
        ):
            ended = alert.farewells(now, "is no longer watched: the alert was taken out")
            before += [Decision(time=now, kind=kind, name=name, data={}, notice=notice) for notice in ended]
        elif alert.config.webhook and not config.webhook:
            ended = alert.farewells(now, "is no longer reported here: the webhook was removed")
            before += [Announce(time=now, name=name, notice=notice) for notice in ended]
        elif config.webhook != alert.config.webhook and alert.config.webhook != UNKNOWN_RECEIVER:
            after += [Announce(time=now, name=name, notice=notice) for notice in finish(alert.results(now))]
    return [*before, declare, *after]
