from typing import Any

import click

from updater.cli.learned import learned_lines
from updater.cli.options import connected, json_option, print_json
from updater.clock import moment_text
from updater.memory import size_text
from updater.query.health import input_figures, troubles
from updater_client import Client

LISTED_PARTS = 8


@click.command("status")
@json_option
@connected
def command(client: Client, as_json: bool) -> None:
    """Show what has been accepted and rejected, and how the daemon is."""
    status = client.status()
    if as_json:
        print_json(status)
        return
    from updater.cli.tables import console, figure, safe, table

    screen = console()
    streams = status["streams"]
    screen.print(safe(f"{'ready' if status['ready'] else 'NOT READY'}, running since {moment_text(status['started'])}"))
    for trouble in troubles(status):
        screen.print(safe(trouble, "red"))
    tables = {
        (("stream", "family"), ("keys", "accepted", "rejected", "ignored")): [
            [
                name,
                it["family"],
                *map(figure, (it["keys"], it["accepted"], sum(it["rejected"].values()), it["ignored"])),
            ]
            for name, it in streams.items()
        ],
        (("rejected in", "reason", "latest"), ("events",)): [
            [name, reason, it["examples"][reason], figure(count)]
            for name, it in (*streams.items(), ("no stream", status))
            for reason, count in it["rejected"].items()
        ],
        (("stream", "note"), ("count",)): [
            [name, note, figure(count)] for name, it in streams.items() for note, count in it["notes"].items() if count
        ],
        (("stream", "learned prior"), ()): [
            [name, line] for name, it in streams.items() if "prior" in it for line in learned_lines(it["prior"])
        ],
        (("input", "kind", "health", "figures"), ()): [
            [name, it["kind"], "FAILING" if it["error"] else "ok", input_figures(it)]
            for name, it in status["inputs"].items()
        ],
        (("subscribed to", "health", "latest topic that no stream takes"), ()): [
            [it["address"], "ok" if it["connected"] else "UNREACHABLE", it["unused_topic"] or ""]
            for it in status["subscriptions"]
        ],
        (("alertmanager", "last reached"), ("firing", "omitted")): [
            [it["address"], moment_text(it["reached"]), figure(it["firing"]), figure(it["omitted"])]
            for it in status["alertmanagers"]
            if it["reached"]
        ],
        (("memory",), ("size",)): _memory(status["memory"]),
        (("publisher",), ("last number", "missed", "gaps", "restarts")): [
            [name, *map(figure, it.values())] for name, it in status["publishers"].items()
        ],
        (("worker", "address"), ("lag, s",)): [
            [it["name"], it["address"], figure(round(it["lag"], 3))] for it in status.get("workers", ())
        ],
    }
    for (names, numbers), rows in tables.items():
        if rows:
            screen.print("", table(names, numbers, rows))


def _memory(memory: dict[str, Any]) -> list[list[str]]:
    """The largest parts; `--json` has them all."""
    rows = [(f"{it['kind']} {it['name']}".strip(), it["bytes"]) for it in memory["parts"][:LISTED_PARTS]]
    rows += [
        ("unread replies and snapshots", memory["unread"]),
        (f"the whole process, of {size_text(memory['limit'])}", memory["resident"]),
        ("room for new keys and users", memory["room"]),
    ]
    return [[name, size_text(size)] for name, size in rows]
