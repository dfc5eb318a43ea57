"""The peers that count events: the loop that a Python user would write, and Redis."""

import contextlib
import shutil
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tests.support import free_port, wait_for

LOOK_S = 0.002  # between two looks at whether a server has started


def river_loop(address: str, events: int, loop: str) -> None:
    """pyzmq, a decoder and a river model for each key. Prints its CPU seconds, and its successes or sketched values."""
    import msgpack
    import msgspec
    import zmq
    from ddsketch import DDSketch
    from river.proba import Beta
    from river.stats import Count, Var

    subscriber = zmq.Context().socket(zmq.SUB)
    subscriber.rcvhwm = 10_000
    subscriber.subscribe(b"")
    subscriber.bind(address)
    betas: defaultdict[object, Beta] = defaultdict(Beta)
    counts: defaultdict[object, Count] = defaultdict(Count)
    variances: defaultdict[object, Var] = defaultdict(Var)
    sketches: defaultdict[object, DDSketch] = defaultdict(lambda: DDSketch(relative_accuracy=0.02))
    receive = subscriber.recv
    unpack = msgspec.json.Decoder().decode if loop == "requests_json" else msgpack.unpackb
    subscriber.poll()
    start = time.process_time()
    while events:
        receive()
        body = unpack(receive())
        if type(body) is dict:
            betas[body["key"]].update(body["value"])
            events -= 1
            continue
        if loop == "plain":
            for event in body:
                betas[event["key"]].update(event["value"])
        elif loop == "requests_ddsketch":
            for event in body:
                sketches[event["route"], event["region"]].add(event["ms"])
        elif loop == "requests_three":
            for event in body:
                key = event["route"], event["region"]
                betas[key].update(event["status"] >= 500)
                counts[key].update()
                variances[key].update(event["ms"])
        else:
            for event in body:
                betas[event["route"], event["region"]].update(event["status"] >= 500)
        events -= len(body)
    spent = time.process_time() - start
    print(spent, sum(it.alpha - 1 for it in betas.values()) + sum(it.count for it in sketches.values()), flush=True)


class Redis:
    """With appendonly on. It syncs once a second, where updater syncs before each acknowledgement."""

    def __init__(self, folder: Path) -> None:
        if not shutil.which("redis-server"):
            sys.exit("this benchmark needs redis-server and redis-cli on the PATH")
        self.folder, self.port = folder, str(free_port())

    def start(self) -> None:
        options = [
            "--port",
            self.port,
            "--bind",
            "127.0.0.1",
            "--appendonly",
            "yes",
            "--save",
            "",
            "--dir",
            self.folder,
        ]
        self.process = subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL)
        wait_for(lambda: self.ask("PING") == "+PONG", pause=LOOK_S)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def ask(self, command: str) -> str:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", int(self.port))) as connection:
            connection.sendall(command.encode() + b"\r\n")
            return connection.recv(65_536).decode().strip()
        return ""

    def pipe(self, commands: bytes) -> None:
        subprocess.run(["redis-cli", "-p", self.port, "--pipe"], input=commands, check=True, stdout=subprocess.DEVNULL)

    @staticmethod
    def increments(keys: list[str], values: list[bool]) -> bytes:
        """One INCRBY for each event, with successes and trials packed in one integer: Redis at its leanest."""
        amounts = (str(2**32 * value + 1) for value in values)
        return "".join(
            f"*3\r\n$6\r\nINCRBY\r\n${len(key)}\r\n{key}\r\n${len(amount)}\r\n{amount}\r\n"
            for key, amount in zip(keys, amounts, strict=True)
        ).encode()

    @contextlib.contextmanager
    def running(self) -> Iterator[Redis]:
        self.start()
        try:
            yield self
        finally:
            self.stop()


if __name__ == "__main__":
    river_loop(sys.argv[1], int(sys.argv[2]), sys.argv[3])
