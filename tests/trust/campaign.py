"""The long runs: `python -m tests.trust.campaign [NAME[=SIZE]...]`. `seed=N` or `whole_seed=N` replays one."""

import logging
import sys
import tempfile
import time
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from benchmarks import loads
from tests.support import Daemon, wait_for
from tests.trust.fuzzing import fuzz
from tests.trust.kills import CONFIG, kill_under_load, kill_while_trading
from tests.trust.simulation import simulate
from tests.trust.whole import Whole

PROCESSES = 2


def seed(number=0):
    return simulate(number).crashes


def simulation(seeds=10_000):
    with Pool(PROCESSES) as pool:
        return f"{seeds:,} seeds with {sum(pool.imap_unordered(seed, range(seeds), 50)):,} crashes"


def whole_seed(number=0):
    return simulate(number, kind=Whole).crashes


def whole(seeds=1000):
    with Pool(PROCESSES) as pool:
        return f"{seeds:,} seeds with {sum(pool.imap_unordered(whole_seed, range(seeds), 10)):,} crashes"


def fuzz_one(number):
    fuzz(number, 20_000)


def fuzzing(messages=1_000_000):
    with Pool(PROCESSES) as pool:
        pool.map(fuzz_one, range(messages // 20_000), 1)
    return f"{messages:,} mutated messages"


def kills(count=500):
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, CONFIG) as daemon:
        return f"{count:,} kills during {kill_under_load(daemon, count):,} events"


def trading(count=100):
    with tempfile.TemporaryDirectory() as folder:
        shop = kill_while_trading(Path(folder), count)
    return f"{count:,} kills during {shop.lines.total():,} lines and {shop.users.total():,} users"


class Footprint:
    """The daemon's memory and disk, which must be no larger at the end of a run than a while after its start."""

    def __init__(self, daemon):
        self.daemon, self.samples = daemon, []

    def sample(self):
        disk = sum(file.stat().st_size for file in self.daemon.state.iterdir())
        self.samples.append((loads.resident_bytes(self.daemon.process.pid) / 1e6, disk / 1e6))

    def check(self):
        _, early, _, late = (quarter.max(axis=0) for quarter in np.array_split(np.array(self.samples), 4))
        words = f"memory {early[0]:.0f} then {late[0]:.0f} MB, disk {early[1]:.1f} then {late[1]:.1f} MB"
        assert (late <= 1.15 * early + 2).all(), words
        return words + " (peaks of the second quarter and the last)"


def soak(seconds=600):
    messages = loads.messages(loads.events(2_000_000))
    with loads.daemon(http=True) as daemon:
        loads.published(daemon, messages, 2_000_000)
        a_second = int(len(messages) / loads.published(daemon, messages, 2_000_000)[0] / 2)
        publisher, subscriber, footprint = daemon.publisher(), daemon.subscriber(""), Footprint(daemon)
        start, tenth = time.monotonic(), (messages * 2)[: a_second // 10]
        for turn in range(10 * seconds):
            loads.send(publisher, tenth)
            while subscriber.poll(0):
                subscriber.recv_multipart()
            footprint.sample()
            time.sleep(max(0, start + (turn + 1) / 10 - time.monotonic()))
        sent = 1000 * len(tenth) * 10 * seconds
        wait_for(lambda: daemon.accepted("s") == sent + 4_000_000)
        return f"{sent:,} events at {sent / (time.monotonic() - start) / 1e6:.1f} M a second; {footprint.check()}"


def churn(events=10**8):
    config, size = loads.STREAM + 'expire = "3s"\nhalf_life = "1m"', 100_000
    small_history = (
        'history_bytes = "5MB"'  # The history outlives its keys, and is to reach its bound early in the run.
    )
    with loads.daemon(config, small_history, http=True) as daemon, daemon.client() as client:
        footprint, start = Footprint(daemon), time.monotonic()
        for turn in range(events // size):  # a steady million a second, so that the live keys stay as many
            client.observe_many("s", True, key=turn * size // 10 + np.arange(size) // 10)
            client.flush()
            footprint.sample()
            time.sleep(max(0, start + (turn + 1) / 10 - time.monotonic()))
        assert daemon.accepted("s") == events
        return f"{events:,} events over {events // 10:,} keys; {footprint.check()}"


if __name__ == "__main__":
    logging.getLogger("updater_client").setLevel(logging.ERROR)  # the rejections and outages are on purpose
    for argument in sys.argv[1:] or ["simulation", "whole", "fuzzing", "kills", "trading", "soak", "churn"]:
        name, _, size = argument.partition("=")
        began = time.monotonic()
        outcome = globals()[name](*[int(size)] if size else [])
        print(f"{name}: {outcome}; passed in {time.monotonic() - began:.0f} s", flush=True)
