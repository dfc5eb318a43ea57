"""What the daemon assumes about libzmq, the resolver, systemd, Prometheus, browsers and other systems."""

import codecs
import configparser
import re
import socket
import subprocess
import sys
import threading
import tomllib
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

import msgpack
import pytest
import zmq
from packaging.requirements import Requirement

from tests.support import PATIENCE_S, Daemon, free_port, updater, wait_for
from tests.web.calls import call, connect, post
from updater import limits
from updater.config import AccessConfig, parse_config
from updater.inputs.zeromq import Subscriptions
from updater.sockets import lookup
from updater.sockets.access import Access
from updater.sockets.gate import Gate
from updater.store import Store

ROOT = Path(__file__).parents[2]
CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n'
ORIGINS = 'origins = ["https://Wall.example:443", "http://desk.example:80", "http://odd.example:443"]'


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    config = CONFIG + '[streams.json]\nfamily = "bernoulli"\nformat = "json"\n'
    with Daemon(tmp_path_factory.mktemp("outside"), config, ORIGINS, http=True) as started:
        yield started
    assert "Traceback" not in started.log


@pytest.fixture
def gate():
    with closing(Gate(Access(AccessConfig()))) as made:
        yield made


def test_the_floors_shut_out_the_releases_that_are_known_to_fail():
    daemon, client = (
        tomllib.loads((ROOT / it / "pyproject.toml").read_text())["project"] for it in (".", "clients/python")
    )
    declared = map(Requirement, daemon["dependencies"] + daemon["optional-dependencies"]["cluster"])
    required = {it.name: it.specifier for it in declared}
    assert "0.19.0" not in required["msgspec"] and "2.51.1" not in required["ray"]
    assert all(">=" in str(specifier) for specifier in required.values())
    assert all(version(name) in specifier for name, specifier in required.items() if name != "ray")
    assert all(it.specifier == required[it.name] for it in map(Requirement, client["dependencies"]))


def test_a_publisher_that_found_no_room_returns_by_itself(gate, monkeypatch):
    subscriptions = Subscriptions(gate)
    address = subscriptions.listen("tcp://127.0.0.1:0")
    monkeypatch.setattr(limits, "CONNECTIONS", -1)
    with zmq.Context() as context, context.socket(zmq.XPUB) as publisher:
        publisher.linger, publisher.handshake_ivl = 0, 500
        publisher.connect(address)
        wait_for(lambda: gate.attend() or gate.refused)
        monkeypatch.undo()
        wait_for(lambda: gate.attend() or subscriptions.read(0, True) or publisher.poll(0))


def test_a_publisher_of_the_old_protocol_leaves_a_trace(daemon):
    greeting = b"\xff" + bytes(7) + b"\x01\x7f" + b"\x01\x01" + b"\x00\x00"  # of a PUB socket: ZeroMQ RFC 15
    before = daemon.ask("status")["refused_connections"]
    assert "cut off" not in daemon.log
    with socket.create_connection(("127.0.0.1", int(daemon.listen.rpartition(":")[2])), PATIENCE_S) as old:
        old.sendall(greeting)
        with suppress(ConnectionResetError):
            while old.recv(100):
                pass
    wait_for(lambda: "cut off from `listen` in its greeting; it needs ZMTP 3" in daemon.log)
    assert daemon.ask("status")["refused_connections"] == before + 1


def test_a_slow_resolver_holds_up_only_its_own_host_which_is_followed_when_it_moves(gate, monkeypatch):
    answers, may_answer = ["127.0.0.1"], threading.Event()

    def resolver(host, *_):
        assert host == "slow.invalid" and may_answer.wait(PATIENCE_S)
        return [(None, None, None, None, (answers[0], 0))]

    def is_heard(publisher):
        publisher.send_multipart([b"s", msgpack.packb({"value": 1})])
        return subscriptions.read(0, True)

    def bound(address):
        publisher = gate.socket(zmq.PUB, 10)
        publisher.bind(address)
        return publisher

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    monkeypatch.setattr(lookup, "AGAIN_S", 0.05)
    port, plain = free_port(), f"tcp://127.0.0.1:{free_port()}"
    subscriptions = Subscriptions(gate)
    slow, other = bound(f"tcp://127.0.0.1:{port}"), bound(plain)
    subscriptions.follow(list(parse_config(CONFIG).streams.values()), [f"tcp://slow.invalid:{port}", plain])
    wait_for(lambda: is_heard(other))
    subscriptions.follow(list(parse_config(CONFIG).streams.values()), [f"tcp://slow.invalid:{port}"])
    may_answer.set()
    wait_for(lambda: is_heard(slow))
    slow.close(0)
    answers[0] = "127.0.0.2"
    moved = bound(f"tcp://127.0.0.2:{port}")
    wait_for(lambda: not subscriptions.read(0, True))
    wait_for(lambda: is_heard(moved))


def test_systemd_never_gives_up():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(ROOT / "configs/updater.service")
    assert unit["Unit"]["StartLimitIntervalSec"] == "0"  # It is not read in [Service].
    assert int(unit["Service"]["RestartSec"]) >= 1


def test_a_rejection_is_a_rise_of_a_series_that_was_there_before(daemon):
    def rejected():
        found = re.findall(r"^updater_events_rejected_total(\{.*\}) (.*)", call(daemon, "/metrics").body.decode(), re.M)
        return {labels: float(count) for labels, count in found}

    before = rejected()
    assert set(before.values()) == {0}
    post(daemon, "s", [{"value": 1}, {"value": -1, "k": "a"}, {"value": 2, "k": "a"}, {"value": "x", "k": "a"}, 7])
    post(daemon, "nowhere", [{"value": 1}])
    after = wait_for(lambda: sum((found := rejected()).values()) == 6 and found)
    assert after.keys() == before.keys()


def test_an_ipc_path_is_taken_from_the_config_s_folder():
    text = '[daemon]\nserve = "ipc://run/a"\nlisten = "ipc:///b"\npublish = "ipc://@c"\nsubscribe = ["ipc://d"]\n'
    settings = parse_config(text + CONFIG, Path("/etc/updater")).daemon
    assert (settings.serve, settings.listen, settings.publish) == ("ipc:///etc/updater/run/a", "ipc:///b", "ipc://@c")
    assert settings.subscribe == ("ipc:///etc/updater/d",)


@pytest.mark.parametrize(
    "origin, status",
    [
        ("https://wall.example", 200),
        ("http://desk.example", 200),
        ("http://odd.example:443", 200),
        ("http://odd.example", 403),
    ],
)
def test_a_default_port_in_an_origin_may_be_written_out(daemon, origin, status):
    assert call(daemon, "/api/status", headers={"Origin": origin}).status == status


def test_head_is_answered_without_a_body(daemon):
    with closing(connect(daemon)) as connection:  # A stray body would be taken for the next answer.
        for path in ("/api/streams/s", "/api/streams/s/series?step=1m", "/api/watch/s", "/readyz", "/metrics", "/"):
            connection.request("HEAD", path)
            reply = connection.getresponse()
            assert (path, reply.status, reply.read()) == (path, 200, b"")


def test_a_byte_order_mark_before_json_is_skipped(daemon):
    bodies = [codecs.BOM_UTF8 + it for it in (b'{"value": 1}', b'[{"value": 1}]', b'{"value": 1}\n{"value": 0}\n')]
    publisher = daemon.publisher()
    for body in bodies:
        assert call(daemon, "/api/streams/json/events", body).status == 200
        assert call(daemon, "/api/topics/json", body).status == 200
        publisher.send_multipart([b"json", body])
    wait_for(lambda: daemon.accepted("json") == 12)


def test_ctrl_c_during_the_imports_prints_nothing():
    code = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, it: event == "import" and it[0] == "click" and signal.raise_signal(signal.SIGINT))
runpy.run_module("updater", run_name="__main__")
"""
    ran = subprocess.run([sys.executable, "-c", code, "status"], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (130, "")
    assert updater("--help").returncode == 0


def test_an_engine_and_a_replay_need_nothing_that_windows_lacks(tmp_path):
    (tmp_path / "s.toml").write_text(CONFIG)
    (tmp_path / "s.csv").write_text("value,k\n1,needle\n")
    code = """
import ctypes, signal, sys
import click, numpy, psutil, pyarrow, rich.console, scipy.special, scipy.stats, zmq  # Each has a build for Windows.
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
del signal.SIGHUP, ctypes.CDLL
sys.platform = "win32"
import updater.memory
sys.platform = "linux"
from updater import Engine, cli
cli.main()
"""
    ran = subprocess.run([sys.executable, "-c", code, "replay", "s.toml", "s.csv"], cwd=tmp_path, capture_output=True)
    assert b"needle" in ran.stdout, ran.stderr.decode()


def test_a_commit_is_flushed_from_the_drive_s_cache_on_macos(tmp_path):
    with closing(Store(tmp_path)) as store:
        assert store.database.one("PRAGMA fullfsync") == 1
