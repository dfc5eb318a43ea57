"""Real faults, on real processes."""

import resource
import selectors
import socket
import subprocess
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
import zmq

from tests.support import Daemon, receive, trouble, wait_for
from tests.trust import kills
from tests.web.calls import call
from updater_client import Client, Rejected, RequestError

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n'


class Proxy:
    """Forwards TCP on loopback. The connections that are open can be cut, or lose all that one or both sides say."""

    def __init__(self, target):
        self._target = ("127.0.0.1", int(target.rpartition(":")[2]))
        self._server, self._selector = socket.create_server(("127.0.0.1", 0)), selectors.DefaultSelector()
        self.address = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        self._selector.register(self._server, selectors.EVENT_READ)
        self._clients, self._daemons, self._muted, self._is_open = [], [], set(), True
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def lose_replies(self):
        self._muted.update(self._daemons)

    def black_hole(self):
        wait_for(lambda: self._clients)
        self._muted.update(self._daemons + self._clients)

    def cut(self):
        wait_for(lambda: self._clients)
        for _ in range(len(self._clients)):
            with suppress(OSError):  # the client has given it up already
                self._clients.pop(0).shutdown(socket.SHUT_RDWR)

    def _run(self):
        while self._is_open:
            for key, _ in self._selector.select(0.05):
                if key.fileobj is self._server:
                    client, daemon = self._server.accept()[0], socket.create_connection(self._target)
                    self._selector.register(client, selectors.EVENT_READ, daemon)
                    self._selector.register(daemon, selectors.EVENT_READ, client)
                    self._clients.append(client)
                    self._daemons.append(daemon)
                else:
                    self._forward(key.fileobj, key.data)

    def _forward(self, source, target):
        try:
            if (data := source.recv(2**16)) and source not in self._muted:
                target.sendall(data)
        except OSError:
            data = b""
        if not data:
            self._selector.unregister(source)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._is_open = False
        self._thread.join()
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()


def test_totals_are_exact_after_many_kills(start):
    assert kills.kill_under_load(start(kills.CONFIG), kills=8) > 100_000


def test_inputs_joins_and_history_are_exact_after_many_kills(tmp_path):
    assert kills.kill_while_trading(tmp_path, kills=4).users.total() > 8


def test_a_stopped_daemon_counts_each_event_once_when_it_goes_on(start):
    daemon = start(CONFIG)
    with daemon.client() as client:
        for turn in range(300):
            if turn in (20, 280):
                (daemon.pause if turn == 20 else daemon.resume)()
            client.observe_many("s", np.ones(1000, bool), k=turn % 7)
            time.sleep(0.012)
    assert daemon.accepted("s") == 300_000


@pytest.mark.parametrize("fault", ["cut", "black_hole"])
def test_a_broken_connection_loses_and_doubles_nothing(start, fault):
    daemon = start(CONFIG)
    with Proxy(daemon.serve) as proxy, Client(proxy.address) as client:
        for turn in range(100):
            client.observe_many("s", np.ones(1000, bool), k="a")
            time.sleep(0.005)
            if turn == 50 or (fault == "cut" and turn % 20 == 10):
                getattr(proxy, fault)()
    assert daemon.accepted("s") == 100_000


def test_a_lost_acknowledgement_does_not_lose_its_rejection(start):
    daemon = start(CONFIG)
    with Proxy(daemon.serve) as proxy, Client(proxy.address) as client:
        client.observe("s", True, k="a")
        client.flush()
        proxy.lose_replies()
        client.observe_many("s", [1, 7], k="a")
        wait_for(lambda: daemon.accepted("s") == 2)
        proxy.cut()
        with pytest.raises(Rejected) as caught:
            client.flush()
    assert caught.value.reasons == daemon.ask("status")["streams"]["s"]["rejected"] == {"above_trials": 1}
    assert daemon.accepted("s") == 2


def test_a_subscriber_that_never_reads_holds_nobody_up(start):
    daemon = start(CONFIG, 'publish_every = "1ms"')
    deaf = daemon.socket(zmq.SUB)
    deaf.rcvhwm, deaf.rcvbuf = 1, 1024
    deaf.subscribe("")
    deaf.connect(daemon.publish)
    with daemon.client() as client:
        for _ in range(150):
            client.observe_many("s", True, k=np.arange(3000))
            client.flush()
    assert receive(daemon.subscriber("snapshot/s/"), lambda it: it["full"])["columns"]["n"] == [150] * 3000


@pytest.fixture(params=["a file size limit", "a small file system"])
def cramped(request, tmp_path):
    """A daemon, and a function that takes all the room on its disk or gives it back."""
    daemon = Daemon(tmp_path, CONFIG, http=True)

    def limit(is_full):
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (100_000 if is_full else -1, -1))

    def fill(is_full):
        subprocess.run(
            ["dd", "if=/dev/zero", f"of={daemon.state}/filler", "bs=4k", f"count={9000 * is_full}"], capture_output=True
        )

    is_mounted = request.param == "a small file system"
    daemon.state.mkdir()
    if is_mounted and subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", daemon.state]).returncode:
        pytest.skip("this user cannot mount a file system")
    try:
        with daemon:
            yield daemon, fill if is_mounted else limit
    finally:
        if is_mounted:
            subprocess.run(["umount", daemon.state], check=True)


def readiness(daemon):
    return call(daemon, "/readyz").status


def test_a_full_disk_stops_acknowledgements_but_not_answers_and_mends_itself(cramped):
    daemon, make_full = cramped
    with daemon.client() as client:
        client.observe("s", True, k="before")
        client.flush()
        make_full(True)
        client.observe_many("s", True, k=np.arange(100_000))
        wait_for(lambda: readiness(daemon) == 503)
        wait_for(lambda: "cannot write" in (trouble(client.flush, 0.1) or pytest.fail("it was acknowledged")))
        status = daemon.ask("status")
        assert (status["ready"], bool(status["write_error"])) == (False, True)
        assert daemon.ask("summary", "s", by=[])[0]["n"] == status["streams"]["s"]["accepted"] < 100_000
        with pytest.raises(RequestError, match="cannot write"):
            daemon.ask("reset", "s")
        make_full(False)
        client.flush()
    assert readiness(daemon) == 200
    daemon.kill()
    daemon.start()
    assert daemon.accepted("s") == 100_001
    assert "Traceback" not in daemon.log


def test_the_time_of_a_full_disk_is_no_absence(cramped):
    daemon, make_full = cramped
    daemon.reload(CONFIG + '[alerts.quiet]\nstream = "s"\nabsent = "1h"\nwhere = { k = "before" }\n')
    with daemon.client() as client:
        client.observe("s", True, k="before")
        client.flush()
        make_full(True)
        client.observe_many("s", True, k=np.arange(100_000))
        wait_for(lambda: readiness(daemon) == 503)
        make_full(False)
        client.flush()

        def explained():
            found = client.explain("quiet")
            return found["time"], found["groups"][0]

        mended, _ = explained()
        wait_for(lambda: (own := explained()[1])["last_event"] + own["silence"] > mended)
        assert "not counting the time that the daemon was down" in explained()[1]["reason"]


def test_a_damaged_state_stops_the_daemon_with_the_cause(start):
    daemon = start(CONFIG)
    daemon.ask("observe", "s", True, k="needle")
    daemon.stop()
    file = daemon.state / "state.db"
    file.write_bytes(damaged := file.read_bytes().replace(b"needle", b"noodle"))
    ran = daemon.command("run", daemon.path)
    assert (ran.returncode, len(ran.stderr.splitlines()), file.read_bytes()) == (1, 1, damaged)
    assert "fails its checksum" in ran.stderr
