"""One step beyond anything recent."""

import numpy as np
import pytest

from tests.monitors.alerts.world import START, World

COUNTS = 'family = "poisson"'
SPIKE = "spike = true"
HOUR = 3600
DAY = 86_400


def noise(steps, mean=100):
    return np.random.default_rng(1).poisson(mean, steps)


def hours_fired(values):
    notices = World(COUNTS, SPIKE).replay(values, START + HOUR * np.arange(len(values)))
    return [int(notice["time"] - START) // HOUR for notice in notices if notice["state"] == "firing"]


@pytest.mark.parametrize(
    ("stream", "fields"),
    [
        (COUNTS, {}),
        (f'{COUNTS}; per = "10s"', {}),
        ('family = "bernoulli"', {"trials": 10_000}),
        ('family = "normal"', {}),
    ],
)
def test_a_single_step_fires_and_five_calm_minutes_resolve(stream, fields):
    world = World(stream, SPIKE)
    world.run([*noise(40), 400, *noise(35)], **fields)
    firing, resolved = world.notices
    assert (firing["time"] - START, resolved["time"] - START, resolved["cause"]) == (410, 710, "recovered")
    assert firing["estimate"] == pytest.approx(4 * firing["usual"], rel=0.05)


def test_a_category_s_share_can_spike():
    world = World('family = "categorical"; categories = ["ok", "error"]', f'{SPIKE}; category = "error"')
    for errors in [1] * 40 + [50, 1]:
        world.step(["ok", "error"], count=[100 - errors, errors])
    assert [notice["text"] for notice in world.notices] == [
        'a is firing: the share of "error" in s spiked to 50%, beyond anything recent; its mean is 1%.'
    ]


def test_a_few_events_are_neither_a_spike_nor_a_record():
    world = World('family = "bernoulli"', SPIKE)
    world.run(noise(40, 1), trials=1000)
    world.step(1, trials=1)
    world.wait(1)
    assert world.notices == []
    world.run([50, 1], trials=1000)
    assert world.states == ["firing"]


def test_one_event_after_none_is_no_spike():
    assert hours_fired([0] * 100 + [1] + [0] * 100 + [30]) == [201]


def test_a_gauge_that_is_stuck_has_no_spikes():
    world = World('family = "normal"', SPIKE)
    for readings in [1] * 31 + list(range(2, 20)):
        world.step([0.1] * readings)
    assert world.notices == []


def test_a_nightly_job_is_usual_from_its_third_night():
    values = noise(10 * 24)
    values[48::24] = 2000
    assert hours_fired(values) == [48, 72]


def test_a_huge_spike_hides_a_smaller_one_for_days_but_not_for_weeks():
    values = noise(14 * 24)
    values[[100, 110, 100 + 7 * 24]] = 10_000, 500, 500
    assert hours_fired(values) == [100, 100 + 7 * 24]


def test_what_was_usual_over_three_weeks_ago_is_a_spike_again():
    values = noise(30 * 24)
    values[: 3 * 24 : 12] = 500
    values[[20 * 24, 29 * 24]] = 480, 700
    assert hours_fired(values) == [29 * 24]


def test_a_spike_that_lasts_is_one_notice_and_settles():
    values = [*noise(100), *noise(100, 1000)]
    notices = World(COUNTS, SPIKE).replay(values, START + HOUR * np.arange(200))
    assert [notice.get("cause") for notice in notices] == [None, "settled"]


@pytest.mark.parametrize(("stream", "cause"), [(COUNTS, "expired"), (f'{COUNTS}; per = "1s"', "recovered")])
def test_a_silence_ends_a_spike(stream, cause):
    world = World(stream, SPIKE)
    world.run([*noise(40), 400])
    world.wait(8, seconds=600)
    assert [notice.get("cause") for notice in world.notices] == [None, cause]


def test_history_teaches_and_pages_nobody():
    world = World(COUNTS, SPIKE)
    values = noise(100)
    values[[50, 99]] = 400, 1000
    world.step(values, time=START - DAY + 60 * np.arange(100))
    world.run([100, 100, 5000, 100])
    assert [notice["estimate"] for notice in world.notices] == [5000]


def test_a_restart_is_no_spike_in_a_counter():
    world = World(f'{COUNTS}; per = "1s"; cumulative = true', SPIKE)
    readings = noise(200).cumsum()
    world.run(readings[:50])
    world.crash(down_s=1000)
    world.run(readings[150:])
    assert world.notices == []


def test_crashes_change_nothing():
    steady, shaky = World(COUNTS, SPIKE), World(COUNTS, SPIKE)
    for turn, value in enumerate([*noise(35), 400, *noise(35)]):
        steady.step(value)
        shaky.step(value)
        if turn % 11 == 0:
            shaky.checkpoint()
        if turn > 30:
            shaky.crash()
    assert steady.states == ["firing", "resolved"]
    assert shaky.notices == steady.notices
