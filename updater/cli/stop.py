import click

from updater.cli.options import SHOWN, connected, json_option, print_json, where_option
from updater.cli.tables import console, overview
from updater_client import Client


@click.command("stop")
@click.argument("name")
@where_option
@json_option
@connected
def command(client: Client, name: str, where: dict[str, list[str]] | None, as_json: bool) -> None:
    """End the experiment NAME, or with --where some of its tests, and show the final result.

    The result is kept, and later events change nothing. The daemon goes on.
    """
    results = client.stop(name, where)
    if as_json:
        print_json(results)
    else:
        console().print(overview({"streams": {}, "experiments": {name: results}, "alerts": []}, SHOWN))
