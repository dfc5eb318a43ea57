from itertools import permutations

import mpmath
import numpy as np
import pytest

from tests.monitors.alerts.world import MEMORIES, START, World

ERRORS = 'family = "bernoulli"'
HOSTS = 'family = "bernoulli"; labels = ["host"]'
HIGH = 'above = 0.05; half_life = "5m"'


def test_an_outage_fires_once_and_resolves_once():
    world, rng = World(ERRORS, HIGH), np.random.default_rng(1)
    world.run(rng.binomial(200, 0.01, 100), trials=200)
    assert world.notices == []
    world.run(rng.binomial(200, 0.5, 30), trials=200)
    (firing,) = world.engine.alerts()
    assert 1000 < firing["time"] - START <= 1070
    assert firing["text"].startswith("a is firing: s is above 5%, at about ")
    world.run(rng.binomial(200, 0.01, 150), trials=200)
    assert world.states == ["firing", "resolved"]
    assert world.notices[1]["text"].startswith("a is resolved: s is back at about ")
    assert world.notices[1]["cause"] == "recovered"
    assert world.engine.alerts() == []


def test_it_fires_at_once_with_the_posterior_probability():
    world = World(ERRORS, HIGH)
    world.step(13, trials=100, seconds=1)
    (notice,) = world.notices
    assert notice["probability"] == pytest.approx(float(mpmath.betainc(14, 88, 0.05, 1, regularized=True)))
    assert (notice["time"], notice["estimate"], notice["above"]) == (START + 0.5, 0.13, 0.05)


@pytest.mark.parametrize(("probability", "states"), [(0.95, ["firing"]), (0.99, [])])
def test_probability_is_the_bar(probability, states):
    world = World(ERRORS, f"{HIGH}; probability = {probability}")
    world.step(9, trials=100, seconds=1)  # P(θ > 0.05) = 0.970
    assert world.states == states


def test_a_rate_that_sits_on_the_threshold_does_not_flap():
    world = World(ERRORS, HIGH)
    values = np.random.default_rng(2).binomial(1000, 0.05, 1500)
    assert len(world.replay(values, START + 10 * np.arange(1500), trials=1000)) <= 2


@pytest.mark.parametrize(("value", "trials"), [(0, 3), (1, 1), (1, 10)])
@pytest.mark.parametrize("prior", ['"uniform"', "{ alpha = 500, beta = 500 }"])
def test_the_prior_and_one_unlucky_event_do_not_fire(prior, value, trials):
    world = World(f"{ERRORS}; prior = {prior}", 'above = 0.01; half_life = "5m"')
    world.step(value, trials=trials)
    world.wait(20, seconds=600)
    assert world.notices == []


def test_an_idle_key_resolves_although_its_prior_is_past_the_threshold():
    world = World(ERRORS, HIGH)
    world.step(90, trials=100)
    world.wait(20, seconds=300)
    assert world.states == ["firing", "resolved"]
    assert world.notices[1]["cause"] == "expired"
    assert "was not seen to recover" in world.notices[1]["text"]


@pytest.mark.parametrize("is_back", [True, False])
def test_downtime_alone_does_not_end_an_alert(is_back):
    world = World(ERRORS, 'above = 0.05; window = "5m"')
    world.run([50] * 20, trials=100)
    world.crash(down_s=3600)
    world.wait(3)
    assert world.states == ["firing"]
    world.run([50 if is_back else None] * 20, seconds=60, trials=100)
    assert [notice.get("cause") for notice in world.notices] == ([None] if is_back else [None, "expired"])


def test_for_needs_the_condition_to_hold_without_a_break():
    world = World(ERRORS, 'above = 0.05; half_life = "20s"; for = "2m"')
    world.run([0] * 20 + [30] * 2 + [0] * 30, trials=100)
    assert world.notices == []
    world.run([30] * 20, trials=100)
    (notice,) = world.notices
    assert notice["time"] - notice["since"] == 120
    assert notice["since"] > START + 520


def test_for_ends_without_further_events():
    world = World(ERRORS, f'{HIGH}; for = "25s"')
    world.step(90, trials=100, seconds=1)
    world.wait(24, seconds=1)
    assert world.notices == []
    world.wait(1, seconds=1)
    assert world.states == ["firing"]


@pytest.mark.parametrize("family", ["poisson", "bernoulli", "normal", "exponential"])
def test_bursts_are_judged_by_what_they_add_up_to(family):
    """One step in twelve is a burst. The mean is 0.6 times the threshold for one host, and 1.6 times for the other."""
    rng = np.random.default_rng(3)
    steps = np.arange(400)
    is_burst = (steps >= 100) & (steps % 12 == 0)
    level = np.where(is_burst[:, None], [2.8, 14.8], 0.4)
    fields = {}
    records = 1
    if family == "poisson":
        values = rng.poisson(200 * level)
    elif family == "bernoulli":
        values = rng.binomial(10_000, 0.02 * level)
        fields = {"trials": 10_000}
    else:
        records = 200
        values = (
            rng.normal(200 * level, 10, (records, 400, 2))
            if family == "normal"
            else rng.exponential(level, (records, 400, 2))
        )
    threshold = {"bernoulli": "above = 0.02", "exponential": "below = 1"}.get(family, "above = 200")
    world = World(f'family = "{family}"; labels = ["host"]', f'{threshold}; half_life = "5m"; for = "1m"')
    times = np.tile(START + 10 * steps.repeat(2), records)
    notices = world.replay(values.ravel(), times, host=np.tile(["mild", "bad"], 400 * records), **fields)
    assert {notice["labels"]["host"] for notice in notices} == {"bad"}
    assert notices[0]["time"] - START < 1000 + 600
    assert len(world.engine.alerts()) == 1


def test_a_count_fires_when_chance_cannot_explain_it():
    world = World('family = "poisson"; labels = ["host"]', 'above = 100; half_life = "5m"')
    world.step([115, 150], host=["lucky", "flooded"])  # At a mean of 100, their chances are 8% and 2 in a million.
    assert [notice["labels"] for notice in world.notices] == [{"host": "flooded"}]


@pytest.mark.parametrize("memory", ['half_life = "5m"', 'window = "5m"'])
def test_a_gauge_that_is_stuck_past_the_threshold_fires(memory):
    world = World('family = "normal"', f"above = 90; {memory}")
    world.run([100] * 2)
    assert world.notices == []
    world.run([100] * 60)
    assert world.states == ["firing"]


def test_a_dip_shorter_than_for_is_no_recovery():
    world = World(ERRORS, 'above = 0.05; window = "1m"; for = "1m"')
    world.run(([30] * 10 + [0] * 8) * 3, trials=100)
    assert world.states == ["firing"]
    world.run([0] * 6, trials=100)
    assert [notice.get("cause") for notice in world.notices] == [None, "recovered"]


@pytest.mark.parametrize("memory", ['half_life = "15s"', 'window = "1m"'])
@pytest.mark.parametrize("hold", ["1m", "8m"])
def test_an_outage_that_is_reported_every_five_minutes_fires_once(memory, hold):
    world = World(ERRORS, f'above = 0.05; for = "{hold}"; {memory}')
    for errors in [0] * 3 + [5000] * 4 + [0] * 2:
        world.step(errors, trials=10_000)
        world.wait(29)
    assert [notice.get("cause") for notice in world.notices] == [None, "recovered"]


@pytest.mark.parametrize(
    "prior",
    [
        '"jeffreys"',
        "{ mixture = [{ weight = 9, alpha = 1, beta = 99 }, { weight = 1, alpha = 1, beta = 1 }] }",
        "{ density = [[0, 10], [0.1, 1], [1, 1]] }",
        '{ distribution = "beta", a = 1, b = 9 }',
        '{ points = [{ name = "well", weight = 9, value = 0.01 }, { name = "ill", weight = 1, value = 0.3 }] }',
    ],
)
def test_every_kind_of_prior(prior):
    world = World(f"{ERRORS}; prior = {prior}", 'above = 0.05; half_life = "30s"')
    world.run([1] * 10 + [30] * 10 + [1] * 25, trials=100)
    assert world.states == ["firing", "resolved"]


def test_a_category_and_both_sides():
    stream = 'family = "categorical"; categories = ["ok", "slow", "bad"]'
    world = World(stream, 'category = "slow"; below = 0.05; above = 0.3; half_life = "30s"')
    for slow in (10, 60, 10, 0):
        for _ in range(20):
            world.step(["ok", "slow"], count=[1000 - 10 * slow, 10 * slow])
    assert world.states == ["firing", "resolved", "firing"]
    assert ("above" in world.notices[0], "below" in world.notices[2]) == (True, True)
    assert world.notices[2]["text"].startswith('a is firing: the share of "slow" in s is below 5%')


@pytest.mark.parametrize(("forgetting", "soonest", "latest"), [("window", 110, 130), ("half_life", 750, 850)])
def test_without_a_half_life_the_stream_says_what_is_forgotten(forgetting, soonest, latest):
    world = World(f'{ERRORS}; {forgetting} = "100s"', "above = 0.05")
    world.step(90, trials=100)
    world.wait(120)
    assert world.states == ["firing", "resolved"]
    assert soonest <= world.notices[1]["time"] - START <= latest


def test_good_data_leaving_a_window_can_fire():
    world = World(f'{ERRORS}; window = "100s"', "above = 0.05")
    world.step(0, trials=100_000, seconds=50)
    world.step(90, trials=100)
    assert world.notices == []
    world.wait(9)
    assert world.states == ["firing"]


@pytest.mark.parametrize("age_s", [1800, 86_400])
@pytest.mark.parametrize("hold", ["0s", "1m"])
def test_history_loaded_into_a_running_daemon_pages_nobody(age_s, hold):
    world = World(ERRORS, f'{HIGH}; for = "{hold}"')
    world.wait(1)
    world.step([9000] * 100, trials=10_000, time=START - age_s - 10 * np.arange(100))
    world.wait(10)
    world.crash()
    world.wait(10)
    assert world.notices == []
    world.run([9000] * 8, trials=10_000)
    assert world.states == ["firing"]


def test_history_up_to_the_present_pages_only_for_what_is_wrong_now():
    world = World(HOSTS, HIGH)
    world.wait(1)
    age_s = 10 * np.arange(1000)
    world.step(np.where((age_s > 3000) & (age_s < 5000), 90, 0), trials=100, time=START - age_s, host="mended")
    world.step(np.where(age_s < 1000, 90, 0), trials=100, time=START - age_s, host="broken")
    world.crash()
    world.wait(1)
    assert [notice["labels"] for notice in world.notices] == [{"host": "broken"}]


@pytest.mark.parametrize("stream", ["", 'half_life = "1h"', 'window = "1h"'])
def test_an_alerts_own_window_comes_before_the_streams_memory(stream):
    world = World(f"{ERRORS}; {stream}", 'above = 0.05; window = "100s"')
    world.run([0] * 100 + [90], trials=100)
    assert [(notice["n"], notice["total"]) for notice in world.notices] == [(pytest.approx(1000, rel=0.06), 90)]
    world.run([0] * 11, trials=100)
    assert world.states == ["firing", "resolved"]


def test_a_reload_keeps_the_data_and_looks_again():
    world = World(ERRORS, HIGH)
    world.run([30] * 10, trials=1000)
    world.reload(ERRORS, 'above = 0.02; half_life = "10m"')
    world.wait(1)
    world.reload(ERRORS, HIGH)
    world.wait(1)
    assert world.states == ["firing", "resolved"]


@pytest.mark.parametrize(("before", "after"), list(permutations(MEMORIES, 2)))
def test_a_reload_to_another_memory_keeps_the_level(before, after):
    world = World(ERRORS, f"above = 0.05; {before}")
    world.run([30_000] * 12, trials=1_000_000)
    world.reload(ERRORS, f"above = 0.02; {after}")
    world.wait(1)
    assert [notice["estimate"] for notice in world.notices] == [pytest.approx(0.03)]
    world.crash()
    world.run([0] * 20, trials=1_000_000)
    assert world.states == ["firing", "resolved"]


def test_a_reload_that_adds_a_category():
    stream, alert = 'family = "categorical"; categories = ', f'category = "bad"; {HIGH}'
    world = World(stream + '["ok", "bad"]', alert)
    world.step(["ok", "bad"], count=[50, 50])
    world.reload(stream + '["bad", "new", "ok"]', alert)
    world.step(["new"], count=10)
    assert world.states == ["firing"]
    world.step(["new"], count=10_000)
    assert world.states == ["firing", "resolved"]


def test_a_label_cannot_pass_for_more_of_the_text():
    world = World(HOSTS, HIGH)
    world.step(90, trials=100, host='x")\nall is well' + "!" * 1000)
    text = world.notices[0]["text"]
    assert '(host="x\\")\\nall is well!' in text
    assert len(text) < 200
