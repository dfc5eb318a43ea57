"""How much work is done, and how much of it without a break. It is counted, never timed."""

import math
import sys
import time
from contextlib import contextmanager

import msgpack
import numpy as np
import pytest

from tests.support import Daemon as Process
from tests.support import FakeClock, engine
from updater.arrays.keys import KeyList
from updater.arrays.table import Table
from updater.config import load_config
from updater.daemon import Daemon
from updater.jobs import SLICE_KEYS, finish, slices
from updater.monitors.alerts import inbox
from updater.state import buckets
from updater.state.history import archive
from updater.state.log import WriteError
from updater.state.users import _openings
from updater.store import Store
from updater.web.service import Web
from updater_client.encoding import wire_column

STREAM = '[streams.s#]\nfamily = "bernoulli"\nlabels = ["test", "arm"]\n'
TEST = '[experiments.e#]\nstream = "s#"\narm = "arm"\ncontrol = "A"\ngoal = "higher"\n'
ALERT = '[alerts.a#]\nstream = "s#"\nabove = 0.5\nhalf_life = "5m"\n'


@contextmanager
def counted_calls():
    calls = []
    sys.setprofile(lambda frame, event, _: event in ("call", "c_call") and calls.append(frame.f_code.co_qualname))
    try:
        yield calls
    finally:
        sys.setprofile(None)


@pytest.fixture
def stepped(tmp_path, monkeypatch):
    """Makes a daemon in this process, and returns it with a function that moves its clocks and does what is due."""
    clock, daemons = FakeClock(time.time()), []
    monkeypatch.setattr(time, "monotonic", clock)
    monkeypatch.setattr("updater.daemon.daemon.Clock", lambda: clock)

    def made(config):
        path = Process(tmp_path, config, 'publish_every = "250ms"', http=True).path
        daemons.append(daemon := Daemon(path, load_config(path), Store(tmp_path / "state"), [Web()]))

        def step(seconds):
            clock.now += seconds
            daemon._turn()

        return daemon, step

    yield made
    for daemon in daemons:
        daemon._cleanup.close()


@pytest.mark.parametrize("error", [WriteError("full"), MemoryError()])
def test_a_checkpoint_that_fails_is_tried_ever_less_often(stepped, error):
    daemon, step = stepped(STREAM.replace("#", ""))
    tries = []

    def fail(_):
        tries.append(daemon.clock())
        raise error

    daemon.store.is_checkpoint_due, daemon.store.checkpoint = lambda _: True, fail
    for _ in range(2000):
        step(1)
    assert np.diff(tries).round().tolist() == [10, 20, 40, 80, 160, 320, 600, 600]


def test_a_crash_loop_does_not_make_each_start_replay_more(stepped):
    columns = {"value": True, "test": [f"{number:0200}" for number in range(5000)], "arm": "A"}  # about 1 MiB
    logged_bytes = []
    for _ in range(20):
        daemon, _ = stepped(STREAM.replace("#", "") + "history = false")
        finish(daemon.dispatcher.answer({"op": "ingest", "stream": "s", "columns": columns, "size": 5000}, 0.0))
        logged_bytes.append(daemon.store.database.one("SELECT sum(length(data)) FROM log"))
        daemon._cleanup.close()  # before any job has had a turn
    assert daemon.node.state.streams["s"].accepted == 20 * 5000
    assert max(logged_bytes) < 6 * 2**20


def test_idle_streams_get_no_review_and_few_calls(stepped):
    config = STREAM + 'expire = "1d"\nprior = "learned"\n' + ALERT + TEST + 'min_runtime = "1d"\n'
    daemon, step = stepped("".join(config.replace("#", str(number)) for number in range(100)))
    for number in range(100):
        columns = {"value": [0, 1], "test": "t", "arm": ["A", "B"]}
        request = {"op": "ingest", "stream": f"s{number}", "columns": columns, "size": 2}
        finish(daemon.dispatcher.answer(request, daemon.clock()))
    for _ in range(40):
        step(1)
    daemon.bounds.budget._weigh_at = math.inf  # Weighing keeps to its share by the processor's time.
    with counted_calls() as calls:
        for _ in range(40):
            step(0.25)
    assert not {"Node._decide", "Node._expire", "Experiment.results"} & set(calls)
    assert len(calls) / 100 / 10 < 100  # for each stream and second: at 0.2 µs each, 2% of a core for 1,000


def test_a_very_frequent_user_takes_few_rounds():
    own = engine(STREAM.replace("#", "") + 'unit = "user"\nconvert_within = "1m"\n' + TEST.replace("#", ""))
    times = own.clock.now - 100.0 * np.arange(50_000)
    with counted_calls() as calls:
        own.observe_many("s", np.arange(50_000) % 2 == 0, user=np.zeros(50_000, int), test="t", arm="A", time=times)
        own.flush()
    assert len(calls) < 25_000
    assert [(row["total"], row["n"]) for row in own.summary("s")] == [(25_000, 50_000)]


@pytest.mark.parametrize("seed", range(5))
def test_renewals_are_those_of_a_plain_loop(seed):
    random = np.random.default_rng(seed)
    slots, times = np.array(sorted(zip(random.integers(20, size=500), random.integers(300, size=500), strict=True))).T
    until = random.choice([-np.inf, 100, 400], 20)
    found, expected = _openings(slots, times.astype(float), until, 10.0), []
    for slot, moment in zip(slots, times, strict=True):
        expected.append(moment > until[slot])
        until[slot] = moment + 10 if expected[-1] else until[slot]
    assert found.tolist() == expected


def test_an_expiry_under_each_reads_few_keys_between_two_yields(monkeypatch):
    stream = STREAM.replace('"arm"]', '"arm", "k"]') + 'expire = "1h"\n'
    own = engine((stream + TEST + 'each = ["test"]\n').replace("#", ""))
    keys = np.arange(6 * SLICE_KEYS)
    own.observe_many("s", keys < 0, test=keys % 3, arm="A", k=keys)
    own.flush()
    own.clock.now += 1800
    own.observe_many("s", keys[1:5:3] < 0, test=1, arm="A", k=[1, 4])
    own.flush()
    read, columns = [0], KeyList.columns
    monkeypatch.setattr(KeyList, "columns", lambda it: read.append(read.pop() + len(it)) or columns(it))
    own.clock.now += 2000
    for _ in own.node.maintain(own.clock.now):
        read.append(0)
    assert 0 < max(read) <= SLICE_KEYS + 100
    assert [result["labels"] for result in own.experiment("e")] == [{"test": "1"}]


def longest_merge(monkeypatch, module):
    """A list that keeps the most rows that the module has numbered at once."""
    longest, number = [0], module.number_integers
    monkeypatch.setattr(module, "number_integers", lambda it: longest.append(max(longest.pop(), len(it))) or number(it))
    return longest


def test_a_window_and_an_alerts_inbox_merge_a_part_of_their_keys_at_a_time(monkeypatch):
    longest = [longest_merge(monkeypatch, module) for module in (buckets, inbox)]
    own = engine((STREAM + 'window = "1h"\nhistory = false\n' + ALERT + 'step = "5s"').replace("#", ""))
    keys = np.random.default_rng(0).permutation(np.tile(np.arange(600_000), 2))
    for part in slices(len(keys), 30_000):
        request = {"op": "ingest", "stream": "s", "size": 30_000}
        columns = {"value": False, "test": wire_column(keys, part), "arm": "A"}
        finish(own.dispatcher.answer(request | {"columns": columns}, own.clock.now))
    alert = own.node.state.monitors["alert", "a"]
    own.clock.now += 30
    finish(own.node.review(alert, own.clock.now))
    assert all(0 < size <= 2**18 for [size] in longest)
    rows = np.arange(600_000)
    assert (own.node.state.streams["s"].read(rows, own.clock.now) == [0, 2]).all()
    assert np.allclose(alert.groups["stats"][:, 0], [0, 2])


def test_users_who_are_past_their_time_are_freed_a_slice_at_a_time_while_others_convert(monkeypatch):
    own = engine(STREAM.replace("#", "") + 'unit = "user"\nconvert_within = "1h"\nhistory = false')
    users = own.node.state.streams["s"].increments.users
    for first in (0, 60_000):
        own.observe_many("s", False, user=np.arange(first, first + 60_000), test="t", arm="A")
        own.flush()
        own.clock.now += 2400
    sizes = []
    for first in range(0, 1200, 100):
        own.observe_many("s", True, user=np.arange(first, first + 100) + 60_000)
        own.observe_many("s", False, user=np.arange(first, first + 100) * 50, test="t", arm="A")  # who are new again
        own.flush()
        sizes.append(len(users.table))
    assert (sizes[2], sizes[-1]) == (120_000, 61_200)
    own.observe_many("s", True, user=np.r_[60_000:61_200, :60_000:50])
    assert [(row["total"], row["n"]) for row in own.summary("s")] == [(2400, 121_200)]


def test_a_history_that_is_behind_writes_in_each_turn_about_what_the_turn_adds(stepped, monkeypatch):
    monkeypatch.setattr(archive, "MOST_RECENT", 100_000)
    daemon, _ = stepped(STREAM.replace("#", ""))
    monkeypatch.setattr(daemon.scheduler, "run", lambda seconds: None)  # as when other jobs take all of the slice
    sizes = []
    for first in range(0, 600_000, 20_000):
        sizes.append(daemon.node.archive.recent_size)
        columns = {"value": False, "test": wire_column(np.arange(first, first + 20_000), slice(None)), "arm": "A"}
        request = {"op": "ingest", "stream": "s", "size": 20_000, "columns": columns}
        finish(daemon.dispatcher.answer(request, daemon.clock()))
        daemon._run_jobs(daemon.clock(), sizes[-1])
    assert 160_000 <= min(sizes[10:]) <= max(sizes) <= 201_000


@pytest.mark.parametrize(("memory", "pooling"), [('window = "10h"', ""), ("", 'by = ["test"]\nwhere.arm = "A"')])
def test_expired_keys_are_freed_a_slice_at_a_time_while_events_come_and_keys_return(monkeypatch, memory, pooling):
    monkeypatch.setattr(Table, "keep", None)
    alert = '[alerts.a]\nstream = "s"\nabove = 0.5\nwindow = "10h"\n' + pooling
    own = engine(STREAM.replace("#", "") + f'expire = "1h"\nhistory = false\n{memory}\n{alert}')
    random = np.random.default_rng(0)
    expected = np.zeros(120_000)

    def send(keys):
        columns = {"value": False, "test": wire_column(keys, slice(None)), "arm": "A"}
        request = {"op": "ingest", "stream": "s", "size": len(keys), "columns": columns}
        np.add.at(expected, keys, 1)
        job = own.dispatcher.answer(request, own.clock.now)
        next(job)  # It is admitted, and not yet applied.
        return job

    finish(send(np.arange(100_000)))
    own.clock.now += 1800
    finish(send(np.arange(0, 100_000, 2)))
    own.clock.now += 2000
    finish(own.node.maintain(own.clock.now))
    expected[1::2] = 0
    stream, alert = own.node.state.streams["s"], own.node.state.monitors["alert", "a"]
    assert (stream.size, len(stream.table)) == (50_000, 100_000)
    job = send(random.choice(120_000, 300))
    steps = 0
    for _ in own.node.maintain(own.clock.now):
        if (steps := steps + 1) < 40:
            finish(job)
            job = send(random.choice(120_000, 300))
    finish(job)
    own.clock.now += 1500
    finish(own.node.review(alert, own.clock.now))
    assert steps > 10
    assert stream.size == len(stream.table) == len(alert.groups["members"]) == np.count_nonzero(expected)
    keys = np.array(stream.table.keys().columns()[0], int)
    assert np.array_equal(stream.read(stream.rows_of(stream.table.keys()), own.clock.now)[:, 1], expected[keys])
    groups = np.array([labels[0] for labels in alert.groups.labels(np.arange(stream.size))], int)
    assert np.array_equal(alert.groups["stats"].sum(axis=(1, 2)), expected[groups])


def test_a_round_of_many_streams_is_taken_in_portions_and_whole_before_a_reload(stepped):
    daemon, step = stepped("".join(STREAM.replace("#", str(number)) for number in range(300)))
    subscriptions, streams = daemon._subscriptions, daemon.node.state.streams
    body = msgpack.packb({"value": True, "test": "t", "arm": "A"})
    subscriptions._topics.sort([[name.encode(), body] for name in streams], subscriptions._held, count_strays=True)
    subscriptions._held_bytes = 1
    step(1)
    assert 0 < sum(stream.accepted for stream in streams.values()) < 100
    daemon.ask_to_reload()
    step(0)
    assert {stream.accepted for stream in streams.values()} == {1}
