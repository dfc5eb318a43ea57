"""From an event to the subscriber who sees it, at half of full load."""

import statistics
import threading
import time
from collections.abc import Iterator

import msgpack
import numpy as np

from benchmarks import loads
from benchmarks.harness import Row, median

ROUNDS = 3
SECONDS = 10
PUBLISH_EVERY_MS = 250


def run() -> Iterator[Row]:
    """Each message also holds one event for the key "probe", whose n therefore tells which messages a snapshot has."""
    events = loads.events(2_000_000)
    events[::1000] = [{"value": True, "key": "probe"}] * 2000
    messages = loads.messages(events)
    a_second, late = map(statistics.median, zip(*(_round(messages, len(events)) for _ in range(ROUNDS)), strict=True))
    work = f"Event to subscriber beyond `publish_every`, 99th percentile, at {a_second / 1000:.1f} M events/s"
    yield Row(work, late, "ms", target=25)


def _round(messages: loads.Messages, events: int) -> tuple[float, float]:
    """The messages a second, and the delay."""
    with loads.daemon() as daemon:
        a_second = len(messages) / median(lambda: loads.published(daemon, messages, events)[0], 3) / 2
        daemon.ask("reset", "s")
        subscriber, publisher = daemon.subscriber("snapshot/s/"), daemon.publisher()
        subscriber.recv_multipart()
        sent, seen = np.zeros((2, int(SECONDS * a_second)))

        def listen() -> None:
            count = 0
            while count < len(sent):
                snapshot, now = msgpack.unpackb(subscriber.recv_multipart()[1]), time.perf_counter()
                if "probe" in (keys := snapshot["labels"]["key"]):
                    before, count = count, snapshot["columns"]["n"][keys.index("probe")]
                    seen[before:count] = now

        (listener := threading.Thread(target=listen)).start()
        start = time.perf_counter()
        for number in range(len(sent)):
            time.sleep(max(0.0, start + number / a_second - time.perf_counter()))
            sent[number] = time.perf_counter()
            publisher.send_multipart(messages[number % len(messages)])
        listener.join()
    return a_second, float(np.percentile(seen - sent, 99)) * 1000 - PUBLISH_EVERY_MS
