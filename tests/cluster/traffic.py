"""Streams of every kind, seeded events for them, and what it means for two daemons to agree."""

import time

import numpy as np
import pytest

CONFIG = """
[streams]
checkout = { family = "bernoulli", labels = ["variant", "country"] }
latency = { family = "normal", labels = ["country"], half_life = "1h" }
errors = { family = "poisson", labels = ["country"], window = "1d" }
status = { family = "categorical", categories = ["200", "404", "500"] }

[experiments]
button = { stream = "checkout", arm = "variant", control = "A", goal = "higher", start = 1500000000 }
"""
STREAMS = ("checkout", "latency", "errors", "status")


def batches(seed, size=200, end=None):
    """Without end: for each stream, its name and columns. Every batch of `checkout` has one bad event."""
    random, end = np.random.default_rng(seed), end or time.time()
    while True:
        labels = {"country": random.choice(["DE", "FR", "JP"], size), "time": end - random.uniform(60, 10_800, size)}
        variant = random.integers(2, size=size)
        bought = (random.random(size) < 0.1 + 0.1 * variant).astype(int)
        bought[0] = -1
        yield "checkout", labels | {"value": bought, "variant": np.array(["A", "B"])[variant]}
        yield "latency", labels | {"value": random.normal(1e6, 3, size)}
        yield "errors", labels | {"value": random.poisson(2, size)}
        yield "status", {"value": random.choice([200, 404, 500], size)}


def as_events(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*(it.tolist() for it in columns.values()), strict=True)]


def figures(asker):
    """All that must not depend on the way that events took. With forgetting, n depends on when one asks."""
    found, status = {}, asker.status()["streams"]
    for stream in STREAMS:
        found |= {(stream, name): status[stream][name] for name in ("accepted", "keys")}
        found[stream, "rejected"] = sum(status[stream]["rejected"].values())
        rows = asker.summary(stream)
        scale = sum(row["n"] for row in rows) if stream == "latency" else 1
        for row in rows:
            mle = row["mle"] if isinstance(row["mle"], dict) else {"": row["mle"]}
            key = (stream, *row["labels"].values())
            found |= {(*key, "mle", name): value - 1e6 * (stream == "latency") for name, value in mle.items()}
            found[*key, "n"] = row["n"] / scale
    (result,) = asker.experiment("button")
    for arm, own in result["arms"].items():
        found |= {("button", arm, name): own[name] for name in ("n", "total", "mean", "p_best")}
    return found | {"log_e": result["arms"]["B"]["log_e"], "B wins": int(result["winner"] == "B")}


def assert_agree(ours, theirs):
    """Counts of up to ten million are exact at this tolerance."""
    assert figures(ours) == pytest.approx(figures(theirs), rel=1e-8, abs=1e-7)
