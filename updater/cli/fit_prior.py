import sys

import click
import numpy as np

from updater.cli.export_prior import print_prior
from updater.cli.files import FILE, file_options, progress_bar, tell
from updater.cli.options import connected, json_option, where_option
from updater.config import load_config
from updater.inference.fit import MOST_COMPONENTS, Fit, fit_prior
from updater.inference.specs import PriorError
from updater.inputs.files.loading import plans_of
from updater.inputs.files.source import Options
from updater.replay import Replay
from updater_client import Client, UpdaterError
from updater_client.verbs import Verbs, Where


@click.command("fit-prior")
@click.argument("stream")
@click.argument("files", nargs=-1, type=FILE, metavar="[FILE]...")
@click.option("--config", metavar="CONFIG", help="The config that declares the stream, when FILEs are given.")
@click.option("--components", type=click.IntRange(1, MOST_COMPONENTS), default=1, help="More than 1 fits a mixture.")
@where_option
@file_options
@json_option
@connected
def command(
    client: Client,
    stream: str,
    files: tuple[str, ...],
    config: str | None,
    components: int,
    where: Where,
    options: Options,
    listed: int,
    as_json: bool,
) -> None:
    """Print the prior that best fits the keys of STREAM, as a line for the config.

    The keys are a running daemon's or, with --config, those of the FILEs.
    """
    if bool(files) != bool(config):
        raise click.UsageError("to fit to files, give both --config and a FILE; to fit to a daemon's keys, neither")
    replay = None
    if config:
        with progress_bar() as progress:
            replay = Replay(load_config(config), files, [stream], options, listed, progress)
        tell(replay.outcome)
    fit = _fit(replay.engine if replay else client, stream, where, components)
    if fit.note:
        click.echo(f"note: {fit.note}", err=True)
    print_prior(fit.spec, as_json)
    sys.exit(1 if replay and replay.outcome.rejected else 0)


def _fit(source: Verbs, stream: str, where: Where, components: int) -> Fit:
    family = plans_of(source, [stream])[0].family
    pages = source.pages(stream, where=where, fields=["statistics"])
    stats = np.concatenate([np.reshape(page["columns"]["statistics"], (-1, family.width)) for page in pages])
    try:
        return fit_prior(family, stats.astype(float), components)
    except PriorError as error:
        raise UpdaterError(f"stream {stream!r}: {error}") from None
