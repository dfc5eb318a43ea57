"""An outside event means the same by file, ZeroMQ and HTTP."""

import json
import time

import msgpack
import pytest
import zmq

from tests.ingest.test_events import publish
from tests.support import engine, free_port, wait_for
from tests.web.calls import call
from updater.config import ConfigError, parse_config
from updater.ingest.times import parse_time
from updater.replay import Replay

WAYS = ("file", "zeromq", "http")
SEEN = 1_767_225_600  # 2026-01-01
EVENTS = [
    {"value": "0.017", "time": "2026-01-01T00:00:00Z"},
    {"value": " 1.5e1", "time": "1767225600"},
    {"value": 2, "time": "01/Jan/2026:00:00:00 +0000"},
    {"value": "n/a", "time": SEEN},
]


@pytest.mark.parametrize("form", ["lines", "array"])
def test_the_same_json_gives_the_same_stream_every_way_in(start, tmp_path, form):
    streams = "".join(f'[streams.{way}]\nfamily = "normal"\nformat = "json"\nexpire = "99999d"\n' for way in WAYS)
    daemon = start(streams, http=True)
    body = json.dumps(EVENTS) if form == "array" else "".join(json.dumps(event) + "\n" for event in EVENTS)
    (tmp_path / "events").write_text(body)
    daemon.command("load", "--stream", "file", tmp_path / "events")
    daemon.publisher().send_multipart([b"zeromq", body.encode()])
    call(daemon, "/api/streams/http/events", body.encode(), {"Content-Type": "application/json"})
    for way in WAYS:
        wait_for(lambda way=way: daemon.accepted(way))
        [row] = daemon.ask("summary", way)
        assert (row["n"], row["total"], row["updated"]) == (3, pytest.approx(17.017), SEEN), way
        assert daemon.ask("status")["streams"][way]["rejected"] == {"not_a_number": 1}, way


def test_text_that_could_be_read_two_ways_is_rejected():
    own = engine('[streams.s]\nfamily = "poisson"\nexpire = "99999d"')
    events = [{"value": "1,234"}, {"value": 1, "time": "20200301"}, {"value": 1, "time": "03/01/2020"}]
    status = publish(own, "s", msgpack.packb(events))
    assert (status["accepted"], status["rejected"]) == (0, {"not_a_number": 1, "bad_time": 2})


def test_a_no_that_is_spelt_out_is_no_success():
    own = engine('[streams.s]\nfamily = "bernoulli"')
    publish(own, "s", msgpack.packb([{"value": text} for text in ("false", "No", "TRUE", "0")]))
    assert (own.summary("s")[0]["total"], own.summary("s")[0]["n"]) == (1, 4)


@pytest.mark.parametrize(("unit", "scale"), [("us", 10**6), ("ns", 10**9)])
def test_a_proxys_log_with_fine_times_and_nested_fields(unit, scale, tmp_path):
    config = f"""
        [streams.s]
        family = "bernoulli"
        format = "json"
        window = "1h"
        time_format = "{unit}"
        fields = {{ value = "status" }}
        success = {{ at_least = 500 }}
        where = {{ "request.method" = "GET" }}
    """
    events = [
        {"request": {"method": "GET"}, "status": 200},
        {"request": {"method": "GET"}, "status": "502"},
        {"request": {"method": "POST"}, "status": 500},
        {"request.method": "PUT", "request": {"method": "GET"}, "status": 500},
    ]
    body = "".join(json.dumps(event | {"time": 1_700_000_000 * scale}) + "\n" for event in events)
    (tmp_path / "log").write_text(body)
    live = engine(config)
    publish(live, "s", body.encode())
    for own in live, Replay(parse_config(config), [tmp_path / "log"]).engine:
        assert [(row["total"], row["n"], row["updated"]) for row in own.summary("s")] == [(1, 2, 1_700_000_000)]


def test_a_zones_name_gives_the_right_time_or_none(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        found = [parse_time(f"2026-07-01 12:00 {zone}", "%Y-%m-%d %H:%M %Z") for zone in ("UTC", "GMT", "EDT")]
        with_offset = parse_time("2026-07-01 14:00 +0200 CEST", "%Y-%m-%d %H:%M %z %Z")
    time.tzset()
    noon = 1_782_907_200
    assert [*found, with_offset] == pytest.approx([noon, noon, float("nan"), noon], nan_ok=True, rel=0)


@pytest.mark.parametrize("setting", ["where = { version = 1.10 }", "success = [2.50]", "where = { v = [1, 2.0] }"])
def test_a_number_that_toml_would_respell_must_be_quoted(setting):
    with pytest.raises(ConfigError, match="put it in quotes"):
        parse_config(f'[streams.s]\nfamily = "bernoulli"\n{setting}')
    assert parse_config('[streams.s]\nfamily = "bernoulli"\nwhere = { version = 1.5 }\nsuccess = { below = 1.50 }')


@pytest.mark.parametrize("way", ["listen", "subscribe"])
def test_every_body_counts_and_any_other_frame_is_ignored_or_rejected(start, way):
    address = f"tcp://127.0.0.1:{free_port()}"
    daemon = start('[streams.s]\nfamily = "poisson"', f'subscribe = ["{address}"]')
    publisher = daemon.publisher() if way == "listen" else daemon.socket(zmq.XPUB)
    if way == "subscribe":
        publisher.bind(address)
        publisher.recv()

    def event(value):
        return msgpack.packb({"value": value})

    for frames in (
        [b"s", event(1), event(2)],
        [b"s\0", event(4)],
        [b"s", event(8), (128).to_bytes(4, "little")],
        [b"s" + event(16), (7).to_bytes(8)],
        [b"s"],  # rejected, and not joined to the next
        [event(1000)],
        [b"s", event(32), b"a remark"],  # the remark is rejected
        [b"s", event(64)],
    ):
        publisher.send_multipart(frames)
    wait_for(lambda: daemon.accepted("s") >= 7)
    assert daemon.ask("summary", "s")[0]["total"] == 127
    assert daemon.ask("status")["streams"]["s"]["rejected"] == {"malformed": 2}


def test_streams_that_share_a_topic_each_get_what_they_would_alone(start):
    settings = {
        "errors": 'family = "bernoulli"\nfields = { value = "status" }\nsuccess = { at_least = 500 }',
        "latency": 'family = "normal"\nfields = { value = "ms" }',
        "reads": 'family = "poisson"\nfields = { value = { is = 1 } }\nwhere = { method = "GET" }',
    }
    config = "".join(f'[streams.{name}]\ntopic = "t"\nlabels = ["route"]\n{own}\n' for name, own in settings.items())
    body = msgpack.packb(
        [
            {"route": "a", "status": 500, "ms": 3, "method": "GET"},
            {"route": "b", "status": None, "ms": 5, "method": "PUT"},
            {"route": "c", "status": 200, "ms": "slow", "method": "GET"},
            {"status": 200, "ms": 7, "method": "GET"},
        ]
    )
    daemon = start(config)
    daemon.publisher().send_multipart([b"t", body])
    wait_for(lambda: daemon.accepted("reads"))
    for name, routes in zip(settings, ("ac", "ab", "ac"), strict=True):
        alone = engine(config)
        undated = {"history": None}  # The two have clocks of their own.
        assert daemon.ask("status")["streams"][name] | undated == publish(alone, name, body) | undated
        found, expected = daemon.ask("summary", name, fields=["total"]), alone.summary(name, fields=["total"])
        assert found == expected
        assert "".join(row["labels"]["route"] for row in found) == routes
