import datetime
import logging
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import zmq

from tests.support import Daemon, engine, free_port, trouble, wait_for
from updater_client import BufferFull, Client, InDoubt, Rejected, RequestError, watch
from updater_client.link import Link
from updater_client.verbs import Verbs
from updater_client.watching import Follower

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n'


def counts(rows):
    return {row["labels"]["k"]: (row["total"], row["n"]) for row in rows}


def script(daemon, text):
    prelude = f"import os, multiprocessing, updater_client\nclient = updater_client.Client({daemon.serve!r})\n"
    return subprocess.run([sys.executable, "-c", prelude + text], capture_output=True, text=True, timeout=100)


def test_many_threads_and_a_question_sees_what_was_observed_before_it(start):
    with start(CONFIG).client() as client:

        def work(name):
            for number in range(10_000):
                client.observe("s", number % 4 == 0, k=name)

        threads = [threading.Thread(target=work, args=(name,)) for name in "abcdef"]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        client.flush()
        client.observe("s", True, k="last")
        assert counts(client.summary("s")) == dict.fromkeys("abcdef", (2500, 10_000)) | {"last": (1, 1)}


def test_an_event_goes_out_with_no_flush_even_after_idling(start):
    daemon = start(CONFIG)
    with daemon.client() as client:
        for total in (1, 2):
            client.observe("s", True, k="a")
            wait_for(lambda total=total: daemon.accepted("s") == total)
            time.sleep(0.1)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([True, False, 1], ("1", 2.0, 1)),
        (np.array([True, False, True]), np.array([1, 2, 1], np.uint8)),
        (np.array([1, 0, 1], ">i4"), np.array(["1", "2", "1"])),
        (np.array([1, 0, 1], np.float16), np.array([1, 2, 1], np.float32)),
        (pd.Series([1, 0, 1], dtype="Int64"), pd.Categorical(["1", "2", "1"], ["unused", "2", "1"])),
        (pd.Series([True, False, True], dtype="boolean"), pd.Series(["1", "2", "1"])),
        ((value for value in map(np.bool_, (1, 0, 1))), pd.Series([1, 2, 1], index=[7, 8, 9]).astype("category")),
        (np.array([[1, 9], [0, 9], [1, 9]])[:, 0], [np.int64(1), np.str_("2"), np.float32(1)]),
    ],
)
def test_numpy_and_pandas_columns(values, labels):
    own = engine(CONFIG)
    own.observe_many("s", values, k=labels, trials=np.int16(2))
    own.flush()
    assert counts(own.summary("s")) == {"1": (2, 4), "2": (0, 2)}


def test_missing_values_of_numpy_and_pandas_are_rejected_not_counted():
    own = engine(CONFIG)
    own.observe_many("s", pd.Series([1, pd.NA, 1], dtype="Int64"), k=pd.Categorical(["a", "a", None]))
    own.observe_many("s", np.array([np.nan, 1, 1]), k=pd.Series(["a", None, "a"]))
    own.observe_many("s", np.ma.array([1, 1], mask=[0, 1]), k="a")
    own.observe("s", pd.NA, k="a")
    with pytest.raises(Rejected) as caught:
        own.flush()
    assert caught.value.reasons == {"missing_value": 3, "missing_label": 2, "not_a_number": 1}
    assert counts(own.summary("s")) == {"a": (3, 3)}
    with pytest.raises(ValueError, match="differ in length"):
        own.observe_many("s", [1, 1], k=["a"])


def test_times_of_numpy_and_pandas():
    own, text = engine(CONFIG + 'half_life = "1d"'), "2020-09-13T12:26:40"
    for number, moment in enumerate((np.datetime64(text), pd.Timestamp(text), datetime.datetime.fromisoformat(text))):
        own.observe("s", 1, k=number, time=moment)
    zoned = pd.Series(pd.to_datetime([text], utc=True)).dt.tz_convert("Asia/Tokyo")
    for number, column in enumerate((np.array([text], "M8[ns]"), zoned), 3):
        own.observe_many("s", [1], k=number, time=column)
    assert [row["updated"] for row in own.summary("s")] == [1_600_000_000] * 5


def test_rejections_are_raised_once_and_cost_no_neighbour(start):
    with start(CONFIG).client() as client:
        for event in ({"k": "a"}, {"k": object()}, {"k": "a", "note": "x" * 2**24}, {}, {"k": "a"}):
            client.observe("s", True, **event)
        client.observe("typo", True)
        with pytest.raises(Rejected) as caught:
            client.flush()
        assert caught.value.reasons == {"unsendable": 2, "missing_label": 1, "unknown_stream": 1}
        client.flush()
        assert counts(client.summary("s")) == {"a": (2, 2)}
        with pytest.raises(RequestError, match="unknown stream"):
            client.summary("typo")


def test_a_full_buffer_waits_then_raises_and_keeps_what_it_took(tmp_path):
    daemon = Daemon(tmp_path, CONFIG)
    client = daemon.client(max_buffer=10, timeout=0.1, when_full="wait")
    for _ in range(10):
        client.observe("s", True, k="a")
    with pytest.raises(BufferFull, match="no daemon at"):
        client.observe("s", True, k="a")
    with pytest.raises(TimeoutError, match="10 events are not yet on disk"):
        client.flush()
    with daemon, client:
        client.timeout = 30
        client.observe_many("s", [True] * 95, k="a")
        client.flush()
        assert daemon.accepted("s") == 105


def test_a_daemon_that_dies_in_mid_handshake_is_not_said_to_refuse():
    with socket.create_server(("127.0.0.1", free_port())) as daemon:
        link = Link(f"tcp://127.0.0.1:{daemon.getsockname()[1]}", None)
        connection, _ = daemon.accept()
    with closing(link):
        with connection:
            wait_for(lambda: link.poll(0.01) and link.is_reached)
            assert "does not answer" in str(link.unreachable())
        wait_for(lambda: not link.poll(0.1) and not link.is_reached)
        assert "no daemon at" in str(link.unreachable())


def test_a_daemon_that_is_too_busy_for_a_handshake_is_waited_for(start):
    daemon = start(CONFIG)
    daemon.pause()
    with daemon.client(connect_timeout=1) as client, ThreadPoolExecutor() as pool:
        status = pool.submit(client.status)
        assert not wait([status], timeout=2).done
        daemon.resume()
        assert status.result()["ready"]


def test_a_question_starts_over_but_not_for_ever():
    class Disturbed(Verbs):
        def __init__(self, *codes):
            self.codes = list(codes)

        def request(self, request):
            if self.codes:
                raise RequestError(self.codes.pop(0), "refused")
            return "the answer"

    assert Disturbed("start_over", "start_over").status() == "the answer"
    for codes in (["start_over"] * 3, ["not_found"]):
        with pytest.raises(RequestError):
            Disturbed(*codes).status()


def test_it_drops_only_when_told_to_and_counts(caplog):
    client = Client(f"tcp://127.0.0.1:{free_port()}", max_buffer=10, when_full="drop")
    for _ in range(25):
        client.observe("s", True)
    with caplog.at_level(logging.WARNING), pytest.raises(TimeoutError):
        client.close(timeout=0)
    assert client.dropped == 15
    assert "dropped" in caplog.text


def test_forked_children_send_their_own_events_once(start):
    daemon = start(CONFIG)
    ran = script(
        daemon,
        """
def work(name):
    for _ in range(100):
        client.observe("s", True, k=name)
work("parent")
client.status()
work("parent")
children = [multiprocessing.get_context("fork").Process(target=work, args=(name,)) for name in "ab"]
[child.start() for child in children]
[child.join() for child in children]
work("parent")
""",
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    assert counts(daemon.ask("summary", "s")) == {"a": (100, 100), "b": (100, 100), "parent": (300, 300)}
    wait_for(lambda: daemon.ask("status")["producers"] == 0)


def test_rejected_and_unsent_events_are_reported_with_no_flush(start):
    daemon = start(CONFIG)
    assert "1 event rejected" in script(daemon, 'client.observe("s", 5, k="a")').stderr
    daemon.stop()
    assert "1 event is not yet on disk" in script(daemon, 'client.timeout = 0.2\nclient.observe("s", 1, k="a")').stderr


def test_the_client_needs_only_zmq_and_msgpack():
    text = "import sys, updater_client; print(sorted({'numpy', 'msgspec', 'updater'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", text], text=True) == "[]\n"


def test_a_wiped_state_puts_only_what_was_under_way_in_doubt(start):
    daemon = start(CONFIG)
    with daemon.client() as client:
        client.observe("s", True, k="before")
        client.flush()
        daemon.pause()
        client.observe_many("s", [True] * 3, k="under way")
        wait_for(lambda: client._buffer.session._ever_sent == 2)
        assert "3 events are not yet on disk" in trouble(client.flush, 0)
        daemon.kill()
        shutil.rmtree(daemon.state)
        wait_for(lambda: "no daemon at" in trouble(client.flush, 0))
        client.observe("s", True, k="after")
        daemon.start()
        with pytest.raises(InDoubt) as caught:
            client.flush()
        assert caught.value.reasons == {"in_doubt": 3}
        assert counts(client.summary("s")) == {"after": (1, 1)}


def test_a_backup_restores_and_a_live_client_starts_afresh(start, caplog):
    daemon = start(CONFIG)
    with daemon.client() as client:
        for name in ("saved", "lost"):
            client.observe("s", True, k=name)
            client.flush()
            assert daemon.command("backup", daemon.folder / "copy").returncode == (name == "lost")
        daemon.kill()
        shutil.rmtree(daemon.state)
        (daemon.folder / "copy").rename(daemon.state)
        daemon.start()
        client.observe("s", True, k="new")
        client.flush()
        assert counts(client.summary("s")) == {"new": (1, 1), "saved": (1, 1)}
    assert "wiped or restored" in caplog.text


def test_watch_yields_whole_tables_through_resets_and_restarts(start):
    daemon = start(CONFIG)
    tables = watch(daemon.publish, "s", timeout=30)

    def until(expected):
        wait_for(lambda: counts(next(tables)) == expected)

    assert next(tables) == []
    daemon.ask("observe_many", "s", True, k=["a", "b"])
    until({"a": (1, 1), "b": (1, 1)})
    daemon.ask("reset", "s", where={"k": "a"})
    until({"b": (1, 1)})
    daemon.kill()
    daemon.start()
    daemon.ask("observe", "s", False, k="c")
    until({"b": (1, 1), "c": (0, 1)})
    daemon.ask("reset", "s")
    until({})
    tables.close()
    with pytest.raises(RequestError, match="unknown stream"):
        next(watch(daemon.publish, "typo", timeout=30))


def test_watch_mends_a_lost_last_message_without_a_full_snapshot(start, monkeypatch):
    daemon, seen, take = start(CONFIG), [], Follower.take

    def lossy(self, snapshot):
        seen.append(snapshot["full"])
        if "lost" not in snapshot["labels"]["k"]:
            take(self, snapshot)

    monkeypatch.setattr(Follower, "take", lossy)
    tables = watch(daemon.publish, "s", timeout=30)
    while not seen:  # a heartbeat may come before the first snapshot, and then the first table is from a query
        assert next(tables) == []
    daemon.ask("observe", "s", True, k="lost")
    wait_for(lambda: counts(next(tables)) == {"lost": (1, 1)})
    tables.close()
    assert seen == [True, False]


def test_a_flush_in_a_signal_handler_counts_nothing_twice(start):
    daemon = start(CONFIG)
    text = """
import signal
signal.signal(signal.SIGALRM, lambda *_: (client.flush(), signal.setitimer(signal.ITIMER_REAL, 0.003)))
signal.setitimer(signal.ITIMER_REAL, 0.003)
for _ in range(300_000):
    client.observe("s", True, k="a")
signal.signal(signal.SIGALRM, signal.SIG_IGN)
"""
    assert script(daemon, text).stderr == ""
    assert daemon.accepted("s") == 300_000


def test_an_idle_link_to_a_port_that_keeps_hanging_up_does_not_stall_zeromq():
    """As through a tunnel whose far end is down. ZeroMQ's one thread would wait after 667 tries."""
    with socket.create_server(("127.0.0.1", 0)) as tunnel, zmq.Context() as context:
        tunnel.settimeout(20)
        link = Link(f"tcp://127.0.0.1:{free_port()}", None, context=context)
        link.socket.reconnect_ivl = 1
        link.socket.reconnect_stop = 0  # as for a peer that hangs up only after the handshake
        link.socket.connect(f"tcp://127.0.0.1:{tunnel.getsockname()[1]}")
        try:
            for _ in range(1200):
                tunnel.accept()[0].close()
        finally:
            link.poll(0)
            link.close()
        assert link.changes > 2000
