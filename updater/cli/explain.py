import click

from updater import limits
from updater.cli.options import SHOWN, connected, json_option, print_json, where_option
from updater.cli.tables import COLOURS, console, safe, table
from updater_client import Client


@click.command("explain")
@click.argument("alert")
@where_option
@click.option("--limit", type=click.IntRange(1, limits.EXPLAINED_GROUPS), default=SHOWN, help="How many groups.")
@json_option
@connected
def command(client: Client, alert: str, where: dict[str, list[str]] | None, limit: int, as_json: bool) -> None:
    """Say where each group of ALERT stands, and why it is or is not firing.

    The groups that are firing come first, and then those that are nearest to it.
    """
    found = client.explain(alert, where, limit)
    if as_json:
        print_json(found)
        return
    screen = console()
    groups = found["groups"]
    screen.print(safe(alert, "bold cyan") + safe(f" on {found['stream']}", "not bold default"))
    screen.print(safe(found["rule"]))
    if not groups:
        screen.print(safe("No group matches." if where else "It has seen no events yet, so it has no groups."))
        return
    shown = table([*groups[0]["labels"], "state", "why"], [], [])
    for group in groups:
        state = safe(group["state"], COLOURS.get(group["state"], ""))
        shown.add_row(*map(safe, group["labels"].values()), state, safe(group["reason"]))
    screen.print("", shown)
    if more := found["matched"] - len(groups):
        note = f"and {more:,} more groups, with {found['firing']:,} firing in all; see --where and --limit"
        screen.print(safe(note, "dim"))
