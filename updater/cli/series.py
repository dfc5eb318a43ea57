from typing import Any

import click

from updater.cli.options import by_option, connected, json_option, print_json, span_options, where_option
from updater_client import Client


@click.command("series")
@click.argument("stream")
@click.argument("step")
@span_options
@by_option
@where_option
@json_option
@connected
def command(client: Client, stream: str, step: str, as_json: bool, **picks: Any) -> None:
    """Show STREAM for each STEP of time, from that step's events alone.

    \b
    updater series errors 5m --since 2h --by service
    updater series errors 1d --where route=/search
    """
    rows = client.series(stream, step, **picks)
    if as_json:
        print_json(rows)
        return
    from updater.cli.tables import console, series_view

    console().print(series_view(stream, rows))
