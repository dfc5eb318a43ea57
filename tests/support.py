"""Real daemons, sockets and commands for the tests and the benchmarks."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgpack
import zmq

from updater import Engine
from updater_client import Client, Unreachable

COMMAND = [sys.executable, "-m", "updater"]
PATIENCE_S = 60  # for what is sure to come, on a machine that may be very busy
_next_port = itertools.count()


@cache
def _claim():
    """Listening on the first of 100 ports makes the rest this process's. clients/js/test/support.js does the same."""
    for block in range(os.getpid(), os.getpid() + 120):
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", 20_000 + block % 120 * 100))
    raise OSError("every block of ports is taken")


def free_port():
    """Below the ephemeral range and this process's alone, so that nothing takes it while a daemon restarts."""
    while True:
        port = _claim().getsockname()[1] + 1 + next(_next_port) % 99
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def wait_for(condition, seconds=PATIENCE_S, pause=0.01):
    """The first true value of `condition()`."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(pause)
    return value


def trouble(call, *arguments):
    """Why the call timed out; empty if it did not. With a short timeout, `wait_for` the reason that is expected."""
    try:
        call(*arguments)
    except Unreachable as error:
        return str(error)
    return ""


def updater(*arguments, **options):
    options = {"capture_output": True, "text": True, "timeout": 120} | options
    return subprocess.run([*COMMAND, *map(str, arguments)], **options)


class FakeClock:
    def __init__(self, now=1_700_000_000.0):
        self.now = now

    def __call__(self):
        return self.now


def engine(config, now=1_700_000_000.0):
    """An Engine whose time is `engine.clock.now`."""
    return Engine.from_toml(config, FakeClock(now))


class Daemon:
    """`updater run` on free ports. `settings` go into [daemon]; HTTP is off unless `http=True`."""

    def __init__(self, folder, config, settings="", http=False, keys=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path, self.state, self.log_path = (self.folder / name for name in ("updater.toml", "state", "log"))
        self.serve, self.listen, self.publish = (f"tcp://127.0.0.1:{free_port()}" for _ in range(3))
        self.http = f"127.0.0.1:{free_port()}" if http else ""
        self.url, self.keys, self.process = f"http://{self.http}", keys or {}, None
        self._sockets, self.arguments = [], [*COMMAND, "run", self.path]
        self.write(config, settings)

    def write(self, config, settings=""):
        addresses = "".join(f'{name} = "{getattr(self, name)}"\n' for name in ("serve", "listen", "publish", "http"))
        settings += "" if "publish_every" in settings else '\npublish_every = "50ms"'
        self.path.write_text(f"[daemon]\n{addresses}{settings}\n{config}")

    @property
    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    def start(self, pause=0.01, **options):
        starts = self.log.count("ready: ")
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(self.arguments, stdout=log, stderr=log, **options)
        wait_for(lambda: self.log.count("ready: ") > starts or self.process.poll() is not None, 2 * PATIENCE_S, pause)
        assert self.process.poll() is None, self.log
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_S)

    def kill(self):
        return self.stop(signal.SIGKILL)

    def pause(self):
        """Returns once the process stands still."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def reload(self, config, settings=""):
        """Returns the error, or None."""
        with self.client() as client:
            before = client.status()["reload"]["time"]
            self.write(config, settings)
            self.process.send_signal(signal.SIGHUP)
            wait_for(lambda: client.status()["reload"]["time"] != before)
            return client.status()["reload"]["error"]

    def client(self, **options):
        return Client(self.serve, **(self.keys | options))

    def ask(self, verb, *arguments, **options):
        with self.client() as client:
            return getattr(client, verb)(*arguments, **options)

    def accepted(self, stream):
        return self.ask("status")["streams"][stream]["accepted"]

    def command(self, *arguments, **options):
        return updater(*arguments, env=os.environ | {"UPDATER_CONNECT": self.serve}, **options)

    def socket(self, kind):
        made = zmq.Context.instance().socket(kind)
        made.linger, made.rcvtimeo = 0, 1000 * PATIENCE_S
        self._sockets.append(made)
        return made

    def publisher(self):
        """A bare socket connected to `listen`, which waits rather than drops."""
        made = self.socket(zmq.XPUB)
        made.xpub_nodrop = 1
        made.connect(self.listen)
        made.recv()
        return made

    def subscriber(self, *topics):
        made = self.socket(zmq.SUB)
        for topic in topics:
            made.subscribe(topic)
        made.connect(self.publish)
        return made

    def close(self):
        for made in self._sockets:
            made.close()
        if self.process and self.process.poll() is None:
            self.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.close()


def receive(subscriber, wanted=lambda message: True):
    """The next published message that is wanted."""
    end = time.monotonic() + PATIENCE_S
    while not wanted(message := msgpack.unpackb(subscriber.recv_multipart()[1])):
        assert time.monotonic() < end, f"never came; the last was {message}"
    return message
