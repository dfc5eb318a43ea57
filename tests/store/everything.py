"""A state that uses every kind of record and of memory."""

from contextlib import suppress

import numpy as np

from tests.support import engine
from updater.config import parse_config
from updater.jobs import finish
from updater.protocol.dispatch import Dispatcher
from updater.state.node import Node
from updater.state.records import Join
from updater.store import Store
from updater_client import Rejected

START = 1_700_000_000.0
CONFIG = """
[streams.plain]
family = "bernoulli"
labels = ["arm", "site"]
[streams.fading]
family = "normal"
labels = ["arm"]
half_life = "10m"
[streams.recent]
family = "categorical"
categories = ["a", "b"]
labels = ["arm"]
window = "10m"
expire = "5m"
[streams.rate]
family = "poisson"
per = "1s"
cumulative = true
[streams.users]
family = "bernoulli"
labels = ["arm"]
unit = "user"
[streams.large]
family = "bernoulli"
labels = ["arm", "site"]
[experiments.won]
stream = "plain"
arm = "arm"
control = "A"
goal = "higher"
[experiments.open]
stream = "users"
arm = "arm"
control = "A"
goal = "higher"
[alerts.high]
stream = "plain"
above = 0.3
half_life = "1h"
webhook = "http://127.0.0.1:9/never-called"
[alerts.moved]
stream = "plain"
change = true
"""


def stored_engine(folder, now, config=CONFIG):
    """An engine on a real store, as the daemon has it."""
    own, store = engine(config, now), Store(folder)
    own.node = Node(store.load(), store)
    own.node.configure(parse_config(config), now)
    own.dispatcher = Dispatcher(own.node)
    return own, store


def feed(own, steps):
    for step in steps:
        own.clock.now = START + 20 * step
        own.observe_many("plain", [10 + step % 3, 40, -1], trials=100, arm=["A", "B", "B"], site="Zürich")
        own.observe_many("fading", 1e9 + np.arange(4.0) * (step % 5), arm=["A", "B"] * 2)
        own.observe_many("recent", ["a", "b", "b"], arm=["A", "A", f"C{step // 10}"])
        if step == 0:  # enough for arrays that stand apart in a checkpoint
            sites = np.arange(4500)
            own.observe_many("large", sites % 7, trials=9, arm=sites % 3, site=sites)
        own.observe("rate", step % 25 * 40)
        own.observe_many("users", [False, False, True], user=[2 * step, 2 * step + 1, step], arm=["A", "B", None])
        own.request({"op": "ingest", "stream": "plain", "json": b"[]", "once": {"key": f"batch {step}"}})
        with suppress(Rejected):
            own.flush()


def everything(own):
    status = own.status()
    return {
        "streams": {name: own.summary(name, by=["arm"] if name == "large" else None) for name in status["streams"]},
        "experiments": {name: own.experiment(name) for name in status["experiments"]},
        "alerts": own.alerts(),
        "status": status,
        "waiting": len(own.node.state.outbox.waiting),
    }


def write(folder):
    """Half of it in a checkpoint, and half in the log."""
    own, store = stored_engine(folder, START)
    own.node.change(Join(time=START, producer="someone"))
    feed(own, range(20))
    finish(store.checkpoint(own.node.state))
    feed(own, range(20, 40))
    found = everything(own)
    store.close()
    return found
