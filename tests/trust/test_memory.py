"""`max_memory` holds against real daemons, by the kernel's own record of each process's largest size."""

import json
import re
import resource
import socket
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq

from tests.support import Daemon, updater, wait_for
from updater import limits
from updater.memory import available_bytes
from updater_client import Rejected

BUDGET = 'max_memory = "600MB"'
MOST_BYTES = 660 * 10**6
COIN = '[streams.coin]\nfamily = "bernoulli"\nlabels = ["k"]\n'
WIDE = f'[streams.wide]\nfamily = "categorical"\nlabels = ["k"]\ncategories = {list(range(1000))}\n'
CHANGE = '[alerts.shift]\nstream = "wide"\nchange = true\n'
USERS = '[streams.visits]\nfamily = "bernoulli"\nlabels = ["arm"]\nunit = "user"\n'
JOIN = """
[streams.seen]
family = "poisson"
labels = ["arm"]
[streams.orders]
family = "normal"
[experiments.price]
stream = "seen"
unit = "user"
arm = "arm"
metrics.revenue = { stream = "orders", measure = "sum", goal = "higher" }
"""


def peak(daemon):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())[1])


def send(client, stream, value, **columns):
    """The rejections, by reason."""
    client.observe_many(stream, value, **columns)
    try:
        client.flush()
    except Rejected as error:
        return error.reasons
    return {}


def fill(client, stream, value, field, step, **others):
    """New values of the field until some are refused. Returns how many were taken."""
    for first in range(0, 100 * step, step):
        if rejected := send(client, stream, value, **{field: np.arange(first, first + step)}, **others):
            assert set(rejected) == {"max_memory"}
            return first + step - rejected["max_memory"]
    pytest.fail("nothing was refused")


def reopens(daemon, **options):
    """After a kill, with the same counts and within the same memory."""
    before = {name: (it["keys"], it["accepted"]) for name, it in daemon.ask("status")["streams"].items()}
    assert peak(daemon) < MOST_BYTES
    daemon.kill()
    daemon.start(**options)
    assert {name: (it["keys"], it["accepted"]) for name, it in daemon.ask("status")["streams"].items()} == before
    assert peak(daemon) < MOST_BYTES


@pytest.mark.parametrize("alert", ["", CHANGE], ids=["alone", "with a change alert"])
def test_wide_keys_are_taken_as_far_as_they_fit(start, alert):
    daemon = start(WIDE + alert, BUDGET)
    with daemon.client(timeout=120) as client:
        refused = send(client, "wide", 7, k=np.arange(120_000))
        taken = 120_000 - refused.pop("max_memory")
        assert (refused, client.status()["streams"]["wide"]["keys"]) == ({}, taken)
        assert taken > (20 if alert else 1000)
        for category in range(8):
            assert send(client, "wide", (np.arange(taken) + category) % 1000, k=np.arange(taken)) == {}
        assert client.summary("wide", [], fields=["n"])[0]["n"] == 9 * taken
    reopens(daemon)


def test_a_flood_on_known_wide_keys_waits_for_the_history(start):
    daemon = start(WIDE, BUDGET + '\npublish_every = "250ms"')
    keys = np.arange(1500)
    with daemon.client(timeout=120) as client:
        for category in range(30):
            client.observe_many("wide", (keys + category) % 1000, k=keys)
        assert send(client, "wide", 7, k=keys) == {}
        times = time.time() - np.linspace(86_400, 0, 200_000)
        assert send(client, "wide", 7, k=np.resize(keys, len(times)), time=times) == {}
        assert client.summary("wide", [], fields=["n"])[0]["n"] == 31 * len(keys) + len(times)
    reopens(daemon)


def test_the_default_follows_a_cap_on_the_process(tmp_path):
    cap = 2 * 10**9
    daemon = Daemon(tmp_path, WIDE)
    try:
        daemon.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap)))
        with daemon.client(timeout=120) as client:
            assert client.status()["memory"]["limit"] == cap // 2
            assert 0 < send(client, "wide", 7, k=np.arange(120_000))["max_memory"] < 120_000
        keys = daemon.ask("status")["streams"]["wide"]["keys"]
        daemon.kill()
        daemon.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap)))
        assert daemon.ask("status")["streams"]["wide"]["keys"] == keys
    finally:
        daemon.close()


def test_known_users_go_on_when_new_ones_are_refused(start):
    daemon = start(USERS, BUDGET)
    with daemon.client(timeout=120) as client:
        assert fill(client, "visits", False, "user", 200_000, arm="A") > 500_000
        assert send(client, "visits", True, user=np.arange(1000), arm="A") == {}
        assert client.summary("visits")[0]["total"] == 1000
    reopens(daemon)


def test_a_join_refuses_exposures_and_waiting_events_of_new_users(start):
    daemon = start(JOIN, BUDGET)
    with daemon.client(timeout=120) as client:
        taken = fill(client, "seen", 1, "user", 300_000, arm="A")
        assert send(client, "orders", 2.0, user=np.arange(1000)) == {}
        (arm,) = client.experiment("price")[0]["arms"].values()
        assert (arm["n"], arm["total"]) == (taken, 2000)
        assert send(client, "orders", 2.0, user=np.arange(10**8, 10**8 + 900_000))["max_memory"]
    reopens(daemon)


def test_a_state_over_its_budget_opens_and_counts_and_a_reload_gives_room(start):
    daemon = start(WIDE, 'max_memory = "2GB"', http=True)
    with daemon.client(timeout=120) as client:
        assert send(client, "wide", 7, k=np.arange(3000)) == {}
    daemon.kill()
    daemon.write(WIDE, 'max_memory = "300MB"')
    daemon.start()
    assert "new keys and users are rejected" in daemon.log
    with daemon.client() as client:
        assert send(client, "wide", 7, k=[0, 1, "new", 2]) == {"max_memory": 1}
        assert daemon.reload(WIDE, 'max_memory = "2GB"') is None
        assert send(client, "wide", 7, k=["new"]) == {}
    metrics = urllib.request.urlopen(f"{daemon.url}/metrics").read().decode()
    held = re.search(r'updater_memory_held_bytes\{kind="stream",part="wide"\} (\S+)', metrics)
    assert float(held[1]) == pytest.approx(3000 * 8000, rel=0.02)
    assert re.search(r"stream wide +24\.\d MB", daemon.command("status").stdout)


def test_check_says_what_a_key_and_a_user_take(tmp_path):
    path = tmp_path / "c.toml"
    path.write_text(f"[daemon]\n{BUDGET}\n{WIDE}{USERS}")
    assert "max_memory: 600 MB" in updater("check", path).stdout
    memory = json.loads(updater("check", "--json", path).stdout)["memory"]
    assert sum(memory["shares"].values()) == 600 * 10**6
    assert memory["streams"]["wide"]["key"] > 2 * 8000
    assert 100 < memory["streams"]["visits"]["user"] < 400
    path.write_text(f'[daemon]\nmax_memory = "600kB"\n{COIN}')
    assert 'at least "300MB"' in updater("check", path).stderr


def message(size):
    """Of about so many bytes, and the number of its events."""
    event = msgpack.packb({"value": True, "k": "a", "padding": "x" * 200})
    count = size // len(event)
    return b"\xdd" + count.to_bytes(4) + event * count, count


def test_a_publisher_that_outruns_the_daemon_is_held_back_with_no_loss(start):
    daemon = start(COIN, BUDGET)
    publisher = daemon.publisher()
    body, count = message(900_000)
    frame = zmq.Frame(body)
    for _ in range(800):
        publisher.send_multipart([b"coin", frame], copy=False)
    wait_for(lambda: daemon.accepted("coin") == 800 * count, pause=0.2)
    assert peak(daemon) < 400 * 10**6


def test_heartbeats_do_not_pile_up_queues_while_the_disk_is_full(start):
    daemon = start(COIN, BUDGET)
    publisher = daemon.socket(zmq.PUB)
    publisher.heartbeat_ivl = 5
    publisher.heartbeat_timeout = 200
    publisher.reconnect_ivl = 10
    publisher.connect(daemon.listen)
    frame = zmq.Frame(message(900_000)[0])
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))

    def has_come_back_often():
        publisher.send_multipart([b"coin", frame], copy=False)
        return daemon.ask("status")["refused_connections"] >= 10

    wait_for(has_come_back_often)
    assert peak(daemon) < 400 * 10**6
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, unlimited)
    before = daemon.accepted("coin")
    wait_for(lambda: has_come_back_often() and daemon.accepted("coin") > before + 300_000)


def deaf_client(daemon, requests):
    dealer = daemon.socket(zmq.DEALER)
    dealer.rcvhwm = 1
    dealer.connect(daemon.serve)
    for number in range(requests):
        dealer.send(msgpack.packb({"v": 1, "op": "sample", "id": number, "stream": "coin", "n": limits.SAMPLE_VALUES}))
    return dealer


def test_replies_that_are_never_read(start):
    daemon = start(COIN, BUDGET)
    deaf_client(daemon, 24)
    with daemon.client(timeout=120) as client:
        wait_for(lambda: client.status()["memory"]["hung_up"])
        assert len(client.sample("coin", limits.SAMPLE_VALUES)) == limits.SAMPLE_VALUES
        wait_for(lambda: client.status()["memory"]["unread"] == 0)
    assert peak(daemon) < 400 * 10**6


def test_empty_maps_are_refused_wherever_they_are(start):
    daemon = start(COIN, BUDGET, http=True)
    maps = b"\xdc\x3e\x80" + (b"\xdc\x03\xe8" + b"\x80" * 1000) * 16_000
    dealer = daemon.socket(zmq.DEALER)
    dealer.connect(daemon.serve)
    dealer.send(b"\x83\xa1v\x01\xa2op\xa6status\xa1x" + maps)
    assert msgpack.unpackb(dealer.recv())["code"] == "too_large"
    dealer.send(msgpack.packb({"v": 1, "op": "hello", "greeting": "g"}))
    header = {"v": 1, "op": "events", "stream": "coin", "count": 1, "columns": True, "sequence": 1}
    dealer.send_multipart([msgpack.packb(header | msgpack.unpackb(dealer.recv()) | header), b"\x81\xa1k" + maps])
    assert "6,000,000 values" in msgpack.unpackb(dealer.recv())["rejected"]["malformed"]["example"]
    daemon.publisher().send_multipart([b"coin", b"\x81\xa1k" + maps])
    body = b"[" + b"{}," * 5_000_000 + b"{}]"
    with suppress(urllib.error.HTTPError):
        posted = urllib.request.Request(f"{daemon.url}/api/topics/coin", body, {"Content-Type": "application/json"})
        urllib.request.urlopen(posted)
    wait_for(lambda: daemon.ask("status")["streams"]["coin"]["rejected"] == {"malformed": 3})
    assert peak(daemon) < 400 * 10**6


def many_frames(socket, first):
    socket.send_multipart([first, *[zmq.Frame(bytes(20 * 2**20))] * 60], copy=False)


@pytest.mark.parametrize("way", ["serve", "listen", "subscribe"])
def test_a_message_of_many_large_frames_is_cut_off(start, way):
    source = zmq.Context.instance().socket(zmq.XPUB)
    with source:
        source.linger = 0
        port = source.bind_to_random_port("tcp://127.0.0.1")
        daemon = start(COIN, f'{BUDGET}\nsubscribe = ["tcp://127.0.0.1:{port}"]')
        source.recv()
        dealer = daemon.socket(zmq.DEALER)
        dealer.connect(daemon.serve)
        bystander = daemon.publisher()
        many_frames(dealer if way == "serve" else daemon.publisher() if way == "listen" else source, b"coin")
        wait_for(lambda: daemon.ask("status")["memory"]["hung_up"])
        bystander.send_multipart([b"coin", msgpack.packb({"value": True, "k": "a"})])
        wait_for(lambda: daemon.accepted("coin") == 1)
        assert peak(daemon) < MOST_BYTES


def test_everything_at_once(start):
    daemon = start(COIN + USERS + '[alerts.high]\nstream = "coin"\nabove = 0.9\nhalf_life = "1h"\nby = []', BUDGET)
    large = zmq.Frame(message(15 * 10**6)[0])
    small = zmq.Frame(message(900_000)[0])
    publishers = [daemon.publisher() for _ in range(3)]
    with daemon.client(timeout=120) as client:
        send(client, "visits", False, user=np.arange(300_000), arm="A")
        fill(client, "coin", False, "k", 200_000)
        deaf_client(daemon, 10)
        for publisher, frame, count in zip(publishers, (large, small, small), (60, 200, 200), strict=True):
            for _ in range(count):
                publisher.send_multipart([b"coin", frame], copy=False)
        many_frames(daemon.publisher(), b"coin")
        for first in range(10**7, 10**7 + 400_000, 100_000):
            send(client, "coin", False, k=np.arange(first, first + 100_000))
            send(client, "visits", False, user=np.arange(first, first + 100_000), arm="B")
            assert send(client, "coin", True, k=np.arange(100_000)) == {}
        assert client.summary("coin", where={"k": 5})[0]["total"] == 4
    for publisher in publishers:
        publisher.close()
    assert peak(daemon) < MOST_BYTES
    keys = daemon.ask("status")["streams"]["coin"]["keys"]
    daemon.kill()
    daemon.start()
    assert daemon.ask("status")["streams"]["coin"]["keys"] >= keys
    assert peak(daemon) < MOST_BYTES


def test_a_deaf_subscriber_is_hung_up_on(start):
    daemon = start(COIN, 'max_memory = "300MB"')
    subscriber = daemon.socket(zmq.SUB)
    subscriber.rcvhwm = 1
    subscriber.subscribe(b"snapshot/")
    subscriber.connect(daemon.publish)
    keys = [f"{key:0500}" for key in range(5000)]
    with daemon.client() as client:
        wait_for(lambda: send(client, "coin", False, k=keys) or client.status()["memory"]["hung_up"], pause=0.05)
        assert client.status()["memory"]["hung_up"]
    assert peak(daemon) < 330 * 10**6


def test_a_deaf_reader_of_server_sent_events_is_hung_up_on_and_no_other(start):
    daemon = start(COIN + USERS, 'max_memory = "300MB"', http=True)
    keys = [f"{key:0500}" for key in range(5000)]
    with (
        socket.create_connection(("127.0.0.1", int(daemon.http.partition(":")[2]))) as deaf,
        urllib.request.urlopen(f"{daemon.url}/api/watch/visits", timeout=60) as bystander,
        daemon.client() as client,
    ):
        deaf.sendall(f"GET /api/watch/coin HTTP/1.1\r\nHost: {daemon.http}\r\n\r\n".encode())
        wait_for(lambda: send(client, "coin", False, k=keys) or client.status()["memory"]["hung_up"], pause=0.05)
        assert "1 readers of events" in daemon.log
        send(client, "visits", False, user=[1], arm="still heard")
        assert any(b"still heard" in line for line in bystander)
    assert peak(daemon) < 330 * 10**6


def test_many_queries_at_once(start):
    daemon = start(COIN, BUDGET)
    with daemon.client(timeout=120) as client:
        keys = fill(client, "coin", False, "k", 300_000)
    dealer = daemon.socket(zmq.DEALER)
    dealer.connect(daemon.serve)
    for number in range(100):
        dealer.send(msgpack.packb({"v": 1, "op": "summary", "id": number, "stream": "coin", "fields": ["n"]}))
    assert {msgpack.unpackb(dealer.recv())["result"]["matched"] for _ in range(100)} == {keys}
    assert peak(daemon) < MOST_BYTES


def test_long_labels_and_the_largest_batches(start):
    daemon = start(COIN, BUDGET)
    publisher = daemon.publisher()
    for label, count in (("{:x}", 900_000), ("{:04000}", 4000)):
        for first in range(0, 2 * count, count):
            events = [{"value": 1, "k": label.format(key)} for key in range(first, first + count)]
            publisher.send_multipart([b"coin", msgpack.packb(events)])

    def taken():
        status = daemon.ask("status")["streams"]["coin"]
        return status["accepted"] + status["rejected"].get("max_memory", 0)

    wait_for(lambda: taken() == 2 * 904_000, pause=0.2)
    reopens(daemon)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/system.slice/updater.service",
            {"system.slice/updater.service/memory.max": "max", "system.slice/memory.max": 5000},
        ),
        ("0::/", {"memory.max": 9000, "memory.high": 5000}),
        ("4:memory:/docker/3f2a\n3:cpu:/", {"memory/memory.limit_in_bytes": 5000}),
    ],
)
def test_the_limit_of_a_control_group(tmp_path, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{it}": files[it] for it in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_bytes(tmp_path) == 5000
