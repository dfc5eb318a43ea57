import math
import random

import numpy as np
import pytest

from tests.support import FakeClock, engine
from updater.clock import Clock
from updater.state.uptime import Uptime


def stream(settings, family="bernoulli"):
    return engine(f'[streams.s]\nfamily = "{family}"\n{settings}', now=1_700_000_040.0)


def test_a_half_life_scales_the_data_and_never_the_prior():
    own = stream('half_life = "1h"\nprior = { alpha = 2, beta = 8 }')
    own.observe("s", 30, trials=100)
    own.clock.now += 3600
    assert own.summary("s")[0]["posterior"] == pytest.approx({"alpha": 17, "beta": 43})
    own.clock.now += 1e8
    assert own.summary("s")[0]["posterior"] == {"alpha": 2, "beta": 8}


@pytest.mark.parametrize("family", ["poisson", "normal"])
@pytest.mark.parametrize("setting", ['half_life = "100s"', 'window = "600s"'])
def test_order_and_batching_do_not_matter(setting, family):
    chance = random.Random(1)
    events = [(chance.uniform(0, 1500), chance.choice("abc"), chance.randrange(9)) for _ in range(800)]
    rows = []
    for order, batch in ((sorted(events, reverse=True), 800), (events, 7)):
        own = stream(f'labels = ["k"]\n{setting}', family)
        for start in range(0, 800, batch):
            ages, keys, values = zip(*order[start : start + batch], strict=True)
            own.observe_many("s", values, k=keys, time=own.clock.now - np.array(ages))
        rows.append([row[name] for row in own.summary("s") for name in ("n", "total", "sd")])
    weights = [
        (0.5 ** (age / 100) if "half" in setting else age <= 600, value) for age, key, value in events if key == "a"
    ]
    assert rows[0] == pytest.approx(rows[1], rel=1e-7)
    assert rows[0][:2] == pytest.approx([sum(w for w, _ in weights), sum(w * v for w, v in weights)], rel=1e-7)


def test_a_window_holds_an_event_for_its_length_and_at_most_a_sixtieth_more():
    own = stream('window = "60s"')
    own.observe("s", True)
    own.clock.now += 60
    assert own.summary("s")[0]["n"] == 1
    own.clock.now += 1
    assert own.summary("s")[0]["n"] == 0


def test_a_clock_put_back_does_not_make_new_events_weightless():
    own = stream('half_life = "1m"')
    own.observe("s", True)
    own.flush()
    own.clock.now -= 86_400
    own.observe("s", False)
    assert own.summary("s")[0]["n"] == 2


def test_the_clock_ignores_a_jump_until_it_has_lasted():
    wall, steady = FakeClock(1000), FakeClock(5)
    clock = Clock(wall, steady)
    wall.now, steady.now = 1e9, 15
    assert clock() == 1010
    wall.now, steady.now = 1020.5, 25
    assert clock() == 1020.5
    wall.now = 5000
    assert clock() == 1020.5
    wall.now, steady.now = 5301, 326
    assert clock() == 5301


def test_silence_lowers_a_rate_and_pooled_keys_add_theirs():
    own = stream('per = "1m"\nlabels = ["k"]', "poisson")
    for _ in range(60):
        own.clock.now += 1
        own.observe_many("s", k=["a", "b", "b"])
    assert [row["mle"] for row in own.summary("s") + own.summary("s", by=[])] == pytest.approx([60, 120, 180])
    own.clock.now += 180
    assert (own.summary("s")[0]["n"], own.summary("s")[0]["mle"]) == pytest.approx((4, 15))


@pytest.mark.parametrize("setting", ['half_life = "20s"', 'window = "30s"'])
def test_a_steady_rate_is_right_under_forgetting(setting):
    own = stream(f'per = "1s"\n{setting}', "poisson")
    start, own.clock.now = own.clock.now, own.clock.now + 200
    own.observe_many("s", time=start + np.arange(0.05, 200, 0.1))
    assert own.summary("s")[0]["mle"] == pytest.approx(10, rel=1e-3)


def test_downtime_is_exposure_only_where_events_are_dated():
    uptime = Uptime()
    uptime.watch(0, 100)
    uptime.watch(1000, 1100)
    assert uptime.seconds(-math.inf, 1100) == 200
    uptime.cover(np.array([50.0, 400.0]), np.ones(2))
    uptime.cover(np.array([700.0, 1050.0]), np.ones(2))
    assert uptime.seconds([-math.inf, 500], [1100, 1010]).tolist() == [500, 210]
    assert uptime.seconds(0, 100, half_life_s=10) == pytest.approx(10 / math.log(2) * (1 - 2**-10))


def test_many_restarts_keep_the_total_and_bound_the_memory():
    uptime = Uptime()
    for run in range(1100):
        uptime.watch(10 * run, 10 * run + 3)
    assert (uptime.seconds(-math.inf, 1e6), len(uptime.save()["live"])) == (3300, 1000)


@pytest.mark.parametrize("setting", ["", 'window = "1h"'])
def test_idle_keys_expire_and_free_their_rows(setting):
    own = stream(f'labels = ["k"]\nexpire = "1m"\n{setting}')
    for turn in range(20):
        own.observe_many("s", True, k=[*(f"{turn}-{number}" for number in range(100)), "busy"])
        own.clock.now += 40
        own.flush()
    assert {row["labels"]["k"]: row["n"] for row in own.summary("s")} == {f"19-{n}": 1 for n in range(100)} | {
        "busy": 20
    }
    assert len(own.node.state.streams["s"].table) <= 152
    own.observe("s", True, k="18-0")
    assert own.summary("s", where={"k": "18-0"})[0]["n"] == 1


def test_one_event_at_the_end_of_a_downtime_does_not_make_it_silence():
    uptime = Uptime()
    uptime.watch(0, 100)
    uptime.cover(np.array([100.1]), np.ones(1))
    uptime.watch(1000, 1000)
    uptime.cover(np.array([999.9]), np.ones(1))
    assert uptime.seconds(-math.inf, 1000) == pytest.approx(100.1)


def test_an_event_after_its_key_was_due_to_expire_starts_it_afresh():
    own = stream('expire = "1m"')
    own.observe("s", True)
    own.clock.now += 100
    own.observe("s", True)
    assert own.summary("s")[0]["n"] == 1
