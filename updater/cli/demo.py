import tempfile
import threading
from importlib.resources import files
from pathlib import Path

import click

from updater.cli.run import open_daemon
from updater.cli.traffic import Traffic
from updater.sockets.gate import BindError


@click.command("demo")
@click.option("--port", type=click.IntRange(0, 65_455), default=7401, help="The first of its ports; 0 takes free ones.")
@click.option("--seconds", type=click.FloatRange(min=0), help="Stop after this long.")
def command(port: int, seconds: float | None) -> None:
    """Run the daemon on simulated traffic, until Ctrl-C. Its state is thrown away afterwards."""
    text = files("updater.cli").joinpath("demo.toml").read_text()
    for default in (7480, 7403, 7402, 7401):
        text = text.replace(f':{default}"', f':{port and port + default - 7401}" ')
    with tempfile.TemporaryDirectory(prefix="updater-demo-") as folder:
        config = Path(folder, "demo.toml")
        config.write_text(text)
        try:
            daemon = open_daemon(config, services=(Traffic(),))
        except BindError:
            raise click.ClickException(f"a port from {port} on is taken; add --port 0 to take free ones") from None
        serve = daemon.addresses["serve"]
        if "http" in daemon.addresses:
            click.echo(f"Dashboard: {daemon.addresses['http']}")
        click.echo("In another terminal: updater show --watch" + (f" --connect {serve}" if port != 7401 else ""))
        if seconds is not None:
            timer = threading.Timer(seconds, daemon.stop)
            timer.daemon = True
            timer.start()
        daemon.run()
