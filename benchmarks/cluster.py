"""What one worker can take, what it costs the daemon, and so how many workers one daemon would carry.

A real worker is kept busy by clients with full windows, and delivers to a real daemon. Both are measured by the CPU
time of their whole process, so the figures do not depend on how many cores there are. Ray is not on the events' way.
"""

import statistics
import tempfile
import time
from contextlib import closing

import msgspec
import numpy as np

from benchmarks.harness import Row
from benchmarks.loads import cpu_seconds
from tests.cluster.plain import Caller, Plain
from tests.support import engine
from updater.cluster import wire
from updater.cluster.folding import fold_round
from updater.cluster.worker import PACE_S
from updater.ingest.pipeline import Pipeline, Published

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["key"]\n'
PACE = 'publish_every = "250ms"'  # the default
CROWD, CROWD_ROUNDS = 50, 40
EVENTS, MESSAGES = 1000, 1000  # in a message; different messages
CLIENTS, WINDOW = 8, 200  # messages under way for each: about 4 MiB
ROUNDS, ROUND_S = 3, 2.0


def bodies(keys):
    random = np.random.default_rng(keys)
    names = [f"{key:08d}" for key in (random.permutation(EVENTS * MESSAGES) % keys).tolist()]
    values = (random.random(len(names)) < 0.3).tolist()
    events = [{"value": value, "key": name} for value, name in zip(values, names, strict=True)]
    return [msgspec.msgpack.encode(events[start : start + EVENTS]) for start in range(0, len(events), EVENTS)]


def cpu_s(process):
    return cpu_seconds(process.pid)


class Load:
    def __init__(self, cluster, address, messages):
        self._caller, self._messages, self.sent = Caller(cluster, address), messages, 0
        daemon = Caller(cluster, cluster.serve)
        self._last = {daemon.hello()["producer"]: 0 for _ in range(CLIENTS)}
        self._acknowledged = dict(self._last)

    def run(self, seconds, at_least=0):
        """Returns how many events were sent, once all are acknowledged."""
        before, end = self.sent, time.monotonic() + seconds
        while (is_going := time.monotonic() < end or self.sent < at_least) or self._acknowledged != self._last:
            for producer in self._last if is_going else ():
                self._fill(producer)
            reply = self._caller.reply()
            self._acknowledged[reply["producer"]] = reply["sequence"]
        return (self.sent - before) * EVENTS

    def _fill(self, producer):
        while self._last[producer] < self._acknowledged[producer] + WINDOW:
            self._last[producer] += 1
            header = {"op": "events", "producer": producer, "sequence": self._last[producer]}
            self._caller.send(header | {"stream": "s", "count": EVENTS}, self._messages[self.sent % MESSAGES])
            self.sent += 1


def measure(keys):
    """Events for each second of the worker's CPU, and the daemon's CPU for each such second."""
    with tempfile.TemporaryDirectory() as folder, closing(Plain(folder, CONFIG, PACE)) as cluster:
        (worker,) = cluster.start().start_workers(1)
        load = Load(cluster, worker.address, bodies(keys))
        load.run(0, at_least=MESSAGES)  # so that every key exists
        rates, costs = [], []
        for _ in range(ROUNDS):
            before = cpu_s(worker), cpu_s(cluster.process)
            events = load.run(ROUND_S)
            busy = cpu_s(worker) - before[0]
            rates.append(events / busy)
            costs.append((cpu_s(cluster.process) - before[1]) / busy)
        status = cluster.ask("status")
        assert status["streams"]["s"]["keys"] == keys
        assert status["streams"]["s"]["accepted"] == status["workers"][0]["accepted"] == load.sent * EVENTS
        assert cluster.ask("summary", "s", by=[])[0]["n"] == load.sent * EVENTS
    return statistics.median(rates), statistics.median(costs)


def delta_cost_s(keys):
    """The daemon's CPU for one delta, when those of many workers come together. One real delta stands for them all."""
    plans, now = engine(CONFIG).node.state.plans, time.time()
    delta = fold_round(Pipeline(plans), wire.Round(published=[Published(("s",), bodies(keys)[:40], now)]), now)
    assert len(delta.streams[0].keys) == keys
    with tempfile.TemporaryDirectory() as folder, closing(Plain(folder, CONFIG, PACE, workers=CROWD)) as cluster:
        caller = Caller(cluster.start(), cluster.serve)

        def from_each(serial, layout):
            for number in range(1, CROWD + 1):
                caller.deliver(f"worker-{number}", cluster.token, "life", serial, layout, delta)
            return [caller.answer() for _ in range(CROWD)]

        layout, before = from_each(0, None)[0].briefing.layout, cpu_s(cluster.process)
        for serial in range(1, CROWD_ROUNDS + 1):
            from_each(serial, layout)
        spent = cpu_s(cluster.process) - before
        assert cluster.accepted("s") == CROWD * CROWD_ROUNDS * 40 * EVENTS
    return spent / (CROWD * CROWD_ROUNDS)


def run():
    for keys, target in ((1000, 2), (1_000_000, None)):  # 2% of a core each is 50 workers
        rate, cost = measure(keys)
        yield Row(f"One worker, {EVENTS:,} events a message, {keys:,} keys", rate / 1e6, "M/s")
        yield Row(f"The daemon's core, for each saturated worker, {keys:,} keys", 100 * cost, "%", target=target)
        yield Row(f"Projection: saturated workers on one daemon, {keys:,} keys", 1 / cost, "workers")
        yield Row(f"Projection: events through them, {keys:,} keys", rate / cost / 1e6, "M/s")
    cost_s = delta_cost_s(1000)
    yield Row(f"The daemon's CPU for a delta of 1,000 keys, from {CROWD} senders at once", 1000 * cost_s, "ms")
    yield Row("Projection: workers that each deliver at the fastest pace, 1,000 keys", PACE_S / cost_s, "workers")
