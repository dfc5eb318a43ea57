"""What the commands that read files share: their options, the progress bar, and the account of the rows."""

import functools
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from updater.cli.options import Command
from updater.config import patterns
from updater.inputs.files.outcome import LISTED, Outcome, Progress
from updater.inputs.files.source import Options
from updater_client.errors import printable

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


def _encoding(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    try:
        return name and io.TextIOWrapper(io.BytesIO(), name).encoding
    except LookupError:
        raise click.BadParameter(f"unknown encoding {name!r}; try cp1252 or utf-16") from None


def _pattern(context: click.Context, parameter: click.Parameter, pattern: str | None) -> str | None:
    if pattern is not None and (faults := list(patterns.faults(pattern))):
        raise click.BadParameter("; ".join(faults))
    return pattern


def file_options(command: Command) -> Command:
    """Adds the options that say how files are written, and passes them as `options` and `listed`."""

    @click.option("--columns", metavar="NAME,NAME...", help="The columns of a CSV file that has no header.")
    @click.option(
        "--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, if a file leaves it open."
    )
    @click.option(
        "--dates",
        type=click.Choice(["day-first", "month-first", "spreadsheet", "unix"]),
        metavar="KIND",
        help="day-first, month-first, spreadsheet or unix, if a file leaves it open.",
    )
    @click.option("--encoding", callback=_encoding, metavar="NAME", help="For text that is not UTF-8.")
    @click.option("--pattern", callback=_pattern, metavar="REGEX", help="For a log: its named groups are the columns.")
    @click.option("--list-all", is_flag=True, help=f"List every rejected row, not just {LISTED} for each reason.")
    @functools.wraps(command)
    def with_options(columns: str | None, list_all: bool, **arguments: Any) -> Any:
        given = {name: arguments.pop(name) for name in ("decimal", "dates", "encoding", "pattern")}
        options = Options(tuple(columns.split(",")) if columns else (), **given)
        return command(options=options, listed=2**53 if list_all else LISTED, **arguments)

    return with_options


address_option = click.option(
    "--address", metavar="HOST:PORT", help="Ray's head node. Without it, Ray is started on this machine."
)


def cluster_options(command: Command) -> Command:
    """Adds the options that have Ray read the files, and passes `spread`."""

    @click.option("--cluster", is_flag=True, help="Read the files in parallel, as Ray tasks.")
    @address_option
    @functools.wraps(command)
    def with_spread(cluster: bool, address: str | None, **arguments: Any) -> Any:
        if not cluster:
            if address:
                raise click.UsageError("--address is that of Ray, and needs --cluster")
            return command(spread=None, **arguments)
        from updater.cluster.history import spread

        return command(spread=functools.partial(spread, address), **arguments)

    return with_spread


stream_option = click.option(
    "--stream", "streams", multiple=True, metavar="NAME", help="Feed only this stream; may be repeated."
)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """On standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda work, share: None
        return
    from rich import console, progress

    words = progress.TextColumn("{task.description}", markup=False)
    columns = words, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=1.0001)  # the clock would stop at the end of the first stage
        yield lambda work, share: bar.update(task, description=printable(work), completed=share)


def tell(outcome: Outcome) -> None:
    """Notes and rejected rows, on standard error."""
    rejections = list(outcome.rejections())
    lines = [*(f"note: {note}" for note in outcome.notes()), *(f"rejected: {row}" for row in rejections)]
    if unlisted := outcome.rejected - len(rejections):
        lines.append(f"rejected: {unlisted:,} more; --list-all names them")
    for line in lines:
        click.echo(printable(line), err=True)


def account(outcome: Outcome) -> Iterator[str]:
    """A line for each stream."""
    for name, counts in outcome.streams.items():
        parts = [f"{counts.accepted:,} accepted"]
        if counts.ignored:
            parts.append(f"{counts.ignored:,} left out by `where`")
        if counts.rejected:
            parts.append(f"{counts.rejected.total():,} rejected")
        yield f"{name}: {', '.join(parts)}"
    if outcome.malformed:
        yield f"{outcome.malformed:,} malformed {'row' if outcome.malformed == 1 else 'rows'} rejected"
