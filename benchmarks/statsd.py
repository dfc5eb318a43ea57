"""The highest rate of statsd lines at which none is lost, beside Etsy's statsd, which npm installs for the run.

Each request is a counter and a timer, tagged with its route and region. Both servers get the same socket buffer.
Etsy's never flushes, which spares it its longest pauses. Ours commits to disk as usual.
"""

import json
import socket
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import batched, cycle, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.harness import Row, side_by_side
from benchmarks.requests import requests
from tests.support import Daemon, free_port, wait_for
from updater.inputs.statsd import BUFFER_BYTES

PEER = "statsd@0.9.0"
TRIAL_S = 0.8
TRIALS = 6  # of each search
BURSTS_A_SECOND = 1000
UDP_SEGMENT = 103  # Linux's option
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


class Train(NamedTuple):
    """Datagrams of one size, which the kernel cuts apart. With a call for each, the sender would be the limit."""

    data: bytes
    size: bytes
    lines: int


class Search:
    """Bisects between the highest rate that lost nothing and the lowest that lost something."""

    def __init__(self, port: int, received: Callable[[], int], trains: list[Train]) -> None:
        self._port = port
        self._received = received
        self._trains = trains
        self._low, self._high = 5e4, 4e6
        self.best = 0.0

    def step(self) -> None:
        rate = (self._low * self._high) ** 0.5
        before = self._settled()
        sent, seconds = self._send(rate)
        # Lines that still wait in the socket's buffer would be lost in a longer run, so catching up counts as time.
        start = time.perf_counter()
        while not (is_whole := self._received() - before == sent) and time.perf_counter() < start + 0.3:
            time.sleep(0.005)
        if is_whole:
            self._low = rate
            self.best = max(self.best, sent / (seconds + time.perf_counter() - start))
        else:
            self._high = rate

    def _settled(self) -> int:
        while True:
            count = self._received()
            time.sleep(0.02)
            if self._received() == count:
                return count

    def _send(self, rate: float) -> tuple[int, float]:
        trains = cycle(self._trains)
        sent = 0
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.connect(("127.0.0.1", self._port))
            start = time.perf_counter()
            while (elapsed := time.perf_counter() - start) < TRIAL_S:
                due = min(rate * elapsed, sent + 4 * rate / BURSTS_A_SECOND)
                while sent < due:
                    train = next(trains)
                    sender.sendmsg([train.data], [(socket.SOL_UDP, UDP_SEGMENT, train.size)])
                    sent += train.lines
                if sent >= rate * (time.perf_counter() - start) - rate / BURSTS_A_SECOND:
                    time.sleep(0.5 / BURSTS_A_SECOND)
        return sent, elapsed


def _trains(datagrams: list[bytes]) -> Iterator[Train]:
    for near in batched(datagrams, 2000, strict=False):
        for size, alike in groupby(sorted(near, key=len), len):
            for part in batched(alike, 32, strict=False):
                data = b"".join(part)
                yield Train(data, struct.pack("H", size), data.count(b"\n") + len(part))


def _highest_rate(port: int, received: Callable[[], int], trains: list[Train]) -> float:
    search = Search(port, received, trains)
    for _ in range(TRIALS):
        search.step()
    return search.best / 1e6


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
            trains = list(_trains(datagrams))
            with ExitStack() as stack:
                servers = _ours(folder, stack), _etsy(folder, stack, size)
                ours, theirs = side_by_side(*(partial(_highest_rate, *it, trains) for it in servers), rounds=3)
            yield Row(f"`statsd` with no loss, {work}", ours, "M lines/s", "Etsy's statsd", theirs, 2)
