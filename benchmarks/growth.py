"""Ten times the keys, users, streams and history, in a real daemon: what each then costs, as a multiple of the work.

A figure of 1 means that time or memory grew exactly as the work did. Time is the daemon's own, on the CPU. Memory is
the most that the process ever had, less what it had before the work.
"""

import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import Row
from tests.support import Daemon
from updater_client import Client

BATCH = 20_000
TOLERANCE = 1.3  # for noise, and for tables that have just doubled
DAY_S = 86_400

KEYS = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\nhalf_life = "1h"\n'
USERS = """
[streams.s]
family = "poisson"
labels = ["arm"]
[streams.orders]
family = "normal"
[experiments.e]
stream = "s"
unit = "user"
arm = "arm"
metrics.revenue = { stream = "orders", goal = "higher" }
"""
STREAM = KEYS.replace(".s]", ".s{0}]") + '[alerts.a{0}]\nstream = "s{0}"\nabove = 0.5\n'
HISTORY = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\nhistory = "40d"\n'


def _keys(client: Client, count: int) -> None:
    for first in [*range(0, count, BATCH)] * 2:
        client.observe_many("s", False, k=np.arange(first, first + BATCH))
        client.flush()
    assert client.summary("s", [])[0]["n"] > 1.9 * count


def send_users(client: Client, count: int) -> None:
    for first in range(0, count, BATCH):
        users = np.arange(first, first + BATCH)
        client.observe_many("s", 1, user=users, arm=np.array(["A", "B"])[users % 2])
        client.observe_many("orders", 1.0 + users[::5] % 7, user=users[::5])
        client.flush()
    assert sum(arm["n"] for arm in client.experiment("e")[0]["arms"].values()) == count


def _streams(client: Client, count: int) -> None:
    for _ in range(5):
        for number in range(count):
            client.observe_many(f"s{number}", False, k=np.arange(2000) % 200)
        client.flush()
    assert sum(stream["accepted"] for stream in client.status()["streams"].values()) == 10_000 * count


def _history(client: Client, days: int) -> None:
    now = time.time()
    keys = np.arange(3 * BATCH) % 1000
    for day in range(days, 0, -1):
        client.observe_many("s", False, k=keys, time=now - np.linspace(day, day - 1, len(keys)) * DAY_S)
        client.flush()
    assert client.summary("s", [], since="35d")[0]["n"] == days * len(keys)


def _cost(config: str, work: Callable[[Client, int], None], size: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, config, 'publish_every = "250ms"') as daemon:
        process = psutil.Process(daemon.process.pid)
        seconds = sum(process.cpu_times()[:2])
        resident = process.memory_info().rss
        with daemon.client(timeout=120) as client:
            work(client, size)
        while process.cpu_percent(0.5) > 10:  # The history and the checkpoint are part of the work.
            pass
        peak = 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0])
        return sum(process.cpu_times()[:2]) - seconds, (peak - resident) / 1e6


def run() -> Iterator[Row]:
    cases = [
        ("keys", lambda _: KEYS, _keys, 200_000),
        ("users in a test", lambda _: USERS, send_users, 500_000),
        ("streams with alerts", lambda count: "".join(map(STREAM.format, range(count))), _streams, 50),
        ("days of history", lambda _: HISTORY, _history, 3),
    ]
    for name, config, work, usual in cases:
        few, many = (_cost(config(size), work, size) for size in (usual, 10 * usual))
        for what, unit, before, after in zip(("time", "memory"), ("s", "MB"), few, many, strict=True):
            said = f"{usual:,} and {10 * usual:,} {name}: {what} {before:,.3g} and {after:,.3g} {unit}"
            yield Row(said, after / before / 10, "× the work", target=TOLERANCE)
