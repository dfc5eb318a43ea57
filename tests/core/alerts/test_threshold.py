import mpmath
import numpy as np
import pytest

from tests.core.alerts.world import START, World

ERRORS = 'family = "bernoulli"'
HOSTS = 'family = "bernoulli"; labels = ["host"]'
HIGH = 'above = 0.05; half_life = "5m"'
RATE = 'family = "poisson"; per = "1s"'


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
    assert "no longer shown by recent data" in world.notices[1]["text"]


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
def test_clumped_data_under_the_threshold_is_quiet_and_a_real_rise_is_not(family):
    rng, keys, steps = np.random.default_rng(3), 40, 700
    level = np.where(np.arange(steps) < 600, 0.9, 2)[:, None] * np.ones(keys)
    luck = rng.gamma(4, 1 / 4, (steps, keys))  # common to all of a step: a variance of about 50 times the mean
    fields, threshold, records = {}, 200, 1
    if family == "poisson":
        values = rng.poisson(200 * level * luck)
    elif family == "bernoulli":
        values, fields, threshold = rng.binomial(10_000, 0.02 * level * luck), {"trials": 10_000}, 0.02
    elif family == "normal":
        values, records = rng.normal(200 * level * luck, 10, (10, steps, keys)), 10
    else:
        values, records = rng.exponential(luck / level / 200, (20, steps, keys)), 20
    world = World(f'family = "{family}"; labels = ["host"]', f'above = {threshold}; half_life = "5m"; for = "1m"')
    times = np.tile(START + 10 * np.arange(steps).repeat(keys), records)
    notices = world.replay(values.ravel(), times, host=np.tile(np.arange(keys), steps * records), **fields)
    assert sum(notice["time"] <= START + 6000 and notice["state"] == "firing" for notice in notices) <= 4
    assert len(world.engine.alerts()) == keys


def test_one_count_says_little_of_its_scatter():
    world = World('family = "poisson"; labels = ["host"]', 'above = 100; half_life = "5m"')
    world.step([150, 2000], host=["burst", "flood"])
    assert [notice["labels"] for notice in world.notices] == [{"host": "flood"}]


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


@pytest.mark.parametrize("forgetting", ['half_life = "1m"', 'window = "2m"'])
def test_silence_fires_and_downtime_does_not(forgetting):
    world = World(f"{RATE}; {forgetting}", "below = 5")
    world.wait(50)
    world.run([100] * 40)
    world.crash(down_s=3600)
    world.run([100] * 10)
    assert world.notices == []
    world.wait(15)
    assert world.states == ["firing"]
    assert "is below 5 per 1s" in world.notices[0]["text"]
    world.crash(down_s=3600)
    world.wait(10)
    world.run([100] * 20)
    assert world.states == ["firing", "resolved"]


def test_the_first_events_of_a_rate_are_no_spike_and_no_lull():
    world = World(RATE, 'below = 5; above = 20; half_life = "5m"')
    world.now += 9.8
    world.step([1] * 10, seconds=0.2)
    world.run([[1] * 10] * 30, seconds=1)
    assert world.notices == []


def test_a_new_alert_on_an_old_stream_counts_time_from_its_own_start():
    world = World(RATE, "change = true")
    world.run([100] * 100)
    world.reload(RATE, 'above = 8; half_life = "1h"')
    world.run([100] * 6)
    assert world.states == ["firing"]


def test_old_events_loaded_into_a_running_daemon_page_nobody():
    world = World(ERRORS, HIGH)
    world.wait(1)
    world.step([90] * 100, trials=100, time=START - 86_400 + 10 * np.arange(100))
    assert world.notices == []


def test_a_reload_keeps_the_data_and_looks_again():
    world = World(ERRORS, HIGH)
    world.run([30] * 10, trials=1000)
    world.reload(ERRORS, 'above = 0.02; half_life = "10m"')
    world.wait(1)
    world.reload(ERRORS, HIGH)
    world.wait(1)
    assert world.states == ["firing", "resolved"]


def test_a_reload_between_a_window_and_a_half_life():
    stream = f'{ERRORS}; window = "1m"'
    world = World(stream, "above = 0.05")
    world.run([0] * 10, trials=1000)
    world.reload(stream, HIGH)
    world.step(90, trials=100)
    assert [notice["n"] for notice in world.notices] == [pytest.approx(100, rel=0.02)]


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
