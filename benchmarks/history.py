"""What keeping the history costs ingest, and how long questions about the past take."""

import tempfile
from collections.abc import Iterator

import numpy as np

from benchmarks import loads, requests
from benchmarks.harness import Row, median, seconds, side_by_side
from tests.store.everything import stored_engine
from updater.engine import Engine

DAY_S = 86_400
START = 1_699_920_000.0
REQUESTS = 600_000
MANY_KEYS = 1_000_000
ASKED_KEYS = 10_000
EVENTS_A_DAY = 1_000_000
OFF = "history = false\n"


def _ingest(config: str, messages: loads.Messages, count: int) -> float:
    """By the daemon's CPU time, including what it spends on the history after the last event."""
    with loads.daemon(config) as daemon:
        before = loads.cpu_seconds(daemon.process.pid)
        loads.published(daemon, messages, count)
        return count / (loads.idle_cpu_seconds(daemon.process.pid) - before) / 1e6


def _cost(work: str, config: str, messages: loads.Messages, count: int, target: float) -> Row:
    kept, off = side_by_side(
        lambda: _ingest(config, messages, count), lambda: _ingest(config + OFF, messages, count), rounds=3
    )
    return Row(work, kept, "M events/s", "with `history = false`", off, target)


def _fill_a_month(engine: Engine) -> None:
    """The keys' traffic follows Zipf's law, so the busiest have events in every step."""
    random = np.random.default_rng(0)
    popularity = 1 / np.arange(1, ASKED_KEYS + 1)
    size = EVENTS_A_DAY // 4
    for _ in range(30 * 4):
        engine.clock.now += DAY_S / 4
        keys = random.choice(ASKED_KEYS, size, p=popularity / popularity.sum())
        times = engine.clock.now - np.linspace(DAY_S / 4, 0, size)
        engine.observe_many("s", random.random(size) < 0.01, key=keys, time=times)
        engine.flush()


def _questions() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        engine, store = stored_engine(folder, START, loads.STREAM)
        _fill_a_month(engine)
        assert engine.summary("s", [], since="30d")[0]["n"] == 30 * EVENTS_A_DAY
        one_key = median(lambda: seconds(lambda: engine.series("s", "1h", "30d", where={"key": 7})))
        yield Row("One key's last 30 days by the hour", 1000 * one_key, "ms", target=20)
        days = [{"since": f"{hours + 24}h", "until": f"{hours}h"} for hours in (0, 31, 100, 500)]
        slowest = max(median(lambda day=day: seconds(lambda: engine.summary("s", **day)), 3) for day in days)
        yield Row("10,000 keys over one day, the slowest of four days", 1000 * slowest, "ms", target=200)
        yield Row("On disk, for that month", engine.status()["streams"]["s"]["history"]["bytes"] / 1e6, "MB")
        store.close()


def run() -> Iterator[Row]:
    packed = requests.packed(requests.requests(REQUESTS))
    yield _cost("Requests, 2,100 keys", requests.ERRORS, 3 * packed, 3 * REQUESTS, 0.9)
    events = [
        {"value": key % 10 == 0, "key": f"k{key:07}"}
        for key in np.random.default_rng(0).permutation(MANY_KEYS).tolist()
    ]
    yield _cost("1,000,000 keys", loads.STREAM, 2 * loads.messages(events), 2 * MANY_KEYS, 0.7)
    yield from _questions()
