"""The command line. A command's module is imported only when it runs, so that the quick ones start quickly."""

import importlib
import os
import sys

import click

from updater import VERSION
from updater.cli.imports import quick_imports
from updater_client.errors import UpdaterError, printable, unknown

COMMANDS = {
    "demo": "Run the daemon on simulated traffic.",
    "run": "Run the daemon in the foreground.",
    "check": "Report every fault in a config, and explain its priors.",
    "send": "Send one event.",
    "load": "Feed files to a running daemon.",
    "replay": "Feed files through a config, with no daemon.",
    "show": "Show posteriors, experiments and alerts.",
    "series": "Show a stream for each step of time.",
    "status": "Show what has come in, and how the daemon is.",
    "explain": "Say why an alert is or is not firing.",
    "ask": "Ask a question of one posterior.",
    "plan": "Say how many users and days a test needs.",
    "stop": "End an experiment, and keep its result.",
    "export-prior": "Print a posterior as the next prior.",
    "fit-prior": "Print a prior fitted to all the keys of a stream.",
    "reset": "Empty a stream, some of its keys, or an experiment.",
    "backup": "Copy a running daemon's state.",
    "keygen": "Make a key pair or a token.",
    "cluster": "Spread ingest over workers on Ray.",
}


class Commands(click.Group):
    """Finds each command's module by its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise click.UsageError(unknown("command", cmd_name, COMMANDS))
        with quick_imports():
            return importlib.import_module(f"updater.cli.{cmd_name.replace('-', '_')}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION)
def updater() -> None:
    """A Bayesian posterior for every key of a live event stream."""


def main() -> None:
    """Exits with 0, with 1 for a failure, or with 2 for a wrong call or config."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads only slow the start, and compete with ingest
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(updater.main(prog_name="updater", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        _fail(error.format_message() + (f" (see `{context.command_path} --help`)" if context else ""), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except UpdaterError as error:
        is_wrong_call = hasattr(error, "faults") or getattr(error, "code", "") in ("not_found", "bad_request")
        _fail(str(error), 2 if is_wrong_call else 1)


def _fail(message: str, status: int) -> None:
    for line in message.splitlines():
        click.echo(f"error: {printable(line)}", err=True)
    sys.exit(status)
