"""The highest rate of statsd lines at which none is lost, beside Etsy's statsd, which npm installs for the run.

Each request is a counter and a timer, tagged with its route and region. Both servers get the same socket buffer.
Etsy's never flushes, which spares it its longest pauses. Ours commits to disk as usual.
"""

import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import batched, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row
from benchmarks.requests import requests
from tests.support import Daemon, free_port, wait_for
from updater.inputs.statsd import BUFFER_BYTES

PEER = "statsd@0.9.0"
TRIAL_S = 1.2
TRIALS = 7  # of each search
BURSTS_A_SECOND = 1000
LINES_A_BATCH = 20  # They fill most of an Ethernet frame.
STREAMS = """
[streams.errors]
family = "bernoulli"
topic = "requests"
labels = ["route", "region"]
success = { at_least = 500 }
fields = { value = "status" }
half_life = "5m"
[streams.latency]
family = "normal"
labels = ["route", "region"]
half_life = "5m"
"""
# Etsy's own UDP server, but for the size of its buffer, and a port that tells how many datagrams it has handled.
SERVER = """
exports.start = (config, take) => {
  let handled = 0;
  const server = require("dgram").createSocket({ type: "udp4", recvBufferSize: config.buffer }, (data, from) => {
    take(data, from);
    handled++;
  });
  const tell = (peer) => peer.on("data", () => peer.write(`${handled}`));
  server.bind(config.port, "127.0.0.1", () =>
    require("net").createServer(tell).listen(config.countPort, "127.0.0.1", () => console.log("listening")));
  return true;
};
"""


class Search:
    """Bisects between the highest rate that lost nothing and the lowest that lost something."""

    def __init__(self, port: int, received: Callable[[], int], datagrams: list[bytes]) -> None:
        self._port = port
        self._received = received
        self._datagrams = datagrams
        self._lines = datagrams[0].count(b"\n") + 1
        self._low, self._high = 2e4, 4e6
        self.best = 0.0

    def step(self) -> None:
        rate = (self._low * self._high) ** 0.5
        before = self._settled()
        sent, seconds = self._send(rate / self._lines)
        # Lines that still wait in the socket's buffer would be lost in a longer run, so catching up counts as time.
        start = time.perf_counter()
        while not (is_whole := self._received() - before == sent * self._lines) and time.perf_counter() < start + 0.3:
            time.sleep(0.005)
        if is_whole:
            self._low = rate
            self.best = max(self.best, sent * self._lines / (seconds + time.perf_counter() - start))
        else:
            self._high = rate

    def _settled(self) -> int:
        while True:
            count = self._received()
            time.sleep(0.02)
            if self._received() == count:
                return count

    def _send(self, rate: float) -> tuple[int, float]:
        datagrams = cycle(self._datagrams)
        sent = 0
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.connect(("127.0.0.1", self._port))
            start = time.perf_counter()
            while (elapsed := time.perf_counter() - start) < TRIAL_S:
                due = min(int(rate * elapsed) - sent, 1 + int(4 * rate / BURSTS_A_SECOND))
                sent += len(list(map(sender.send, islice(datagrams, due))))
                if sent >= rate * (time.perf_counter() - start) - rate / BURSTS_A_SECOND:
                    time.sleep(0.5 / BURSTS_A_SECOND)
        return sent, elapsed


def _ours(folder: Path, stack: ExitStack) -> tuple[int, Callable[[], int]]:
    port = free_port()
    daemon = Daemon(
        folder / "ours", f'[inputs.apps]\nstatsd = "127.0.0.1:{port}"\n{STREAMS}', 'publish_every = "250ms"'
    )
    client = stack.enter_context(stack.enter_context(daemon).client())
    return port, lambda: sum(stream["accepted"] for stream in client.status()["streams"].values())


def _etsy(folder: Path, stack: ExitStack, lines: int) -> tuple[int, Callable[[], int]]:
    port, count_port = free_port(), free_port()
    (folder / "server.js").write_text(SERVER)
    settings = {"server": str(folder / "server.js"), "port": port, "countPort": count_port, "buffer": BUFFER_BYTES}
    settings |= {"mgmt_address": "127.0.0.1", "mgmt_port": free_port(), "backends": [], "flushInterval": 10**8}
    (folder / "config.js").write_text(json.dumps(settings | {"keyNameSanitize": False}))
    log = folder / "etsy.log"
    (folder / "shim.js").write_text('require("util").log = console.log;')  # which Node.js no longer has
    command = ["node", "--require", folder / "shim.js", folder / "node_modules/statsd/stats.js", folder / "config.js"]
    process = stack.enter_context(subprocess.Popen(command, stdout=stack.enter_context(log.open("w"))))
    stack.callback(process.kill)
    wait_for(lambda: "listening" in log.read_text() or process.poll() is not None)
    counter = stack.enter_context(socket.create_connection(("127.0.0.1", count_port)))

    def received() -> int:
        assert "Bad line" not in log.read_text()
        counter.send(b"?")
        return lines * int(counter.recv(100))

    return port, received


def lines_of_requests(count: int) -> Iterator[str]:
    for it in requests(count):
        tags = f"#route:{it['route']},region:{it['region']}"
        yield f"requests:1|c|{tags},status:{it['status']}"
        yield f"latency:{it['ms']}|ms|{tags}"


def run() -> Iterator[Row]:
    lines = list(lines_of_requests(100_000))
    with TemporaryDirectory() as name:
        folder = Path(name)
        options = ["--prefix", name, "--omit=optional", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
        subprocess.run(["npm", "install", *options, PEER], check=True)
        for size, work in {1: "a line in each datagram", LINES_A_BATCH: f"{LINES_A_BATCH} lines in each"}.items():
            datagrams = ["\n".join(batch).encode() for batch in batched(lines, size, strict=True)]
            with ExitStack() as stack:
                servers = _ours(folder, stack), _etsy(folder, stack, size)
                ours, theirs = searches = [Search(*server, datagrams) for server in servers]
                for search in searches * TRIALS:
                    search.step()
            yield Row(
                f"`statsd` with no loss, {work}", ours.best / 1e6, "M lines/s", "Etsy's statsd", theirs.best / 1e6, 2
            )
