"""The `histogram` family beside DDSketch in the river loop: speed, accuracy, and memory for each key."""

import sys
from collections.abc import Iterator

import msgspec
import numpy as np
from ddsketch import DDSketch

from benchmarks import loads
from benchmarks.harness import Row, side_by_side
from benchmarks.requests import LATENCY, packed, requests
from tests.support import engine
from updater import Engine

COUNT = 1_000_000
STREAM = LATENCY.replace('"normal"', '"histogram"')
QUANTILES = [0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 0.999]
KEYS, VALUES_A_KEY = 20, 200_000


def ours(config: str, messages: loads.Messages, p99: float) -> float:
    with loads.daemon(config) as daemon:
        spent = loads.published(daemon, messages, COUNT)[1]
        (row,) = daemon.ask("summary", "latency", by=[])
        assert row["n"] > 0.9 * COUNT  # The half-life has taken a little of them.
        assert abs(row["quantiles"]["0.99"]["median"] / p99 - 1) < 0.02
        return COUNT / spent / 1e6


def _speed() -> Iterator[Row]:
    events = requests(COUNT)
    messages = packed(events)
    p99 = float(np.quantile([event["ms"] for event in events], 0.99))
    fading, windowed, theirs = side_by_side(
        lambda: ours(STREAM, messages, p99),
        lambda: ours(STREAM.replace("half_life", "window"), messages, p99),
        lambda: COUNT / loads.through_river(messages, COUNT, COUNT, "requests_ddsketch")[1] / 1e6,
        rounds=3,
    )
    yield Row("Requests into a histogram", fading, "M events/s", "ddsketch in the river loop", theirs, 2)
    yield Row("The same, with a window", windowed, "M events/s", "ddsketch in the river loop", theirs)


def _latencies(size: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    is_miss = random.random(size) < 0.2
    is_timeout = random.random(size) < 0.002
    return {
        "the requests' `ms`": random.lognormal(3.5, 0.8, size),
        "cache hits and misses": random.lognormal(np.where(is_miss, 5.7, 0.7), np.where(is_miss, 0.5, 0.3)),
        "1 ms to timeouts at 30 s": np.where(is_timeout, 30, np.minimum(0.001 + random.lognormal(-3, 1.5, size), 30)),
    }


def _key_bytes(made: Engine) -> float:
    sizes: list[int] = []
    msgspec.msgpack.encode(made.node.state.streams["s"].save(), enc_hook=lambda array: sizes.append(array.nbytes))
    return sum(sizes) / KEYS


def _window_memory(values: np.ndarray) -> Row:
    made = engine('[streams.s]\nfamily = "histogram"\nlabels = ["key"]\nwindow = "1h"')
    times = made.clock.now - np.linspace(3600, 0, len(values))
    made.observe_many("s", values, key=np.arange(len(values)) % KEYS, time=times)
    return Row(f"A key of {VALUES_A_KEY:,} values spread over a `window`", _key_bytes(made), "B", target=2000)


def _accuracy_and_memory(name: str, values: np.ndarray) -> Iterator[Row]:
    made = engine(f'[streams.s]\nfamily = "histogram"\nlabels = ["key"]\nquantiles = {QUANTILES}')
    made.observe_many("s", values, key=np.arange(len(values)) // VALUES_A_KEY)
    own = values[:VALUES_A_KEY]
    peer = DDSketch(relative_accuracy=0.02)
    for value in own.tolist():
        peer.add(value)

    def worst(found: list[float]) -> float:
        return 100 * float(np.abs(found / np.quantile(own, QUANTILES, method="inverted_cdf") - 1).max())

    error = worst([it["median"] for it in made.summary("s", where={"key": 0})[0]["quantiles"].values()])
    yield Row(f"Worst error of eight quantiles: {name}", error, "%", target=2)
    size = _key_bytes(made)
    yield Row(f"A key of {VALUES_A_KEY:,} values: {name}", size, "B", target=2000)
    bins = peer._store.bins
    held = sys.getsizeof(bins) + sum(sys.getsizeof(count) for count in bins if count)
    yield Row("The same", size, "B", "ddsketch's bins", held)


def run() -> Iterator[Row]:
    yield from _speed()
    latencies = _latencies(KEYS * VALUES_A_KEY)
    for name, values in latencies.items():
        yield from _accuracy_and_memory(name, values)
    yield _window_memory(next(iter(latencies.values())))
