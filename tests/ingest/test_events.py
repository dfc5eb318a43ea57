"""What an event means, and that a bad one is rejected alone."""

import json
import math
from collections import Counter
from datetime import UTC, datetime

import msgpack
import pytest

from tests.support import engine
from updater import limits
from updater.arrays.keys import KeyList
from updater.ingest.delta import Delta
from updater.ingest.pipeline import Published
from updater_client import Rejected

CONFIG = """
[streams.b]
family = "bernoulli"
labels = ["k"]
[streams.p]
family = "poisson"
[streams.c]
family = "categorical"
categories = ["200", "1.10"]
"""
GOOD = {"b": {"value": 1, "k": "x"}, "p": {"value": 1}, "c": {"value": 200}}


def publish(own, stream, *bodies):
    state, now = own.node.state, own.clock.now
    parts = state.pipeline.published(Published((stream,), list(bodies), now), now)
    own.node.change(Delta(time=now, streams=parts))
    return own.status()["streams"][stream]


@pytest.mark.parametrize(
    ("stream", "fields", "reason"),
    [
        ("b", {"value": math.nan}, "not_a_number"),
        ("b", {"value": "false"}, "not_a_number"),
        ("b", {"value": "1"}, "not_a_number"),
        ("b", {"value": [1]}, "not_a_number"),
        ("b", {"value": None}, "missing_value"),
        ("b", {"value": -1}, "negative"),
        ("b", {"value": 0.5}, "not_whole"),
        ("b", {"value": 2}, "above_trials"),
        ("b", {"value": 4, "trials": 3}, "above_trials"),
        ("b", {"trials": math.inf}, "too_large"),
        ("b", {"trials": 2**64 - 1}, "too_large"),
        ("b", {"trials": True}, "not_a_number"),
        ("b", {"k": None}, "missing_label"),
        ("b", {"k": {"a": 1}}, "bad_label"),
        ("b", {"k": b"x"}, "bad_label"),
        ("b", {"k": math.nan}, "bad_label"),
        ("b", {"k": "a\0b"}, "bad_label"),
        ("b", {"k": "x" * 4097}, "bad_label"),
        ("p", {"value": True}, "not_a_number"),
        ("p", {"value": 1e300}, "too_large"),
        ("p", {"exposure": 0}, "no_exposure"),
        ("p", {"exposure": -1}, "negative"),
        ("c", {"value": 1.1}, "unknown_category"),
        ("c", {"count": -0.5}, "negative"),
    ],
)
def test_a_bad_event_is_rejected_alone(stream, fields, reason):
    own, clean = engine(CONFIG), engine(CONFIG)
    for event in (GOOD[stream], GOOD[stream] | fields, GOOD[stream]):
        own.observe(stream, **event)
    with pytest.raises(Rejected) as caught:
        own.flush()
    assert caught.value.reasons == own.status()["streams"][stream]["rejected"] == {reason: 1}
    own.flush()
    clean.observe(stream, **GOOD[stream])
    clean.observe(stream, **GOOD[stream])
    assert own.summary(stream) == clean.summary(stream)


def test_numbers_become_their_shortest_text_and_text_is_never_altered():
    own = engine(CONFIG)
    for label in (200, 200.0, "200", "1.10", 1.10, True, 1, 1.0, " a", "", "ü"):
        own.observe("b", 3.0, trials=3, k=label)
    counts = {row["labels"]["k"]: row["n"] for row in own.summary("b")}
    assert counts == {"200": 9, "1.10": 3, "1.1": 3, "true": 3, "1": 6, " a": 3, "": 3, "ü": 3}


TOO_DEEP = 1_500_000  # for a stack of the usual 8 MiB


@pytest.mark.parametrize("format", ["msgpack", "json"])
@pytest.mark.parametrize("depth", [limits.NESTING_LEVELS, 20_000, TOO_DEEP])
def test_deep_nesting_costs_at_most_its_own_event(format, depth):
    """The deep part is once in a field that nobody reads, and once where a label should be."""
    if format == "json":
        good, deep = json.dumps(GOOD["b"]).encode(), b"[" * depth + b"]" * depth
        body = b'[%b, {"value": 1, "k": "x", "z": %b}, %b]', b'[%b, {"value": 1, "k": %b}, %b]'
    else:
        good, deep = msgpack.packb(GOOD["b"]), b"\x91" * depth + b"\x01"
        body = b"\x93%b\x83\xa5value\x01\xa1k\xa1x\xa1z%b%b", b"\x93%b\x82\xa5value\x01\xa1k%b%b"
    own = engine(CONFIG.replace("labels", f'format = "{format}"\nlabels'))
    status = publish(own, "b", *(template % (good, deep, good) for template in body))
    expected = (4, 2) if depth == TOO_DEEP else (5, 1)
    assert (status["accepted"], sum(status["rejected"].values())) == expected


def test_garbage_costs_only_itself():
    good = msgpack.packb(GOOD["b"])
    nested = b"\x83" + good[1:] + b"\xa1z" + b"\x91" * TOO_DEEP + b"\x01"
    mixed = b"\x95" + good + nested + b"\x07" + good.replace(b"x", b"\xff") + good
    status = publish(
        engine(CONFIG), "b", good, b"", b"\xc1", good[:-1], good + good, mixed, b"\xdd\xff\xff\xff\xff", good
    )
    assert (status["accepted"], status["rejected"]) == (4, {"malformed": 8})


def test_json_with_nan_or_nesting_costs_only_that_event():
    good, deep = json.dumps(GOOD["b"]), '{"value": 1, "k": "x", "z": ' + "[" * TOO_DEEP + "]" * TOO_DEEP + "}"
    body = f'[{good}, {{"value": NaN, "k": "x"}}, {deep}, {{"value": 1{"0" * 400}, "k": "],"}}, {good}]'
    status = publish(engine(CONFIG.replace("labels", 'format = "json"\nlabels')), "b", body.encode(), good.encode())
    assert (status["accepted"], sum(status["rejected"].values())) == (3, 3)


def test_equal_events_counted_as_bytes_give_the_same_totals():
    events = [{"value": number % 3 == 0, "k": f"k{number % 5}"} for number in range(600)]
    tricky = [{"value": True, "k": "k0", "z": {"value": False, "k": "k1"}}, {"k": "k0", "value": True}, {"value": 9}]
    hidden = [{"value": True, "k": "k0"}, {"k": "k0", "value": True, "z": msgpack.packb(events[1])}] * 40
    for batch in (events, events + tricky, hidden):
        fast, plain = engine(CONFIG), engine(CONFIG)
        publish(fast, "b", msgpack.packb(batch), msgpack.packb(batch))
        for event in batch * 2:
            plain.observe("b", **event)
        assert fast.summary("b") == plain.summary("b")
        assert fast.status()["streams"] == plain.status()["streams"]


def test_fields_where_and_success_apply_to_outside_sources_only():
    own = engine("""
        [streams.s]
        family = "bernoulli"
        labels = ["host", "source"]
        fields = { value = ["reply", "status"], host = "h", source = { is = "edge" } }
        where = { method = ["GET", "HEAD"] }
        success = { at_least = 500, below = 600 }
    """)
    replies = [{"status": status} for status in (200, 500, "503", 600, None, "oops")] + [7]
    events = [{"method": "GET", "h": "a", "reply": reply} for reply in replies] + [{"method": "PUT"}, {}]
    status = publish(own, "s", msgpack.packb(events))
    assert (status["ignored"], status["rejected"]) == (2, {"missing_value": 2, "not_a_number": 1})
    own.observe("s", True, host="a", source="edge")
    assert [(row["labels"], row["n"], row["total"]) for row in own.summary("s")] == [
        ({"host": "a", "source": "edge"}, 5, 3)
    ]


def test_success_by_list_and_other():
    own = engine("""
        [streams.s]
        family = "bernoulli"
        success = ["click", 1]
        [streams.c]
        family = "categorical"
        categories = ["a", "rest"]
        other = "rest"
    """)
    publish(own, "s", msgpack.packb([{"value": value} for value in ("click", "view", 1.0, True)]))
    own.observe_many("c", ["a", "b", 7], count=[1, 0.5, 2])
    assert (own.summary("s")[0]["total"], own.summary("c")[0]["total"]) == (2, {"a": 1, "rest": 2.5})


def test_keys_past_max_keys_are_rejected_and_the_others_go_on():
    own = engine(CONFIG.replace("labels", "max_keys = 2\nlabels"))
    own.observe_many("b", True, k=["a", "b", "c", "a", "c"])
    own.observe_many("b", True, k=["d", "b"])
    assert own.status()["streams"]["b"]["rejected"] == {"max_keys": 3}
    own.reset("b", where={"k": "a"})
    own.observe("b", True, k="d")
    assert [(row["labels"]["k"], row["n"]) for row in own.summary("b")] == [("b", 2), ("d", 1)]


@pytest.mark.parametrize(
    ("setting", "time"),
    [
        ("", 1_600_000_000),
        ("", "1600000000"),
        ("", "2020-09-13T12:26:40"),
        ("", "20200913T122640Z"),
        ("", "2020-09-13T14:26:40+02:00"),
        ("", msgpack.Timestamp(1_600_000_000)),
        ("", datetime(2020, 9, 13, 12, 26, 40, tzinfo=UTC)),
        ('time_format = "ms"', 1_600_000_000_000),
        ('time_format = "%d/%b/%Y:%H:%M:%S %z"', "13/Sep/2020:12:26:40 +0000"),
    ],
)
def test_spellings_of_time(setting, time):
    own = engine(f'[streams.s]\nfamily = "poisson"\nhalf_life = "1d"\n{setting}')
    own.observe("s", 1, time=time)
    assert own.summary("s")[0]["updated"] == 1_600_000_000


def test_time_ahead_counts_as_now_or_is_rejected_and_is_not_read_unless_needed():
    own = engine('[streams.s]\nfamily = "poisson"\nhalf_life = "1h"\n[streams.plain]\nfamily = "poisson"')
    now = own.clock.now
    own.observe_many("s", 1, time=[now + 80_000, None, now * 1000, "soon", math.nan])
    own.observe("plain", 1, time="soon")
    status = own.status()["streams"]
    assert status["s"]["rejected"] == {"future_time": 1, "bad_time": 2}
    assert "time_format" in status["s"]["examples"]["future_time"]
    assert (own.summary("s")[0]["total"], own.summary("s")[0]["updated"], status["plain"]["accepted"]) == (2, now, 1)


@pytest.mark.parametrize("family", ["poisson", "exponential", "normal"])
def test_an_absurd_but_finite_value_leaves_every_figure_finite(family):
    own = engine(f'[streams.s]\nfamily = "{family}"')
    own.observe_many(
        "s", [3, 5, 4, 1e100, 1.7e308, 2**53], **({"exposure": [1, 1, 1, 1, 1, 1e-100]} if family == "poisson" else {})
    )
    row = own.summary("s")[0]
    assert all(math.isfinite(row[name]) for name in ("n", "total", "mean", "sd", "lower", "upper"))


@pytest.mark.parametrize("odd", [None, "2020-09-13T12:26:40Z", "2020-13-13T00:00", 1_600_000_000])
def test_one_odd_time_among_iso_times_changes_no_other(odd):
    own = engine('[streams.s]\nfamily = "poisson"\nlabels = ["k"]\nhalf_life = "1d"')
    own.observe_many("s", 1, k=["a", "b", "odd"], time=["2020-09-13 12:26:40.5", "1970-01-02", odd])
    assert [row["updated"] for row in own.summary("s")[:2]] == [1_600_000_000.5, 86_400]


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        ({}, None),
        ({"value": 2}, "above_trials"),
        ({"k": None}, "missing_label"),
        ({"k": "a\0b"}, "bad_label"),
        ({"k": "x" * 4097}, "bad_label"),
        ({"k": ["x"]}, "bad_label"),
    ],
)
@pytest.mark.parametrize("colliding", [False, True])
def test_keys_that_hardly_repeat_are_counted_as_others_are(monkeypatch, odd, reason, colliding):
    if colliding:
        real = KeyList.hashes
        monkeypatch.setattr(KeyList, "hashes", lambda keys, seed: real(keys, seed) >> 52 << 52)
    own = engine('[streams.s]\nfamily = "bernoulli"\nlabels = ["k", "site"]')
    names = [f"{'é' * (number % 9)}{number}" for number in range(3000)] + ["é1", "", "é1", "0", ""]
    events = [{"value": number % 3 == 0, "k": name, "site": "x", "id": number} for number, name in enumerate(names)]
    events.insert(1001, {"value": True, "k": "odd", "site": "x"} | odd)
    assert publish(own, "s", msgpack.packb(events))["rejected"] == ({reason: 1} if reason else {})
    good = [event for event in events if "id" in event or not reason]
    trials, successes = Counter(it["k"] for it in good), Counter(it["k"] for it in good if it["value"])
    found = {row["labels"]["k"]: (row["n"], row["total"]) for row in own.summary("s")}
    assert found == {name: (count, successes[name]) for name, count in trials.items()}


def test_a_full_stream_keeps_the_keys_that_came_first():
    own = engine('[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\nmax_keys = 2000')
    events = [{"value": 1, "k": f"{number % 2500:04}", "id": number} for number in range(2520)]
    assert publish(own, "s", msgpack.packb(events))["rejected"] == {"max_keys": 500}
    assert [row["labels"]["k"] for row in own.summary("s")] == [f"{number:04}" for number in range(2000)]
