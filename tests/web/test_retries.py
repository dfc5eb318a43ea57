"""A log shipper sends a batch again when it got no answer, and gives it no Idempotency-Key."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support import Daemon
from tests.web.calls import call, connect

CONFIG = '[streams.requests]\nfamily = "bernoulli"'
TOPIC = "/api/topics/requests"
DIES_BEFORE_ANSWERING = """
import os, updater.cli, updater.web.http.posting as posting
posting.as_json = lambda *_: os._exit(9)
updater.cli.main()
"""
NEVER_HEARD = """
import updater.cli, updater.protocol.unanswered as unanswered
unanswered.note_answer = lambda *_: None
updater.cli.main()
"""
VECTOR = {"timestamp": "2026-01-01T00:00:00.123456789Z"}
FLUENT_BIT = {"date": 1767225600.25}


def batch(dated):
    return json.dumps([{"value": 1} | dated] * 3).encode()


@pytest.mark.parametrize("dated", [VECTOR, FLUENT_BIT])
def test_a_batch_counts_once_when_the_daemon_dies_between_its_commit_and_its_answer(tmp_path, dated):
    daemon = Daemon(tmp_path, CONFIG, http=True)
    usual = daemon.arguments
    daemon.arguments = [sys.executable, "-c", DIES_BEFORE_ANSWERING, "run", daemon.path]
    with daemon:
        with pytest.raises(ConnectionError):
            call(daemon, TOPIC, batch(dated))
        assert daemon.process.wait() == 9
        daemon.arguments = usual
        daemon.start()
        assert daemon.accepted("requests") == 3
        again = call(daemon, TOPIC, batch(dated)).json
        assert (again["accepted"], again["repeat"], daemon.accepted("requests")) == (3, True, 3)
        assert not call(daemon, TOPIC, batch(dated)).json["repeat"]
        daemon.stop()
        daemon.start()
        assert not call(daemon, TOPIC, batch(dated)).json["repeat"]
        assert daemon.accepted("requests") == 9


def test_equal_batches_that_were_answered_all_count(start):
    daemon = start(CONFIG, http=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: call(daemon, TOPIC, batch(FLUENT_BIT)), range(200)))
    with closing(connect(daemon)) as connection:
        for _ in range(50):
            connection.request("POST", TOPIC, batch(FLUENT_BIT))
            connection.getresponse().read()
    assert daemon.accepted("requests") == 3 * 250


def test_equal_events_of_one_second_all_count_although_their_sender_never_waits(tmp_path):
    daemon = Daemon(tmp_path, CONFIG, http=True)
    daemon.arguments = [sys.executable, "-c", NEVER_HEARD, "run", daemon.path]
    event = json.dumps({"value": 1, "time": "2026-01-01T00:00:00Z"}).encode()
    with daemon:
        assert [call(daemon, TOPIC, event).json["repeat"] for _ in range(3)] == [False] * 3
        assert daemon.accepted("requests") == 3
        with closing(connect(daemon)) as connection:  # On one connection, a post has ended before the next begins.
            for _ in range(2):
                connection.request("POST", TOPIC, json.dumps({"value": 1} | VECTOR))
                connection.getresponse().read()
        assert daemon.accepted("requests") == 4
