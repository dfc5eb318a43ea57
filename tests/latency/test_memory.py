"""Sketches under forgetting, pooling, removal, reloads and restarts, against numpy's weighted quantiles."""

import msgspec
import numpy as np
import pytest
from pytest import approx

from tests.support import engine
from updater.config import parse_config

STREAM = '[streams.s]\nfamily = "histogram"\nlabels = ["route", "region"]\n'
WEIGHTS = {
    "": np.ones_like,
    'half_life = "1m"': lambda age: 0.5 ** (age / 60),
    'window = "10m"': lambda age: 1.0 * (age <= 600),
}


def medians(row):
    return [figures["median"] for figures in row["quantiles"].values()]


def expected(values, weights=None, quantiles=(0.5, 0.9, 0.99)):
    return approx(np.quantile(values, quantiles, weights=weights, method="inverted_cdf").tolist(), rel=0.02)


def traffic(random, now, size=3000):
    """Each route has a speed of its own, which drifts. Events are up to five minutes late, on whole tens of seconds."""
    route = random.integers(6, size=size)
    return {
        "value": random.lognormal(route + np.sin(now / 500) * 2, 0.7),
        "route": route,
        "region": random.integers(2, size=size),
        "time": now - 10.0 * random.integers(30, size=size),
    }


@pytest.mark.parametrize("forgetting", WEIGHTS)
def test_keys_and_pools_weigh_each_value_by_its_age(forgetting):
    random = np.random.default_rng(0)
    made = engine(STREAM + forgetting)
    parts = []
    for _ in range(20):
        made.clock.now += 100
        parts.append(traffic(random, made.clock.now))
        made.observe_many("s", **parts[-1])
    made.clock.now += 30
    events = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    weights = WEIGHTS[forgetting](made.clock.now - events["time"])
    for by, size in ((None, 12), (["route"], 6), (["region"], 2), ([], 1)):
        rows = made.summary("s", by=by)
        assert len(rows) == size
        for row in rows:
            own = np.all([weights > 0, *(events[label] == int(it) for label, it in row["labels"].items())], axis=0)
            assert row["n"] == approx(weights[own].sum())
            assert medians(row) == expected(events["value"][own], weights[own])


@pytest.mark.parametrize("forgetting", ['half_life = "1m"', 'window = "10m"'])
def test_an_outage_is_forgotten(forgetting):
    made = engine(STREAM + forgetting)
    made.observe_many("s", np.full(10_000, 30_000), route="a", region="b")
    made.clock.now += 10 * 86_400
    assert made.summary("s")[0]["quantiles"]["0.99"] == {"median": None, "lower": None, "upper": None}
    made.observe_many("s", [10, 20, 30], route="a", region="b")
    assert medians(made.summary("s")[0]) == expected([10, 20, 30])


@pytest.mark.parametrize("forgetting", WEIGHTS)
def test_keys_that_expire_leave_nothing_to_others(forgetting):
    made = engine(f'{STREAM}expire = "1m"\n{forgetting}')
    made.observe_many("s", np.arange(1000, 1050), route=np.arange(50), region="old")
    made.clock.now += 40
    made.observe_many("s", [7, 8], route="stays", region="")
    made.clock.now += 40
    assert [medians(row) for row in made.summary("s")] == [expected([7, 8])]
    made.observe_many("s", np.arange(1, 61), route=np.arange(60), region="old")
    made.reset("s", where={"route": 3})
    rows = made.summary("s", where={"region": "old"}, sort="p99")
    assert [medians(row) for row in rows] == [expected([value]) for value in range(1, 61) if value != 4]


def test_a_reload_may_change_the_quantiles_and_the_half_life():
    made = engine(STREAM)
    values = np.random.default_rng(0).lognormal(3, 1, 1000)
    made.observe_many("s", values, route="a", region="b")
    made.reload(parse_config(STREAM + 'quantiles = [0.25, 0.75]\nhalf_life = "1m"'))
    made.observe_many("s", values * 3, route="a", region="b")
    assert medians(made.summary("s")[0]) == expected(np.r_[values, values * 3], quantiles=[0.25, 0.75])


@pytest.mark.parametrize("forgetting", WEIGHTS)
def test_kills_and_checkpoints_lose_nothing(start, forgetting):
    daemon = start(STREAM + forgetting.replace('"1m"', '"1000d"'))
    random = np.random.default_rng(0)
    sent = []
    for stop in (daemon.kill, daemon.stop, daemon.kill):  # A clean stop leaves a checkpoint.
        sent.append(random.lognormal(2 * len(sent), 1, 3333))
        with daemon.client() as client:
            client.observe_many("s", sent[-1], route="a", region=np.arange(3333) % 2)
            client.flush()
            before = client.summary("s", fields=["quantiles"])
        stop()
        assert daemon.start().ask("summary", "s", fields=["quantiles"]) == before
    assert medians(daemon.ask("summary", "s", by=[])[0]) == expected(np.concatenate(sent))


def test_a_busy_key_with_a_long_tail_takes_under_two_kilobytes():
    random = np.random.default_rng(0)
    made = engine(STREAM + 'half_life = "1h"')
    values = random.lognormal(3.5, 1.2, 1_000_000)
    values[::500] = 30_000  # timeouts
    made.observe_many("s", values, route=np.arange(len(values)) // 50_000, region="")
    made.flush()
    sizes = []
    msgspec.msgpack.encode(made.node.state.streams["s"].save(), enc_hook=lambda it: sizes.append(it.nbytes))
    assert sum(sizes) / 20 < 2000


def test_a_window_counts_past_the_limit_of_each_narrow_type():
    made = engine(STREAM + 'window = "10m"')
    count = 0
    for size in (200, 200, 40_000, 40_000):
        made.observe_many("s", np.full(size, 10), route="a", region="b")
        made.status()
        count += size
    made.observe_many("s", np.full(count // 20, 1000), route="a", region="b")
    assert medians(made.summary("s")[0]) == approx([10, 10, 1000], rel=0.02)
