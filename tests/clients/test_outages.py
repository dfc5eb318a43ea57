"""What a client does when the daemon is away or refuses it, and when nobody closes it."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import zmq

from tests.clients.hosts import CONFIG, FOREVER_S, counts, reported, run, threads
from tests.support import PATIENCE_S, Daemon, free_port, trouble, updater, wait_for
from updater_client import Client, Rejected, RequestError, Unreachable, watch
from updater_client.watching import Follower


def flood(client, events):
    for _ in range(events):
        client.observe("s", True, k="a")


def test_with_no_daemon_a_full_buffer_drops_counts_and_reports(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("updater_client.buffer.SILENCE_S", FOREVER_S)
    daemon = Daemon(tmp_path, CONFIG)
    client = daemon.client(max_buffer=10, timeout=FOREVER_S)
    flood(client, 25)
    client.observe_many("s", [True] * 5, k="a")
    assert client.lost == {"dropped": 20}
    wait_for(lambda: reported(caplog.text))
    with daemon:
        with pytest.raises(Rejected, match="20 events lost"):
            client.close()
        assert counts(daemon) == {"a": 10}


def test_a_flood_loses_nothing_while_the_daemon_is_up(start):
    daemon = start(CONFIG)
    with daemon.client(max_buffer=2000) as client:
        client.status()
        daemon.pause()  # busy is not away
        threading.Timer(1.5, daemon.resume).start()
        flood(client, 100_000)
        client.observe_many("s", [True] * 100_000, k="a")
    assert (counts(daemon), client.lost) == ({"a": 200_000}, {})


def test_a_frozen_daemon_is_given_up_on_and_closing_counts_what_is_left(start, monkeypatch):
    monkeypatch.setattr("updater_client.buffer.SILENCE_S", FOREVER_S)  # an event loop has a patience of its own
    daemon = start(CONFIG)
    client = daemon.client(max_buffer=10, timeout=FOREVER_S)
    flood(client, 1)
    client.flush()
    daemon.pause()

    async def on_a_loop():
        flood(client, 1000)

    asyncio.run(on_a_loop())
    with pytest.raises(Unreachable, match="10 events are not yet on disk"):
        client.close(0)
    assert client.lost == {"dropped": 990, "in_doubt": 10}
    daemon.resume()


def test_a_log_handler_that_hangs_holds_up_no_caller():
    entered, released = threading.Event(), threading.Event()

    class Hanging(logging.Handler):
        def emit(self, record):
            entered.set()
            released.wait()

    logging.getLogger("updater_client").addHandler(handler := Hanging())
    client = Client(f"tcp://127.0.0.1:{free_port()}", max_buffer=1)
    try:
        flood(client, 2)
        assert entered.wait(PATIENCE_S)
        flood(client, 100)
    finally:
        released.set()
        logging.getLogger("updater_client").removeHandler(handler)
    assert trouble(client.close, 0)
    assert client.lost == {"dropped": 101, "unsent": 1}


def test_a_port_that_answers_nonsense_is_named_and_ends_no_thread():
    with zmq.Context() as context, context.socket(zmq.ROUTER) as other:
        other.linger, other.rcvtimeo = 0, 1000 * PATIENCE_S
        other.bind(address := f"tcp://127.0.0.1:{free_port()}")
        client = Client(address)
        flood(client, 1)
        peer, _ = other.recv_multipart()
        for nonsense in (b"\xc1", b"\x01", b"\x80"):
            other.send_multipart([peer, nonsense])
        wait_for(lambda: "not an updater daemon" in trouble(client.flush, 0))
        assert trouble(client.close, 0)


LEAKS = """
import os, sys, time
from updater_client import Client

def held():
    return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]

def use(asks):
    client = Client(sys.argv[1])
    client.observe("s", True, k="a")
    if asks:
        client.status()
"""


def test_clients_that_are_never_closed_deliver_and_leak_nothing(start, tmp_path):
    main = """
with Client(sys.argv[1]) as first:  # ZeroMQ's shared context stays
    first.status()
before = held()
for number in range(300):
    use(asks=number % 10 == 0)
while any(now > then for now, then in zip(held(), before)):
    time.sleep(0.01)
os._exit(0)  # so that nothing is owed to the exit
"""
    daemon = start(CONFIG)
    assert run(tmp_path, LEAKS + main, daemon.serve) == ("", "")
    assert counts(daemon) == {"a": 300}
    wait_for(lambda: daemon.ask("status")["producers"] == 0)


def test_a_client_for_each_request_stays_bounded_through_an_outage(tmp_path):
    main = """
for _ in range(2000):
    use(asks=False)
print(*held())
import updater_client.buffer
updater_client.buffer.EXIT_S = 0
"""
    printed, log = run(tmp_path, LEAKS + main, f"tcp://127.0.0.1:{free_port()}")
    descriptors, threads = map(int, printed.split())
    assert descriptors < 150 and threads < 40
    assert reported(log) == 2000


def test_an_abandoned_client_gives_up_after_its_timeout_and_says_so(caplog):
    before = threads()
    flood(Client(f"tcp://127.0.0.1:{free_port()}", timeout=0.2), 3)
    assert wait_for(lambda: reported(caplog.text)) == 3
    wait_for(lambda: threads() <= before)


def test_a_client_and_a_watch_that_were_refused_return_once_their_key_is_listed(start, tmp_path):
    for name in ("daemon", "admin", "app"):
        updater("keygen", tmp_path / name)

    def keys(name):
        return {"key": tmp_path / f"{name}.key", "server_key": tmp_path / "daemon.pub"}

    def config(*names):
        listed = [f"{tmp_path}/{name}.pub" for name in names]
        return f'[access]\nkey = "{tmp_path}/daemon.key"\nclients = {{ admin = {listed} }}\n{CONFIG}'

    daemon = start(config("admin"), keys=keys("admin"))
    tables = watch(daemon.publish, "s", timeout=PATIENCE_S, **keys("app"))
    with Client(daemon.serve, timeout=PATIENCE_S, **keys("app")) as client, ThreadPoolExecutor() as pool:
        calls = []
        for call in (tables.__next__, client.status, lambda: flood(client, 1) or client.flush()):
            refused = daemon.ask("status")["refused_connections"]
            calls.append(pool.submit(call))
            wait_for(lambda refused=refused: daemon.ask("status")["refused_connections"] > refused)
        wait_for(lambda: "refused" in trouble(client.flush, 0))
        assert daemon.reload(config("admin", "app")) is None
        for call in calls:
            call.result()
    tables.close()
    assert counts(daemon) == {"a": 1}


def test_watch_outlives_a_daemon_that_is_too_busy_to_mend_a_gap(start, monkeypatch):
    daemon = start(CONFIG)
    daemon.ask("observe", "s", True, k="a")
    refusals, summary = [RequestError("unavailable", "busy")], Client.summary

    def busy_at_first(*arguments, **options):
        if refusals:
            raise refusals.pop()
        return summary(*arguments, **options)

    monkeypatch.setattr(Follower, "take", lambda self, snapshot: None)
    monkeypatch.setattr(Client, "summary", busy_at_first)
    tables = watch(daemon.publish, "s", timeout=PATIENCE_S)
    assert [row["n"] for row in next(tables)] == [1]
    assert not refusals
    tables.close()
