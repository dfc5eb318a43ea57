"""The longest pause in ingest, under the heaviest kinds of work.

The daemon looks at its sockets once in each turn of its loop, so a pause is a turn. It is measured by the CPU time of
the loop's thread, which a busy machine does not lengthen. That leaves out the wait for the disk.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks import growth, loads
from benchmarks.harness import Row
from tests.support import Daemon, wait_for

TARGET_MS = 100
KEYS = 2_000_000
MESSAGE_EVENTS = 20_000
STREAMS = 500
WIDE = f'[streams.s]\nfamily = "categorical"\nlabels = ["key"]\ncategories = {list(range(1000))}\n'
LOG = '[inputs.log]\nfollow = "flood.log"\nformat = "json"\ntopic = "s"\nfrom_start = true\n'

type Work = Callable[[Daemon], None]


def _send(daemon: Daemon, field: str, ids: np.ndarray, values: object = False, **labels: str) -> None:
    with daemon.client(timeout=120) as client:
        for first in range(0, len(ids), MESSAGE_EVENTS):
            part = slice(first, first + MESSAGE_EVENTS)
            client.observe_many("s", np.broadcast_to(values, len(ids))[part], **{field: ids[part]}, **labels)


def _published_keys(daemon: Daemon) -> None:
    """Often enough for the log to outgrow the state, which brings a checkpoint."""
    messages = loads.messages([{"value": key % 10 == 0, "key": f"k{key:07}"} for key in range(KEYS)])
    loads.published(daemon, 2 * messages, 2 * KEYS)


def _expiring_keys(daemon: Daemon) -> None:
    """Two fifths of them are due at once, so that the rest are moved together."""
    with daemon.client(timeout=120) as client:
        for first in range(0, KEYS, MESSAGE_EVENTS):
            keys = np.arange(first, first + MESSAGE_EVENTS)
            client.observe_many("s", False, key=keys, time=time.time() - np.where(keys % 5 < 2, 7200, 0))
    assert daemon.reload(loads.STREAM + 'expire = "1h"', 'publish_every = "250ms"') is None
    wait_for(lambda: daemon.ask("status")["streams"]["s"]["keys"] == KEYS * 3 // 5, pause=0.2)


def _keys(count: int, times: int, values: Callable[[int], object] = lambda _: False) -> Work:
    return lambda daemon: _send(daemon, "key", np.tile(np.arange(count), times), values(count * times))


def _users(daemon: Daemon) -> None:
    _send(daemon, "user", np.arange(10_000_000), key="A")


def _joined_users(daemon: Daemon) -> None:
    with daemon.client(timeout=120) as client:
        growth.send_users(client, 5_000_000)


def _wide_flood(daemon: Daemon) -> None:
    keys = np.arange(1500)
    with daemon.client(timeout=120) as client:
        for category in range(40):
            client.observe_many("s", (keys + category) % 1000, key=keys)


def _many_streams(daemon: Daemon) -> None:
    """Enough for a checkpoint."""
    events = loads.events(200, keys=100)
    messages = [message for it in range(STREAMS) for message in loads.messages(events, topic=b"s%d" % it)]
    for _ in range(6):
        loads.published(daemon, messages, STREAMS * len(events))


def _bad_lines(daemon: Daemon) -> None:
    (daemon.folder / "flood.log").write_bytes(b"x\n" * 200_000)
    wait_for(lambda: loads.taken(daemon.ask("status")) == 200_000, pause=0.2)


def _latencies(count: int) -> np.ndarray:
    return np.random.default_rng(0).lognormal(3, 1.5, count)


CASES: dict[str, tuple[str, Work]] = {
    "2,000,000 keys, published": (loads.STREAM + 'half_life = "1h"', _published_keys),
    "2,000,000 keys that expire": (loads.STREAM + 'half_life = "1h"', _expiring_keys),
    "1,000,000 keys with a window": (loads.STREAM + 'window = "1h"', _keys(1_000_000, 2)),
    "1,000,000 keys with an alert each": (
        loads.STREAM + '[alerts.a]\nstream = "s"\nabove = 0.5\nwindow = "1h"',
        _keys(1_000_000, 2),
    ),
    "200,000 keys with a change alert each": (
        loads.STREAM + '[alerts.a]\nstream = "s"\nchange = true',
        _keys(200_000, 8),
    ),
    "100,000 histograms": (loads.STREAM.replace("bernoulli", "histogram"), _keys(100_000, 15, _latencies)),
    "10,000,000 users": (loads.STREAM + 'unit = "user"', _users),
    "5,000,000 users in a test": (growth.USERS, _joined_users),
    "1,000 categories, with `max_memory` tight": ('max_memory = "600MB"\n' + WIDE, _wide_flood),
    "a followed log of tiny lines that are not JSON": (loads.STREAM + LOG, _bad_lines),
    "500 streams with alerts": ("".join(map(growth.STREAM.format, range(STREAMS))), _many_streams),
}


def _longest_pause_ms(config: str, work: Work) -> float:
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(folder, config, 'publish_every = "250ms"')
        daemon.arguments = [sys.executable, "-m", __name__, daemon.path]
        with daemon:
            work(daemon)
            loads.idle_cpu_seconds(daemon.process.pid)
            return 1000 * float(daemon.path.with_name("pause").read_text())


def run() -> Iterator[Row]:
    pauses = {name: _longest_pause_ms(*case) for name, case in CASES.items()}
    yield from (Row(f"Pause with {name}", pause, "ms") for name, pause in pauses.items())
    yield Row("Longest pause in ingest, under any of this work", max(pauses.values()), "ms", target=TARGET_MS)


def _run_timed_daemon(path: Path) -> None:
    """Keeps the length of its longest turn in a file beside the config."""
    from updater.cli.run import open_daemon

    daemon = open_daemon(path)
    turn = daemon._turn
    longest = 0.0

    def timed_turn() -> None:
        nonlocal longest
        began = time.thread_time()
        turn()
        if (spent := time.thread_time() - began) > longest:
            longest = spent
            path.with_name("pause").write_text(str(spent))

    daemon._turn = timed_turn
    daemon.run()


if __name__ == "__main__":
    _run_timed_daemon(Path(sys.argv[1]))
