"""A test with four metrics, beside a script that joins the files with pandas and analyses them with tea-tasting."""

import gc
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas
import tea_tasting

from benchmarks.harness import Row, seconds, side_by_side

USERS = 1_000_000
EVENTS_A_USER = {"orders": 1, "requests": 3}  # besides the exposure
MORE_EVENTS = 1000
START = 1_735_689_600
SPAN_S = 14 * 86_400
CONFIG = """
[streams.seen]
family = "poisson"
per = "1m"
labels = ["variant"]
[streams.orders]
family = "normal"
fields = { value = "amount" }
[streams.requests]
family = "bernoulli"
fields = { value = "failed" }

[experiments.price]
stream = "seen"
unit = "user"
arm = "variant"
control = "A"
primary = "revenue"
[experiments.price.metrics]
revenue = { stream = "orders", goal = "higher" }
buyers = { stream = "orders", goal = "higher", measure = "any" }
visits = { stream = "requests", goal = "higher", measure = "count" }
errors = { stream = "requests", goal = "lower", measure = "mean", guardrail = 0.1 }
"""
NAMES = ("seen", "orders", "requests")


def events(rng, users):
    """Exposures, and later events of the same users, each in time order."""
    exposed = np.sort(rng.integers(START, START + SPAN_S, users))
    tables = {"seen": {"time": exposed, "user": np.arange(users), "variant": rng.choice(["A", "B"], users)}}
    for name, each in EVENTS_A_USER.items():
        user = rng.integers(users, size=each * users)
        tables[name] = {"time": rng.integers(exposed[user], START + SPAN_S), "user": user}
    tables["orders"]["amount"] = rng.lognormal(3, 1, len(tables["orders"]["user"])).round(2)
    tables["requests"]["failed"] = (rng.random(len(tables["requests"]["user"])) < 0.02).astype(int)
    return {name: pandas.DataFrame(columns).sort_values("time") for name, columns in tables.items()}


def analyse(tables):
    """The peer's means for the variant."""
    users = tables["seen"].drop_duplicates("user").set_index("user")

    def after_exposure(name):
        joined = tables[name].merge(users["time"].rename("exposed"), left_on="user", right_index=True)
        return joined[joined["time"] >= joined["exposed"]].groupby("user")

    revenue = after_exposure("orders")["amount"].agg(revenue="sum")
    requests = after_exposure("requests")["failed"].agg(failed="sum", visits="count")
    users = users.join(revenue).join(requests).fillna(0)
    users["buyers"] = (users["revenue"] > 0).astype(int)
    means = {name: tea_tasting.Mean(name) for name in ("revenue", "buyers", "visits")}
    experiment = tea_tasting.Experiment(**means, errors=tea_tasting.RatioOfMeans("failed", "visits"))
    return {name: metric.treatment for name, metric in experiment.analyze(users, control="A").items()}


def printed(*command):
    return json.loads(subprocess.run([sys.executable, *command], capture_output=True, check=True).stdout)


def check(result, means):
    for name in "revenue", "buyers", "visits":
        arm = result["metrics"][name]["arms"]["B"]
        assert math.isclose(arm["total"] / arm["n"], means[name], rel_tol=1e-9), (name, arm, means)
    assert math.isclose(result["metrics"]["errors"]["arms"]["B"]["mean"], means["errors"], rel_tol=0.01)


def from_files(config, paths):
    found = {}

    def ours():
        found["ours"] = printed("-m", "updater", "replay", config, *paths, "--json")["experiments"]["price"][0]

    def theirs():
        found["theirs"] = printed("-m", "benchmarks.metrics", *paths)

    own, peer = side_by_side(lambda: seconds(ours), lambda: seconds(theirs), rounds=3)
    check(found["ours"], found["theirs"])
    work = f"A test with four metrics, {USERS:,} users and {5 * USERS:,} events, from files"
    return Row(work, own, "s", "pandas and tea-tasting", peer, 2)


def once_more(engine, tables, rng):
    def ours():
        user = rng.integers(USERS, size=MORE_EVENTS)
        amount = rng.lognormal(3, 1, MORE_EVENTS)
        more = pandas.DataFrame({"time": START + SPAN_S, "user": user, "amount": amount})
        tables["orders"] = pandas.concat([tables["orders"], more])
        return seconds(lambda: (engine.observe_many("orders", amount, user=user), engine.experiment("price")))

    own, peer = side_by_side(ours, lambda: seconds(lambda: analyse(tables)))
    check(engine.experiment("price")[0], analyse(tables))
    work = f"Its result after {MORE_EVENTS:,} more events"
    return Row(work, 1000 * own, "ms", "the same, computed again in memory", 1000 * peer, 100)


def run():
    # The peer's process imports this module, and must not pay for these.
    from benchmarks import loads
    from updater.config import load_config
    from updater.memory import release_free_memory
    from updater.replay import Replay

    rng = np.random.default_rng(1)
    tables = events(rng, USERS)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "price.toml")
        config.write_text(CONFIG)
        paths = [Path(folder, f"{name}.csv") for name in NAMES]
        for path in paths:
            tables[path.stem].to_csv(path, index=False)
        yield from_files(config, paths)
        engine = Replay(load_config(config), paths).engine
    yield once_more(engine, tables, rng)

    def resident_bytes():
        gc.collect()
        release_free_memory()
        return loads.resident_bytes(os.getpid())

    # Large tables are mapped outside Python's allocator, so only the kernel knows what the engine gives back.
    with_engine = resident_bytes()
    del engine
    held_bytes = with_engine - resident_bytes()
    yield Row("Memory for each user of that test", held_bytes / USERS, "B", target=150)


if __name__ == "__main__":
    read = {name: pandas.read_csv(path, engine="pyarrow") for name, path in zip(NAMES, sys.argv[1:], strict=True)}
    print(json.dumps(analyse(read)))
