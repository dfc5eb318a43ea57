"""Thresholds on a rate by the clock: which silences fire, and which must not."""

from itertools import permutations

import numpy as np
import pytest

from tests.monitors.alerts.world import MEMORIES, START, World

RATE = 'family = "poisson"; per = "1s"'
COUNTER = f"{RATE}; cumulative = true"
HOSTS = f'{RATE}; labels = ["host"]'
STOPPED = 'below = 0.1; for = "1m"'
ANY_MEMORY = pytest.mark.parametrize("memory", MEMORIES)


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


@pytest.mark.parametrize("memory", [*MEMORIES, 'half_life = "6h"'])
def test_a_dead_service_fires_within_three_minutes_at_any_traffic_and_noise(memory):
    rng = np.random.default_rng(1)
    rates, noises = (grid.ravel() for grid in np.meshgrid([1, 10, 100, 10_000], [0.01, 0.15, 1]))
    counts = rng.poisson(10 * rates * rng.gamma(noises**-2, noises**2, (120, 12)))
    step, host = np.nonzero(counts)
    world = World(HOSTS, f"{STOPPED}; {memory}")
    world.replay(counts[step, host], START + 10 * step, host=host)
    assert world.notices == []
    world.wait(18)
    assert world.states == ["firing"] * 12


@ANY_MEMORY
def test_earlier_silences_do_not_delay_the_next_page(memory):
    world = World(RATE, f"{STOPPED}; {memory}")
    for _ in range(4):
        world.run([3000] * 20, seconds=30)
        world.wait(6, seconds=30)
        assert world.states[-1] == "firing"
        world.wait(1, seconds=1200)
    assert world.states == ["firing", "resolved"] * 3 + ["firing"]


@ANY_MEMORY
def test_stray_requests_to_a_dead_service_are_no_recovery(memory):
    world = World(RATE, f"below = 0.1; {memory}")
    world.run([10_000] * 30)
    world.wait(12)
    world.run([1] * 15, seconds=100)
    assert world.states == ["firing"]
    world.run([10_000] * 2)
    assert [notice.get("cause") for notice in world.notices] == [None, "recovered"]


def test_a_strong_prior_does_not_hide_a_silence():
    world = World(f"{RATE}; prior = {{ shape = 1e6, rate = 1e4 }}", f'{STOPPED}; half_life = "1m"')
    world.run([1000] * 30)
    world.wait(8)
    assert world.states == ["firing"]


def report(world, kind, turn, rate):
    """Five minutes of traffic, told at their end."""
    if kind == "total":
        world.step(300 * rate, seconds=20)
    elif kind == "counter":
        world.count = getattr(world, "count", 0) + 300 * rate
        world.step(world.count, seconds=20)
    else:
        world.step([10 * rate] * 30, time=world.now + 10 - 10 * np.arange(30), seconds=20)
    if turn == 3:
        world.crash(down_s=40)
    world.wait(6 if turn == 3 else 7, seconds=40)


@ANY_MEMORY
@pytest.mark.parametrize("kind", ["total", "counter", "batch"])
def test_a_source_that_reports_every_five_minutes_is_not_low_until_it_is(kind, memory):
    world = World(COUNTER if kind == "counter" else RATE, f"below = 70; {memory}")
    for turn in range(7):
        report(world, kind, turn, 100)
    assert world.notices == []
    world.wait(15, seconds=40)  # The third report is about to be missed.
    assert world.states == ["firing"]


@pytest.mark.parametrize("memory", ['half_life = "15s"', 'window = "5m"'])
@pytest.mark.parametrize("kind", ["total", "counter", "batch"])
def test_a_source_that_reports_every_five_minutes_has_its_true_rate(kind, memory):
    world = World(COUNTER if kind == "counter" else RATE, f"below = 70; {memory}")
    for turn, rate in enumerate([100, 100, 100, 100, 100, 50]):
        report(world, kind, turn, rate)
    assert [notice["estimate"] for notice in world.notices] == [pytest.approx(50, rel=0.15)]


@ANY_MEMORY
@pytest.mark.parametrize("phases", [(0, 10, 20), (0, 30, 50, 60), (0, 100, 200)])
def test_pooled_hosts_that_report_in_turn_are_not_stopped_in_between(phases, memory):
    times = (300 * np.arange(12)[:, None] + phases).ravel()
    world = World(HOSTS, f"{STOPPED}; by = []; {memory}")
    assert world.replay(np.full(len(times), 10_000), START + times, host=list(phases) * 12) == []


def test_a_service_that_keeps_falling_silent_is_paged_for_each_time():
    world = World(RATE, f'{STOPPED}; half_life = "1m"')
    for _ in range(6):
        world.run([1000] * 60)
        world.wait(18)
        assert world.states[-1] == "firing"


def test_a_replay_of_counters_finds_the_one_that_vanished_and_not_those_whose_reading_is_yet_to_come():
    readings = [(time, host) for host in range(5) for time in range(60 * host, 3600 if host else 1800, 300)]
    times, hosts = np.array(sorted(readings)).T
    world = World(f"{HOSTS}; cumulative = true", f'{STOPPED}; half_life = "1m"')
    assert [notice["labels"] for notice in world.replay(100 * times, START + times, host=hosts)] == [{"host": "0"}]


@ANY_MEMORY
def test_a_counter_that_stands_still_is_a_silence(memory):
    world = World(COUNTER, f"{STOPPED}; {memory}")
    world.run(1500 * np.arange(40), seconds=15)
    assert world.notices == []
    world.run([1500 * 39] * 8, seconds=15)
    assert world.states == ["firing"]


@pytest.mark.parametrize("memory", ['half_life = "15s"', 'half_life = "1h"', 'window = "5m"'])
def test_a_sparse_key_above_the_threshold_is_not_low(memory):
    """An event every 100 seconds, at random, is three times the threshold."""
    rng = np.random.default_rng(1)
    times = START + np.cumsum(rng.exponential(100, (20, 150)), axis=1)
    host, _ = np.nonzero(times < times[:, -1].min())
    times = times[times < times[:, -1].min()]
    assert World(HOSTS, f"below = 0.0033; {memory}").replay(np.ones(len(times)), times, host=host) == []


def test_a_burst_among_rare_events_fires_and_is_soon_over():
    world = World(RATE, 'above = 0.1; window = "5m"')
    world.run([1] * 5, seconds=500)
    world.step(100)
    world.wait(1)
    assert world.states == ["firing"]
    world.wait(36)
    assert world.states == ["firing", "resolved"]


@ANY_MEMORY
@pytest.mark.parametrize("down_s", [20, 86_400])
def test_a_restart_is_no_lull_and_leaves_no_deafness(memory, down_s):
    world = World(RATE, f"below = 70; {memory}")
    world.run([200] * 100, seconds=2)
    world.crash(down_s=down_s)
    world.run([200] * 40, seconds=2)
    assert world.notices == []
    world.wait(8)
    assert world.states == ["firing"]


@ANY_MEMORY
def test_history_of_a_service_that_is_gone_pages_nobody(memory):
    world = World(HOSTS, f"below = 70; above = 200; {memory}")
    world.wait(1, seconds=7200)
    for chunk in range(2):
        world.step([5000] * 50, time=START + 500 * chunk + 10 * np.arange(50), host="gone")
    world.wait(30, seconds=60)
    world.crash()
    world.wait(3)
    assert world.notices == []


@ANY_MEMORY
@pytest.mark.parametrize("is_history_first", [True, False])
def test_history_does_not_lower_the_rate_of_a_live_service(memory, is_history_first):
    world = World(RATE, f"below = 70; {memory}")
    world.wait(1, seconds=7200)
    if not is_history_first:
        world.run([200] * 10, seconds=2)
    world.engine.observe_many("s", [1000] * 50, time=START + 10 * np.arange(50))
    world.run([200] * 100, seconds=2)
    assert world.notices == []


@pytest.mark.parametrize(("before", "after"), list(permutations(MEMORIES, 2)))
def test_a_reload_to_another_memory_keeps_the_rate(before, after):
    world = World(RATE, f"below = 80; above = 125; {before}")
    world.run([200] * 70, seconds=2)
    world.reload(RATE, f"below = 80; above = 125; {after}")
    world.run([200] * 30, seconds=2)
    assert world.notices == []


def test_an_engine_that_is_seldom_asked_finds_a_dead_service():
    world = World(RATE, f'{STOPPED}; half_life = "1m"')
    for _ in range(60):
        world.engine.observe("s", 1000)
        world.now += 10
    world.now += 180
    assert len(world.engine.alerts()) == 1
