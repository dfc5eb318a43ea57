"""Each case through each way in, beside the plain case. It is for finding cliffs, so its rounds are short.

Rates are by the CPU time of the sender and the daemon together, until all is on disk.
"""

import json
import logging
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from itertools import batched, cycle
from typing import Any

import msgspec

from benchmarks import loads, node, web
from benchmarks.cases import Case, cases
from benchmarks.harness import Row, median
from tests.support import Daemon, wait_for
from tests.web.calls import call, connect
from updater import Engine

COUNT = 50_000
ROUNDS = 3
MESSAGE, POST = 100, 1000  # events
UNIT = "M events/s"

type Send = Callable[[], object]


def _parts(case: Case, size: int, encode: Callable[[Any], bytes]) -> list[tuple[str, bytes]]:
    parts = case.events if size == 1 else batched(case.events, size, strict=False)
    return list(zip(cycle(case.streams), map(encode, parts)))


def _by_publisher(daemon: Daemon, case: Case, size: int = MESSAGE) -> Send:
    messages = [(name.encode(), body) for name, body in _parts(case, size, msgspec.msgpack.encode)]
    return partial(loads.send, daemon.publisher(), messages)


def _by_http(daemon: Daemon, case: Case, size: int = POST) -> Send:
    posts = _parts(case, size, msgspec.json.encode)

    def send() -> None:
        with closing(connect(daemon)) as connection:
            for name, body in posts:
                connection.request("POST", f"/api/streams/{name}/events", body)
                assert "accepted" in json.load(connection.getresponse())

    return send


def _observe(verbs: Any, case: Case) -> None:
    for name, event in zip(cycle(case.streams), case.events):
        verbs.observe(name, **event)


def _by_client(daemon: Daemon, case: Case) -> None:
    client = daemon.client()
    _observe(client, case)
    client.__exit__(None, "rejections are expected", None)


def _rate(daemon: Daemon, case: Case, send: Send) -> float:
    def one_round() -> float:
        if "s" in case.streams:
            client.reset("s")
        wanted = loads.taken(client.status()) + len(case.events)
        before = loads.cpu_seconds(daemon.process.pid) + time.process_time()
        elsewhere = send() or 0
        wait_for(lambda: loads.taken(client.status()) == wanted, pause=0.02)
        return loads.cpu_seconds(daemon.process.pid) + time.process_time() + elsewhere - before

    with daemon.client() as client:
        return len(case.events) / median(one_round, ROUNDS) / 1e6


def _node_rate(daemon: Daemon, case: Case) -> float:
    """One process serves all rounds, and says what each has cost it."""
    command = ["node", "bench/survey.js", daemon.serve]
    with subprocess.Popen(command, cwd=node.FOLDER, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def tell(line: bytes) -> float:
            process.stdin.write(line + b"\n")
            process.stdin.flush()
            return float(process.stdout.readline())

        tell(msgspec.json.encode({"streams": case.streams, "events": case.events}))
        return _rate(daemon, case, partial(tell, b""))


def _engine_rate(case: Case) -> float:
    engine = Engine.from_toml(case.config)
    before = time.process_time()
    _observe(engine, case)
    assert loads.taken(engine.status()) == len(case.events)
    return len(case.events) / (time.process_time() - before) / 1e6


def _rates(case: Case) -> dict[str, float]:
    with loads.daemon(case.config, http=True) as daemon:
        call(daemon, "/api/status")  # The first caller waits for the web server's imports.
        with web.pages_open(daemon, case.views) if case.views else nullcontext():
            rates = {
                "publisher": _rate(daemon, case, _by_publisher(daemon, case)),
                "HTTP": _rate(daemon, case, _by_http(daemon, case)),
                "`observe`": _rate(daemon, case, partial(_by_client, daemon, case)),
                "Node": _node_rate(daemon, case),
            }
    return rates | {"`Engine`": median(partial(_engine_rate, case), ROUNDS)}


def _other_sizes(plain: dict[str, float]) -> Iterator[Row]:
    events = loads.events(COUNT)
    with loads.daemon(http=True) as daemon:
        for way, sender, messages in (("publisher", _by_publisher, COUNT), ("HTTP", _by_http, 200)):
            for size in (1, 10, 10_000):
                case = Case("", loads.STREAM, events[: size * messages])
                rate = _rate(daemon, case, sender(daemon, case, size))
                yield Row(f"{size:,} a message, by {way}", rate, UNIT, "plain", plain[way])


def run() -> Iterator[Row]:
    logging.getLogger("updater_client").setLevel(logging.ERROR)  # Some cases have rejections on purpose.
    plain: dict[str, float] = {}
    for case in cases(COUNT):
        for way, rate in _rates(case).items():
            yield Row(f"{case.name}, by {way}", rate, UNIT, "plain", plain.setdefault(way, rate))
    yield from _other_sizes(plain)
