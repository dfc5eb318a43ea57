"""Each kind of stream and each input gives on Ray what it gives in a single daemon that is sent the same."""

import http.server
import json
import socket
import threading
import time
from contextlib import ExitStack, closing
from typing import NamedTuple

import msgpack
import numpy as np
import pytest

from tests.cluster.plain import ENVIRONMENT, Clustered, OnRay
from tests.support import free_port, updater, wait_for

STREAMS = """
[streams]
latency = { family = "histogram", labels = ["variant"] }
recent = { family = "histogram", labels = ["variant"], window = "1d" }
shops = { family = "bernoulli", labels = ["region", "shop"], prior = { learned_by = ["region"] } }
past = { family = "normal", labels = ["variant"] }
seen = { family = "poisson", per = "1m", labels = ["variant"] }
orders = { family = "normal" }
hits = { family = "poisson", labels = ["source"], topic = "hits_total" }
sampled = { family = "poisson" }

[streams.routes]
family = "bernoulli"
topic = "requests"
labels = ["route"]
success = { at_least = 500 }
fields = { value = "status", route = { from = "path", patterns = ["/users/*"], default = "other" } }

[experiments]
slow = { stream = "latency", arm = "variant", control = "A", goal = "lower", above = 150, start = 1500000000 }

[experiments.price]
stream = "seen"
arm = "variant"
control = "A"
unit = "user"
start = 1500000000
metrics.revenue = { stream = "orders", goal = "higher", covariate = "spent" }
"""
INPUTS = """
[inputs]
log = {{ follow = "hits.log", format = "json", topic = "hits_total", from_start = true }}
apps = {{ statsd = "127.0.0.1:{statsd}" }}
api = {{ scrape = "http://127.0.0.1:{scrape}/", every = "200ms" }}
"""
END = time.time() // 3600 * 3600 - 7200  # Steps of the history are whole hours, and none is near a change of tier.


class Target(http.server.BaseHTTPRequestHandler):
    """A Prometheus endpoint with one counter."""

    hits = 0

    def do_GET(self):
        body = b'hits_total{source="scrape"} %d\n' % self.hits
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Pair(NamedTuple):
    cluster: OnRay
    alone: Clustered

    def send(self, stream, messages=6, **columns):
        """Returns once both have all. The cluster's come through its workers, several messages at a time."""
        before = self.through_workers()
        size = len(columns["value"])
        for daemon in self:
            with daemon.client() as one, daemon.client() as other:
                for number, rows in enumerate(np.array_split(np.arange(size), messages)):
                    (one, other)[number % 2].observe_many(stream, **{name: it[rows] for name, it in columns.items()})
        assert self.through_workers() == before + size

    def through_workers(self):
        return sum(worker["accepted"] for worker in self.cluster.workers())

    def agreed(self, verb, *arguments, **options):
        ours, theirs = (daemon.ask(verb, *arguments, **options) for daemon in self)
        expected = {place: pytest.approx(it) if type(it) in (int, float) else it for place, it in leaves(theirs)}
        assert dict(leaves(ours)) == expected
        return ours


def leaves(value, place=()):
    """But for what depends on the moment of arrival or of asking."""
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if name not in ("updated", "decided"):
                yield from leaves(inner, (*place, name))
    else:
        yield place, value


@pytest.fixture(scope="module")
def pair(needs_ray, tmp_path_factory):
    with ExitStack() as stack:
        target = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Target))
        threading.Thread(target=target.serve_forever, daemon=True).start()
        stack.callback(target.shutdown)
        daemons = []
        for kind, options in ((OnRay, ("--workers", "2")), (Clustered, ())):
            statsd, publisher = free_port(), f"tcp://127.0.0.1:{free_port()}"
            config = STREAMS + INPUTS.format(statsd=statsd, scrape=target.server_port)
            daemon = kind(tmp_path_factory.mktemp(kind.__name__), config, f'subscribe = ["{publisher}"]', *options)
            daemon.statsd, daemon.publisher_address = ("127.0.0.1", statsd), publisher
            daemons.append(stack.enter_context(closing(daemon)).start(env=ENVIRONMENT))
        wait_for(lambda: len(daemons[0].alive()) == 2)
        yield Pair(*daemons)
    assert not any("Traceback" in daemon.log for daemon in daemons)


def visits(size, seed):
    random = np.random.default_rng(seed)
    return random, {"variant": random.choice(["A", "B"], size), "time": END - random.uniform(1, 7199, size)}


def tell_statsd(daemon, line):
    with socket.socket(type=socket.SOCK_DGRAM) as channel:
        channel.sendto(line, daemon.statsd)


def test_histograms(pair):
    random, columns = visits(6000, seed=1)
    values = random.lognormal(4.5, 0.6, 6000)
    for stream in ("latency", "recent"):
        pair.send(stream, value=values, **columns)
        pair.agreed("summary", stream)
        (whole,) = pair.agreed("summary", stream, by=[])
        assert whole["quantiles"]["0.9"]["median"] == pytest.approx(np.quantile(values, 0.9), rel=0.03)
    assert len(pair.agreed("series", "latency", "1h", since=END - 7200, until=END)) == 4
    (result,) = pair.agreed("experiment", "slow")
    assert sum(arm["total"] for arm in result["arms"].values()) == (values > 150).sum()


def test_learned_priors(pair):
    """In one message, so that the first fit of each daemon is to all the data."""
    random = np.random.default_rng(2)
    region, trials = np.arange(200) % 2, random.integers(50, 500, 200)
    sales = random.binomial(trials, random.beta(10 + 30 * region, 90))
    pair.send("shops", messages=1, value=sales, trials=trials, region=region, shop=np.arange(200))
    for daemon in pair:
        priors = wait_for(lambda daemon=daemon: daemon.ask("status")["streams"]["shops"]["prior"]["priors"])
        means = {prior["labels"]["region"]: prior["mean"] for prior in priors}
        assert means == pytest.approx({"0": 10 / 100, "1": 40 / 130}, abs=0.02)
    assert all("mixture" in row["posterior"] for row in pair.agreed("summary", "shops"))
    pair.agreed("summary", "shops", by=["region"])


def test_history(pair):
    random, columns = visits(3000, seed=3)
    values = random.normal(50, 5, 3000)
    pair.send("past", value=values, **columns)
    pair.agreed("series", "past", "10m", since=END - 7200, until=END)
    (last,) = pair.agreed("summary", "past", by=[], since=END - 3600, until=END)
    assert last["total"] == pytest.approx(values[columns["time"] >= END - 3600].sum())


def test_metrics_for_each_user(pair):
    """The orders come before their exposures."""
    random, columns = visits(3000, seed=4)
    buyers = random.integers(3000, size=2000)
    orders = random.lognormal(3, 0.5, 2000)
    pair.send("orders", value=orders, user=buyers, time=columns["time"][buyers] + 30)
    pair.send("seen", value=np.ones(3000), user=np.arange(3000), spent=random.random(3000), **columns)
    (result,) = pair.agreed("experiment", "price")
    assert sum(arm["n"] for arm in result["arms"].values()) == 3000
    assert sum(arm["total"] for arm in result["arms"].values()) == pytest.approx(orders.sum())


def test_rewritten_labels(pair):
    before = pair.through_workers()
    events = [{"path": "/users/7", "status": 500}, {"path": "/users/8", "status": 200}, {"path": "/", "status": 503}]
    for daemon in pair:
        source = daemon.source(daemon.publisher_address)
        wait_for(lambda source=source: source.recv() == b"\x01requests")
        for _ in range(10):
            source.send_multipart([b"requests", msgpack.packb(events)])
        wait_for(lambda daemon=daemon: daemon.accepted("routes") == 30)
    assert pair.through_workers() == before + 30
    found = {row["labels"]["route"]: (row["total"], row["n"]) for row in pair.agreed("summary", "routes")}
    assert found == {"/users/*": (10, 20), "other": (10, 10)}


def test_the_inputs_feed_a_stream_beside_the_workers(pair, monkeypatch):
    pair.send("hits", value=np.ones(12, int), source=np.array(["client"] * 12))
    wait_for(lambda: all(daemon.ask("status")["inputs"]["api"]["reached"] for daemon in pair))
    monkeypatch.setattr(Target, "hits", 7)
    for daemon in pair:
        (daemon.folder / "hits.log").write_text('{"value": 1, "source": "follow"}\n' * 5)
        tell_statsd(daemon, b"hits_total:3|c|#source:statsd")
        wait_for(lambda daemon=daemon: daemon.accepted("hits") == 27)
    found = {row["labels"]["source"]: row["total"] for row in pair.agreed("summary", "hits")}
    assert found == {"client": 12, "follow": 5, "scrape": 7, "statsd": 3}


def test_a_sample_rate_thins_the_events_of_workers_too(pair):
    for daemon in pair:
        tell_statsd(daemon, b"sampled:1|c|@0.1")
        wait_for(lambda daemon=daemon: daemon.accepted("sampled"))
    pair.send("sampled", value=np.full(100, 2))
    (row,) = pair.agreed("summary", "sampled")
    assert (row["total"], row["n"]) == pytest.approx((21, 11))


def test_a_replay_on_ray(needs_ray, tmp_path):
    random, columns = visits(4000, seed=5)
    columns |= {"value": random.integers(2, size=4000), "user": np.arange(4000), "spent": random.random(4000)}
    columns |= {"region": np.zeros(4000, int), "shop": random.integers(40, size=4000)}
    columns |= {"path": random.choice(["/users/1", "/"], 4000), "status": random.choice([200, 500], 4000)}
    rows = [",".join(map(str, row)) for row in zip(*(it.tolist() for it in columns.values()), strict=True)]
    files = [tmp_path / f"{number}.csv" for number in range(2)]
    for number, path in enumerate(files):
        path.write_text("\n".join([",".join(columns), *rows[number::2], ""]))
    (config := tmp_path / "updater.toml").write_text(STREAMS)
    streams = [f"--stream={name}" for name in ("latency", "shops", "seen", "orders", "routes")]
    ours, theirs = (updater("replay", config, *files, *streams, "--json", *more) for more in (["--cluster"], []))
    assert (ours.returncode, ours.stdout) == (0, theirs.stdout)
    assert sum(arm["n"] for arm in json.loads(ours.stdout)["experiments"]["price"][0]["arms"].values()) == 4000
