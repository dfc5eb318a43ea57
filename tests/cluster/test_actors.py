"""Which addresses workers are given. Nothing is bound here."""

import socket

import pytest

from updater.cluster.actors import launches, moved
from updater.cluster.hub import Hub

HERE, THERE = "192.0.2.1", "192.0.2.2"


@pytest.mark.parametrize(
    ("serve", "machines", "daemon", "bind", "told"),
    [
        ("tcp://127.0.0.1:7401", (HERE, HERE), "tcp://127.0.0.1:7401", "127.0.0.1", None),
        ("ipc:///run/updater", (None, None), "ipc:///run/updater", "127.0.0.1", None),
        ("tcp://0.0.0.0:7401", (None, None), "tcp://127.0.0.1:7401", "0.0.0.0", socket.gethostname()),
        ("tcp://0.0.0.0:7401", (HERE, THERE), f"tcp://{HERE}:7401", THERE, None),
        (f"tcp://{HERE}:7401", (None, None), f"tcp://{HERE}:7401", HERE, None),
        (f"tcp://{HERE}:7401", (HERE, THERE), f"tcp://{HERE}:7401", THERE, None),
    ],
)
def test_workers_are_as_open_as_the_daemon(serve, machines, daemon, bind, told):
    launch = moved(launches(Hub(2), serve, None, 7500, machines[0])[1], machines[1])
    assert (launch.daemon, launch.bind, launch.host) == (daemon, f"tcp://{bind}:7501", told)
