"""Bare sockets on both sides of a real daemon."""

import csv
import json

import msgpack
import numpy as np
import pytest
import zmq

from tests.support import free_port, receive, wait_for

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n'
EVENT = msgpack.packb({"value": True, "k": "a"})


def test_snapshots_hold_the_keys_that_changed_and_a_newcomer_gets_all(start):
    daemon = start(CONFIG)
    first = daemon.subscriber("snapshot/s/")
    empty = receive(first)
    assert (empty["full"], empty["labels"], empty["columns"]["mean"]) == (True, {"k": []}, [])
    daemon.ask("observe_many", "s", [15, 4], trials=[35, 12], k=["a", "b"])
    assert receive(first)["columns"]["mean"] == pytest.approx([16 / 37, 5 / 14])
    daemon.ask("observe", "s", True, k="b")
    change = receive(first)
    assert (change["full"], change["labels"], change["sequence"]) == (False, {"k": ["b"]}, empty["sequence"] + 2)
    assert list(change["columns"]) == ["n", "total", "mean", "sd", "median", "lower", "upper"]
    full = receive(daemon.subscriber("snapshot/s/"))
    assert (full["full"], full["columns"]["n"]) == (True, [35, 13])
    beat = receive(daemon.subscriber("heartbeat/"))
    assert (beat["run"], beat["sequences"]) == (full["run"], {"snapshot/s/": full["sequence"]})


def test_a_large_table_comes_in_numbered_parts(start):
    daemon = start(CONFIG)
    daemon.ask("observe_many", "s", True, k=np.arange(20_000))
    subscriber = daemon.subscriber("snapshot/s/")
    parts = [receive(subscriber)]
    parts += [receive(subscriber) for _ in range(parts[0]["parts"] - 1)]
    assert [part["part"] for part in parts] == [part["sequence"] for part in parts] == list(range(1, len(parts) + 1))
    assert len(parts) > 3
    assert sorted(int(key) for part in parts for key in part["labels"]["k"]) == list(range(20_000))


def test_what_a_snapshot_shows_survives_a_kill(start):
    daemon = start(CONFIG)
    subscriber, publisher = daemon.subscriber("snapshot/s/"), daemon.publisher()
    for _ in range(5000):
        publisher.send_multipart([b"s", EVENT])
    shown = receive(subscriber, lambda snapshot: snapshot["columns"]["n"])
    daemon.kill()
    daemon.start()
    again = receive(subscriber, lambda snapshot: snapshot["run"] != shown["run"])
    assert again["full"]
    assert again["columns"]["n"] >= shown["columns"]["n"]


def test_it_connects_to_publishers_and_recovers_from_an_oversized_frame(start):
    address = f"tcp://127.0.0.1:{free_port()}"
    daemon = start(CONFIG + 'topic = "up"\nformat = "json"', f'subscribe = ["{address}"]')
    source = daemon.socket(zmq.XPUB)
    source.bind(address)
    for total, oversized in enumerate((17, 33, 0), 1):
        while total != 2 and source.recv() != b"\x01up":
            pass
        source.send_multipart([b"upper", b'{"value": 1, "k": "a"}'])
        source.send(b'up {"value": 1, "k": "a"}')
        wait_for(lambda total=total: daemon.accepted("s") == total)
        if oversized:
            source.send_multipart([b"up", bytes(oversized * 2**20)])
    assert daemon.ask("status")["rejected"] == {"too_large": 1}


def test_gaps_in_a_publishers_numbers_show_across_a_restart(start):
    daemon = start(CONFIG)
    for numbers in ((7, 8, 11), (14, 1, 2)):
        publisher = daemon.publisher()
        for number in numbers:
            publisher.send_multipart([b"s", EVENT, b"#web:%d" % number])
        wait_for(lambda last=number: daemon.ask("status")["publishers"].get("web", {}).get("last") == last)
        daemon.kill()
        daemon.start()
    assert daemon.ask("status")["publishers"] == {"web": {"last": 2, "missed": 4, "gaps": 2, "restarts": 1}}


def test_a_flood_of_bad_events_is_counted_and_the_log_stays_short(start):
    daemon = start(CONFIG)
    publisher = daemon.publisher()
    for number in range(5000):
        publisher.send_multipart([b"s", b"\xc1%d" % number])
        publisher.send_multipart([b"typo\n%d" % number, EVENT])
        publisher.send_multipart([b"s", EVENT])
    wait_for(lambda: daemon.accepted("s") == 5000)
    status = daemon.ask("status")
    assert (status["rejected"], status["streams"]["s"]["rejected"]) == ({"unknown_stream": 5000}, {"malformed": 5000})
    assert daemon.stop() == 0
    assert 3 <= len(daemon.log.splitlines()) <= 8


def test_idle_keys_drift_back_to_the_prior(start):
    daemon = start(CONFIG + 'half_life = "200ms"')
    subscriber = daemon.subscriber("snapshot/s/")
    daemon.ask("observe", "s", 100, trials=100, k="a")
    assert receive(subscriber, lambda it: it["columns"]["n"] and it["columns"]["n"][0] < 1)["columns"]["mean"][0] < 0.7


def test_expiry_is_announced(start):
    daemon = start(CONFIG + 'half_life = "200ms"\nexpire = "1s"')
    subscriber = daemon.subscriber("snapshot/s/")
    assert receive(subscriber)["full"]  # a removal is told only to those who were there before it
    daemon.ask("observe", "s", 100, trials=100, k="a")
    assert receive(subscriber, lambda it: it["removed"]["k"])["removed"] == {"k": ["a"]}
    assert daemon.ask("status")["streams"]["s"]["keys"] == 0


def test_results_and_alerts_are_published_and_repeated_to_newcomers(start):
    monitors = '[experiments.e]\nstream = "s"\narm = "k"\ncontrol = "A"\ngoal = "higher"\n'
    daemon = start(CONFIG + monitors + '[alerts.a]\nstream = "s"\nabove = 0.15\nhalf_life = "1h"\n')
    results, alerts = daemon.subscriber("experiment/e/"), daemon.subscriber("alert/a/")
    daemon.ask("observe_many", "s", [1000, 2000], trials=10_000, k=["A", "B"])
    assert receive(results, lambda result: result["verdict"] == "winner")["winner"] == "B"
    assert receive(alerts)["labels"] == {"k": "B"}
    daemon.kill()
    daemon.start()
    assert receive(daemon.subscriber("experiment/e/"))["winner"] == "B"
    assert receive(daemon.subscriber("alert/"))["state"] == "firing"


PUBLIC = """
[streams.day7]
family = "bernoulli"
topic = "players"
labels = ["version"]
fields = { value = "retention_7" }
[streams.day1]
family = "bernoulli"
topic = "players"
labels = ["version"]
fields = { value = "retention_1" }
[streams.kicks]
family = "poisson"
fields = { value = "deaths" }
[streams.fisher]
family = "poisson"
topic = "kicks"
fields = { value = "deaths" }
where = { fisher = "yes" }
[streams.codes]
family = "categorical"
format = "json"
fields = { value = "status" }
categories = [200, 304, 404, 301, 206, 500, 403, 416]
"""


@pytest.mark.parametrize("way", ["publisher", "load"])
def test_public_data_reaches_a_separate_subscriber(start, data, way):
    daemon = start(PUBLIC)
    names = {"day7": 90_189, "day1": 90_189, "kicks": 280, "fisher": 200, "codes": 10_000}
    subscribers = {name: daemon.subscriber(f"snapshot/{name}/") for name in names}
    files = {
        "cookie_cats.csv": ["day7", "day1"],
        "horse_kicks.csv": ["kicks", "fisher"],
        "apache_access.jsonl": ["codes"],
    }
    if way == "load":
        for file, streams in files.items():
            assert daemon.command("load", data / file, *(f"--stream={name}" for name in streams)).returncode == 0
    else:
        publisher = daemon.publisher()
        players, kicks, lines = ((data / file).read_text().splitlines() for file in files)
        for row in csv.DictReader(players):
            event = row | {day: row[day] == "TRUE" for day in ("retention_1", "retention_7")}
            publisher.send_multipart([b"players", msgpack.packb(event)])
        rows = [row | {"deaths": int(row["deaths"])} for row in csv.DictReader(kicks)]
        publisher.send_multipart([b"kicks", msgpack.packb(rows)])
        for line in lines:
            publisher.send_multipart([b"codes", json.dumps(json.loads(line)).encode()])
    tables = {name: {} for name in names}
    for name, table in tables.items():
        while sum(row["n"] for row in table.values()) < names[name]:
            snapshot = receive(subscribers[name])
            for place, key in enumerate(snapshot["labels"].get("version", [""] * len(snapshot["columns"]["n"]))):
                table[key] = {field: cells[place] for field, cells in snapshot["columns"].items()}
    counts = {name: {key: (row["total"], row["n"]) for key, row in table.items()} for name, table in tables.items()}
    assert counts == {
        "day7": {"gate_30": (8502, 44_700), "gate_40": (8279, 45_489)},
        "day1": {"gate_30": (20_034, 44_700), "gate_40": (20_119, 45_489)},
        "kicks": {"": (196, 280)},
        "fisher": {"": (122, 200)},
        "codes": {"": ([9126, 445, 213, 164, 45, 3, 2, 2], 10_000)},
    }
    gate_30 = tables["day7"]["gate_30"]
    assert (gate_30["lower"], gate_30["upper"]) == pytest.approx((0.186590, 0.193867), abs=1e-6)
