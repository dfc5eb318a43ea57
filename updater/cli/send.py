import difflib
import os
from contextlib import suppress
from typing import Any

import click

from updater.cli.options import connected, json_option, pairs, print_json
from updater_client import Client, RequestError, UpdaterError
from updater_client.errors import unknown

TRUTHS = {"true": True, "false": False}


@click.command("send", context_settings={"ignore_unknown_options": True})  # so that a value may be negative
@click.argument("stream")
@click.argument("value")
@click.argument("fields", nargs=-1, metavar="[FIELD=VALUE]...")
@json_option
@connected
def command(client: Client, stream: str, value: str, fields: tuple[str, ...], as_json: bool) -> None:
    """Send one event to STREAM, and wait until it is on disk.

    \b
    updater send checkout true variant=B country=DE
    updater send checkout 15 trials=35 variant=A country=DE
    updater send seen user=u17 variant=B
    """
    streams = client.request({"op": "describe"})["streams"]
    if stream not in streams:  # The daemon refuses it, and counts it among the rejections.
        client.request({"op": "ingest", "stream": stream, "columns": {}, "size": 1})
    settings = streams[stream]
    # An event that only counts, such as an exposure, needs no value.
    given = dict(pairs((value, *fields))) if settings["per"] and "=" in value else dict(pairs(fields), value=value)
    for name in given.keys() - {*settings["reads"], "time"}:
        if meant := difflib.get_close_matches(name, set(settings["reads"]) - given.keys()):  # else it is ignored
            raise RequestError("bad_request", unknown("field", name, meant))
    texts = {*settings["labels"], settings["unit"], *settings["units"], "time"}
    if settings["categories"]:
        texts.add("value")
    columns = {name: text if name in texts else _typed(text) for name, text in given.items()}
    once = {"key": os.urandom(12).hex()}
    reply = client.request({"op": "ingest", "stream": stream, "columns": columns, "size": 1, "once": once})
    if as_json:
        print_json(reply)
    if reply["rejections"]:
        raise UpdaterError(f"rejected: {reply['rejections'][0]['message']}")


def _typed(text: str) -> Any:
    with suppress(ValueError):
        return float(text) if not text.isdigit() or len(text) > 18 else int(text)
    return TRUTHS.get(text.lower(), text)
