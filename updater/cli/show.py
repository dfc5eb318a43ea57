import gc
import time
from collections.abc import Callable
from typing import Any

import click

from updater.cli.options import (
    SHOWN,
    by_option,
    category_option,
    connected,
    json_option,
    print_json,
    span_options,
    where_option,
)
from updater_client import Client, RequestError, Unreachable
from updater_client.errors import unknown
from updater_client.verbs import as_rows

WATCH_S = 0.5


@click.command("show")
@click.argument("name", required=False)
@by_option
@where_option
@span_options
@click.option("--sort", metavar="FIELD", help="A field or a label; with a leading - the greatest come first.")
@click.option("--limit", type=click.IntRange(min=0), help=f"At most this many rows; a table has {SHOWN} by default.")
@category_option
@click.option("--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@json_option
@connected
def command(client: Client, name: str | None, watch: bool, as_json: bool, **picks: Any) -> None:
    """Show the stream, experiment or alert NAME, or everything."""
    if name is None and any(picks[pick] is not None for pick in ("by", "where")):
        raise click.UsageError("--by and --where need the name of a stream")
    if picks["limit"] is None and not as_json:
        picks["limit"] = SHOWN

    nothing = "there is nothing in that time" if picks["since"] or picks["until"] else f"{name} is not firing"

    def look() -> Any:
        found, matched = _fetch(client, name, picks)
        if not as_json:
            from updater.cli.tables import overview

            return overview(found, picks["limit"], matched) if any(found.values()) else nothing
        return found if name is None else (found["streams"] | found["experiments"]).get(name, found["alerts"])

    if as_json:
        _follow(look, print_json, watch)
        return
    from rich.live import Live

    from updater.cli.tables import console

    screen = console()
    if watch and screen.is_terminal:
        with Live(console=screen, auto_refresh=False) as live:
            _follow(look, lambda view: live.update(view, refresh=True), watch)
    else:
        _follow(look, screen.print, watch)


def _follow(look: Callable[[], Any], show: Callable[[Any], None], watch: bool) -> None:
    gc.disable()  # There may be millions of rows.
    show(last := look())
    gc.enable()
    while watch:
        try:
            time.sleep(WATCH_S)
            if (view := look()) != last:
                show(last := view)
        except Unreachable as error:
            click.echo(f"still trying: {error}", err=True)
        except KeyboardInterrupt:
            return


def _fetch(client: Client, name: str | None, picks: dict[str, Any]) -> tuple[dict[str, Any], dict[str, int]]:
    status = client.status()
    names = [*status["streams"], *status["experiments"], *status["alerts"]]
    if name not in (None, *names):
        raise RequestError("not_found", unknown("stream, experiment or alert", name, names))
    found: dict[str, Any] = {"streams": {}, "experiments": {}, "alerts": []}
    matched: dict[str, Any] = {}
    is_past = picks["since"] is not None or picks["until"] is not None
    for stream in (stream for stream in status["streams"] if name in (None, stream)):
        if is_past and name is None and not status["streams"][stream]["history"]:
            continue
        found["streams"][stream] = []
        for page in client.pages(stream, **picks):
            matched.setdefault(stream, page.get("matched"))
            found["streams"][stream] += as_rows(page)
    if is_past and name in status["experiments"]:
        raise click.UsageError("an experiment's result is of its whole life; --since and --until suit its stream")
    for test in (test for test in status["experiments"] if name in (None, test) and not is_past):
        where = picks["where"] or {}
        results = client.experiment(test)
        found["experiments"][test] = [it for it in results if all(it["labels"].get(k) in where[k] for k in where)]
    if name is None or name in status["alerts"]:
        found["alerts"] = [
            alert for alert in client.alerts(picks["since"], picks["until"]) if name in (None, alert["alert"])
        ]
    return found, matched
