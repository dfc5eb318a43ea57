"""Events to send, and how long a real daemon takes over them."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import zmq

from tests.support import Daemon, free_port, wait_for

STREAM = '[streams.s]\nfamily = "bernoulli"\nlabels = ["key"]\n'
Messages = list[tuple[bytes, bytes]]


@contextlib.contextmanager
def daemon(config: str = STREAM, settings: str = "", **options: Any) -> Iterator[Daemon]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder, config, f'publish_every = "250ms"\n{settings}', **options) as started,
    ):
        yield started


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads, also those that have ended."""
    return time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid gives on Linux


def idle_cpu_seconds(pid: int) -> float:
    """The same, once the process has finished what it does in the background."""
    spent = -1.0
    while (latest := cpu_seconds(pid)) - spent > 0.03:
        spent = latest
        time.sleep(0.3)
    return latest


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096


def events(count: int, keys: int = 1000, seed: int = 0) -> list[dict[str, Any]]:
    """One in ten succeeds."""
    random = np.random.default_rng(seed)
    pairs = zip((random.random(count) < 0.1).tolist(), random.integers(keys, size=count).tolist(), strict=True)
    return [{"value": value, "key": f"key{key}"} for value, key in pairs]


def messages(events: list[dict[str, Any]], size: int = 1000, topic: bytes = b"s") -> Messages:
    if size == 1:
        return [(topic, msgpack.packb(event)) for event in events]
    return [(topic, msgpack.packb(events[start : start + size])) for start in range(0, len(events), size)]


def send(publisher: zmq.SyncSocket, messages: Messages) -> None:
    more = int(zmq.SNDMORE)
    for topic, body in messages:
        publisher.send(topic, more)
        publisher.send(body)


def taken(status: dict[str, Any]) -> int:
    return sum(it["accepted"] + it["ignored"] + sum(it["rejected"].values()) for it in status["streams"].values())


def published(target: Daemon, messages: Messages, count: int) -> tuple[float, float]:
    """Seconds on the clock and of the daemon's CPU, until all these events are on disk."""
    with target.client() as client, target.publisher() as publisher:
        publisher.sndhwm = 100_000
        before, cpu, start = taken(client.status()), cpu_seconds(target.process.pid), time.perf_counter()
        send(publisher, messages)
        wait_for(lambda: taken(client.status()) == before + count, 300)
        return time.perf_counter() - start, cpu_seconds(target.process.pid) - cpu


def through_river(messages: Messages, count: int, successes: int, loop: str = "plain") -> tuple[float, float]:
    """The same two figures for the river loop."""
    address = f"tcp://127.0.0.1:{free_port()}"
    with (
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.peers", address, str(count), loop], stdout=subprocess.PIPE
        ) as peer,
        zmq.Context.instance().socket(zmq.XPUB) as publisher,
    ):
        publisher.xpub_nodrop, publisher.sndhwm = 1, 100_000
        publisher.connect(address)
        publisher.recv()
        start = time.perf_counter()
        send(publisher, messages)
        cpu, counted = map(float, peer.stdout.readline().split())
        assert counted == successes
        return time.perf_counter() - start, cpu
