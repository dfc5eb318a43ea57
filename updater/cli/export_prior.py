import json
from typing import Any

import click

from updater.cli.options import connected, json_option, print_json, span_options, where_option
from updater_client import Client


@click.command("export-prior")
@click.argument("stream")
@where_option
@span_options
@json_option
@connected
def command(client: Client, stream: str, as_json: bool, **picks: Any) -> None:
    """Print a posterior of STREAM as a line for the config. The keys that --where picks are pooled."""
    print_prior(client.export_prior(stream, **picks), as_json)
    if not next(client.pages(stream, limit=0, **picks))["matched"]:
        click.echo("note: no key matches, so this is the prior itself", err=True)


def print_prior(prior: Any, as_json: bool) -> None:
    if as_json:
        print_json(prior)
    else:
        click.echo(f"prior = {_toml(prior)}")


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
