"""Properties of the decoders, the protocol and the config."""

import json
from collections import Counter
from contextlib import suppress
from unittest import mock

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import engine
from tests.trust.fuzzing import fuzz
from updater.cli.export_prior import _toml
from updater.config import (
    AccessConfig,
    AlertConfig,
    ConfigError,
    DaemonConfig,
    ExperimentConfig,
    StreamConfig,
    parse_config,
)
from updater.config.values import as_text
from updater.ingest import rescue
from updater.ingest.decode import Decoder
from updater.ingest.plan import Plan
from updater.jobs import finish
from updater.protocol.server import Server

scalars = (
    st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=6)
)
names = st.sampled_from(["value", "trials", "k", "z"])
anything = st.recursive(
    scalars | st.none(), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner), max_leaves=6
)
events = st.lists(st.dictionaries(names, anything | st.integers(0, 2)), max_size=12)
CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n'


@given(st.lists(anything, min_size=1, max_size=20))
def test_a_list_comes_apart_into_its_items(items):
    assert [msgpack.unpackb(item) for item in rescue.msgpack_items(msgpack.packb(items))] == items
    assert [json.loads(item) for item in rescue.json_items(json.dumps(items).encode())] == items


@given(st.lists(events, min_size=1, max_size=3))
def test_counting_equal_events_as_bytes_equals_decoding_them(lists):
    def meaning(value, label):
        """A whole number may come back as a float, or the other way round."""
        return repr(float(value) + 0.0 if type(value) in (int, float) else value), as_text(label)

    plan = Plan(parse_config(CONFIG).streams["s"], [], needs_time=False)
    decoder = Decoder([plan], True, "msgpack")
    with mock.patch("updater.ingest.decode.FEWEST_COUNTED_BYTES", 0):
        columns = decoder.decode_unordered([msgpack.packb(own * 9) for own in lists], 0.0).renamed(plan.sources(True))
    found = Counter()
    for row in range(columns.size):
        found[meaning(columns.cell("value", row), columns.cell("k", row))] += (
            1 if columns.repeats is None else columns.repeats[row]
        )
    assert found == Counter(meaning(event.get("value"), event.get("k")) for own in lists for event in own * 9)


@given(events)
def test_a_batch_equals_its_events_one_by_one_and_sent_is_accepted_plus_rejected(batch):
    together, apart = engine(CONFIG), engine(CONFIG)
    for event in batch:
        together.observe("s", **event)
        apart.observe("s", **event)
        apart.status()
    status = together.status()["streams"]["s"]
    assert status | {"examples": None} == apart.status()["streams"]["s"] | {"examples": None}
    assert status["accepted"] + sum(status["rejected"].values()) == len(batch)
    assert together.summary("s") == apart.summary("s")


@given(st.lists(st.integers(0, 6), max_size=25))
def test_only_the_next_sequence_counts_whatever_the_order(sequences):
    own = engine(CONFIG)
    server, expected = Server(own.dispatcher), 0
    server.receive(b"peer", [msgpack.packb({"v": 1, "op": "hello", "greeting": "g"})], 0)
    server.settle(0)
    header = {
        "v": 1,
        "op": "events",
        "producer": msgpack.unpackb(server.outbox[0][1])["producer"],
        "stream": "s",
        "count": 1,
    }
    for sequence in sequences:
        expected += sequence == expected + 1
        server.receive(
            b"peer", [msgpack.packb(header | {"sequence": sequence}), msgpack.packb([{"value": 1, "k": sequence}])], 0
        )
        if sequence % 2:
            server.settle(0)
    server.settle(0)
    assert {row["labels"]["k"]: row["n"] for row in own.summary("s")} == {str(n): 1 for n in range(1, expected + 1)}


@given(st.lists(st.binary(max_size=30) | anything.map(msgpack.packb), min_size=1, max_size=3))
def test_any_frames_get_an_error_in_words(frames):
    server = Server(engine(CONFIG).dispatcher)
    server.receive(b"peer", frames, 0)
    for job in server.jobs:
        finish(job)
    assert [msgpack.unpackb(reply)["code"] in ("bad_request", "version") for _, reply in server.outbox] == [True]


TABLES = {
    "daemon": DaemonConfig,
    "access": AccessConfig,
    "streams.s": StreamConfig,
    "experiments.e": ExperimentConfig,
    "alerts.a": AlertConfig,
}
GOOD = {
    "streams.s": {"family": "bernoulli", "labels": ["k"]},
    "experiments.e": {"stream": "s", "arm": "k", "goal": "lower"},
    "alerts.a": {"stream": "s", "change": True},
}
words = st.sampled_from(["1s", "k", "ms", "poisson", "equal", "uniform", "tcp://127.0.0.1:1", "2020-01-01", "%"])
inner_keys = st.sampled_from(["is", "k", "value", "alpha", "beta", "mixture", "points", "density", "read", "below"])
settings = st.recursive(
    scalars | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(inner_keys, inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("table", TABLES)
@given(data=st.data())
def test_any_settings_give_a_working_engine_or_a_config_error(table, data):
    changed = data.draw(st.dictionaries(st.sampled_from(TABLES[table].__struct_encode_fields__), settings, max_size=3))
    tables = GOOD | {table: GOOD.get(table, {}) | changed}
    text = "".join(
        f"[{name}]\n" + "".join(f"{k} = {_toml(v)}\n" for k, v in own.items()) for name, own in tables.items()
    )
    with suppress(ConfigError):
        parse_config(text)
        own = engine(text)
        own.observe("s", 1, k="a")
        status = own.status()["streams"]["s"]
        assert status["accepted"] + sum(status["rejected"].values()) == 1


@pytest.mark.parametrize("seed", range(3))
def test_mutated_messages(seed):
    streams = fuzz(seed, 3000).node.state.streams.values()
    assert (
        sum(stream.accepted for stream in streams)
        > 500
        < sum(it.count for stream in streams for it in stream.rejected.values())
    )
