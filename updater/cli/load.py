import sys

import click

from updater.cli.files import FILE, account, cluster_options, file_options, progress_bar, stream_option, tell
from updater.cli.options import connected, json_option, print_json
from updater.inputs.files.loading import load, plans_of
from updater.inputs.files.outcome import Outcome
from updater.inputs.files.reading import Spread, open_readings
from updater.inputs.files.source import Options
from updater_client import Client, Unreachable

RESUME = "run the same command again to go on from where it stopped"


@click.command("load")
@click.argument("files", nargs=-1, required=True, type=FILE, metavar="FILE...")
@stream_option
@click.option("--again", is_flag=True, help="Count a file once more, although it or its start has been loaded.")
@file_options
@cluster_options
@json_option
@connected
def command(
    client: Client,
    files: tuple[str, ...],
    streams: tuple[str, ...],
    again: bool,
    options: Options,
    listed: int,
    spread: Spread | None,
    as_json: bool,
) -> None:
    """Feed CSV, JSON, Parquet or logs to a running daemon. A FILE may be compressed, or - for standard input.

    If it is interrupted, run it again: no row counts twice.
    """
    with open_readings(files, plans_of(client, streams), options, spread) as readings:
        outcome = Outcome(readings, listed)
        try:
            with progress_bar() as progress:
                load(client, readings, outcome, again, progress)
        except Unreachable as error:
            raise Unreachable(f"{error}; {RESUME}") from None
        except KeyboardInterrupt:
            click.echo(f"interrupted; {RESUME}", err=True)
            raise
        finally:
            tell(outcome)
    if as_json:
        counts = {name: vars(counts) for name, counts in outcome.streams.items()}
        print_json({"streams": counts, "malformed": outcome.malformed})
    else:
        click.echo("\n".join(account(outcome)))
    sys.exit(1 if outcome.rejected else 0)
