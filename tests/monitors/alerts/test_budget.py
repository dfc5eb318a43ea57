"""Error budgets. tests/situations/test_kinds.py compares them with the same rule in Prometheus."""

import numpy as np
import pytest

from tests.monitors.alerts.world import START, World

STREAM = 'family = "bernoulli"'
BUDGET = "objective = 0.999"


def minutes(world, count, failures, trials=10_000, **fields):
    world.run([failures] * count, trials=trials, seconds=60, **fields)


def test_a_fast_burn_fires_once_it_has_spent_two_percent_and_recovers_with_its_short_window():
    world = World(STREAM, BUDGET)
    minutes(world, 360, 0)
    minutes(world, 10, 1000)  # A burn rate of 100 spends 2% of 30 days' budget in 8.6 minutes.
    minutes(world, 10, 0)
    firing, resolved = world.notices
    assert (firing["burn"], firing["objective"], firing["above"]) == ("fast", 0.999, 0.0144)
    assert firing["time"] - START == pytest.approx(60 * (360 + 8.64), abs=60)
    assert firing["burn_rate"] == pytest.approx(15, rel=0.05)
    assert firing["text"] == (
        "a is firing: s is burning its error budget 14.9 times too fast: "
        "1.49% failed in the last 1h, against an objective of 99.9%."
    )
    assert (resolved["cause"], resolved["time"] - START) == ("recovered", pytest.approx(60 * 375, abs=60))


def test_a_burn_under_six_never_pages():
    world = World(STREAM, BUDGET)
    minutes(world, 400, 55)
    assert world.notices == []


@pytest.mark.parametrize(("failures", "trials", "states"), [(1, 10, []), (1, 2, []), (5, 10, ["firing"])])
def test_one_failure_among_a_few_pages_nobody(failures, trials, states):
    world = World(STREAM, BUDGET)
    minutes(world, 1, failures, trials)
    assert world.states == states


def test_on_thin_traffic_a_lull_is_no_recovery_but_a_long_run_of_successes_is():
    world = World(STREAM, BUDGET)
    minutes(world, 300, 0, trials=1)
    minutes(world, 10, 1, trials=1)
    minutes(world, 40, 0, trials=1)
    assert world.states == ["firing"]
    minutes(world, 200, 0, trials=1)
    assert [notice.get("cause") for notice in world.notices] == [None, "recovered"]


def test_a_source_that_runs_late_still_has_a_short_window():
    world = World(STREAM, BUDGET)
    for failures in [0] * 360 + [10_000] * 2:
        minutes(world, 1, failures, time=world.now - 600)
    assert [notice["burn"] for notice in world.notices] == ["fast"]


def test_a_source_that_stops_in_a_burn_expires():
    world = World(STREAM, BUDGET)
    minutes(world, 2, 5000)
    world.wait(5, seconds=3600)
    assert world.states == ["firing"]
    world.wait(3, seconds=3600)
    assert [notice.get("cause") for notice in world.notices] == [None, "expired"]


def test_a_loaded_burn_that_is_over_pages_nobody():
    world = World(STREAM, BUDGET)
    world.step([5000] * 60, trials=10_000, time=START - 3 * 3600 + 60 * np.arange(60))
    world.wait(10, seconds=60)
    minutes(world, 5, 0)
    assert world.notices == []


def test_a_shorter_period_has_shorter_windows():
    world = World(STREAM, f'{BUDGET}; period = "3d"')
    minutes(world, 40, 0)
    minutes(world, 1, 1000)
    assert "in the last 6m" in world.notices[0]["text"]


def test_a_new_objective_keeps_the_windows():
    world = World(STREAM, "objective = 0.99")
    minutes(world, 10, 200)
    assert world.notices == []
    world.reload(STREAM, BUDGET)
    world.wait(1)
    assert [notice["burn_rate"] for notice in world.notices] == [pytest.approx(20)]


def test_crashes_change_nothing():
    steady, shaky = World(STREAM, BUDGET), World(STREAM, BUDGET)
    for turn, failures in enumerate([0] * 20 + [3000] * 3 + [0] * 40):
        minutes(steady, 1, failures)
        minutes(shaky, 1, failures)
        if turn % 5 == 0:
            shaky.checkpoint()
        shaky.crash()
    assert steady.states == ["firing", "resolved"]
    assert shaky.notices == steady.notices
