import json

import pytest

from tests.support import engine


def counters(settings="", family="poisson"):
    return engine(f'[streams.s]\nfamily = "{family}"\ncumulative = true\n{settings}')


@pytest.mark.parametrize("at_once", [True, False])
def test_a_drop_is_a_reset(at_once):
    own = counters()
    for reading in (100, 150, 20, 30):
        own.observe("s", reading)
        at_once or own.flush()
    assert (own.summary("s")[0]["total"], own.status()["streams"]["s"]["notes"]["resets"]) == (80, 1)


def test_a_stale_reading_is_not_a_reset():
    own = counters()
    for age, reading in ((30, 100), (10, 150), (20, 120), (0, 160)):
        own.observe("s", reading, time=own.clock.now - age)
        own.flush()
    assert (own.summary("s")[0]["total"], own.status()["streams"]["s"]["notes"]) == (60, {"resets": 0, "stale": 1})


def test_successes_may_run_ahead_of_trials_for_a_step():
    own, seen = counters(family="bernoulli"), []
    for successes, trials in ((10, 10), (15, 13), (16, 13), (16, 20)):
        own.observe("s", successes, trials=trials)
        own.flush()
        seen += [(row["total"], row["n"]) for row in own.summary("s")]
    assert seen == [(0, 0), (3, 3), (3, 3), (6, 10)]


def test_each_category_is_a_counter_even_within_other():
    own = counters('categories = ["ok", "rest"]\nother = "rest"', "categorical")
    own.observe_many("s", ["ok", "a", "b"] * 2, count=[50, 900, 7, 60, 903, 8])
    assert own.summary("s")[0]["total"] == {"ok": 10, "rest": 4}


def test_a_reading_after_an_outage_is_no_spike():
    own = counters('per = "1s"\nhalf_life = "5m"')
    own.observe("s", 0)
    own.clock.now += 3600
    own.observe("s", 36_000)
    assert own.summary("s")[0]["mle"] == pytest.approx(10, rel=0.01)


def test_two_counters_under_one_key_give_a_message(data):
    own = counters('time_format = "ms"')
    readings = [json.loads(line) for line in (data / "nginx_plus_counters.jsonl").read_text().splitlines()]
    own.observe_many("s", [it["ssl"]["handshakes"] for it in readings], time=[it["timestamp"] for it in readings])
    status = own.status()["streams"]["s"]
    assert status["rejected"] == {"mixed_counters": sum(it["ssl"]["handshakes"] < 50_000 for it in readings[1:])}
    assert "two counters" in status["examples"]["mixed_counters"]
    assert own.summary("s")[0]["total"] == 72_799 - 23_384


def test_readings_without_times_keep_their_order_whenever_they_are_dated():
    own = counters()
    for reading, late in ((5000, 0), (5001, 1), (5002, -2), (5003, 0.5)):
        own.clock.now += late
        own.observe("s", reading)
    assert own.summary("s")[0]["total"] == 3


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize(
    "readings",
    [
        [(5, 5000), (7, 5020), (6, 5010), (8, 5030)],  # the source's clock is a little ahead
        [(7205, 5000), (7207, 5020), (7206, 5010), (7208, 5030)],  # or in another zone
        [(-3, 5000), (80_000, 5010), (-1, 5020), (0, 5030)],  # or wrong for one reading
    ],
)
def test_a_clock_that_is_ahead_makes_no_reset(readings, at_once):
    own = counters()
    for ahead, reading in readings:
        own.observe("s", reading, time=own.clock.now + ahead)
        at_once or own.flush()
    assert own.summary("s")[0]["total"] == 30


def test_the_counters_within_other_are_bounded():
    own = counters('categories = ["ok", "rest"]\nother = "rest"\nmax_keys = 1', "categorical")
    own.observe_many("s", range(10_100), count=1)
    assert own.status()["streams"]["s"]["rejected"] == {"max_keys": 98}


def test_a_short_downtime_is_no_spike_either():
    own = counters('per = "1s"\nhalf_life = "5s"')
    for second in [*range(30), 50]:
        own.clock.now = 1_700_000_000.0 + second
        own._started = own.clock.now if second == 50 else own._started  # as after a restart
        own.observe("s", 100 * second)
        own.flush()
    assert own.summary("s")[0]["mle"] == pytest.approx(100, rel=0.03)


def test_a_counter_that_restarts_again_and_again_is_one_counter():
    own = counters()
    own.observe_many("s", [0, 1500, 3000, 0, 1500, 3000, 0, 1500])
    assert own.summary("s")[0]["total"] == 7500
