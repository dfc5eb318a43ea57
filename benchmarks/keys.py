"""A million keys: ingest, memory and restart beside Redis, and what publishing and checkpoints cost meanwhile."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zmq

from benchmarks import loads
from benchmarks.harness import ROUNDS, Row, median, seconds, side_by_side
from benchmarks.peers import LOOK_S, Redis
from tests.support import Daemon, wait_for

KEYS = 1_000_000
SETTLING_S = 3  # by then a daemon has loaded all its code
LIBRARIES = "import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'; import numpy, zmq; os._exit(0)"


def _events(count: int = KEYS) -> tuple[list[str], list[bool]]:
    """Each key twice, so half of the events bring a new one."""
    random = np.random.default_rng(0)
    keys = [f"k{key:07d}" for key in random.permutation(np.tile(np.arange(count), 2)).tolist()]
    return keys, (random.random(2 * count) < 0.1).tolist()


def _restart(daemon: Daemon) -> float:
    """Until a new client has a key's whole summary."""
    daemon.stop()
    restart = seconds(lambda: daemon.start(LOOK_S).ask("summary", "s", where={"key": "k0000007"})[0])
    time.sleep(SETTLING_S)  # or its later work would slow Redis
    return restart


def _restart_redis(redis: Redis, keys: int) -> float:
    for _ in range(2):  # leave it a compact file to load, as a stopping daemon does
        wait_for(lambda: "aof_rewrite_in_progress:0" in redis.ask("INFO persistence"))
        redis.ask("BGREWRITEAOF")
    wait_for(lambda: "aof_rewrite_in_progress:0" in redis.ask("INFO persistence"))
    redis.stop()
    restart = seconds(redis.start)
    assert redis.ask("DBSIZE") == f":{keys}"
    return restart


def _restarts(count: int, rounds: int) -> list[float]:
    keys, values = _events(count)
    with (
        loads.daemon(loads.STREAM + f"max_keys = {count}", http=True) as daemon,
        tempfile.TemporaryDirectory() as folder,
        Redis(Path(folder)).running() as redis,
    ):
        with daemon.client(timeout=120) as client:
            client.observe_many("s", values, key=keys)
        redis.pipe(Redis.increments(keys, values))
        times = side_by_side(lambda: _restart(daemon), lambda: _restart_redis(redis, count), rounds=rounds)
        (whole,), status = daemon.ask("summary", "s", by=[]), daemon.ask("status")
    assert (whole["total"], whole["n"], status["streams"]["s"]["keys"]) == (sum(values), 2 * count, count)
    return times


def _ours(messages: loads.Messages, successes: int) -> tuple[float, float]:
    with loads.daemon() as daemon, daemon.client() as client:
        loads.published(daemon, messages[:1], 1000)
        client.summary("s")
        time.sleep(SETTLING_S)
        client.reset("s")
        empty = loads.resident_bytes(daemon.process.pid)
        spent = loads.published(daemon, messages, 2 * KEYS)[0]
        time.sleep(1.5)  # a checkpoint may be under way
        memory = loads.resident_bytes(daemon.process.pid) - empty
        assert (client.summary("s", by=[])[0]["total"], client.status()["streams"]["s"]["keys"]) == (successes, KEYS)
    return 2 * KEYS / spent / 1e6, memory / KEYS


def _redis(commands: bytes) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, Redis(Path(folder)).running() as redis:
        empty = loads.resident_bytes(redis.process.pid)
        spent = seconds(lambda: redis.pipe(commands))
        memory = loads.resident_bytes(redis.process.pid) - empty
        assert redis.ask("DBSIZE") == f":{KEYS}"
    return 2 * KEYS / spent / 1e6, memory / KEYS


def _longest_pause(daemon: Daemon, messages: loads.Messages) -> float:
    """The slowest acknowledgement of one event while every key is published, and while a checkpoint is written."""
    subscriber, publisher = daemon.subscriber("snapshot/s/"), daemon.publisher()
    longest, frames = 0.0, 0
    with daemon.client() as client:
        client.observe("s", True, key="k0000000")
        client.flush()
        for start in range(0, len(messages), 2):  # enough to outgrow the state, which brings a checkpoint
            loads.send(publisher, messages[start : start + 2])
            client.observe("s", True, key="k0000000")
            longest = max(longest, seconds(client.flush))
            while subscriber.poll(0):
                frames += len(subscriber.recv_multipart(zmq.NOBLOCK, copy=False))
    assert frames > 600
    subscriber.close()
    return longest * 1000


def _idle_share(daemon: Daemon) -> float:
    subscriber = daemon.subscriber("")
    while subscriber.poll(900) and b"\xa4full\xc2" not in subscriber.recv():  # until the first snapshot has passed
        pass
    time.sleep(3)
    before = loads.cpu_seconds(daemon.process.pid)
    time.sleep(10)
    return (loads.cpu_seconds(daemon.process.pid) - before) * 10


def _user_bytes(users: int = 10 * KEYS) -> float:
    with loads.daemon(loads.STREAM + 'unit = "user"') as daemon, daemon.client(timeout=120) as client:
        time.sleep(SETTLING_S)
        empty = loads.resident_bytes(daemon.process.pid)
        client.observe_many("s", False, user=np.arange(users), key="A")
        client.flush()
        time.sleep(8)  # a checkpoint may be under way
        assert client.summary("s")[0]["n"] == users
        return (loads.resident_bytes(daemon.process.pid) - empty) / users


def run() -> Iterator[Row]:
    keys, values = _events()
    messages = loads.messages([{"value": value, "key": key} for key, value in zip(keys, values, strict=True)])
    commands = Redis.increments(keys, values)
    rounds = [(*_ours(messages, sum(values)), *_redis(commands)) for _ in range(ROUNDS)]
    rate, memory, *redis = map(statistics.median, zip(*rounds, strict=True))
    yield Row("1,000,000 keys, half of the events new keys", rate, "M events/s", "Redis `--pipe`", redis[0], 2)
    yield Row(f"Memory for each key (Redis: {redis[1]:.0f} B)", memory, "B", target=90)
    yield Row("Memory for each of 10,000,000 users", _user_bytes(), "B", target=100)
    ours, theirs = _restarts(KEYS, rounds=11)
    yield Row("Restart with 1,000,000 keys, until the first answer", ours, "s", "Redis", theirs, 1)
    ours, theirs = _restarts(3 * KEYS, rounds=3)
    yield Row("The same with 3,000,000 keys", ours, "s", "Redis", theirs)
    bare = median(lambda: seconds(lambda: subprocess.run([sys.executable, "-c", LIBRARIES], check=True)))
    yield Row("Starting Python and importing numpy and zmq, and nothing else", bare, "s")
    with loads.daemon() as daemon:
        loads.published(daemon, messages, 2 * KEYS)
        pause = statistics.median(_longest_pause(daemon, messages * 2) for _ in range(3))
    yield Row("Longest pause while they are published and checkpointed", pause, "ms", target=50)
    alert = 'half_life = "1h"\nexpire = "1d"\n[alerts.a]\nstream = "s"\nabove = 0.999\n'
    with loads.daemon(loads.STREAM + alert, http=True) as daemon:
        loads.published(daemon, messages, 2 * KEYS)
        time.sleep(20)  # the alert has a million keys to look at once
        yield Row(
            "Idle with 1,000,000 forgetting keys, an alert and a subscriber",
            _idle_share(daemon),
            "% of a core",
            target=5,
        )
