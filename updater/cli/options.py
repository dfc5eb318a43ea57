"""Options that several commands share."""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

import click

import updater_client
from updater import VERSION
from updater_client.protocol import DEFAULT_SERVE

Command = Callable[..., Any]
CONNECT_S = 2.0
SHOWN = 50  # rows in a table

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
category_option = click.option("--category", help="The category that is meant, in a categorical stream.")


def key_options(command: Command) -> Command:
    key = click.option("--key", envvar="UPDATER_KEY", metavar="FILE", help="Your .key file, if the daemon needs keys.")
    server = click.option("--server-key", envvar="UPDATER_SERVER_KEY", metavar="FILE", help="The daemon's .pub file.")
    return key(server(command))


def open_client(endpoint: str, key: str | None, server_key: str | None) -> updater_client.Client:
    try:
        return updater_client.Client(endpoint, connect_timeout=CONNECT_S, key=key, server_key=server_key)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def connected(command: Command) -> Command:
    """Adds the options that say where the daemon is, and passes a `client`. It connects when it is first used."""

    @click.option("--connect", envvar="UPDATER_CONNECT", default=DEFAULT_SERVE, show_default=True, metavar="ENDPOINT")
    @key_options
    @functools.wraps(command)
    def with_client(connect: str, key: str | None, server_key: str | None, **arguments: Any) -> Any:
        endpoint = connect if "://" in connect else f"tcp://{connect}"
        with open_client(endpoint, key, server_key) as client:
            try:
                return command(client=client, **arguments)
            except KeyError:  # An answer lacks a field, as in the middle of an upgrade.
                _check_version(client)
                raise

    return with_client


def _check_version(client: updater_client.Client) -> None:
    running = client.status().get("version", "0.1.0")  # which did not say
    if running != VERSION:
        raise click.ClickException(
            f"the daemon runs version {running} and this command is {VERSION}; restart the daemon on the new version"
        ) from None


def pairs(given: tuple[str, ...]) -> list[tuple[str, str]]:
    for pair in given:
        if "=" not in pair:
            raise click.UsageError(f"expected NAME=VALUE, got {pair!r}")
    return [(name, value) for name, _, value in (pair.partition("=") for pair in given)]


def _where(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, list[str]] | None:
    where: dict[str, list[str]] = {}
    for label, value in pairs(given):
        where.setdefault(label, []).append(value)
    return where or None


where_option = click.option(
    "--where", multiple=True, callback=_where, metavar="LABEL=VALUE", help="Only keys with this label; may be repeated."
)


def _by(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    return [label for labels in given for label in labels.split(",") if label] if given else None


by_option = click.option(
    "--by", multiple=True, callback=_by, metavar="LABEL", help="Pool the keys that these labels do not tell apart."
)


def span_options(command: Command) -> Command:
    since = click.option("--since", metavar="TIME", help="Only from then on: an age such as 2h, ISO 8601 or seconds.")
    until = click.option("--until", metavar="TIME", help="Only before then.")
    return since(until(command))


def print_json(value: Any) -> None:
    """In ASCII, so that any terminal is safe and any locale can carry it."""
    import msgspec  # ten times faster than json, and most calls of `send` can do without

    data = msgspec.json.encode(value)
    if not data.isascii():
        data = re.sub("[^\0-\x7f]+", lambda found: json.dumps(found[0])[1:-1], data.decode()).encode()
    click.echo(data)
