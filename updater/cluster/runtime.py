"""The one way to Ray. Left to itself it contacts outside addresses as it starts, even with usage statistics off.

The settings that stop it are read when it is imported, and inherited by every process that it starts. So nothing else
in the project imports Ray: it is handed the module that `guarded` yields.
"""

import importlib
import importlib.util
import logging
import os
import re
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from updater.config import ConfigError
from updater.config.rules import is_loopback
from updater_client.errors import UpdaterError, shown

Ray = Any  # the module
LOOPBACK = "127.0.0.1"
CONNECT_S = 10.0
NODE = {"include_dashboard": False, "num_gpus": 0}  # for every node that is started here


@contextmanager
def guarded(on_loopback: bool = True) -> Iterator[Ray]:
    """Import Ray with its outside contacts switched off. `on_loopback` also keeps all its sockets on this machine."""
    if importlib.util.find_spec("ray") is None:
        raise UpdaterError("this needs Ray, which needs Python 3.14; under that Python, run: pip install '.[cluster]'")
    if "ray" in sys.modules:
        raise UpdaterError("Ray is already imported, so it is too late to switch off its outside contacts")
    with tempfile.TemporaryDirectory(prefix="updater-", ignore_cleanup_errors=True) as scratch:
        # Without this file, Ray asks the metadata service of each cloud whether it is running there.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        if (tokens := Path.home() / ".ray").is_dir():
            Path(scratch, ".ray").symlink_to(tokens)
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),  # packages installed under the real home stay importable
            HOME=scratch,
            RAY_TMPDIR=scratch,  # for its sockets and logs, which it opens to everyone
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL=f"http://{LOOPBACK}:0/",  # it reports even that reporting is off
        )
        if on_loopback:  # else it finds its own address by connecting to a public DNS server
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        yield importlib.import_module("ray")


@contextmanager
def session(address: str | None, cpus: int | None = None) -> Iterator[Ray]:
    """Join the Ray at HOST:PORT or, with no address, run one with `cpus` that only this process can use."""
    if address is None:  # without a token, anyone on this machine could have it run code
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    on_loopback = address is None or is_loopback(_answering_host(address))
    with guarded(on_loopback) as ray, redirect_stdout(sys.stderr):  # Ray's remarks must not get into the results
        own = {} if address else NODE | {"num_cpus": cpus, "_node_ip_address": LOOPBACK}
        try:
            ray.init(address or "local", logging_level=logging.ERROR, **own)
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            work = f"join Ray at {address}" if address else "start Ray"
            raise UpdaterError(f"cannot {work}: {str(error).strip().splitlines()[0]}") from None
        try:
            yield ray
        finally:
            ray.shutdown()


def _answering_host(address: str) -> str:
    """Ray itself would try a wrong address for many minutes."""
    found = re.fullmatch(r"\[?([\w.:-]+)\]?:(\d{1,5})", address)
    if not found or int(found[2]) > 65535:
        raise ConfigError(f"expected the address of Ray's head node as HOST:PORT, got {shown(address)}")
    try:
        socket.create_connection((found[1], int(found[2])), CONNECT_S).close()
    except (OSError, UnicodeError) as error:
        raise UpdaterError(f"no Ray at {address} ({error}); start one with `ray start --head`") from None
    return found[1]
