"""Clusters for the tests. In one with no Ray the daemon and its workers are plain processes, which run this file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import msgpack
import zmq

from tests.support import COMMAND, Daemon, free_port, wait_for
from updater.cli.cluster import serve
from updater.cluster import wire
from updater.cluster.hub import Hub
from updater.cluster.worker import Worker

PROGRAM = [sys.executable, "-m", "tests.cluster.plain"]
ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT}/clients/python", "OPENBLAS_NUM_THREADS": "1"}


class Clustered(Daemon):
    """What is the same however the workers are started."""

    def workers(self):
        return self.ask("status")["workers"]

    def source(self, address):
        """A publisher that `subscribe` names. It waits rather than drops, and hears of every subscription."""
        made = self.socket(zmq.XPUB)
        made.xpub_nodrop = made.xpub_verbose = 1
        made.bind(address)
        return made


class OnRay(Clustered):
    def __init__(self, folder, config, settings, *options):
        super().__init__(folder, config, settings)
        self.arguments = [*COMMAND, "cluster", self.path, *options]

    def alive(self):
        return [worker for worker in self.workers() if worker["alive"]]

    def close(self):
        if self.process and self.process.poll() is None:
            self.stop()  # so that it ends the Ray processes that it started
        super().close()


class Plain(Clustered):
    def __init__(self, folder, config, settings="", workers=2, key=None, **options):
        super().__init__(folder, config, settings, **options)
        self.arguments = [*PROGRAM, "daemon", self.path, str(workers)]
        self.key, self.processes = key, []

    @property
    def token(self):
        return (self.folder / "token").read_text()

    def start(self):
        return super().start(env=ENVIRONMENT)

    def start_worker(self, number):
        """Returns its process, which has its `address`."""
        address = f"tcp://127.0.0.1:{free_port()}"
        launch = {"name": f"worker-{number}", "daemon": self.serve, "token": self.token, "bind": address}
        with self.log_path.open("a") as log:
            arguments = [*PROGRAM, "worker", json.dumps(launch | {"key": self.key})]
            process = subprocess.Popen(arguments, stdout=log, stderr=log, env=ENVIRONMENT)
        process.address = address
        self.processes.append(process)
        return process

    def start_workers(self, *numbers):
        """Returns once they have joined."""
        joined = self.log.count("has joined")
        started = [self.start_worker(number) for number in numbers]
        wait_for(lambda: self.log.count("has joined") == joined + len(numbers) or "Traceback" in self.log)
        assert "Traceback" not in self.log, self.log
        return started

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        super().close()


class Caller:
    """A client that says exactly what it is told to, to the daemon or a worker."""

    def __init__(self, cluster, address, keys=None):
        self.socket = cluster.socket(zmq.DEALER)
        if keys:
            self.socket.curve_secretkey, self.socket.curve_serverkey = keys.secret, keys.server
            self.socket.curve_publickey = zmq.curve_public(keys.secret)
        self.socket.connect(address)

    def send(self, header, *bodies):
        self.socket.send_multipart([msgpack.packb({"v": 1, **header}), *bodies])
        return self

    def events(self, producer, sequence, stream, events):
        header = {"op": "events", "producer": producer, "sequence": sequence, "stream": stream, "count": len(events)}
        return self.send(header, msgpack.packb(events))

    def reply(self):
        return msgpack.unpackb(self.socket.recv())

    def hello(self):
        return self.send({"op": "hello", "greeting": "hi"}).reply()

    def deliver(self, name, token, life, serial, layout, delta):
        """As a worker would."""
        delivery = wire.Delivery(name=name, life=life, address="", serial=serial, layout=layout, delta=delta)
        return self.send({"op": wire.OP, "id": 1, "token": token}, *wire.frames_of(delivery))

    def answer(self):
        return wire.read_answer(self.reply()["result"])

    def acknowledged(self, sequence):
        while (reply := self.reply())["sequence"] < sequence:
            pass
        return reply


if __name__ == "__main__":
    if sys.argv[1] == "worker":
        Worker(wire.Launch(**json.loads(sys.argv[2]))).run()
    else:
        path, hub = Path(sys.argv[2]), Hub(int(sys.argv[3]))
        path.with_name("token").write_text(hub.token)
        serve(path, None, hub)
