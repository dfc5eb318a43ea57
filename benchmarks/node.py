"""The Node client from `observe` until acknowledged, beside a bare zeromq socket that sends a message an event."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROUNDS, Row
from tests.support import Daemon

FOLDER = Path(__file__).parents[1] / "clients" / "js"
CONFIG = '[streams.checkout]\nfamily = "bernoulli"\nlabels = ["variant", "country"]'
EVENTS = {"observe": 3_000_000, "bare": 100_000}
KEYS = 1000
PEER = "bare zeromq, unacknowledged"


def one_round(daemon: Daemon, way: str) -> tuple[float, float]:
    """Events a second, and the Node process's CPU nanoseconds for each."""
    events = EVENTS[way]
    daemon.command("reset", "checkout", "--yes", check=True)
    command = ["node", "bench/observe.js", way, daemon.serve, daemon.listen, str(events), str(KEYS)]
    times = json.loads(subprocess.check_output(command, cwd=FOLDER, timeout=60))
    rows = daemon.ask("summary", "checkout")
    assert [row["n"] for row in rows] == [events // KEYS] * KEYS
    assert sum(row["total"] for row in rows) == events // 4
    return events / times["seconds"], 1e9 * times["cpu_seconds"] / events


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, CONFIG) as daemon:
        rounds = [one_round(daemon, "observe") + one_round(daemon, "bare") for _ in range(ROUNDS)]
    rate, cpu, bare_rate, bare_cpu = map(statistics.median, zip(*rounds, strict=True))
    yield Row("Node `observe` until acknowledged, 1,000 keys", rate, "events/s", PEER, bare_rate)
    yield Row("Node `observe`, all client CPU", cpu, "ns", PEER, bare_cpu)
