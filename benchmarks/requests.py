"""The main workload: events like a web service's requests, beside the river loop, by the receiver's CPU time."""

import json
import time
from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np

from benchmarks import loads
from benchmarks.harness import Row, side_by_side

COUNT, MESSAGE = 1_500_000, 500
ROUTES, REGIONS = 700, ("eu-1", "us-1", "ap-1")
COMMON = 'topic = "requests"\nlabels = ["route", "region"]\nhalf_life = "1h"\n'
FAILS = 'family = "bernoulli"\nfields = { value = "status" }\nsuccess = { at_least = 500 }\n'
ERRORS = f"[streams.errors]\n{FAILS}{COMMON}"
RATE = f'[streams.rate]\nfamily = "poisson"\nper = "1s"\n{COMMON}'
LATENCY = f'[streams.latency]\nfamily = "normal"\nfields = {{ value = "ms" }}\n{COMMON}'

type Events = list[dict[str, Any]]


def requests(count: int, seed: int = 0) -> Events:
    """Times, ids and `ms` never repeat. Routes follow Zipf's law, and one request in a hundred fails."""
    random = np.random.default_rng(seed)
    popularity = 1 / np.arange(1, ROUTES + 1)
    columns = {
        "time": (time.time() - 60 + np.arange(count) * (60 / count)).tolist(),
        "request_id": [f"{number:016x}" for number in random.integers(2**63, size=count).tolist()],
        "route": [f"/api/v1/items/{it}" for it in random.choice(ROUTES, count, p=popularity / popularity.sum())],
        "region": random.choice(REGIONS, count).tolist(),
        "status": np.where(random.random(count) < 0.01, 500, 200).tolist(),
        "ms": random.lognormal(3.5, 0.8, count).round(4).tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def packed(events: Events, format: str = "msgpack", topics: int = 0, size: int = MESSAGE) -> loads.Messages:
    encode = msgpack.packb if format == "msgpack" else lambda part: json.dumps(part, separators=(",", ":")).encode()
    parts = [events[start : start + size] for start in range(0, len(events), size)]
    return [(b"s%d" % (at % topics) if topics else b"requests", encode(part)) for at, part in enumerate(parts)]


def ours(config: str, messages: loads.Messages, streams_each: int = 1, failures: int | None = None) -> float:
    with loads.daemon(config) as daemon:
        spent = loads.published(daemon, messages, COUNT * streams_each)[1]
        assert not any(stream["rejected"] for stream in daemon.ask("status")["streams"].values())
        if failures is not None:  # The half-life has taken a little of them.
            assert 0.9 * failures < daemon.ask("summary", "errors", by=[])[0]["total"] < failures
        return COUNT / spent / 1e6


def river(loop: str, messages: loads.Messages, failures: int) -> float:
    return COUNT / loads.through_river(messages, COUNT, failures, loop)[1] / 1e6


def _beside_river(events: Events) -> Iterator[Row]:
    failures = sum(event["status"] >= 500 for event in events)
    binary, text = packed(events), packed(events, "json")
    one, river_one, as_json, river_json, three, river_three = side_by_side(
        lambda: ours(ERRORS, binary, 1, failures),
        lambda: river("requests", binary, failures),
        lambda: ours(ERRORS + 'format = "json"', text, 1, failures),
        lambda: river("requests_json", text, failures),
        lambda: ours(ERRORS + RATE + LATENCY, binary, 3, failures),
        lambda: river("requests_three", binary, failures),
    )
    yield Row("Requests into one stream, msgpack", one, "M events/s", "river loop", river_one, 2)
    yield Row("The same, JSON", as_json, "M events/s", "river loop", river_json, 1.5)
    yield Row("Into three streams on one topic", three, "M events/s", "one stream", one, 1 / 1.5)
    yield Row("The same", three, "M events/s", "river loop with three models", river_three, 2)


def _other_kinds(events: Events) -> Iterator[Row]:
    random = np.random.default_rng(1)
    users = random.integers(COUNT // 5, size=COUNT).tolist()
    totals: dict[tuple[str, str], int] = {}
    readings = []
    for event in events:
        key = event["route"], event["region"]
        totals[key] = totals.get(key, 0) + 3
        readings.append(event | {"status": totals[key]})
    more_labels = ({"method": "GET" if user % 5 else "POST", "version": f"v{user % 2}"} for user in users)
    visits = ({"request_id": f"{user:016x}", "region": REGIONS[user % 3]} for user in users)
    kinds = {
        "`cumulative`": (
            f'[streams.s]\nfamily = "poisson"\ncumulative = true\nfields = {{ value = "status" }}\n{COMMON}',
            packed(readings),
        ),
        "`unit`, five events a user": (
            ERRORS.replace('["route", "region"]', '["region"]\nunit = "request_id"'),
            packed([event | visit for event, visit in zip(events, visits, strict=True)]),
        ),
        "Four labels": (
            ERRORS.replace('"region"]', '"region", "method", "version"]'),
            packed([event | more for event, more in zip(events, more_labels, strict=True)]),
        ),
        "500 streams, each on a topic of its own": (
            "".join(f"[streams.s{at}]\n{FAILS}{COMMON.partition('\n')[2]}" for at in range(500)),
            packed(events, topics=500),
        ),
    }
    plain = packed(events)
    measures = [lambda load=load: ours(*load) for load in [(ERRORS, plain), *kinds.values()]]
    one, *others = side_by_side(*measures, rounds=3)
    for kind, rate in zip(kinds, others, strict=True):
        yield Row(kind, rate, "M events/s", "one stream of requests", one, 0.7)


def run() -> Iterator[Row]:
    events = requests(COUNT)
    yield from _beside_river(events)
    yield from _other_kinds(events)
