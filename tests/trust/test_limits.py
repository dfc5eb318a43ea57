"""Past a limit comes a refusal in words. The daemon runs under a cap on memory and CPU time, and must go on."""

import resource
import socket
from contextlib import ExitStack

import msgpack
import numpy as np
import pytest
import zmq

from tests.support import engine, trouble, wait_for
from updater import limits
from updater.config import ConfigError, parse_config
from updater.protocol.server import Server
from updater_client import Rejected, RequestError

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n[experiments.e]\nstream = "s"\narm = "k"\ngoal = "lower"\n'


@pytest.fixture
def capped(start):
    daemon = start(CONFIG)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (2**30, 2**30))
    resource.prlimit(daemon.process.pid, resource.RLIMIT_CPU, (20, 20))
    yield daemon
    daemon.ask("observe", "s", True, k="still there")


def exchange(dealer, header, *bodies):
    dealer.send_multipart([msgpack.packb({"v": 1, **header}), *bodies])
    return msgpack.unpackb(dealer.recv())


def test_messages_that_are_too_large_or_hold_too_many_events(capped):
    dealer = capped.socket(zmq.DEALER)
    dealer.connect(capped.serve)
    header = {"op": "events", "producer": exchange(dealer, {"op": "hello", "greeting": "g"})["producer"], "stream": "s"}
    header |= {"sequence": 1, "count": 1}
    assert exchange(dealer, header, bytes(limits.MESSAGE_BYTES))["code"] == "too_large"
    assert "1000000" in exchange(dealer, header | {"count": limits.MESSAGE_EVENTS + 1}, b"\x90")["message"]
    count = limits.MESSAGE_BYTES - 1000
    reply = exchange(dealer, header, b"\xdd" + count.to_bytes(4) + b"\x80" * count)
    assert "at most 1,000,000 events" in reply["rejected"]["malformed"]["example"]
    capped.publisher().send_multipart([b"s", b"\xdd" + (count // 4).to_bytes(4) + b"\x81\xa1k\x01" * (count // 4)])
    assert wait_for(lambda: capped.ask("status")["streams"]["s"]["rejected"]["malformed"] == 2)


def test_labels_samples_and_arms(capped):
    with capped.client() as client:
        client.observe_many("s", True, k=["x" * limits.LABEL_CHARACTERS, "x" * (limits.LABEL_CHARACTERS + 1)])
        with pytest.raises(Rejected, match=r"1 bad_label.*4096"):
            client.flush()
        with pytest.raises(RequestError, match="2,000,000"):
            client.sample("s", 10**12)
        assert client.predict("s", 10**12)["pmf"] is None
        client.observe_many("s", True, k=np.arange(100_000))
        client.flush()
        (result,) = client.experiment("e")
        assert (result["verdict"], len(result["arms"]) <= limits.ARMS) == ("invalid", True)
        assert str(limits.ARMS) in result["reason"]


def test_connections(capped):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * limits.CONNECTIONS)), hard))
    with capped.client() as earlier, ExitStack() as stack:
        earlier.status()
        for _ in range(limits.CONNECTIONS):
            stack.enter_context(socket.create_connection(("127.0.0.1", int(capped.serve.rpartition(":")[2]))))
        wait_for(lambda: earlier.status()["connections"] > limits.CONNECTIONS)
        with capped.client(timeout=1) as late:
            wait_for(lambda: "refused" in (trouble(late.status) or pytest.fail("it was let in")))
        assert earlier.status()["refused_connections"]
        stack.close()
        wait_for(lambda: earlier.status()["connections"] == 1)


@pytest.mark.parametrize(("setting", "most"), [("categories", limits.CATEGORIES), ("labels", limits.LABELS)])
def test_categories_and_labels(setting, most):
    lists = {"categories": [1, 2], setting: list(range(most + 1))}
    with pytest.raises(ConfigError, match=f"at most {most:,} {setting}"):
        parse_config('[streams.s]\nfamily = "categorical"\n' + "".join(f"{key} = {it}\n" for key, it in lists.items()))


def test_producers_are_refused_when_full_and_forgotten_when_idle(monkeypatch):
    monkeypatch.setattr(limits, "PRODUCERS", 10)
    server = Server(engine(CONFIG).dispatcher)
    for _ in range(11):
        server.receive(b"peer", [msgpack.packb({"v": 1, "op": "hello", "greeting": "g"})], 0)
        server.settle(0)
    assert [msgpack.unpackb(reply)["op"] for _, reply in server.outbox] == ["welcome"] * 10 + ["error"]
    for now, left in ((100, 10), (1000, 9), (limits.PRODUCER_IDLE_S, 0)):
        server.node.dismiss_idle_producers(now)
        assert len(server.node.state.senders.producers) == left


def test_users_and_cells(monkeypatch):
    monkeypatch.setattr(limits, "USERS", 3)
    monkeypatch.setattr(limits, "CELLS", 4)
    own = engine('[streams.s]\nfamily = "bernoulli"\nunit = "u"\nlabels = ["k"]')
    own.observe_many("s", False, u=[1, 2, 3, 4, 1, 5], k=["a", "b", "a", "a", "a", "c"])
    assert own.status()["streams"]["s"]["rejected"] == {"too_many_users": 1, "max_keys": 1}
