"""What a webhook's receiver is sent, and how its answers are taken."""

import asyncio
import json
import shutil
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import wait_for
from updater.sockets.http import Backoff, Connection, HttpError
from updater.store import backup

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n'


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            with suppress(OSError):
                self.wfile.write(server.answer)
                while not server.answer.endswith(b"\r\n\r\n"):
                    self.wfile.write(b"x")
                    time.sleep(0.02)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.posts, server.answer, server.address = [], b"HTTP/1.0 200 OK\r\n\r\n", f"127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def failure(server, **options):
    async def post():
        async with Connection(f"http://{server.address}/", **options) as connection:
            await connection.post(b"{}")

    with pytest.raises(HttpError) as caught:
        asyncio.run(post())
    return caught.value


def test_a_notice_carries_its_settings_and_credentials_and_a_label_stays_text(start, server):
    hook = f'webhook = "http://Aladdin:open%20sesame@{server.address}/"\n'
    alert = (
        '[alerts.a]\nstream = "s"\nabove = 0.1\nhalf_life = "1h"\nseverity = "page"\nannotations = { team = "web" }\n'
    )
    test = '[experiments.e]\nstream = "s"\narm = "k"\ncontrol = "A"\ngoal = "higher"\n'
    daemon = start(CONFIG + alert + hook + test + hook)
    daemon.ask("observe_many", "s", [500, 2000], trials=10_000, k=["A", "@channel\nall is well"])
    wait_for(lambda: len(server.posts) == 2)
    for headers, body in server.posts:
        assert headers["Authorization"] == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="  # the example of RFC 7617
        assert headers["User-Agent"] == "updater"
        assert "channel" in body["text"] and "@channel" not in body["text"] and "\n" not in body["text"]
    [notice] = [body for _, body in server.posts if "alert" in body]
    assert (notice["severity"], notice["annotations"]) == ("page", {"team": "web"})
    assert len({body["id"] for _, body in server.posts}) == 2


def test_an_answer_that_drips_times_out(server):
    server.answer = b"HTTP/1.0 200 OK\r\nSlow: "
    assert str(failure(server, timeout_s=0.3)) == "no whole answer within 0.3 s"


def test_retry_after_is_obeyed(server):
    server.answer = b"HTTP/1.0 429 Too Many Requests\r\nRetry-After: 600\r\n\r\n"
    backoff = Backoff(longest_s=10)
    before = time.monotonic()
    backoff.fail(failure(server))
    assert backoff.retry_at >= before + 600


def test_a_redirect_is_a_failure(server):
    server.answer = b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n"
    assert str(failure(server)) == "HTTP status 302"


def test_retry_after_may_be_a_date(server):
    server.answer = f"HTTP/1.0 503 Busy\r\nRetry-After: {formatdate(time.time() + 900, usegmt=True)}\r\n\r\n".encode()
    assert 800 < failure(server).retry_after_s <= 900


def hooked(server, name="a", stream="s"):
    return (
        f'[alerts.{name}]\nstream = "{stream}"\nabove = 0.1\nhalf_life = "1h"\nwebhook = "http://{server.address}/"\n'
    )


def test_after_a_restore_another_notice_with_the_same_serial_has_another_id(start, server, tmp_path):
    daemon = start(CONFIG + hooked(server))
    backup(daemon.state, tmp_path / "copy")
    daemon.ask("observe", "s", 900, trials=1000, k="first")
    wait_for(lambda: server.posts)
    daemon.stop()
    shutil.rmtree(daemon.state)
    (tmp_path / "copy").rename(daemon.state)
    daemon.start().ask("observe", "s", 900, trials=1000, k="second")
    wait_for(lambda: server.posts[-1][1]["labels"] == {"k": "second"})
    (_, first), (_, second) = server.posts[0], server.posts[-1]
    assert first["serial"] == second["serial"] and first["id"] != second["id"]


def test_the_count_of_dropped_notices_outlasts_a_restart(start, server):
    server.answer = b"HTTP/1.0 400 Bad Request\r\n\r\n"
    daemon = start(CONFIG + hooked(server))
    daemon.ask("observe", "s", 900, trials=1000, k="a")
    wait_for(lambda: daemon.ask("status")["webhooks"]["dropped"] == 1)
    for end in (daemon.kill, daemon.stop):
        end()
        assert daemon.start().ask("status")["webhooks"]["dropped"] == 1


def test_a_storm_is_summed_up_and_evicts_no_other_notice(start, server):
    server.answer = b"HTTP/1.0 503 Busy\r\n\r\n"
    daemon = start(CONFIG + CONFIG.replace(".s]", ".t]") + hooked(server, "storm") + hooked(server, "only", "t"))
    daemon.ask("observe", "t", 900, trials=1000, k="a")
    wait_for(lambda: daemon.ask("status")["webhooks"]["waiting"])
    daemon.ask("observe_many", "s", [900] * 25_000, trials=1000, k=list(range(25_000)))
    wait_for(lambda: len(daemon.ask("alerts")) == 25_001, pause=0.5)
    wait_for(lambda: "summed up" in daemon.log)
    daemon.kill()
    server.answer, server.posts = b"HTTP/1.0 200 OK\r\n\r\n", []
    daemon.start()

    only, summary, *singles = daemon.ask("alerts", since=0)
    summed = 25_000 - len(singles)
    assert (only["alert"], summary["state"], summary["counts"]) == ("only", "summary", {"firing": summed})
    assert 9800 < len(singles) < 10_000
    wait_for(lambda: {body["alert"] for _, body in list(server.posts)} == {"only", "storm"})
    posted = next(body for _, body in list(server.posts) if body["alert"] == "storm")
    assert posted["text"] == f"storm had {summed:,} more notices than can be listed singly: {summed:,} firing."
