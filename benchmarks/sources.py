"""Each input on data unlike that which it was tuned to, beside its plain case, by the daemon's CPU time."""

import json
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import batched
from pathlib import Path

import numpy as np

from benchmarks import loads
from benchmarks.harness import Row, median
from tests.support import Daemon, free_port, wait_for

LINES = 100_000
BURST_LINES = 1000  # They fit in the smallest usual socket buffer.
ROUNDS = 3
UNIT = "M lines/s"
ERRORS = """
[streams.s]
family = "bernoulli"
topic = "requests"
labels = ["path"]
half_life = "5m"
success = { at_least = 500 }
fields.value = "status"
"""
COMBINED = 'format = "combined"'
PATTERN = r"""pattern = '"\w+ (?P<path>\S+) [^"]*" (?P<status>\d+)'"""

type Line = Callable[[int, int], str]  # given its number and its path's


def _lines(line: Line, paths: int = 1000, bad_share: float = 0.0) -> list[str]:
    random = np.random.default_rng(0)
    draws = zip(random.integers(paths, size=LINES).tolist(), (random.random(LINES) < bad_share).tolist(), strict=True)
    return [f"upstream said: no {row}" if is_bad else line(row, path) for row, (path, is_bad) in enumerate(draws)]


def _rate(daemon: Daemon, send: Callable[[], object], count: Callable[[dict], int] = loads.taken) -> float:
    def one_round() -> float:
        wanted = count(client.status()) + LINES
        before = loads.cpu_seconds(daemon.process.pid)
        send()
        wait_for(lambda: count(client.status()) == wanted, pause=0.05)
        return LINES / (loads.cpu_seconds(daemon.process.pid) - before) / 1e6

    with daemon.client() as client:
        return median(one_round, ROUNDS)


def _followed(settings: str, lines: list[str]) -> float:
    data = "\n".join([*lines, ""]).encode()
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("ab", buffering=0) as log:
        config = f'[inputs.requests]\nfollow = "{log.name}"\n{settings}\n{ERRORS}'
        with loads.daemon(config) as daemon:
            return _rate(daemon, partial(log.write, data))


def _logs() -> Iterator[tuple[str, float]]:
    stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime())

    def combined(row: int, path: int, start: str = "/items/") -> str:
        return f'10.0.{row % 251}.1 - - [{stamp}] "GET {start}{path} HTTP/1.1" 200 {row} "-" "curl/8.5"'

    def as_json(row: int, path: int) -> str:
        return json.dumps({"id": row, "path": f"/items/{path}", "status": 200, "agent": "curl/8.5"})

    yield "combined", _followed(COMBINED, _lines(combined))
    yield "long, non-ASCII paths", _followed(COMBINED, _lines(partial(combined, start=f"/東京/{'x' * 120}/")))
    yield "100,000 paths", _followed(COMBINED, _lines(combined, paths=100_000))
    yield "`pattern`", _followed(PATTERN, _lines(combined))
    yield "JSON", _followed('format = "json"', _lines(as_json))
    for share in (0.001, 0.1):
        yield f"combined, {share:.1%} bad lines", _followed(COMBINED, _lines(combined, bad_share=share))
        yield f"JSON, {share:.1%} bad lines", _followed('format = "json"', _lines(as_json, bad_share=share))


def _sent(lines: list[str]) -> float:
    bursts = [
        ["\n".join(part).encode() for part in batched(burst, 20, strict=True)]
        for burst in batched(lines, BURST_LINES, strict=True)
    ]
    port = free_port()

    def send() -> None:
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.connect(("127.0.0.1", port))
            for burst in bursts:
                list(map(sender.send, burst))
                time.sleep(0.005)

    with loads.daemon(f'[inputs.apps]\nstatsd = "127.0.0.1:{port}"\n{ERRORS}') as daemon:
        return _rate(daemon, send, lambda status: status["inputs"]["apps"]["values"])


def _datagrams() -> Iterator[tuple[str, float]]:
    def counter(row: int, path: int) -> str:
        return f"requests:1|c|#path:/items/{path},status:200"

    yield "counters", _sent(_lines(counter))
    yield "gauges", _sent(_lines(lambda row, path: f"requests:{row / 7}|g|#status:200,path:/items/{path}"))
    yield "nine in ten for no stream", _sent(_lines(lambda row, path: "x" * (row % 10) + counter(row, path)))
    yield "an id among the tags", _sent(_lines(lambda row, path: f"{counter(row, path)},id:{row}"))
    for every in (1000, 10):
        lines = [it if row % every else it.replace(":1|", f":{row}ms|") for row, it in enumerate(_lines(counter))]
        yield f"{1 / every:.1%} bad lines", _sent(lines)


def _scraped(series: int) -> float:
    """Milliseconds for each scrape, in which every counter has risen."""

    class Exporter(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            count = int(10 * time.monotonic())
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"# TYPE requests counter\n")
            self.wfile.write(
                "".join(f'requests{{path="/{it}",status="200"}} {count}\n' for it in range(series)).encode()
            )

        def log_message(self, *_: object) -> None:
            pass

    def one_round() -> float:
        wanted = scrapes() + 1
        before = loads.cpu_seconds(daemon.process.pid)
        wait_for(lambda: scrapes() >= wanted, pause=0.1)
        return 1000 * (loads.cpu_seconds(daemon.process.pid) - before)

    def scrapes() -> int:
        return client.status()["inputs"]["api"]["scrapes"]

    with HTTPServer(("127.0.0.1", free_port()), Exporter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = f'[inputs.api]\nscrape = "http://127.0.0.1:{server.server_port}/metrics"\nevery = "1s"\n{ERRORS}'
        with loads.daemon(config) as daemon, daemon.client() as client:
            wait_for(lambda: scrapes() > 1, pause=0.1)
            spent = median(one_round, ROUNDS)
            assert client.status()["streams"]["s"]["keys"] == series
        server.shutdown()
    return spent


def run() -> Iterator[Row]:
    for kind, rates in (("follow", _logs()), ("statsd", _datagrams())):
        plain = 0.0
        for name, rate in rates:
            plain = plain or rate
            yield Row(f"`{kind}`: {name}", rate, UNIT, "plain", plain)
    for series in (100, 10_000):
        yield Row(f"`scrape` of {series:,} counters", _scraped(series), "ms")
