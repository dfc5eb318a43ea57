import resource
import socket
import threading
from contextlib import ExitStack, closing

import pytest

from tests.support import Daemon, updater, wait_for
from tests.web.calls import bearer, call, connect, post, token_file
from updater import limits
from updater.config import load_config
from updater.daemon import Daemon as Running
from updater.store import Store
from updater.web.service import Web

CONFIG = '[streams.coin]\nfamily = "bernoulli"\n'
FRIEND = "https://shop.example"
HEADS = {"value": True}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("guard"), CONFIG, f'origins = ["{FRIEND}"]', http=True) as daemon:
        yield daemon
    assert "Traceback" not in daemon.log, daemon.log


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": f"{FRIEND}.other.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "["},
    ],
)
def test_other_sites_neither_post_nor_read(daemon, headers):
    before = daemon.accepted("coin")
    for reply in (post(daemon, "coin", HEADS, headers), call(daemon, "/api/status", headers=headers)):
        assert (reply.status, "origins" in reply.json["error"]) == (403, True)
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert daemon.accepted("coin") == before


def test_our_own_page_and_listed_sites_are_let_in(daemon):
    for headers in ({"Origin": daemon.url}, {"Host": "localhost:1"}, {"Host": "[::1]:1"}, {"Host": "shop.example"}):
        assert post(daemon, "coin", HEADS, headers).status == 200
    assert call(daemon, "/", headers={"Sec-Fetch-Site": "cross-site"}).status == 200  # a link
    asked = call(daemon, "/api/streams/coin/events", headers={"Origin": FRIEND}, method="OPTIONS")
    assert (asked.status, "Idempotency-Key" in asked.headers["Access-Control-Allow-Headers"]) == (204, True)
    assert post(daemon, "coin", HEADS, {"Origin": FRIEND}).headers["Access-Control-Allow-Origin"] == FRIEND


def test_the_policy_is_strict(daemon):
    policy = call(daemon, "/").headers["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert "unsafe" not in policy and policy.endswith(f"frame-ancestors {FRIEND}")


def test_tokens_have_roles_and_a_reload_replaces_them(start, tmp_path):
    (reader, reads), (writer, writes) = token_file(tmp_path, "read"), token_file(tmp_path, "write")
    alert = '[alerts.low]\nstream = "coin"\nbelow = 0.1\nhalf_life = "1m"\nwebhook = "http://127.0.0.1:1/hush"\n'
    daemon = start(f"[access.tokens]\n{reads}{writes}{CONFIG}{alert}", http=True)
    private = ["/api/status", "/api/streams", "/api/streams/coin", "/api/views/overview", "/metrics"]
    for path in (*private, "/api/watch/coin", "/%61pi/status"):
        assert call(daemon, path).status == call(daemon, path, headers=bearer("wrong")).status == 401
    for path in private:
        reply = call(daemon, path, headers=bearer(reader) | {"Host": "any.example"})
        assert reply.status == 200 and b"hush" not in reply.body and reader.encode() not in reply.body
    assert [call(daemon, path).status for path in ("/", "/static/app.js", "/healthz", "/readyz")] == [200] * 4
    assert [post(daemon, "coin", HEADS, it).status for it in ({}, bearer(reader), bearer(writer))] == [401, 403, 200]
    with socket.create_connection(("127.0.0.1", int(daemon.http.split(":")[1]))) as raw:
        raw.sendall(f"GET / HTTP/1.1\r\nAuthorization Bearer {reader}\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    with closing(connect(daemon)) as watcher:
        watcher.request("GET", "/api/watch/coin", headers=bearer(reader))
        events = watcher.getresponse()
        assert daemon.reload(f"[access.tokens]\n{writes}{CONFIG}") is None
        assert events.read().startswith(b"retry")  # it ends
    assert call(daemon, "/api/status", headers=bearer(reader)).status == 401
    assert reader not in daemon.log and writer not in daemon.log


def test_a_large_body_is_refused_before_it_is_sent(daemon):
    with closing(connect(daemon)) as connection:
        connection.request("POST", "/api/streams/coin/events", headers={"Content-Length": limits.MESSAGE_BYTES + 1})
        assert connection.getresponse().status == 413


def test_a_port_in_use_is_named(daemon, tmp_path):
    other = Daemon(tmp_path, CONFIG)
    other.http = daemon.http
    other.write(CONFIG)
    done = updater("run", other.path)
    assert done.returncode == 1 and f"{daemon.http} is in use" in done.stderr


def test_readiness_fails_while_the_state_cannot_grow(start):
    daemon = start(CONFIG, http=True)
    assert post(daemon, "coin", HEADS).status == 200
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    with closing(connect(daemon)) as waiting:
        waiting.request("POST", "/api/streams/coin/events", b'{"value": true}')
        wait_for(lambda: call(daemon, "/readyz").status == 503)
        assert post(daemon, "coin", HEADS).status == 503
        assert call(daemon, "/healthz").status == 200
        assert call(daemon, "/api/streams/coin").json[0]["n"] == 1
        assert call(daemon, "/api/views/overview").json["write_error"]
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert waiting.getresponse().status == 200
    assert (call(daemon, "/readyz").status, daemon.accepted("coin")) == (200, 2)


@pytest.fixture
def small(tmp_path, monkeypatch):
    """A daemon in this process, with limits that a test can reach."""
    for name, value in {"CONNECTIONS": 5, "POSTED_BYTES": 1000}.items():
        monkeypatch.setattr(limits, name, value)
    daemon = Daemon(tmp_path, CONFIG, http=True)
    running = Running(daemon.path, load_config(daemon.path), Store(daemon.state), [Web()])
    thread = threading.Thread(target=running.run)
    thread.start()
    yield daemon
    running.stop()
    thread.join()


def health(connection):
    connection.request("GET", "/healthz")
    return connection.getresponse().read()


def test_connections_are_limited(small):
    with ExitStack() as stack:
        replies = [health(stack.enter_context(closing(connect(small)))) for _ in range(6)]
    assert replies[:5] == [b"ok\n"] * 5 and b"connections are open" in replies[5]
    wait_for(lambda: call(small, "/healthz").status == 200)


def test_the_bodies_under_way_are_limited(small):
    with closing(connect(small)) as slow:
        slow.request("POST", "/api/streams/coin/events", b" " * 900, {"Content-Length": "901"})
        assert call(small, "/healthz").status == 200  # by now the body that was sent before has been read
        assert "being posted at once" in post(small, "coin", [HEADS] * 20).json["error"]
    wait_for(lambda: post(small, "coin", [HEADS] * 20).status == 200)


def test_silent_connections_are_closed_and_slow_bodies_refused(small, monkeypatch):
    with closing(connect(small)) as slow, closing(connect(small)) as silent:
        assert health(slow) == b"ok\n"  # so it is not taken for silent, however late its next request is read
        with monkeypatch.context() as patch:
            patch.setattr(limits, "REQUEST_S", 0.2)
            silent.connect()
            slow.request("POST", "/api/streams/coin/events", b" " * 900, {"Content-Length": "901"})
            assert slow.getresponse().status == 408
            assert silent.sock.recv(1) == b""
        assert post(small, "coin", [HEADS] * 20).status == 200
