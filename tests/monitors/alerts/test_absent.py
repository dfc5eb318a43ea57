"""A group that had events has had none for some time."""

import numpy as np
import pytest

from tests.monitors.alerts.world import START, World

STREAM = 'family = "bernoulli"'
ABSENT = 'absent = "2m"'


def turns(world):
    return [(notice["time"] - START, notice.get("cause", "firing")) for notice in world.notices]


def test_it_fires_so_long_after_the_last_event_and_resolves_with_the_next():
    world = World(f'{STREAM}; labels = ["host"]', ABSENT)
    world.step([0, 0], host=["a", "b"])
    world.run([0] * 20, host="a")
    world.step(1, host="b")
    assert turns(world) == [(125, "firing"), (215, "recovered")]
    assert [notice["text"] for notice in world.notices] == [
        'a is firing: s (host="b") has had no events for 2m, since 2027-01-15 08:00:05 UTC.',
        'a is resolved: s (host="b") has events again.',
    ]


@pytest.mark.parametrize("family", ['"normal"', '"exponential"', '"categorical"; categories = ["1", "2"]'])
def test_any_family_can_be_absent(family):
    world = World(f"family = {family}", ABSENT)
    world.step(1)
    world.wait(13)
    assert [notice["text"][:32] for notice in world.notices] == ["a is firing: s has had no events"]


def test_a_counter_that_stands_still_has_no_events():
    world = World('family = "poisson"; per = "1s"; cumulative = true', ABSENT)
    world.run([0, 10, 20] + [20] * 13 + [21])
    assert [cause for _, cause in turns(world)] == ["firing", "recovered"]


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_our_own_downtime_is_no_absence(has_checkpoint):
    world = World(STREAM, ABSENT)
    world.run([0] * 3)
    if has_checkpoint:
        world.checkpoint()
    world.crash(down_s=86_400)
    world.wait(11)
    world.step(0)
    assert world.notices == []


def test_a_report_that_was_lost_in_a_restart_is_no_absence():
    world = World(STREAM, 'absent = "90s"')
    world.step(0, seconds=2)
    world.wait(5)
    world.crash(down_s=15)  # over the report of the first minute
    world.wait(5)
    world.step(0)
    assert world.notices == []


def test_daily_restarts_do_not_hide_a_daily_job_that_has_stopped():
    world = World(STREAM, 'absent = "25h"')
    world.step(0, seconds=0)
    for _ in range(3):
        world.wait(2, seconds=5 * 3600)
        world.crash(down_s=60)
    assert turns(world) == [(pytest.approx(25 * 3600 + 2 * 60 + 600), "firing")]


def test_crashes_neither_lose_nor_repeat_a_notice():
    world = World(STREAM, ABSENT)
    for value in [0] * 3 + [None] * 15 + [0] * 3:
        world.step(value)
        world.crash()
    assert turns(world) == [(145, "firing"), (185, "recovered")]


@pytest.mark.parametrize("late_s", [300, 3600, -60])
def test_a_source_that_is_always_late_or_early_is_absent_only_once_it_stops(late_s):
    world = World(STREAM, ABSENT)
    for _ in range(50):
        world.step(0, time=world.now - late_s)
    assert world.notices == []
    world.wait(13)
    assert world.states == ["firing"]


def test_loaded_history_neither_begins_a_watch_nor_ends_an_alarm():
    world = World(f'{STREAM}; labels = ["host"]', ABSENT)
    world.step(0, host="live")
    world.wait(13)
    world.step([0, 0], host=["live", "retired"], time=START - 86_400)
    world.wait(30)
    assert [(notice["labels"]["host"], notice["state"]) for notice in world.notices] == [("live", "firing")]


def test_a_source_that_died_while_we_were_down_is_found_after_its_backlog():
    world = World(STREAM, ABSENT)
    world.step(0)
    world.crash(down_s=4 * 3600)
    for minute in range(0, 60, 2):  # The backlog takes five minutes to read.
        world.step(0, time=START + 60 * minute + 60)
    assert world.notices == []
    world.wait(13)
    assert world.states == ["firing"]


@pytest.mark.parametrize("batches", [1, 7])
def test_a_replay_lists_each_gap(batches):
    times = START + np.array([0, 60, 120, 600, 660, 700, 2000, 2060])
    world = World(STREAM, ABSENT)
    world.replay(np.zeros(len(times)), times, batches)
    assert turns(world) == [(250, "firing"), (610, "recovered"), (830, "firing"), (2010, "recovered")]


def test_a_reload_applies_to_a_silence_that_has_begun():
    world = World(STREAM, 'absent = "1h"')
    world.step(0)
    world.wait(30)
    world.reload(STREAM, ABSENT)
    world.wait(1)
    assert world.states == ["firing"]


def test_a_key_that_expires_was_not_seen_to_recover():
    world = World(f'{STREAM}; expire = "5m"', ABSENT)
    world.step(0)
    world.wait(35)
    assert [cause for _, cause in turns(world)] == ["firing", "expired"]
