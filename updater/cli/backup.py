import socket
from pathlib import Path

import click

from updater.cli.options import connected
from updater.config import load_config
from updater.store import backup
from updater_client import Client


@click.command("backup")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--config", type=click.Path(path_type=Path), help="Find the state by this config, asking no daemon.")
@connected
def command(client: Client, folder: Path, config: Path | None) -> None:
    """Copy the state to DIR while the daemon runs, and check the copy. To restore it, use DIR as state_dir."""
    if config:
        source = load_config(config).daemon.state_dir
    else:
        status = client.status()
        if status["host"] != socket.gethostname():
            raise click.ClickException(f"the state is on {status['host']}; make the backup there")
        source = status["state_dir"]
    backup(source, folder)
    click.echo(f"copied the state to {folder}")
