"""How long an answer takes through the client, HTTP, the page and the commands, from few keys and from many."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks import loads
from benchmarks.harness import Row, median, seconds
from tests.support import Daemon
from tests.web.calls import call
from updater_client import Client

CONFIG = """
[streams.s]
family = "bernoulli"
labels = ["key", "group"]
half_life = "1h"
[experiments.e]
stream = "s"
arm = "group"
control = "0"
goal = "higher"
[alerts.a]
stream = "s"
above = 0.5
"""
GROUPS = 4


def _fetch(daemon: Daemon, path: str) -> None:
    assert call(daemon, path).status == 200, path


def _questions(daemon: Daemon, client: Client) -> dict[str, Callable[[], object]]:
    one = {"key": 8, "group": 0}
    paths = ["api/streams/s?sort=-lower&limit=20", "api/status", "metrics"]
    commands = ["show s --sort -lower --limit 20", "status", "explain a", "ask s probability --below 0.5"]
    return {
        "`summary` of one key": partial(client.summary, "s", where=one),
        "`summary` pooled by a label": partial(client.summary, "s", by=["group"]),
        "`summary` of the 20 worst": partial(client.summary, "s", sort="-lower", limit=20),
        "`summary` of the last hour, pooled": partial(client.summary, "s", by=["group"], since="1h"),
        "`series` of one key": partial(client.series, "s", "1m", since="1h", where=one),
        "`experiment`": partial(client.experiment, "e"),
        **{f"`GET /{path}`": partial(_fetch, daemon, f"/{path}") for path in paths},
        **{f"`updater {it}`": partial(daemon.command, *it.split(), check=True) for it in commands},
    }


def _answers(keys: int) -> Iterator[Row]:
    with loads.daemon(CONFIG, http=True) as daemon, daemon.client(timeout=120) as client:
        trials = np.random.default_rng(0).integers(1, 1000, keys)
        client.observe_many("s", trials // 9, trials=trials, key=np.arange(keys), group=np.arange(keys) % GROUPS)
        client.flush()
        _fetch(daemon, "/api/status")
        loads.idle_cpu_seconds(daemon.process.pid)
        for name, question in _questions(daemon, client).items():
            yield Row(f"{keys:,} keys: {name}", 1000 * median(partial(seconds, question), 3), "ms")
        for view in ("overview", "alerts", "streams/s", "experiments/e", "alerts/a"):
            # Pages with one address share an answer, so each round asks for another span of time.
            paths = [f"/api/views/{view}?seconds={3600 * hours}" for hours in (1, 2, 3)]
            spent = statistics.median(seconds(partial(_fetch, daemon, path)) for path in paths)
            yield Row(f"{keys:,} keys: the page's `{view}`", 1000 * spent, "ms")
        start = time.perf_counter()
        assert len(client.summary("s")) == keys
        yield Row(f"{keys:,} keys: `summary` of every row, once", 1000 * (time.perf_counter() - start), "ms")


def _start_up() -> Iterator[Row]:
    with loads.daemon() as daemon:
        for arguments, target in (
            (["--help"], 0.15),
            (["send", "s", "true", "key=a"], 0.15),
            (["check", daemon.path], None),
        ):
            spent = median(partial(seconds, partial(daemon.command, *arguments, check=True)))
            yield Row(f"`updater {arguments[0]}`", spent, "s", target=target)


def run() -> Iterator[Row]:
    yield from _start_up()
    for keys in (1000, 1_000_000):
        yield from _answers(keys)
