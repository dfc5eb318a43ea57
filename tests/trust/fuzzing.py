"""Real messages, mutated, through everything that reads bytes. Nothing may crash, and the books must balance."""

import json
import logging
import math
import random

import msgpack
import numpy as np

from tests.store.everything import CONFIG
from updater.config import parse_config
from updater.ingest.delta import Delta
from updater.ingest.pipeline import Published
from updater.inputs.topics import Sorted, Topics
from updater.jobs import finish
from updater.monitors import make_monitor
from updater.protocol.dispatch import Dispatcher
from updater.protocol.server import Server
from updater.state.node import Node
from updater.state.records import Join
from updater.state.state import State
from updater_client.encoding import column_bodies

NOW = 1.7e9
OUTSIDE = """
[streams.web]
family = "bernoulli"
format = "json"
topic = "web.*"
labels = ["arm"]
fields = { value = ["reply", "status"] }
where = { site = "x" }
success = { at_least = 500 }
half_life = "1m"
time_format = "%Y"
[streams.counts]
family = "poisson"
labels = ["arm"]
max_keys = 20
[streams.waits]
family = "exponential"
[streams.totals]
family = "categorical"
categories = ["a", "b"]
other = "b"
cumulative = true
[streams.canary]
family = "bernoulli"
[experiments.clumps]
stream = "counts"
arm = "arm"
control = "A"
goal = "lower"
[alerts.slow]
stream = "waits"
below = 1
half_life = "1m"
"""
SETTINGS = parse_config(CONFIG + OUTSIDE)
NAMES = [name for name in SETTINGS.streams if name != "canary"]
ODD = [None, True, -1, 0, 0.5, 3, 2**53, 2**64 - 1, -(2**63), 1e99, 1e-320, 1e308, math.nan, math.inf, -6e10]
ODD += ["", "a", "A", "\0", "ü" * 40, "2020-01-01", "0001-01-01T00:00+23:00", "1e999", [], {}, [[1]], {"a": 1}]
REQUESTS = [
    {"op": "summary", "by": ["arm"], "where": {"arm": "A"}, "sort": "-n", "limit": 3, "offset": 0, "search": "a"},
    {"op": "summary", "fields": ["mle"], "category": "a", "sort": "mle"},
    {"op": "probability", "below": 0.5, "above": 0.1},
    {"op": "predict", "n": 3},
    {"op": "sample", "n": 3, "seed": 1},
    {"op": "export_prior"},
    {"op": "ingest", "columns": {"value": [1, 0], "arm": "A", "site": "x"}, "size": 2, "repeats": [1, 2]},
    {"op": "ingest", "json": b'[{"value": 1, "arm": "A"}]', "once": {"key": "k", "start": 0, "again": True}},
    {"op": "hello", "greeting": "g", "producer": "p", "acknowledged": 0},
]


class Fuzzer:
    def __init__(self, seed):
        self.chance, self.node, self.now = random.Random(seed), Node(State(make_monitor)), NOW
        self.node.configure(SETTINGS, NOW)
        self.node.change(Join(time=NOW, producer="p"))
        self.server, self.topics = Server(Dispatcher(self.node)), Topics(SETTINGS.streams.values())
        self.plain_topics = Topics(it for it in SETTINGS.streams.values() if it.topic is None)
        self.canaries = 0

    def twisted(self, value):
        """The same shape with some values swapped for odd ones."""
        if self.chance.random() < 0.06:
            return self.chance.choice(ODD)
        if isinstance(value, dict):
            return {key: self.twisted(inner) for key, inner in value.items()}
        return [self.twisted(inner) for inner in value] if isinstance(value, list) else value

    def mutated(self, data, rate=0.6):
        data = bytearray(data)
        while data and self.chance.random() < rate:
            place, count = self.chance.randrange(len(data)), self.chance.choice([0, 1, 1, 1, 9])
            pieces = [self.chance.randbytes(1), b"", data[:place][-12:], b"\x91" * 1500, b"[" * 1500]
            data[place : place + count] = self.chance.choices(pieces, [20, 8, 8, 1, 1])[0]
        return bytes(data)

    def events(self):
        event = {"value": self.chance.choice([0, 1, 1, "a", 7]), "arm": self.chance.choice("AB"), "site": "x"}
        event |= {"user": self.chance.randrange(50), "time": self.now - 5, "reply": {"status": 500}}
        return self.twisted(
            [event | {self.chance.choice(["trials", "exposure", "count"]): 7}] * self.chance.randint(1, 4)
        )

    def round(self, messages):
        published = []
        for _ in range(messages):
            name, way = self.chance.choice(NAMES), self.chance.random()
            if way < 0.6:
                body = json.dumps(self.events()).encode() if name == "web" else msgpack.packb(self.events())
                parts = [self.mutated(b"web.1" if name == "web" else name.encode(), 0.1), self.mutated(body)]
                published.append([b"".join(parts)] if way < 0.1 else parts + [self.mutated(b"#p:1")] * (way < 0.2))
            elif way < 0.97:
                self.send_events(name, as_columns=way > 0.93)
            else:
                request = self.twisted(self.chance.choice(REQUESTS) | {"v": 1, "stream": name})
                self.server.receive(b"peer", [self.mutated(msgpack.packb(request), 0.2)], self.now)
            if self.chance.random() < 0.1:
                published.append([b"canary", b"\x81\xa5value\xc3"])
                self.canaries += 1
        self.publish(published)
        self.server.settle(self.now)
        while self.server.jobs:
            finish(self.server.jobs.popleft())
        self.now += 1
        self.node.tick(NOW, self.now)
        finish(self.node.maintain(self.now))
        for _, reply in self.server.outbox:
            assert msgpack.unpackb(reply).get("code") != "internal", reply
        self.server.outbox.clear()

    def send_events(self, name, as_columns):
        body = msgpack.packb(self.events())
        if as_columns:
            columns = {"value": np.array([1, 0, 1], self.chance.choice(["?", "u1", "f4", "i8"])), "user": np.arange(3)}
            (packed,) = column_bodies(columns | {"arm": ["A", "B", "A"], "site": "x", "time": np.zeros(3, "M8[s]")})
            body = msgpack.packb(self.twisted(msgpack.unpackb(packed.data)))
        header = {"v": 1, "op": "events", "producer": "p", "sequence": self.server.last_sequence("p") + 1}
        header |= {"stream": name, "count": 3, "age": 0.1, "columns": as_columns}
        header = self.twisted(header) if self.chance.random() < 0.3 else header
        self.server.receive(b"peer", [self.mutated(msgpack.packb(header), 0.05), self.mutated(body)], self.now)

    def publish(self, messages):
        found, state, now = Sorted(), self.node.state, self.now
        self.chance.choice([self.topics, self.plain_topics]).sort(messages, found, count_strays=True)
        arrivals = [Published(streams, bodies, now) for streams, bodies in found.bodies.items()]
        parts = [part for published in arrivals for part in state.pipeline.published(published, now)]
        self.node.stage(Delta(time=now, streams=parts, numbers=found.numbers))

    def check(self):
        state = self.node.state
        assert state.streams["canary"].accepted == self.canaries, "a bad message cost a good neighbour"
        for name, stream in state.streams.items():
            stats = stream.read(np.flatnonzero(stream.table["alive"]), self.now)
            assert np.isfinite(stats).all(), name
            if stream.config.family == "bernoulli":
                assert ((stats[:, 0] >= 0) & (stats[:, 0] <= stats[:, 1] * (1 + 1e-9))).all(), name
        for monitor in state.monitors.values():
            json.dumps(finish(monitor.results(self.now)), allow_nan=False)


def fuzz(seed, messages):
    fuzzer = Fuzzer(seed)
    logging.getLogger("updater").setLevel(logging.ERROR)
    for _ in range(messages // 500):
        fuzzer.round(500)
    fuzzer.check()
    return fuzzer
