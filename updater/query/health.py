"""What the daemon's `status` says of its health, in words for the commands and the dashboard."""

from collections.abc import Iterator
from typing import Any


def input_figures(health: dict[str, Any]) -> str:
    """An input's own counts."""
    return ", ".join(f"{name.replace('_', ' ')} {it:,}" for name, it in health.items() if type(it) is int)


def troubles(status: dict[str, Any]) -> Iterator[str]:
    if status["write_error"]:
        yield f"cannot write the state: {status['write_error']}"
    if status["reload"]["error"]:
        yield f"the last reload was refused: {status['reload']['error']}"
    for name, error in status["failed"].items():
        yield f"{name} has failed with {error}; reset an experiment, or reload for an alert"
    for name, health in status["inputs"].items():
        if health["error"]:
            yield f"the input {name} is failing: {health['error']}"
    for it in status["subscriptions"]:
        if not it["connected"]:
            yield f"the publisher at {it['address']} cannot be reached; what it sends meanwhile is lost"
    for it in status["alertmanagers"]:
        if it["error"]:
            yield f"the Alertmanager at {it['address']} is failing ({it['error']}); firing: {it['firing']:,}"
    hooks = status["webhooks"]
    for name, error in hooks["errors"].items():
        yield f"the webhook of {name} is failing ({error}); waiting: {hooks['waiting']:,}"
    if hooks["dropped"]:
        yield f"{hooks['dropped']:,} notices never reached their webhook"
    if status["refused_connections"]:
        yield f"{status['refused_connections']:,} connections were refused, for their key or for lack of room"
    memory = status["memory"]
    if memory["room"] < memory["shares"]["state"] // 100:
        yield "max_memory has next to no room left for new keys and users; raise it, or set expire"
    if memory["hung_up"]:
        yield f"{memory['hung_up']:,} connections were hung up on, for what they sent or left unread"
    if status["retired"]:
        yield f"stored but not in the config: {', '.join(status['retired'])}"
