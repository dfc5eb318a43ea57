import itertools

import msgpack
import numpy as np
import pytest

from tests.cluster.traffic import CONFIG, STREAMS, as_events, batches
from tests.support import engine
from updater.cluster import folding
from updater.cluster.buffer import RoundBuffer
from updater.cluster.hub import read_by_daemon
from updater.cluster.wire import Held, Round
from updater.config import parse_config
from updater.ingest.pipeline import Pipeline
from updater.state.senders import Producer

NOW = 1_700_000_000.0
MORE = """
[streams.calls]
family = "poisson"
per = "1m"
labels = ["country"]

[alerts.slow]
stream = "latency"
above = 2e6
half_life = "5m"

[alerts.shift]
stream = "errors"
change = true
"""


def table(part, name):
    rows, keys = part.tables[name], list(zip(*part.keys.columns(), strict=True)) or [()]
    order = list(zip(rows.key.tolist(), rows.time.tolist(), strict=True))
    assert order == sorted(set(order))
    return {(keys[key], time): stats for (key, time), stats in zip(order, rows.stats, strict=True)}


@pytest.mark.parametrize("stream", [*STREAMS, "calls"])
def test_merged_pieces_equal_folding_all_at_once(stream):
    plans = engine(CONFIG + MORE).node.state.plans
    source = "errors" if stream == "calls" else stream
    own = (as_events(columns) for name, columns in batches(1, size=4, end=NOW) if name == source)
    lists = [*itertools.islice(own, 30), [{"value": "none of these is good"}]]
    held = [Held(number, stream, msgpack.packb(it), False, len(it), NOW) for number, it in enumerate(lists, 1)]
    at_once = folding.fold_round(Pipeline(plans), Round({"p": held}), NOW)
    pieces = [folding.fold_round(Pipeline(plans), Round({"p": [message]}), NOW) for message in held]
    parts = [part for piece in pieces for part in piece.streams]
    assert len(parts) == 31
    (whole,), (merged,) = at_once.streams, folding.merged(plans, parts)

    assert merged.accepted == whole.accepted > 80
    assert {reason: it.count for reason, it in merged.rejected.items()} == {
        reason: it.count for reason, it in whole.rejected.items()
    }
    assert sum(it.count for it in at_once.spans[0].rejected.values()) == 121 - whole.accepted
    for name in whole.tables:
        ours, theirs = table(merged, name), table(whole, name)
        assert ours.keys() == theirs.keys()
        for place in ours:
            np.testing.assert_allclose(ours[place], theirs[place], rtol=1e-8, atol=1e-12)
    if stream == "calls":
        assert set(whole.times) <= set(merged.times)


def test_merged_parts_still_say_that_their_events_are_old():
    """Or the daemon would expire their keys at once, while later events are on their way."""
    plans = engine('streams.s = { family = "bernoulli", expire = "1h" }').node.state.plans
    bodies = [msgpack.packb({"value": [1], "time": [time]}) for time in (NOW, NOW - 7200)]
    held = [Held(number, "s", body, True, 1, NOW) for number, body in enumerate(bodies, 1)]
    parts = folding.fold_round(Pipeline(plans), Round({"p": held}), NOW).streams
    assert [part.backfill for part in (*parts, *folding.merged(plans, parts))] == [False, True, True]


def filled(*sequences):
    buffer = RoundBuffer()
    taken = [buffer.add(b"peer", "p", Held(sequence, "s", b"", False, 1, 0)) for sequence in sequences]
    return buffer, taken


def held(buffer):
    return [message.sequence for message in buffer.events.messages.get("p", [])]


def test_a_producers_messages_never_have_a_gap():
    buffer, taken = filled(5, 9, 6, 7)
    assert (held(buffer), taken) == ([5, 6, 7], [True, False, True, True])
    assert held(filled(5, 6, 7, 6)[0]) == [5, 6]
    assert held(filled(5, 6, 2, 3)[0]) == [2, 3]


@pytest.mark.parametrize(
    ("stands_at", "kept", "told"),
    [(4, [5, 6, 7], []), (6, [7], ["ack"]), (7, [], ["ack"]), (9, [], ["ack"]), (3, [], ["gap"]), (None, [], ["gap"])],
)
def test_only_what_comes_next_is_kept(stands_at, kept, told):
    buffer, _ = filled(5, 6, 7)
    replies = list(buffer.settle({} if stands_at is None else {"p": Producer(0, stands_at)}))
    assert (held(buffer), [reply["op"] for _, reply in replies]) == (kept, told)


def test_no_topic_reaches_both_the_daemon_and_a_worker():
    topics = {"users": "web.user", "shared": "web.user", "wide": "web*", "below": "web.page", "apart": "api"}
    text = "".join(
        f'[streams.{name}]\nfamily = "bernoulli"\ntopic = "{topic}"\n' + 'unit = "id"\n' * (name == "users")
        for name, topic in topics.items()
    )
    own = read_by_daemon(list(parse_config(text).streams.values()))
    assert sorted(stream.name for stream in own) == ["below", "shared", "users", "wide"]
