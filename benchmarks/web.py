"""Posting over HTTP, /metrics, and what open pages and the history cost a daemon with a million keys."""

import asyncio
import http.client
import json
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle, islice

import aiohttp
import msgpack
import numpy as np
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from benchmarks.harness import Row, median, seconds, side_by_side
from benchmarks.loads import cpu_seconds, idle_cpu_seconds
from tests.support import Daemon, wait_for
from tests.web.calls import call, connect
from updater import limits

CONFIG = """
[streams.few]
family = "bernoulli"
labels = ["key"]
[streams.many]
family = "bernoulli"
labels = ["key"]
"""
KEYS, SENDERS = 1_000_000, 16
INGEST_S, IDLE_S = 3.0, 5.0
VIEWS = [
    *["overview"] * 4,
    *(f"streams/many?sort={sort}" for sort in ("-n", "mean", "-mean", "-lower", "key")),
    *(f"streams/many?search={text}" for text in ("123", "k9", "777")),
    *(f"streams/many?page={page}" for page in (2, 3, 500)),
    *(f'streams/many?key=["k{number:07}"]' for number in range(5)),
]


def posting(daemon: Daemon, events: int, posts: int) -> float:
    """Events a second, each sender waiting until its post is on disk."""
    body = json.dumps([{"key": f"k{number}", "value": number % 4 == 0} for number in range(events)]).encode()

    def send(connection: http.client.HTTPConnection) -> None:
        with closing(connection):
            for _ in range(posts):
                connection.request("POST", "/api/streams/few/events", body)
                assert json.load(connection.getresponse())["accepted"] == events

    before, total = daemon.accepted("few"), SENDERS * posts * events
    with ThreadPoolExecutor(SENDERS) as pool:
        took = seconds(lambda: list(pool.map(send, [connect(daemon) for _ in range(SENDERS)])))
    assert daemon.accepted("few") - before == total
    return total / took


def scraping(daemon: Daemon) -> Row:
    registry = CollectorRegistry()
    gauge = Gauge("posterior_mean", "A figure that is known already.", ["stream", "key"], registry=registry)
    for number in range(limits.METRIC_SERIES):
        gauge.labels("many", f"k{number:07}").set(1 / (1 + number))
    assert call(daemon, "/metrics").body.count(b"\nupdater_posterior_") == limits.METRIC_SERIES
    ours, theirs = side_by_side(
        lambda: 1000 * seconds(lambda: call(daemon, "/metrics")),
        lambda: 1000 * seconds(lambda: generate_latest(registry)),
    )
    return Row("`/metrics`, 10,000 series of 1,000,000 keys", ours, "ms", "prometheus_client, text only", theirs)


@contextmanager
def pages_open(daemon: Daemon, views: Sequence[str]) -> Iterator[None]:
    """Each asks what the dashboard's script asks, as often. Real browsers would take the daemon's cores to draw."""
    loaded, closed = set[int](), threading.Event()

    async def page(number: int, session: aiohttp.ClientSession) -> None:
        await asyncio.sleep(number / len(views))
        while not closed.is_set():
            async with session.get(f"{daemon.url}/api/views/{views[number]}") as response:
                await response.read()
            loaded.add(number)
            await asyncio.sleep(1)

    async def pages() -> None:
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await asyncio.gather(*(page(number, session) for number in range(len(views))))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(asyncio.run, pages())
        try:
            wait_for(lambda: len(loaded) == len(views) or running.done(), 120)
            yield
        finally:
            closed.set()
        running.result()


def ingest(daemon: Daemon, bodies: list[bytes]) -> float:
    """Events a second, from a publisher that always has more."""
    publisher, before, sent, endless = daemon.publisher(), daemon.accepted("many"), 0, cycle(bodies)
    with daemon.client() as client:

        def waiting() -> int:
            return int(sent + before - client.status()["streams"]["many"]["accepted"])

        start = time.perf_counter()
        while time.perf_counter() < start + INGEST_S:
            for body in islice(endless, 200):
                publisher.send_multipart([b"many", body])
            sent += 200_000
            wait_for(lambda: waiting() <= 600_000)
        wait_for(lambda: waiting() == 0)
        return sent / (time.perf_counter() - start)


def idle_share(daemon: Daemon) -> float:
    before = cpu_seconds(daemon.process.pid)
    time.sleep(IDLE_S)
    return 100 * (cpu_seconds(daemon.process.pid) - before) / IDLE_S


def run() -> Iterator[Row]:
    names = [f"k{number:07}" for number in np.random.default_rng(1).permutation(KEYS).tolist()]
    events = ([{"key": name, "value": name < "k03"} for name in names[at : at + 1000]] for at in range(0, KEYS, 1000))
    bodies = list(map(msgpack.packb, events))
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, CONFIG, 'publish_every = "250ms"', True) as daemon:
        for size, posts in ((1, 60), (1000, 15)):
            rate = median(lambda size=size, posts=posts: posting(daemon, size, posts), 3)  # type: ignore[misc]
            yield Row(f"HTTP posts until on disk, {size:,} a post, {SENDERS} senders", rate, "events/s")
        with daemon.client() as client:
            client.observe_many("many", 0, trials=np.arange(KEYS) % 1000 + 1, key=names)
        yield scraping(daemon)
        alone, watched = [], []
        for _ in range(3):
            alone.append(ingest(daemon, bodies))
            with pages_open(daemon, VIEWS):
                watched.append(ingest(daemon, bodies))
        ours, theirs = statistics.median(watched), statistics.median(alone)
        yield Row(f"Ingest on 1,000,000 keys with {len(VIEWS)} pages open", ours, "events/s", "with none", theirs, 0.8)
        idle_cpu_seconds(daemon.process.pid)
        yield Row("Idle with 1,000,000 keys and their history", idle_share(daemon), "% of a core", target=5)
