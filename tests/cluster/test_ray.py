"""The commands on a real Ray, which is always started through `guarded`, in a process of its own."""

import itertools
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress

import msgpack
import pytest

from tests.cluster.plain import ENVIRONMENT, OnRay
from tests.cluster.traffic import CONFIG, STREAMS, as_events, assert_agree, batches
from tests.support import free_port, updater, wait_for
from updater_client import Rejected


@pytest.fixture
def two_nodes(needs_ray):
    environment = ENVIRONMENT | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "tests.cluster.two_nodes"], env=environment, **pipes) as nodes:

        def order(word):
            print(word, file=nodes.stdin, flush=True)
            assert nodes.stdout.readline() == "done\n"

        yield nodes.stdout.readline().strip(), environment, order


def test_results_equal_a_single_daemons_while_workers_and_a_node_are_killed(two_nodes, start, tmp_path):
    (address, environment, order), alone = two_nodes, start(CONFIG)
    with closing(OnRay(tmp_path / "ray", CONFIG, "", "--workers", "3", "--address", address)) as cluster:
        cluster.start(env=environment)
        wait_for(lambda: len(cluster.alive()) == 3)
        clients, witness, enough = [cluster.client() for _ in range(6)], alone.client(), threading.Event()

        def load():
            for client, (stream, columns) in zip(itertools.cycle(clients), batches(3)):
                witness.observe_many(stream, **columns)
                client.observe_many(stream, **columns)
                if enough.wait(0.01):
                    return

        def accepted():
            return sum(worker["accepted"] for worker in cluster.workers())

        def goes_on():
            before = accepted()
            wait_for(lambda: accepted() > before + 5000)

        (loader := threading.Thread(target=load)).start()
        try:
            goes_on()
            for worker in cluster.workers()[:2]:
                os.kill(worker["pid"], signal.SIGKILL)
                goes_on()
            wait_for(lambda: [worker["starts"] for worker in cluster.workers()] == [2, 2, 1])
            goes_on()
            order("remove")  # each node has room for two of the three
            wait_for(lambda: len(cluster.alive()) < 3)
            goes_on()
            order("add")
            wait_for(lambda: len(cluster.alive()) == 3)
            goes_on()
        finally:
            enough.set()
            loader.join()
        for client in (*clients, witness):
            with suppress(Rejected):
                client.close()
        with cluster.client() as ours, alone.client() as theirs:
            assert_agree(ours, theirs)
        assert cluster.stop() == 0
        assert "Traceback" not in cluster.log


def test_with_no_address_ray_runs_here_and_ends_with_the_command(needs_ray, tmp_path):
    publisher, port = f"tcp://127.0.0.1:{free_port()}", free_port()
    options = "--workers", "1", "--first-port", str(port)
    with closing(OnRay(tmp_path, CONFIG, f'subscribe = ["{publisher}"]', *options)) as cluster:
        source = cluster.source(publisher)
        cluster.start()
        assert {source.recv()[1:].decode() for _ in STREAMS} == set(STREAMS)  # what is sent sooner reaches nobody
        (worker,) = cluster.workers()
        assert worker["address"] == f"tcp://127.0.0.1:{port}"
        stream, columns = next(batches(4))
        source.send_multipart([stream.encode(), msgpack.packb(as_events(columns))])
        wait_for(lambda: cluster.accepted(stream) == cluster.workers()[0]["accepted"] == 199)
        assert cluster.stop() == 0
    wait_for(lambda: not is_running(worker["pid"]))


def is_running(pid):
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state not in ("", "Z")


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120)


def test_without_ray_the_command_says_how_to_install_it(tmp_path):
    (config := tmp_path / "updater.toml").write_text(CONFIG)
    done = python("import sys; sys.modules['ray'] = None; from updater.cli import main; main()", "cluster", config)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "needs Python 3.14" in done.stderr
    assert "pip install '.[cluster]'" in done.stderr


def test_ray_is_imported_only_with_its_outside_contacts_off(tmp_path):
    """A stand-in for Ray notes the settings that it is imported with."""
    (tmp_path / "ray.py").write_text(
        "import os, pathlib\n"
        "seen = dict(os.environ), pathlib.Path('~/ray_bootstrap_config.yaml').expanduser().read_text()\n"
    )
    code = """
import importlib, pkgutil, sys, updater.cluster
sys.path.insert(0, sys.argv[1])
for module in pkgutil.iter_modules(updater.cluster.__path__, "updater.cluster."):
    importlib.import_module(module.name)
import updater.cli.cluster, updater.cli.load, updater.cli.replay
assert "ray" not in sys.modules
with updater.cluster.runtime.guarded() as ray:
    environment, bootstrap = ray.seen
assert bootstrap == "provider: {type: local}\\n"
assert environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == environment["RAY_USAGE_STATS_ENABLED"] == "0"
assert environment["RAY_USAGE_STATS_REPORT_URL"].startswith("http://127.0.0.1:")
"""
    assert python(code, tmp_path).stderr == ""


def test_an_address_must_name_a_head_node(tmp_path):
    (config := tmp_path / "updater.toml").write_text(CONFIG)
    done = updater("cluster", config, "--address", "local")
    assert (done.returncode, "HOST:PORT" in done.stderr) == (2, True)
    with socket.socket() as unanswering:
        unanswering.bind(("127.0.0.1", 0))
        done = updater("cluster", config, "--address", f"127.0.0.1:{unanswering.getsockname()[1]}")
    assert (done.returncode, done.stderr.startswith("error: no Ray at")) == (1, True)
