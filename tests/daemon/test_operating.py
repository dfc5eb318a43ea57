"""Reload, webhooks, logs, systemd and outages, on a real daemon."""

import json
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgpack
import pytest

from tests.support import PATIENCE_S, Daemon, free_port, wait_for

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n'


def test_reloads_under_load_lose_nothing(start):
    daemon = start(CONFIG)
    publisher, stop, sent = daemon.publisher(), threading.Event(), [0]

    def load():
        with daemon.client() as client:
            while not stop.wait(0.002):
                client.observe_many("s", [True] * 10, k="client")
                publisher.send_multipart([b"s", msgpack.packb([{"value": 1, "k": "publisher"}] * 10)])
                sent[0] += 10

    thread = threading.Thread(target=load)
    thread.start()
    try:
        for turn in range(1, 7):
            more = f'[streams.t{turn}]\nfamily = "poisson"\n[alerts.a{turn}]\nstream = "s"\nchange = true\n'
            more += f'[experiments.e{turn}]\nstream = "s"\narm = "k"\ngoal = "lower"\n'
            assert daemon.reload(f"{CONFIG}prior = {{ alpha = {turn}, beta = 1 }}\n{more}") is None
            daemon.ask("observe", f"t{turn}", 1)
    finally:
        stop.set()
        thread.join()
    wait_for(lambda: daemon.accepted("s") == 2 * sent[0])
    assert [row["posterior"]["alpha"] for row in daemon.ask("summary", "s")] == [sent[0] + 6] * 2


def test_a_bad_config_changes_nothing_and_shows_in_status(start):
    daemon = start(CONFIG)
    daemon.ask("observe", "s", True, k="a")
    assert "did you mean" in daemon.reload(CONFIG + "levle = 0.9")
    assert "needs a restart" in daemon.reload(CONFIG, 'state_dir = "elsewhere"')
    assert "updater reset s" in daemon.reload(CONFIG.replace("bernoulli", "poisson"))
    assert "the last reload was refused" in daemon.command("status").stdout
    assert daemon.ask("summary", "s")[0]["posterior"] == {"alpha": 2, "beta": 1}
    daemon.stop()
    refused = daemon.command("run", daemon.path)
    assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)
    assert "updater reset s" in refused.stderr


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), server.status
            server.posts.append((status, body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.status, server.posts, server.url = 503, [], f"http://127.0.0.1:{server.server_port}/SECRET"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_notices_outlast_a_failing_receiver_and_a_kill_and_the_address_stays_secret(start, hook):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        alert = 'stream = "s"\nabove = 0.15\nhalf_life = "1h"\n'
        daemon = start(
            f'{CONFIG}[alerts.a]\n{alert}webhook = "{hook.url}"\n'
            f'[alerts.stuck]\n{alert}webhook = "http://127.0.0.1:{mute.getsockname()[1]}/SECRET"\n'
            f'[experiments.e]\nstream = "s"\narm = "k"\ncontrol = "A"\ngoal = "higher"\nwebhook = "{hook.url}"\n'
        )
        daemon.ask("observe_many", "s", [1000, 2000], trials=10_000, k=["A", "<!channel>"])
        wait_for(lambda: len(hook.posts) >= 4 and {"a", "e"} <= daemon.ask("status")["webhooks"]["errors"].keys())
        seen = (
            daemon.command("status").stdout + str(daemon.ask("status")) + str(daemon.ask("request", {"op": "describe"}))
        )
        assert "HTTP status 503" in seen
        daemon.kill()
        with socket.create_connection(hook.server_address, PATIENCE_S) as last:  # the hook takes its callers in turn
            last.shutdown(socket.SHUT_WR)
            assert last.recv(1) == b""
        hook.status = 200
        daemon.start()
        wait_for(lambda: daemon.ask("status")["webhooks"]["waiting"] == 1)
    delivered = [body for status, body in hook.posts if status == 200]
    assert sorted(body.get("state") or body["verdict"] for body in delivered) == ["firing", "winner"]
    assert all("&lt;!channel&gt;" in body["text"] for body in delivered)
    assert "SECRET" not in seen + daemon.log
    assert not any(b"SECRET" in file.read_bytes() for file in daemon.state.iterdir())


def test_systemd_is_told_and_the_log_can_be_json(tmp_path):
    daemon = Daemon(tmp_path, CONFIG, 'log_format = "json"')
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0updater-{free_port()}")
        systemd.settimeout(30)
        try:
            daemon.start(env=os.environ | {"NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode()})
            assert systemd.recv(100) == b"READY=1"
            assert daemon.stop() == 0
        finally:
            daemon.close()
        wait_for(lambda: systemd.recv(100) == b"STOPPING=1")
    assert [json.loads(line)["level"] for line in daemon.log.splitlines()] == ["info", "info"]


def test_downtime_is_not_silence_and_held_events_are_dated_when_observed(start):
    daemon = start('[streams.quiet]\nfamily = "poisson"\nper = "1s"\n[streams.held]\nfamily = "poisson"\nper = "1s"')
    with daemon.client() as client:
        client.observe("quiet")
        client.flush()
        daemon.kill()
        down = time.time()
        for _ in range(20):
            last = time.time()
            client.observe("held")
            time.sleep(0.1)
        time.sleep(1)
        restarted = time.time()
        daemon.start()
        client.flush()
        held, quiet = client.summary("held")[0], client.summary("quiet")[0]
        status = client.status()
    assert last - 0.1 < held["updated"] < restarted
    assert quiet["n"] <= status["time"] - status["started"] + (down - quiet["updated"]) + 1 < time.time() - down
    assert held["n"] - quiet["n"] > 0.5 * (last - down)


def test_an_ipc_path_that_holds_a_file_is_left_alone(tmp_path):
    daemon = Daemon(tmp_path, CONFIG)
    (tmp_path / "precious").write_text("mine")
    daemon.serve = f"ipc://{tmp_path}/precious"
    daemon.write(CONFIG)
    assert "there is a file at that path" in daemon.command("run", daemon.path).stderr
    assert (tmp_path / "precious").read_text() == "mine"
