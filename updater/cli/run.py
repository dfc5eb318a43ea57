import gc
import resource
import signal
from contextlib import suppress
from pathlib import Path

import click

from updater.config import load_config
from updater.daemon import Daemon, Service
from updater.daemon.reporting import log_to_stderr
from updater.memory import reuse_freed_memory
from updater.store import Store
from updater.web.service import Web

log_format_option = click.option("--log-format", type=click.Choice(["text", "json"]), help="Instead of the config's.")


@click.command("run")
@click.argument("config", type=click.Path(path_type=Path))
@log_format_option
def command(config: Path, log_format: str | None) -> None:
    """Run the daemon in the foreground. SIGTERM stops it cleanly, and SIGHUP reloads CONFIG."""
    open_daemon(config, log_format).run()


def open_daemon(path: Path, log_format: str | None = None, services: tuple[Service, ...] = ()) -> Daemon:
    """A daemon that is bound, and answers to this process's signals."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the config is about to be read anyway
    config = load_config(path)
    with suppress(ValueError, OSError):  # every connection takes a file descriptor
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    log_to_stderr(log_format or config.daemon.log_format)
    web = [Web()] if config.daemon.http else []
    daemon = Daemon(path, config, Store(config.daemon.state_dir), [*web, *services])
    gc.freeze()  # The modules and the state are there to stay, so the collector need not look at them again.
    reuse_freed_memory()
    # A signal does not end a poll.
    signal.set_wakeup_fd(daemon.scheduler.wake_writer.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGHUP, lambda *_: daemon.ask_to_reload())
    for stopping in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stopping, lambda *_: daemon.stop())
    return daemon
