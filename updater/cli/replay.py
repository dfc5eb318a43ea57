import gc
import os
import sys
from pathlib import Path

import click

from updater.cli.files import FILE, account, cluster_options, file_options, progress_bar, stream_option, tell
from updater.cli.options import SHOWN, json_option, print_json
from updater.clock import moment_text
from updater.config import load_config
from updater.inputs.files.reading import Spread
from updater.inputs.files.source import Options
from updater.replay import Replay


@click.command("replay")
@click.argument("config")
@click.argument("files", nargs=-1, required=True, type=FILE, metavar="FILE...")
@stream_option
@click.option("--limit", type=click.IntRange(min=0), default=SHOWN, show_default=True, help="Rows in each table.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a report that stands alone.")
@file_options
@cluster_options
@json_option
def command(
    config: str,
    files: tuple[str, ...],
    streams: tuple[str, ...],
    limit: int,
    html: Path | None,
    options: Options,
    listed: int,
    spread: Spread | None,
    as_json: bool,
) -> None:
    """Feed CSV, JSON, Parquet or logs through CONFIG, with no daemon and no state, and show the result.

    The data's own times are the clock. A FILE may be compressed, or - for standard input.
    """
    report = watch = None
    if html:
        from updater.web.report import Report

        report = Report(html)
        watch = report.watch
    settings = load_config(config)
    cores = os.process_cpu_count() or 1
    with progress_bar() as progress:
        replay = Replay(settings, files, streams, options, listed, progress, spread, watch, cores)
    tell(replay.outcome)
    if report:
        report.write(replay, files)
    if as_json:
        gc.disable()  # There may be millions of rows, and the command ends with them.
        print_json(replay.result())
    else:
        _show(replay, limit)
    sys.exit(1 if replay.outcome.rejected else 0)


def _show(replay: Replay, limit: int) -> None:
    from updater.cli.tables import console, overview

    status = replay.engine.status()["streams"]
    console().print(overview(replay.result(limit), limit, {name: stream["keys"] for name, stream in status.items()}))
    span = [] if replay.start is None else [f"from {moment_text(replay.start)} to {moment_text(replay.now)}"]
    click.echo("\n".join(["", *account(replay.outcome), *span]))
