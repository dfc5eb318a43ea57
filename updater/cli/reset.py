import sys
from typing import Any

import click

from updater.cli.options import connected, json_option, print_json, where_option
from updater_client import Client, RequestError
from updater_client.errors import unknown


@click.command("reset")
@click.argument("name")
@where_option
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
@connected
def command(client: Client, name: str, where: dict[str, list[str]] | None, yes: bool, as_json: bool) -> None:
    """Empty the experiment NAME, or the stream NAME with all experiments that read it, or with --where some keys."""
    what = _what_goes(client, name, where)
    try:
        is_sure = yes or click.confirm(f"Delete {what}?", err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        raise click.UsageError("there is nobody to ask; pass --yes") from None
    if not is_sure:
        raise click.ClickException("nothing was deleted")
    reply = client.reset(name, where)
    if as_json:
        print_json(reply)
    else:
        click.echo(f"deleted {what}")


def _what_goes(client: Client, name: str, where: dict[str, list[str]] | None) -> str:
    status = client.status()
    if where or name in status["streams"]:
        keys = next(client.pages(name, where=where, limit=0))["matched"]
        tests = client.request({"op": "describe"})["experiments"]
        affected = [test for test, settings in tests.items() if name in _streams_of(settings) and not where]
        noun = "key" if keys == 1 else "keys"
        return ", and the experiment ".join([f"{keys:,} {noun} of {name}", *affected])
    if name not in status["experiments"] + status["retired"]:
        names = [*status["streams"], *status["experiments"], *status["retired"]]
        raise RequestError("not_found", unknown("stream or experiment", name, names))
    return f"all the data of {name}"


def _streams_of(experiment: dict[str, Any]) -> list[str]:
    return [experiment["stream"], *(metric["stream"] for metric in experiment["metrics"].values())]
