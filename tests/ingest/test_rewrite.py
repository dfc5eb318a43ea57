"""`from`, `patterns` and `default` in `fields`."""

import json

import msgpack
import pytest

from tests.ingest.test_events import publish
from tests.support import engine, wait_for
from tests.web.calls import call
from updater.config import ConfigError, parse_config
from updater.ingest.delta import Delta

ROUTE = 'route = { from = "path", patterns = ["/users/*/orders", "/users/*", "/v[12]/a.b", "40?"], default = "other" }'
STREAM = """
[streams.%s]
family = "normal"
labels = ["route", "region"]
fields = { value = { from = "ms", default = 1 }, region = { default = "eu" }, %s }
"""
EVENTS = [
    {"path": "/users/7/orders", "ms": 2},
    {"path": "/users/7", "ms": 4},
    {"path": "/users/8/photos", "ms": 8},
    {"path": "/v1/a.b", "ms": 16},
    {"path": 404, "ms": 32},
    {"path": "/v1/aXb", "ms": 64},
    {"path": "/Users/7", "ms": 128},
    {"path": "/x/users/7", "ms": 256},
    {},
]
TOTALS = {"/users/*/orders": 2, "/users/*": 12, "/v[12]/a.b": 16, "40?": 32, "other": 449}


def totals(rows):
    assert {row["labels"]["region"] for row in rows} == {"eu"}
    return {row["labels"]["route"]: pytest.approx(row["total"]) for row in rows}


def test_every_way_in_gives_the_same_routes(start, tmp_path):
    ways = ("zeromq", "jsonl", "csv", "http", "follow")
    jsonl, csv = tmp_path / "events.jsonl", tmp_path / "events.csv"
    jsonl.write_text("".join(json.dumps(event) + "\n" for event in EVENTS))
    csv.write_text("host,path,ms\n" + "".join(f"a,{it.get('path', '')},{it.get('ms', '')}\n" for it in EVENTS))
    table = f'[inputs.follow]\nfollow = "{jsonl}"\nformat = "json"\nfrom_start = true\n'
    daemon = start(table + "".join(STREAM % (way, ROUTE) for way in ways), http=True)
    daemon.publisher().send_multipart([b"zeromq", msgpack.packb(EVENTS)])
    for way, path in (("jsonl", jsonl), ("csv", csv)):
        loaded = daemon.command("load", "--stream", way, path)
        assert loaded.returncode == 0, loaded.stderr
    call(daemon, "/api/topics/http", json.dumps(EVENTS).encode())
    for way in ways:
        wait_for(lambda way=way: daemon.accepted(way))
        assert totals(daemon.ask("summary", way)) == TOTALS, way


def test_without_a_default_what_matches_nothing_is_rejected_in_words():
    own = engine(STREAM % ("s", 'route = { from = ["url", "path"], patterns = ["/a*"] }') + "where = { kind = '' }")
    events = [{"url": {"path": "/ab"}}, {"url": {"path": "/b"}}, {}, {"url": {"path": "/c"}, "kind": "probe"}]
    status = publish(own, "s", msgpack.packb(events))
    assert (status["accepted"], status["ignored"]) == (1, 1)
    assert status["rejected"] == {"no_pattern": 1, "missing_label": 1}
    assert status["examples"]["no_pattern"].startswith("route '/b' matches none of its patterns")


def test_streams_on_one_topic_each_have_their_own_view_of_a_field():
    classes = """
    [streams.classes]
    family = "categorical"
    categories = ["2*", "5*", "other"]
    fields = { value = { from = "status", patterns = ["2*", "5*"], default = "other" } }
    [streams.codes]
    family = "poisson"
    labels = ["status"]
    fields = { value = { is = 1 } }
    """
    own = engine(classes)
    body = json.dumps([{"status": status} for status in (200, 204, "503", 404)]).encode()
    (first, _), (second, _) = own.node.state.pipeline.posted_on_topic(["classes", "codes"], body, own.clock.now)
    own.node.change(Delta(time=own.clock.now, streams=[first, second]))
    assert own.summary("classes")[0]["total"] == {"2*": 2, "5*": 1, "other": 1}
    assert {row["labels"]["status"] for row in own.summary("codes")} == {"200", "204", "503", "404"}


def test_a_path_made_to_backtrack_is_matched_at_once():
    own = engine(STREAM % ("s", 'route = { patterns = ["*a*a*a*a*a*a*a*a*b"], default = "other" }'))
    publish(own, "s", msgpack.packb({"route": "a" * 50_000}))
    assert totals(own.summary("s")) == {"other": 1}


@pytest.mark.parametrize(
    ("field", "complaint"),
    [
        ('route = { form = "path" }', "route: unknown key 'form'"),
        ('route = { patterns = "/a" }', "expected a list"),
        ("route = { patterns = [] }", "list from 1 to"),
        ("route = { from = 3 }", "from is a name"),
        ("route = { default = [] }", "default is text"),
        ('route = { is = "a", default = "b" }', "each is a name"),
        ("time = { default = 0 }", "time takes neither"),
    ],
)
def test_mistakes(field, complaint):
    with pytest.raises(ConfigError, match=complaint):
        parse_config(STREAM % ("s", field))
