"""`POST /api/topics/TOPIC`, with bodies and headers as the sources of Vector and Fluent Bit make them."""

import gzip
import json
import zlib
from compression import zstd
from pathlib import Path

import pyarrow as pa
import pytest

from benchmarks.loads import resident_bytes
from tests.support import Daemon
from tests.web.calls import bearer, call, token_file
from updater import limits

CONFIG = """
[streams.errors]
family = "bernoulli"
topic = "web/*"
labels = ["case"]
fields = { value = "status", time = "date" }
success = { at_least = 500 }
expire = "99999d"

[streams.reads]
family = "normal"
topic = "web/eu"
labels = ["case"]
fields = { value = ["upstream", "ms"] }
where = { method = "GET" }
"""
DATE = 1_767_225_600.25
FRAMINGS = {
    "list": ("application/json", lambda texts: f"[{','.join(texts)}]"),
    "lines": ("application/x-ndjson", lambda texts: "\n".join(texts) + "\n"),
    "stream": ("application/json", "".join),
}
PACKERS = {
    "identity": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": zstd.compress,
    "snappy": lambda body: pa.compress(body, "snappy", asbytes=True),
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("topics"), CONFIG, http=True) as started:
        yield started
    assert "Traceback" not in started.log


def events(case):
    common = {"date": DATE, "case": case, "log": 'a "}{" in text'}
    reads = [common | {"method": "GET", "status": status, "upstream": {"ms": 10}} for status in (200, 503)]
    return [*reads, common | {"method": "POST", "status": 200}] * 100


@pytest.mark.parametrize("encoding", PACKERS)
@pytest.mark.parametrize("framing", FRAMINGS)
def test_each_framing_and_compression_feeds_every_stream_on_the_topic(daemon, framing, encoding):
    case = f"{framing} {encoding}"
    media, frame = FRAMINGS[framing]
    body = PACKERS[encoding](frame(list(map(json.dumps, events(case)))).encode())
    reply = call(daemon, "/api/topics/web/eu", body, {"Content-Type": media, "Content-Encoding": encoding})
    assert (reply.status, reply.json["accepted"], reply.json["rejected"]) == (200, 500, {})
    assert reply.json["streams"]["reads"] == {"accepted": 200, "ignored": 100, "rejected": {}}
    [errors], [reads] = (daemon.ask("summary", stream, where={"case": case}) for stream in ("errors", "reads"))
    assert (errors["total"], errors["n"], errors["updated"], reads["total"]) == (100, 300, DATE, 2000)


def test_a_bad_event_is_rejected_alone_and_named(daemon):
    body = b'{"case": "a", "status": 200}\n{"case": \n{"case": "a"}\n'
    reply = call(daemon, "/api/topics/web/us", body)
    assert (reply.status, reply.json["accepted"]) == (200, 1)
    named = [(it["stream"], it["row"], it["reason"]) for it in reply.json["rejections"]]
    assert named == [("errors", 1, "malformed"), ("errors", 2, "missing_value")]


@pytest.mark.parametrize(
    ("topic", "body", "headers", "status", "words"),
    [
        ("wbe/eu", b"{}", {}, 404, "web/eu"),
        ("web/us", b"nonsense", {}, 400, "not an event in json"),
        ("web/us", b"\x92\x00\x80", {"Content-Type": "application/msgpack"}, 400, "format json"),
        ("web/us", b"{}", {"Content-Encoding": "lz4"}, 400, "gzip, deflate, zstd or snappy"),
        ("web/us", b"{}", {"Content-Encoding": "snappy"}, 400, "snappy"),
        ("web/us", b"\xff" * 9, {"Content-Encoding": "snappy"}, 413, "16 MiB"),
        ("web/us", b"[]", {}, 200, '"accepted":0'),
    ],
)
def test_refusals_say_what_to_do(daemon, topic, body, headers, status, words):
    reply = call(daemon, f"/api/topics/{topic}", body, headers)
    assert reply.status == status
    assert words in reply.body.decode()


def peak_bytes(pid):
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


@pytest.mark.parametrize("encoding", ["gzip", "zstd", "snappy"])
def test_a_body_that_unpacks_past_the_limit_is_refused_without_being_unpacked(daemon, encoding):
    body = PACKERS[encoding](bytes(12 * limits.MESSAGE_BYTES))
    before = resident_bytes(daemon.process.pid)
    assert call(daemon, "/api/topics/web/us", body, {"Content-Encoding": encoding}).status == 413
    assert peak_bytes(daemon.process.pid) - before < 6 * limits.MESSAGE_BYTES


def test_it_needs_the_role_write_and_a_key_counts_once_across_a_kill(start, tmp_path):
    (reader, read_line), (writer, write_line) = token_file(tmp_path, "read"), token_file(tmp_path, "write")
    own = start(f"[access.tokens]\n{read_line}{write_line}{CONFIG}", http=True)
    body = json.dumps(events("a")).encode()
    assert [call(own, "/api/topics/web/eu", body, it).status for it in ({}, bearer(reader))] == [401, 403]
    headers = bearer(writer) | {"Idempotency-Key": "batch 1"}
    first = call(own, "/api/topics/web/eu", body, headers).json
    own.kill()
    own.start()
    assert call(own, "/api/topics/web/eu", body, headers).json == first | {"repeat": True}
    assert call(own, "/api/topics/web/eu", b"[]", headers).status == 409
    assert (own.accepted("errors"), own.accepted("reads")) == (300, 200)
