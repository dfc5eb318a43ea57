"""A source that is always late, as a replica or a slow queue is, pages as a punctual one does."""

import numpy as np
import pytest

from tests.monitors.alerts.world import START, World

ERRORS = 'family = "bernoulli"'
TRAFFIC = 'family = "poisson"; per = "1s"'


def feed(world, lag_s, values, **fields):
    for value in values:
        world.step(value, time=world.now + 5 - lag_s, **fields)


def outage(stream, alert, lag_s, good, bad, **fields):
    """The notices of 8 good minutes, 4 bad ones and 7 good ones, each with its seconds from the start."""
    world = World(stream, f'{alert}; for = "1m"')
    feed(world, lag_s, [good] * 48 + [bad] * 12, **fields)
    world.crash()
    feed(world, lag_s, [bad] * 12 + [good] * 42, **fields)
    return [(it["state"], it.get("cause"), it["time"] - START) for it in world.notices]


@pytest.mark.parametrize(("memory", "lag_s"), [('window = "5m"', 400), ('half_life = "1m"', 1200)])
@pytest.mark.parametrize(
    ("stream", "rule", "good", "bad", "fields"),
    [
        (ERRORS, "above = 0.05", 1, 50, {"trials": 100}),
        (TRAFFIC, "above = 20", 100, 1000, {}),
        (TRAFFIC, "below = 1", 100, None, {}),
    ],
)
def test_an_outage_is_told_as_soon_after_its_data_as_without_a_lag(stream, rule, good, bad, fields, memory, lag_s):
    punctual, late = (outage(stream, f"{rule}; {memory}", lag, good, bad, **fields) for lag in (0, lag_s))
    assert [it[:2] for it in punctual] == [("firing", None), ("resolved", "recovered")]
    assert late == [(state, cause, pytest.approx(time, abs=20)) for state, cause, time in punctual]


def test_a_budget_burns_in_a_source_that_is_hours_late():
    world = World(ERRORS, "objective = 0.999")
    feed(world, 3 * 3600, [0] * 60 + [100] * 12, trials=100)
    assert world.states == ["firing"]
    assert "runs 2h" in world.engine.explain("a")["groups"][0]["reason"]


@pytest.mark.parametrize("rule", ["above = 15", "below = 5"])
def test_falling_behind_and_catching_up_is_no_change_of_rate(rule):
    world = World(TRAFFIC, f'{rule}; window = "2m"; for = "1m"')
    time = START - 1200
    for steps in [1] * 60 + [1, 1, 0] * 30 + [4] * 49 + [1] * 30:
        world.step([100] * steps or None, time=time + 10 * np.arange(steps))
        time += 10 * steps
    assert world.notices == []
    assert "late" not in world.engine.explain("a")["groups"][0]["reason"]


def test_the_daemons_own_downtime_is_no_silence_of_a_late_source():
    world = World(TRAFFIC, 'below = 1; window = "1m"')
    feed(world, 3600, [100] * 60)
    world.crash(down_s=600)
    world.wait(2)
    feed(world, 3600, [100] * 30)
    assert world.notices == []


def test_a_long_load_of_an_old_outage_pages_nobody():
    world = World(ERRORS, 'above = 0.05; window = "5m"')
    for part in range(90):
        world.step([90] * 60, trials=100, time=START - 86_400 + 600 * part + 10 * np.arange(60))
    assert world.notices == []


@pytest.mark.parametrize("age_s", [1200, 7200])
def test_the_wait_between_hourly_loads_is_no_silence(age_s):
    world = World(TRAFFIC, 'below = 5; window = "5m"; for = "1m"')
    for _ in range(8):
        world.step([100] * 360, time=world.now - age_s - 3600 + 10 * np.arange(360))
        world.wait(10, seconds=359)
    assert world.notices == []


@pytest.mark.parametrize("paces", [[1], [1, 2], [4], [30]])
def test_a_queue_that_drains_after_a_long_downtime_is_no_silence(paces):
    world = World(TRAFFIC, 'below = 5; window = "5m"; for = "1m"')
    feed(world, 0, [100] * 60)
    time = world.now + 5
    world.crash(down_s=3600)
    for steps in np.resize(paces, 150):
        times = np.arange(time, min(time + 10 * steps, world.now + 10), 10)
        world.step([100] * len(times), time=times)
        time = times[-1] + 10
    assert world.notices == []
    world.wait(30)
    assert world.states == ["firing"]
