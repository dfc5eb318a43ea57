"""What there is, and how much has come in."""

from typing import Any

from msgspec import to_builtins

from updater.ingest.delta import Rejections
from updater.ingest.ids import ID
from updater.query.learned import learned_priors
from updater.state.counters import Counters
from updater.state.state import State
from updater.state.stream import Stream

WAITING = 'successes waiting for their trials (if each row is a whole total, set cumulative = "latest")'


def _rejections(rejected: Rejections) -> dict[str, Any]:
    return {
        "rejected": {reason: tally.count for reason, tally in rejected.items()},
        "examples": {reason: tally.example for reason, tally in rejected.items()},
    }


def _notes(stream: Stream) -> dict[str, int]:
    waiting = round(stream.increments.waiting()[1].sum()) if isinstance(stream.increments, Counters) else 0
    return dict(stream.notes) | ({WAITING: waiting} if waiting else {})


def status(state: State) -> dict[str, Any]:
    streams = {
        name: {
            "family": stream.config.family,
            "keys": stream.size,
            "history": state.past.status(name),
            "accepted": stream.accepted,
            "ignored": stream.ignored,
            **_rejections(stream.rejected),
            "notes": _notes(stream),
            **({} if stream.cohorts.by is None else {"prior": learned_priors(stream)}),
        }
        for name, stream in state.streams.items()
    }
    return {
        "streams": streams,
        **_rejections(state.rejected),
        "experiments": list(state.of_kind("experiment")),
        "alerts": list(state.of_kind("alert")),
        "failed": {f"{kind} {name}": it.failure for (kind, name), it in state.monitors.items() if it.failure},
        "retired": [*state.retired, *state.retired_experiments],
        "producers": len(state.senders.producers),
        "publishers": to_builtins(state.senders.publishers),
    }


def describe(state: State) -> dict[str, Any]:
    """The settings in force. They hold no secret: a webhook shows only as "set"."""
    described: dict[str, dict[str, Any]] = {"streams": {}, "experiments": {}, "alerts": {}}
    for name, plan in state.plans.items():
        described["streams"][name] = to_builtins(plan.config) | {
            "needs_time": plan.needs_time,
            "needs_ids": plan.needs_ids,
            "units": plan.units,
            "covariates": plan.covariates,
            "reads": [name for name in plan.sources(outside=False) if not name.startswith(ID)],
        }
    for (kind, name), monitor in state.monitors.items():
        described[f"{kind}s"][name] = to_builtins(monitor.config) | {"webhook": monitor.config.webhook and "set"}
    return described
