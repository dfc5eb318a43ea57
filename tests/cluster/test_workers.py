"""Real workers and a real daemon, with no Ray."""

import itertools
import time
from contextlib import closing

import msgpack
import pytest
import zmq

from tests.cluster.plain import Caller
from tests.cluster.traffic import CONFIG, as_events, assert_agree, batches
from tests.support import free_port, updater, wait_for
from updater import Engine
from updater.ingest.delta import Delta, Rejected
from updater_client import Rejected as Refused
from updater_client.link import Keys, Link

COIN = '[streams.coin]\nfamily = "bernoulli"\nlabels = ["side"]\n'
USERS = '[streams.users]\nfamily = "bernoulli"\nunit = "id"\n'
TEST = '[experiments.test]\nstream = "coin"\narm = "side"\ngoal = "higher"\n'
TOSS = {"value": 1, "side": "a"}


def addresses(count):
    found = [f"tcp://127.0.0.1:{free_port()}" for _ in range(count)]
    return found, f"subscribe = {found}"


def through_workers(cluster):
    return sum(worker["accepted"] for worker in cluster.workers())


def test_results_equal_a_single_engines_while_workers_are_killed(plain):
    cluster, alone = plain(CONFIG), Engine.from_toml(CONFIG)
    workers = cluster.start_workers(1, 2)
    clients, source = [cluster.client() for _ in range(4)], batches(2)
    for step in range(120):
        for number, (stream, columns) in enumerate(itertools.islice(source, 4)):
            alone.observe_many(stream, **columns)
            client = clients[(step + number) % 4]
            if step % 2:
                client.observe_many(stream, **columns)
            for event in () if step % 2 else as_events(columns):
                client.observe(stream, **event)
        time.sleep(0.005)
        if step % 30 == 15:
            workers[step // 30 % 2].kill()
            (workers[step // 30 % 2],) = cluster.start_workers(step // 30 % 2 + 1)
    for client in clients:
        with pytest.raises(Refused) as refused:
            client.close()
        assert refused.value.reasons == {"negative": 30}
    with cluster.client() as client:
        assert_agree(client, alone)
    assert through_workers(cluster) > 40_000
    assert [worker["starts"] for worker in cluster.workers()] == [3, 3]


def test_an_overlap_counts_once_and_costs_other_clients_nothing(plain):
    cluster = plain(COIN)
    one, two = (Caller(cluster, worker.address) for worker in cluster.start_workers(1, 2))
    daemon = Caller(cluster, cluster.serve)
    me, other = daemon.hello()["producer"], daemon.hello()["producer"]
    one.events(me, 1, "coin", [TOSS]).events(me, 2, "coin", [TOSS] * 10).acknowledged(2)
    two.events(me, 2, "coin", [TOSS] * 10).events(other, 1, "coin", [TOSS] * 1000).events(me, 3, "coin", [TOSS] * 100)
    stands = {}
    while stands != {me: 3, other: 1}:
        reply = two.reply()
        stands[reply["producer"]] = reply["sequence"]
    assert one.events(me, 5, "coin", [TOSS]).reply() == {"op": "gap", "producer": me}
    assert one.events("nobody", 1, "coin", [TOSS]).reply() == {"op": "gap", "producer": "nobody"}
    assert cluster.accepted("coin") == 1111
    assert one.hello()["code"] == one.send({"op": "events"}, b"").reply()["code"] == "bad_request"


def test_nothing_is_acknowledged_before_the_daemon_commits_it(plain):
    cluster = plain(COIN)
    (worker,) = cluster.start_workers(1)
    caller, me = Caller(cluster, worker.address), Caller(cluster, cluster.serve).hello()["producer"]
    cluster.pause()
    assert not caller.events(me, 1, "coin", [TOSS]).socket.poll(500)
    cluster.resume()
    caller.acknowledged(1)
    cluster.kill()
    assert cluster.start().accepted("coin") == 1
    assert worker.wait(30) == 0  # it belongs to the earlier run


def test_a_full_stream_rejects_event_by_event(plain):
    (address,), subscribe = addresses(1)
    cluster = plain(COIN + "max_keys = 2", subscribe)
    source = cluster.source(address)
    cluster.start_workers(1, 2)
    source.recv()
    with pytest.raises(Refused) as refused, cluster.client() as client:
        client.observe_many("coin", [1] * 5, side=list("abcab"))
    assert refused.value.reasons == {"max_keys": 1}
    source.send_multipart([b"coin", msgpack.packb([{"value": 1, "side": side} for side in "adeb"])])
    wait_for(lambda: cluster.accepted("coin") == 6)
    assert cluster.ask("status")["streams"]["coin"]["rejected"] == {"max_keys": 3}
    assert through_workers(cluster) == 6


def test_each_publisher_is_read_once_through_reloads_and_a_clean_stop(plain):
    found, subscribe = addresses(3)
    cluster = plain(COIN + USERS, f"subscribe = {found[:2]}")
    sources = [cluster.source(address) for address in found]
    cluster.start_workers(1, 2)
    assert cluster.reload(COIN + USERS, subscribe) is None
    for source in sources:
        assert {source.recv(), source.recv()} == {b"\x01coin", b"\x01users"}
    assert [worker["publishers"] for worker in cluster.workers()] == [found[::2], found[1:2]]
    for step in range(1, 601):
        for number, source in enumerate(sources):
            source.send_multipart([b"coin", msgpack.packb(TOSS), b"#%d:%d" % (number, step)])
            source.send_multipart([b"users", msgpack.packb({"value": 0, "id": f"{number}/{step}"})])
        if step % 100 == 50:
            assert cluster.reload(COIN + USERS + TEST * (step % 200 == 50), subscribe) is None
    wait_for(lambda: cluster.accepted("users") == 1800)
    sources[0].send_multipart([b"coin", msgpack.packb(TOSS)])
    assert cluster.stop() == 0
    status = cluster.start().ask("status")
    assert [status["streams"][name]["accepted"] for name in ("coin", "users")] == [1801, 1800]
    assert list(status["publishers"].values()) == [{"last": 600, "missed": 0, "gaps": 0, "restarts": 0}] * 3


def test_streams_with_state_go_straight_to_the_daemon(plain):
    cluster = plain(COIN + USERS)
    (worker,) = cluster.start_workers(1)
    welcome = Caller(cluster, cluster.serve).hello()
    assert (welcome["workers"], welcome["direct"]) == ([worker.address], ["users"])
    assert Caller(cluster, worker.address).events(welcome["producer"], 1, "users", [{}]).reply()["op"] == "gap"
    with cluster.client() as client:
        for user in range(50):
            client.observe("coin", 1, side="a")
            client.observe("users", 1, id=user % 10)
            client.flush()
        assert [client.summary(name)[0]["n"] for name in ("coin", "users")] == [50, 10]


def test_a_client_that_came_before_the_workers_moves_to_them(plain):
    cluster = plain(COIN)
    with cluster.client() as client:
        client.observe("coin", **TOSS)
        client.flush()
        cluster.start_workers(1)
        wait_for(lambda: client.observe("coin", **TOSS) or through_workers(cluster))


def test_a_reload_reaches_the_workers(plain):
    cluster = plain(COIN)
    cluster.start_workers(1)
    with cluster.client() as client:
        client.observe("coin", **TOSS)
        client.flush()
        assert cluster.reload(COIN + TEST + '[streams.new]\nfamily = "poisson"\n') is None
        client.observe("coin", **TOSS)
        client.observe("new", 7)
        client.flush()
        assert client.summary("new")[0]["total"] == 7
        assert client.experiment("test")[0]["arms"]["a"]["n"] == 1
    assert through_workers(cluster) == 3


def test_a_delta_larger_than_a_message(plain):
    cluster = plain(COIN + TEST)
    (worker,) = cluster.start_workers(1)
    me, events = Caller(cluster, cluster.serve).hello()["producer"], [TOSS | {"side": it} for it in range(400_000)]
    Caller(cluster, worker.address).events(me, 1, "coin", events).acknowledged(1)  # a Client might lose patience
    assert cluster.ask("status")["streams"]["coin"]["keys"] == through_workers(cluster) == 400_000


def test_a_delivery_counts_once_and_only_from_a_present_worker(plain):
    cluster = plain(COIN)
    caller = Caller(cluster, cluster.serve)

    def deliver(token, life, serial, layout):
        delta = Delta(time=0, rejected={"marker": Rejected(1, "")})
        return caller.deliver("worker-1", token, life, serial, layout, delta).answer()

    token = cluster.token
    layout = deliver(token, "first", 0, None).briefing.layout
    assert [deliver(token, "first", 1, layout).verdict for _ in range(2)] == ["taken", "taken"]
    assert deliver(token, "first", 2, layout - 1).verdict == "stale"
    assert deliver("a guess", "first", 2, layout).verdict == "dismissed"
    deliver(token, "second", 0, None)
    assert deliver(token, "first", 2, layout).verdict == "dismissed"
    assert deliver(token, "second", 1, layout).verdict == "taken"
    cluster.kill()
    cluster.start()
    caller = Caller(cluster, cluster.serve)
    assert deliver(token, "second", 1, layout).verdict == "dismissed"
    assert cluster.ask("status")["rejected"] == {"marker": 2}


def test_status_lists_the_workers_and_their_lag(plain):
    cluster = plain(COIN)
    one, two = cluster.start_workers(1, 2)
    two.kill()
    expected = [(True, False), (False, True)]
    wait_for(lambda: [(worker["alive"], worker["lag"] >= 2) for worker in cluster.workers()] == expected)
    assert Caller(cluster, cluster.serve).hello()["workers"] == [one.address]
    assert one.address in cluster.command("status").stdout


def test_a_worker_that_is_not_yet_briefed_refuses_no_listed_key(plain, tmp_path):
    for name in ("daemon", "admin"):
        assert updater("keygen", tmp_path / name).returncode == 0
    access = f'[access]\nkey = "{tmp_path}/daemon.key"\nclients = {{ admin = ["{tmp_path}/admin.pub"] }}\n'
    cluster = plain(COIN + access, key=str(tmp_path / "daemon.key"))
    keys = Keys.read(tmp_path / "admin.key", tmp_path / "daemon.pub")
    cluster.pause()
    with closing(Link(cluster.start_worker(1).address, keys)) as link:
        wait_for(lambda: link.poll(0.01))
        time.sleep(0.3)  # in which it would be refused
        cluster.resume()
        while link.is_reached and not link.is_connected:
            link.poll(1)
        assert link.is_connected


def test_workers_keep_to_the_daemons_keys_and_roles(plain, tmp_path):
    for name in ("daemon", "admin", "writer", "reader", "stranger"):
        assert updater("keygen", tmp_path / name).returncode == 0

    def config(**roles):
        clients = ", ".join(f'{role} = ["{tmp_path}/{name}.pub"]' for role, name in roles.items())
        return f'{COIN}[access]\nkey = "{tmp_path}/daemon.key"\nclients = {{ {clients} }}\n'

    def caller(name, address):
        return Caller(cluster, address, name and Keys.read(tmp_path / f"{name}.key", tmp_path / "daemon.pub"))

    keys = {"key": tmp_path / "admin.key", "server_key": tmp_path / "daemon.pub"}
    cluster = plain(config(admin="admin", write="writer", read="reader"), keys=keys, key=str(tmp_path / "daemon.key"))
    (worker,) = cluster.start_workers(1)
    me, writer = caller("writer", cluster.serve).hello()["producer"], caller("writer", worker.address)
    writer.events(me, 1, "coin", [TOSS]).acknowledged(1)
    assert caller("reader", worker.address).events(me, 2, "coin", [TOSS]).reply()["code"] == "forbidden"
    for name in ("stranger", None):
        outsider = caller(name, worker.address)
        outsider.socket.sndtimeo = outsider.socket.rcvtimeo = 300
        with pytest.raises(zmq.Again):
            outsider.events(me, 2, "coin", [TOSS]).reply()
    with cluster.client() as client:
        client.observe("coin", **TOSS)
    assert cluster.reload(config(admin="admin", read="writer")) is None
    wait_for(lambda: writer.events(me, 1, "coin", [TOSS]).reply().get("code") == "forbidden")
    assert cluster.accepted("coin") == through_workers(cluster) == 2
