"""What an on-call engineer meets, and what a change alert at its defaults should say about it."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from tests.monitors.alerts.world import START, World
from tests.situations import quiet_month
from tests.situations.quiet_month import DAY, HOUR, MONDAY
from tests.support import wait_for

CHANGE = "change = true"
ERRORS = 'family = "bernoulli"'
TRAFFIC = 'family = "poisson"; per = "1s"'
BOTH = pytest.mark.parametrize("stream", [ERRORS, TRAFFIC], ids=["errors", "traffic"])
MINUTE = 60


def clock(hours, step_s=MINUTE):
    return np.arange(0, hours * HOUR, step_s)


def within(times, start, end):
    return (times >= start) & (times < end)


def by_day(times):
    return 1 + 0.6 * np.sin(2 * np.pi * (times / DAY - 0.33))


def errors(times, shares, trials=1000, seed=1):
    values = np.random.default_rng(seed).binomial(trials, shares)
    return World(ERRORS, CHANGE, MONDAY).replay(values, MONDAY + times, trials=trials)


def traffic(times, rates, seed=1):
    """Counts that are noisy by a tenth. A step without requests has no row."""
    rng = np.random.default_rng(seed)
    values = rng.poisson(rates * rng.gamma(100, 1 / 100, len(times)))
    return World(TRAFFIC, CHANGE, MONDAY).replay(values[values > 0], MONDAY + times[values > 0])


def story(notices):
    return [notice.get("cause", "firing") for notice in notices]


def moments(notices):
    return [notice["time"] - MONDAY for notice in notices]


def test_a_quiet_month_is_quiet_and_an_incident_at_any_age_is_found():
    """A quarter of the services of benchmarks/changes.py, so a quarter of its 100 and 20 notices."""
    hours = [2, 30, 130, 200, 290, 560]
    found = [quiet_month.measure(on_errors, hours, services=50, step_s=300) for on_errors in (False, True)]
    assert (sum(notices for notices, _ in found) <= [25, 5, 5, 5]).all()
    assert max(delay for _, delays in found for delay in delays.values()) <= 15


@pytest.mark.parametrize("on_errors", [False, True])
def test_an_incident_in_the_second_hour_is_found(on_errors):
    _, delays = quiet_month.measure(on_errors, [1], services=200, days=0.1)
    assert delays[1] <= 15


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_an_outage_fires_once_and_its_recovery_resolves_it(seed):
    times = clock(6)
    notices = errors(times, np.where(within(times, 2 * HOUR, 5 * HOUR), 0.3, 0.002), seed=seed)
    assert story(notices) == ["firing", "recovered"]
    assert moments(notices) == pytest.approx([2 * HOUR + 180, 5 * HOUR + 180], abs=180)


@pytest.mark.parametrize("left", [0, 0.25])
def test_traffic_that_comes_back_at_a_quieter_hour_has_recovered(left):
    times = clock(26, 300)
    notices = traffic(times, 3000 * by_day(times) * np.where(within(times, 14 * HOUR, 23 * HOUR), left, 1))
    assert story(notices) == ["firing", "recovered"]
    assert moments(notices) == pytest.approx([14.5 * HOUR, 23.5 * HOUR], abs=HOUR / 2)


@pytest.mark.parametrize("counts_successes", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_service_that_had_hardly_ever_failed_recovers_too(seed, counts_successes):
    times = clock(5)
    shares = np.where(within(times, HOUR, 2 * HOUR), 0.1, 0.0002)
    notices = errors(times, 1 - shares if counts_successes else shares, trials=100, seed=seed)
    assert story(notices) == ["firing", "recovered"]
    assert 2 * HOUR < moments(notices)[1] < 2.5 * HOUR


def test_an_outage_that_is_only_partly_mended_stays_firing():
    times = clock(9)
    shares = np.select([times < 2 * HOUR, times < 3 * HOUR, times < 8 * HOUR], [0.01, 0.6, 0.05], 0.01)
    notices = errors(times, shares)
    assert story(notices) == ["firing", "recovered"]
    assert moments(notices)[1] > 8 * HOUR


def test_an_outage_that_gets_far_worse_fires_again():
    times = clock(5)
    notices = errors(times, np.select([times < 2 * HOUR, times < 3 * HOUR, times < 4 * HOUR], [0.01, 0.04, 0.5], 0.01))
    assert story(notices) == ["firing", "firing", "recovered"]


def test_a_gradual_recovery_is_one_too():
    times = clock(10)
    notices = errors(times, np.exp(np.interp(times / HOUR, [1.99, 2, 3, 7], np.log([0.01, 0.2, 0.2, 0.01]))))
    assert story(notices) == ["firing", "recovered"]
    assert 6 * HOUR < moments(notices)[1] < 7.5 * HOUR


def test_errors_that_stay_tenfold_are_an_incident_for_a_week():
    times = clock(9 * 24, 900)
    notices = errors(times, np.where(times < DAY, 0.01, 0.1), trials=10**9)
    assert story(notices) == ["firing", "settled"]
    assert moments(notices)[1] == pytest.approx(8 * DAY, abs=2 * HOUR)
    assert notices[1]["text"].endswith("has not returned to 1%, and 10% is taken as the new normal.")


def test_a_dead_service_is_still_firing_days_later():
    world = World(TRAFFIC, CHANGE)
    world.run([100] * 60)
    world.wait(3 * 24, seconds=HOUR)
    assert story(world.notices) == ["firing"]


@pytest.mark.parametrize("hour", [2, 36])
def test_a_deploy_that_halves_traffic_is_found_and_is_the_new_normal_after_a_day(hour):
    times = clock(hour + 26, 120)
    notices = traffic(times, np.where(times < hour * HOUR, 2000, 1000))
    assert story(notices) == ["firing", "settled"]
    assert notices[0]["changed_at"] - MONDAY == pytest.approx(hour * HOUR, abs=5 * MINUTE)
    assert moments(notices) == pytest.approx(hour * HOUR + np.array([0, DAY]), abs=30 * MINUTE)


def test_a_slow_leak_is_found_before_it_has_doubled_and_is_never_called_fine():
    times = clock(20)
    notices = errors(times, 0.002 * 10 ** np.clip((times / HOUR - 4) / 12, 0, 1), trials=5000)
    assert story(notices) in (["firing"] * 2, ["firing"] * 3)
    assert 4 * HOUR < moments(notices)[0] < (4 + 12 * np.log10(2)) * HOUR


@pytest.mark.parametrize(("down_s", "every_s"), [(2 * MINUTE, 5 * MINUTE), (5 * MINUTE, 20 * MINUTE)])
def test_a_flapping_dependency_pages_twice_and_hides_no_later_outage(down_s, every_s):
    times = clock(6, 20)
    is_down = within(times, HOUR, 3 * HOUR) & (times % every_s < down_s) | within(times, 5 * HOUR, 5.5 * HOUR)
    notices = errors(times, np.where(is_down, 0.2, 0.005))
    assert story(notices) == ["firing", "recovered"] * 3
    assert 3 * HOUR - every_s < moments(notices)[3] < 3.5 * HOUR
    assert moments(notices)[4] == pytest.approx(5 * HOUR, abs=3 * MINUTE)


def test_a_night_with_three_requests_of_which_one_fails_pages_nobody():
    times = np.append(clock(8), np.array([10, 13, 16]) * HOUR)
    times = np.append(times, 20 * HOUR + clock(2))
    trials = np.where(within(times, 8 * HOUR, 20 * HOUR), 1, 500)
    assert errors(times, np.where(times == 13 * HOUR, 1, 0.005), trials) == []


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_an_office_is_reported_on_its_first_day_only(seed):
    times = clock(5 * 24, 900)
    rates = np.where(within(times % DAY, 8 * HOUR, 18 * HOUR), 900, 3 / 56)  # three requests a night
    assert max(moments(traffic(times, rates, seed)), default=0) < 1.5 * DAY


def test_a_holiday_is_one_incident_and_a_weekend_is_none():
    times = clock(32 * 24, HOUR)
    day = times // DAY
    notices = traffic(times, 10_000 * by_day(times) * np.where((day % 7 >= 5) | (day == 30), 0.3, 1))
    later = [notice for notice in notices if notice["time"] > MONDAY + 8 * DAY]
    assert story(later) == ["firing", "recovered"]
    assert [moment // DAY for moment in moments(later)] == [30, 31]


def history(stream, hours, end, outages):
    """Rows a minute apart, as the arguments of `observe_many`. In an outage errors or traffic rise tenfold."""
    times = end - clock(hours)[::-1] - MINUTE
    is_out = np.any([within(end - times, last * HOUR, first * HOUR) for first, last in outages], axis=0)
    values = np.random.default_rng(1).poisson(np.where(is_out, 600, 60))
    return values, times, {"trials": 6000} if stream == ERRORS else {}


def feed(world, values, times, chunk, crash_after=None, **fields):
    for number, start in enumerate(range(0, len(times), chunk)):
        world.step(values[start : start + chunk], seconds=0.1, time=times[start : start + chunk], **fields)
        if number == crash_after:
            world.crash(down_s=MINUTE)


@BOTH
@pytest.mark.parametrize(("chunk", "crash_after"), [(1000, None), (1, None), (37, None), (37, 3)])
@pytest.mark.parametrize("age_s", [0, 2 * HOUR])
def test_history_pages_nobody_and_teaches_the_level(stream, chunk, crash_after, age_s):
    world = World(stream, CHANGE)
    world.wait(1)
    values, times, fields = history(stream, 5, START - age_s, [(3.5, 2.5), (1.5, 1)])
    feed(world, values, times, chunk, crash_after, **fields)
    assert world.notices == []
    if stream == TRAFFIC and age_s:  # The level of hours ago says little about a rate whose cycle is unknown.
        world.run([60] * 10, seconds=MINUTE)
    world.run([600] * 8, seconds=MINUTE, **fields)
    assert story(world.notices) == ["firing"]
    assert world.notices[0]["after"] / world.notices[0]["before"] == pytest.approx(10, rel=0.2)


@BOTH
@pytest.mark.parametrize("outage", [(1, 0), (3, 0)], ids=["ends in an outage", "had another level"])
def test_how_a_history_ended_years_ago_says_nothing_about_today(stream, outage):
    world = World(stream, CHANGE)
    world.wait(3, seconds=HOUR)
    values, times, fields = history(stream, 3, START - 700 * DAY, [outage])
    feed(world, values, times, 50, **fields)
    world.wait(3, seconds=HOUR)
    world.run([60] * 30, seconds=MINUTE, **fields)
    assert world.notices == []


@BOTH
def test_an_outage_that_began_in_the_history_and_goes_on_is_reported(stream):
    world = World(stream, CHANGE)
    values, times, fields = history(stream, 3, START, [(1, 0)])
    feed(world, values, times, 50, **fields)
    assert [notice["changed_at"] for notice in world.notices] == pytest.approx([START - HOUR], abs=2 * MINUTE)


@BOTH
def test_a_backfill_beside_live_events_pages_nobody(stream):
    world = World(stream, CHANGE)
    values, times, fields = history(stream, 3, START - DAY, [(2.5, 0)])
    world.run([60] * 30, seconds=MINUTE, **fields)
    for start in range(0, len(times), 10):
        feed(world, values[start : start + 10], times[start : start + 10], 10, **fields)
        world.step(60, seconds=MINUTE, **fields)
    assert world.notices == []


def test_a_history_in_no_order_pages_nobody():
    world = World(TRAFFIC, CHANGE)
    times = np.random.default_rng(1).uniform(START - 2 * HOUR, START, 7200)
    feed(world, np.ones(len(times)), times, 1000)
    world.run([10] * 60)
    assert world.notices == []


@BOTH
@pytest.mark.parametrize("late_s", [5 * MINUTE, 40 * MINUTE])
def test_a_service_whose_events_run_late_is_watched_beside_a_punctual_one(stream, late_s):
    world = World(f'{stream}; labels = ["service"]', CHANGE)
    fields = {"trials": 1000} if stream == ERRORS else {}
    for value in [20] * 60 + [200] * 10 + [20] * 10:
        world.step([20, value], service=["punctual", "late"], time=[world.now, world.now - late_s], **fields)
    assert story(world.notices) == ["firing", "recovered"]
    assert world.notices[0]["changed_at"] == START + 600 - late_s


def test_a_feed_that_stalls_and_then_stays_behind_recovers():
    world = World(TRAFFIC, CHANGE)
    world.run([100] * 60)
    world.wait(30)
    for _ in range(60):
        world.step(100, time=world.now - 300)
    assert story(world.notices) == ["firing", "recovered"]


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.notices = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_daemon_that_loads_history_across_a_kill_pages_only_about_the_present(start, webhook, tmp_path):
    daemon = start(f"""
        [streams.errors]
        family = "bernoulli"
        [alerts.changed]
        stream = "errors"
        change = true
        webhook = "http://127.0.0.1:{webhook.server_port}/"
    """)
    now = time.time()
    values, times, _ = history(ERRORS, 8, now - 4 * MINUTE, [(6, 3), (2, 1)])
    rows = [f"{at:.0f},{value},6000\n" for at, value in zip(times, values, strict=True)]
    for name, part in {"first.csv": rows[:200], "second.csv": rows[200:]}.items():  # The first ends in an outage.
        (tmp_path / name).write_text("time,value,trials\n" + "".join(part))
        assert daemon.command("load", tmp_path / name, "--stream", "errors").returncode == 0
        assert daemon.ask("alerts") == []
        daemon.kill()
        daemon.start()
    with daemon.client() as client:
        client.observe_many("errors", [600] * 12, trials=6000, time=now - 4 * MINUTE + 10 * np.arange(12))
    wait_for(lambda: webhook.notices)
    assert story(webhook.notices) == ["firing"]
    assert webhook.notices[0]["changed_at"] == pytest.approx(now - 4 * MINUTE, abs=15)
