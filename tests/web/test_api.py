import csv
import gzip
import io
import json
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead

import pytest

from tests.support import Daemon
from tests.web.calls import call, connect, get, post

CONFIG = """
[streams.shop]
family = "bernoulli"
labels = ["variant", "country"]
[streams.posted]
family = "bernoulli"
[streams.many]
family = "poisson"
labels = ["name"]
[streams."état {x}"]
family = "categorical"
categories = ["ok", "=bad"]
labels = ["site"]
[experiments.button]
stream = "shop"
arm = "variant"
control = "A"
goal = "higher"
"""
STATES = "%C3%A9tat%20%7Bx%7D"
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "'x"]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("api"), CONFIG, http=True) as daemon:
        counts = [("A", "DE", 15, 35), ("A", "FR", 1, 5), ("B", "DE", 4, 12)]
        post(daemon, "shop", [{"variant": v, "country": c, "value": y, "trials": n} for v, c, y, n in counts])
        post(daemon, "many", [{"name": f"k{number}", "value": number} for number in range(7000)])
        post(daemon, STATES, [{"site": site, "value": "ok"} for site in [*FORMULAS, 'a;=b,"c"\nd']])
        yield daemon
    assert "Traceback" not in daemon.log, daemon.log


def test_rows_are_those_of_the_client(daemon):
    assert get(daemon, "/api/streams/shop") == daemon.ask("summary", "shop")
    assert get(daemon, "/api/experiments/button") == daemon.ask("experiment", "button")
    assert get(daemon, "/api/alerts") == []
    assert get(daemon, "/api/status")["addresses"]["http"] == daemon.url
    assert [(it["name"], it["keys"]) for it in get(daemon, "/api/streams")][:1] == [("shop", 3)]
    assert [it["name"] for it in get(daemon, "/api/experiments")] == ["button"]


@pytest.mark.parametrize(
    "query, trials",
    [
        ({"by": "variant"}, [40, 12]),
        ({"by": ""}, [52]),
        ({"where": "country=DE"}, [35, 12]),
        ({"where": ["country=DE", "country=FR", "variant=A"]}, [35, 5]),
        ({"where": '{"country": "FR"}'}, [5]),
        ({"sort": "-n", "limit": 2, "offset": 1}, [12, 5]),
        ({"search": "fr"}, [5]),
        ({"where": "country=XX"}, []),
    ],
)
def test_a_summary_takes_its_query(daemon, query, trials):
    assert [row["n"] for row in get(daemon, "/api/streams/shop", **query)] == trials


def test_a_summary_of_many_pages_is_one_list(daemon):
    reply = call(daemon, "/api/streams/many", sort="total", fields="total")
    assert [row["total"] for row in reply.json] == list(range(7000))
    assert reply.headers["X-Total-Count"] == "7000"


def test_questions(daemon):
    where = ["variant=A", "country=FR"]  # Beta(2, 5)
    assert get(daemon, "/api/streams/shop/probability", below=0.5, where=where) == pytest.approx(57 / 64)
    assert get(daemon, "/api/streams/shop/predict", n=7, where=where)["mean"] == pytest.approx(2)
    assert get(daemon, "/api/streams/shop/sample", n=3, seed=1) == daemon.ask("sample", "shop", 3, 1)
    assert get(daemon, "/api/streams/shop/density", prior="true")["density"][0] == pytest.approx(1)


@pytest.mark.parametrize(
    "path, status, words",
    [
        ("/api/streams/shpo", 404, "did you mean 'shop'"),
        ("/api/streams/shop?limt=1", 400, "did you mean 'limit'"),
        ("/api/streams/shop?limit=-1", 400, "limit"),
        ("/api/streams/shop?limit=1&limit=2", 400, "once"),
        ("/api/streams/shop?where=DE", 400, "LABEL=VALUE"),
        ("/api/streams/shop?where={", 400, ""),
        ("/api/streams/shop?search=%ff%00&by=nope", 400, "label"),
        ("/api/streams/shop?format=xls", 400, "csv"),
        ("/api/streams/shop/probability", 400, "below"),
        ("/api/streams/shop/sample?n=99999999999", 400, "whole number"),
        ("/api/streams/shop/reset", 404, "question"),
        ("/api/streams/shop/events", 405, "POST"),
        ("/api/experiments/none", 404, "button"),
        ("/api/watch/none", 404, "shop"),
        ("/api/views/streams/shop?page=0", 400, "page"),
        ("/api/views/streams/shop?sort=nope", 400, "nope"),
        ("/api/views/experiments/none", 404, "button"),
        ("/static/..%2Fservice.py", 404, "no route"),
    ],
)
def test_mistakes_are_named(daemon, path, status, words):
    reply = call(daemon, path)
    assert (reply.status, words in reply.json["error"]) == (status, True), reply.body


def test_csv_keeps_labels_as_text(daemon):
    reply = call(daemon, f"/api/streams/{STATES}", format="csv", fields="n,total,mean")
    head, *rows = csv.reader(io.StringIO(reply.body.decode("utf-8-sig"), newline=""))
    assert head == ["site", "category", "n", "total", "mean"]
    assert {row[0] for row in rows} == {*("'" + label for label in FORMULAS), 'a;=b,"c"\nd'}
    assert [row[1:4] for row in rows[:2]] == [["ok", "1", "1"], ["'=bad", "1", "0"]]
    assert call(daemon, "/api/streams/many", format="csv").body.count(b"\r\n") == 7001


def test_a_bad_event_is_rejected_alone(daemon):
    reply = post(daemon, "posted", [{"value": True}, {"value": "maybe"}, {"value": False}])
    assert (reply.status, reply.json["accepted"], reply.json["rejected"]) == (200, 2, {"not_a_number": 1})
    assert reply.json["rejections"][0]["row"] == 1
    assert post(daemon, "posted", {"value": 1}).json["accepted"] == 1
    assert post(daemon, "posted", []).status == 200
    assert post(daemon, "nowhere", {"value": 1}).status == 404
    for body in (b"", b"{", b"\xff", b"[" * 100_000):
        reply = call(daemon, "/api/streams/posted/events", body)
        assert (reply.status, reply.json["rejected"]) == (400, {"malformed": 1})


def test_a_body_may_be_gzipped(daemon):
    path, headers = "/api/streams/posted/events", {"Content-Encoding": "gzip"}
    assert call(daemon, path, gzip.compress(b'{"value": true}'), headers).json["accepted"] == 1
    assert call(daemon, path, b"not gzip", headers).status == 400
    assert call(daemon, path, gzip.compress(b" " * 2**25, 1), headers).status == 413


def test_a_retry_counts_once_even_after_a_kill(start):
    daemon = start(CONFIG, http=True)
    events, key = [{"value": True}] * 3, {"Idempotency-Key": "batch 1"}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: post(daemon, "posted", events, key).json, range(8)))
    assert sorted((reply["accepted"], reply["repeat"]) for reply in replies) == [(3, False), *[(3, True)] * 7]
    daemon.kill()
    daemon.start()
    assert post(daemon, "posted", events, key).json["repeat"]
    assert post(daemon, "posted", events[:1], key).status == 409
    assert daemon.accepted("posted") == 3


def test_a_download_that_a_reload_cuts_short_does_not_look_whole(start):
    daemon = start(CONFIG, http=True)
    with daemon.client() as client:
        client.observe_many("many", 1, name=[f"{number:0200}" for number in range(100_000)])
    connection = connect(daemon)
    connection.request("GET", "/api/streams/many?format=csv")
    response = connection.getresponse()
    assert daemon.reload(CONFIG) is None
    with pytest.raises(IncompleteRead):
        response.read()


def watch(daemon, name):
    connection = connect(daemon)
    connection.request("GET", f"/api/watch/{name}")
    response = connection.getresponse()
    assert response.headers["Content-Type"] == "text/event-stream"
    return (json.loads(line[6:]) for line in response if line.startswith(b"data: "))


def test_watchers_get_all_and_then_the_changes_and_do_not_hold_up_a_stop(start):
    daemon = start(CONFIG, http=True)
    post(daemon, "shop", {"variant": "A", "country": "DE", "value": True})
    watchers = []
    for _ in range(2):
        watchers.append(watch(daemon, "shop"))
        first = next(watchers[-1])
        assert (first["full"], first["labels"]["variant"]) == (True, ["A"])
    results = watch(daemon, "button")
    assert next(results)["verdict"] == "collecting"
    post(daemon, "shop", {"variant": "B", "country": "DE", "value": True})
    for watcher in watchers:
        assert next(it for it in watcher if not it["full"])["labels"]["variant"] == ["B"]
    assert any("B" in result["arms"] for result in results)
    assert daemon.stop() == 0
