"""Real messages, mutated, through everything that reads bytes. Nothing may crash, and the books must balance."""

import json
import logging
import math
import random
import re
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import msgpack
import numpy as np

from tests.store.everything import CONFIG
from tests.trust import shop
from tests.trust.sources import Sources
from updater.config import parse_config
from updater.ingest.delta import Delta
from updater.ingest.pipeline import Published
from updater.ingest.reasons import WITHOUT_A_STREAM, possible_reasons
from updater.inputs.topics import Sorted, Topics
from updater.jobs import finish
from updater.monitors import make_monitor
from updater.protocol.dispatch import Dispatcher
from updater.protocol.server import Server
from updater.protocol.writes import ingest_on_topic
from updater.state.node import Node
from updater.state.records import Join
from updater.state.state import State
from updater_client.encoding import column_bodies
from updater_client.errors import RequestError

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
NEWER = """
[inputs.nginx]
follow = "FOLDER/access.log"
format = "combined"
from_start = true
[streams.served]
family = "bernoulli"
topic = "nginx"
labels = ["route"]
success = { at_least = 500 }
fields = { value = "status", route = { from = "path", patterns = ["/users/*"] } }
[streams.slowness]
family = "histogram"
labels = ["arm"]
window = "1m"
[streams.learner]
family = "poisson"
labels = ["arm", "user"]
prior = { learned_by = ["arm"] }
[alerts.tail]
stream = "slowness"
quantile = 0.9
above = 2
"""
DATAGRAM = (
    b"pinged:1|c|@0.5|#arm:A\nslowness:1.5:2|ms|#arm:B,user:7|T1700000000\norders:-3|g|#user:7\nseen:u|s\n_e{1,1}:a|b"
)
EXPOSITION = b"""# TYPE sold_total counter
sold_total{arm="A",note="a\\"b"} %d 1700000000000
sold_created{arm="A"} 1.7e9
slowness{arm="B"} 0.25
process_start_time_seconds 1.6e9
"""
ACCESS = b'10.0.0.1 - - [14/Nov/2023:22:13:20 +0000] "GET /users/7?a=b HTTP/1.1" 503 12 "-" "curl \\"8\\"" 0.017'
NUMERALS = [b"NaN", b"+Inf", b"-1", b"0", b"1e308", b"1e-320", b"9" * 30, b"", b"0.5"]
ODD = [None, True, -1, 0, 0.5, 3, 2**53, 2**64 - 1, -(2**63), 1e99, 1e-320, 1e308, math.nan, math.inf, -6e10]
ODD += ["", "a", "A", "\0", "ü" * 40, "2020-01-01", "0001-01-01T00:00+23:00", "1e999", [], {}, [[1]], {"a": 1}]
REQUESTS = [
    {"op": "summary", "by": ["arm"], "where": {"arm": "A"}, "sort": "-n", "limit": 3, "offset": 0, "search": "a"},
    {"op": "summary", "fields": ["mle"], "category": "a", "sort": "mle"},
    {"op": "probability", "below": 0.5, "above": 0.1},
    {"op": "predict", "n": 3},
    {"op": "sample", "n": 3, "seed": 1},
    {"op": "export_prior"},
    {"op": "summary", "since": NOW - 60, "until": NOW + 60, "by": ["arm"], "limit": 3},
    {"op": "series", "step": 60, "since": NOW - 600, "until": NOW + 60, "by": ["arm"], "where": {"arm": "A"}},
    {"op": "probability", "above": 0.1, "since": NOW - 60},
    {"op": "ingest", "columns": {"value": [1, 0], "arm": "A", "site": "x"}, "size": 2, "repeats": [1, 2]},
    {"op": "ingest", "json": b'[{"value": 1, "arm": "A"}]', "once": {"key": "k", "start": 0, "again": True}},
    {"op": "hello", "greeting": "g", "producer": "p", "acknowledged": 0},
]


class Fuzzer:
    def __init__(self, seed, folder):
        self.chance, self.node, self.now = random.Random(seed), Node(State(make_monitor)), NOW
        self.folder = folder
        self.settings = parse_config(
            CONFIG + OUTSIDE + NEWER.replace("FOLDER", str(folder)) + shop.Shop(folder, self.chance).config
        )
        self.names = [name for name in self.settings.streams if name != "canary"]
        self.node.configure(self.settings, NOW)
        self.sources = Sources(self.node, self.settings)
        self.node.change(Join(time=NOW, producer="p"))
        self.server, self.topics = Server(Dispatcher(self.node)), Topics(self.settings.streams.values())
        self.plain_topics = Topics(it for it in self.settings.streams.values() if it.topic is None)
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
            name, way = self.chance.choice(self.names), self.chance.random()
            if way < 0.6:
                body = json.dumps(self.events()).encode() if name == "web" else msgpack.packb(self.events())
                parts = [self.mutated(b"web.1" if name == "web" else name.encode(), 0.1), self.mutated(body)]
                published.append([b"".join(parts)] if way < 0.1 else parts + [self.mutated(b"#p:1")] * (way < 0.2))
            elif way < 0.7:
                self.post(name)
            elif way < 0.97:
                self.send_events(name, as_columns=way > 0.93)
            else:
                request = self.twisted(self.chance.choice(REQUESTS) | {"v": 1, "stream": name})
                self.server.receive(b"peer", [self.mutated(msgpack.packb(request), 0.2)], self.now)
            if self.chance.random() < 0.1:
                published.append([b"canary", b"\x81\xa5value\xc3"])
                self.canaries += 1
        self.publish(published)
        for _ in range(messages // 100):
            self.feed_inputs()
        self.server.settle(self.now)
        while self.server.jobs:
            finish(self.server.jobs.popleft())
        self.now += 1
        self.node.tick(NOW, self.now)
        finish(self.node.maintain(self.now))
        for _, reply in self.server.outbox:
            assert msgpack.unpackb(reply).get("code") != "internal", reply
        self.server.outbox.clear()

    def garbled(self, text):
        """Text that keeps its form more often than not, with an odd number in it here and there."""
        odd = re.sub(rb"[\d.]+", lambda it: self.chance.choice(NUMERALS) if self.chance.random() < 0.1 else it[0], text)
        return self.mutated(odd, 0.3)

    def post(self, name):
        body = self.mutated(
            "\n".join(map(json.dumps, [self.events(), self.events()][: self.chance.randint(1, 2)])).encode()
        )
        with suppress(RequestError):
            finish(ingest_on_topic(self.node, name, [name], body, None, self.now))

    def feed_inputs(self):
        line = {"route": "a", "failed": True, "ms": 3, "time": self.now}
        with (self.folder / "shop.log").open("ab") as own, (self.folder / "access.log").open("ab") as nginx:
            for _ in range(20):
                own.write(self.garbled(json.dumps(self.twisted(line)).encode()) + b"\n")
                nginx.write(self.garbled(ACCESS) + b"\n")
        datagram = b"\n".join(self.garbled(DATAGRAM) for _ in range(10)) + b"\ncanary:1|g"
        self.canaries += 1
        self.now += 0.1
        self.sources.take(self.now, self.garbled(EXPOSITION % (self.now - NOW)), datagram)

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
        assert set(state.rejected) <= set(WITHOUT_A_STREAM), "a counter of rejections would not have started at 0"
        for name, stream in state.streams.items():
            assert not set(stream.rejected) - possible_reasons(state.plans[name]), (name, stream.rejected)
            stats = stream.read(np.flatnonzero(stream.table["alive"]), self.now)
            assert np.isfinite(stats).all(), name
            if stream.config.family == "bernoulli":
                assert ((stats[:, 0] >= 0) & (stats[:, 0] <= stats[:, 1] * (1 + 1e-9))).all(), name
        for monitor in state.monitors.values():
            assert not monitor.failure
            json.dumps(finish(monitor.results(self.now)), allow_nan=False)


def fuzz(seed, messages):
    logging.getLogger("updater").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        fuzzer = Fuzzer(seed, Path(folder))
        with closing(fuzzer.sources.inputs):
            for _ in range(messages // 500):
                fuzzer.round(500)
    fuzzer.check()
    return fuzzer
