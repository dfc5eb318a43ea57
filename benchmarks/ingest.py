"""Events in, at 1,000 keys, beside the river loop and prometheus_client."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
import prometheus_client

from benchmarks import loads
from benchmarks.harness import Row, seconds, side_by_side

WALL, CPU = 0, 1


def _rate(config: str, messages: loads.Messages, count: int, successes: int, by: int) -> float:
    with loads.daemon(config) as daemon:
        spent = loads.published(daemon, messages, count)[by]
        total = daemon.ask("summary", "s", by=[])[0]["total"]
        assert total == successes or ("half_life" in config and 0.99 * successes < total < successes)
        return count / spent / 1e6


def _beside_river(work: str, count: int, size: int, by: int, target: float | None) -> Row:
    events = loads.events(count)
    load = loads.messages(events, size), count, sum(event["value"] for event in events)
    ours, river = side_by_side(
        lambda: _rate(loads.STREAM, *load, by), lambda: count / loads.through_river(*load)[by] / 1e6
    )
    return Row(work, ours, "M events/s", "river loop", river, target)


def _observe_many(river: float | None) -> Row:
    random, count = np.random.default_rng(0), 40_000_000
    values = random.random(count) < 0.1
    keys = pd.Categorical.from_codes(random.integers(1000, size=count), [f"key{key}" for key in range(1000)])

    def ours() -> float:
        with loads.daemon() as daemon, daemon.client() as client:
            spent = seconds(lambda: (client.observe_many("s", values, key=keys), client.flush()))
            assert client.summary("s", by=[])[0]["total"] == values.sum()
            return count / spent / 1e6

    return Row(
        "`observe_many`, coded labels, until acknowledged", *side_by_side(ours), "M events/s", "river loop", river, 10
    )


def _observe() -> Iterator[Row]:
    pairs = [(event["value"], event["key"]) for event in loads.events(1_000_000)]
    counter = prometheus_client.Counter("events", "", ["key", "value"], registry=None)

    def cpu_ns(work) -> float:
        start = time.process_time()
        work()
        return (time.process_time() - start) / len(pairs) * 1e9

    def ours() -> None:
        for value, key in pairs:
            client.observe("s", value, key=key)
        client.flush()

    def theirs() -> None:
        for value, key in pairs:
            counter.labels(key, value).inc()

    with loads.daemon() as daemon, daemon.client() as client:
        figures = side_by_side(lambda: cpu_ns(ours), lambda: cpu_ns(theirs))
        assert client.summary("s", by=[])[0]["n"] % len(pairs) == 0
    yield Row("`observe`, all client CPU", figures[0], "ns", "prometheus_client `labels().inc()`", figures[1], 2)


def _forgetting() -> Iterator[Row]:
    events = loads.events(3_000_000)
    load = loads.messages(events), len(events), sum(event["value"] for event in events)
    settings = ["", 'half_life = "1h"', 'window = "1h"']
    plain, *others = side_by_side(*(lambda it=it: _rate(loads.STREAM + it, *load, WALL) for it in settings))
    for setting, rate in zip(settings[1:], others, strict=True):
        yield Row(f"1,000 events a message, with `{setting}`", rate, "M events/s", "plain", plain, 0.7)


def run() -> Iterator[Row]:
    yield _beside_river("One event a message, by the receiver's CPU time", 600_000, 1, CPU, None)
    yield (batched := _beside_river("1,000 events a message", 3_000_000, 1000, WALL, 2))
    yield _observe_many(batched.theirs)
    yield from _observe()
    yield from _forgetting()
