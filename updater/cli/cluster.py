import signal
from pathlib import Path

import click

from updater.cli.files import address_option
from updater.cli.run import log_format_option, open_daemon
from updater.cluster.actors import Supervisor
from updater.cluster.hub import Hub
from updater.cluster.runtime import session
from updater.config import load_config
from updater.daemon import Service


@click.command("cluster")
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--workers", type=click.IntRange(1, 1000), default=2, show_default=True, help="Each takes one CPU.")
@address_option
@click.option("--first-port", type=click.IntRange(1, 64_000), help="Workers take the ports from here up, not any.")
@log_format_option
def command(config: Path, workers: int, address: str | None, first_port: int | None, log_format: str | None) -> None:
    """Run the daemon, with workers on Ray that decode and fold its events. Signals work as for `run`."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    load_config(config)  # its faults should not wait for Ray to start
    with session(address, cpus=workers) as ray:
        hub = Hub(workers)
        serve(config, log_format, hub, Supervisor(ray, hub, first_port))


def serve(config: Path, log_format: str | None, hub: Hub, *services: Service) -> None:
    daemon = open_daemon(config, log_format, (hub, *services))
    for stopping in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stopping, lambda *_: daemon.scheduler.submit(hub.last_call))
    daemon.run()
