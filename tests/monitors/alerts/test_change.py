import csv
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.monitors.alerts.world import START, World

CHANGE = "change = true"
COUNTS = 'family = "poisson"'
RATE = 'family = "poisson"; per = "1s"'
MIX = 'family = "categorical"; categories = ["200", "404", "500"]'


def every(seconds, count):
    return START + seconds * np.arange(count)


def fired(notices):
    return [notice for notice in notices if notice["state"] == "firing"]


@pytest.mark.parametrize("stream", [COUNTS, f'{COUNTS}; per = "365d"'])
def test_the_coal_disasters_changed_once(data, stream):
    with (data / "coal_disasters_by_year.csv").open() as file:
        rows = list(csv.DictReader(file))
    times = [datetime(int(row["year"]), 1, 1, tzinfo=UTC).timestamp() for row in rows]
    (notice,) = World(stream, CHANGE, times[0]).replay([int(row["disasters"]) for row in rows], times)
    assert abs(datetime.fromtimestamp(notice["changed_at"], UTC).year - 1891) <= 5
    assert (notice["before"], notice["after"]) == (pytest.approx(3.1, abs=0.2), pytest.approx(0.9, abs=0.2))


def test_it_says_when_and_from_what_to_what_and_when_it_has_returned():
    world = World('family = "bernoulli"', CHANGE)
    world.run([10] * 50 + [40] * 7, trials=1000)
    (notice,) = world.engine.alerts()
    assert (notice["changed_at"] - START, notice["before"], notice["after"]) == pytest.approx((500, 0.01, 0.04))
    assert notice["time"] == START + 550
    assert notice["text"] == "a is firing: s rose from 1% to 4% at about 2027-01-15 08:08:20 UTC."
    world.run([10] * 5, trials=1000)
    assert world.notices[1]["text"] == "a is resolved: s has returned to about 1%."
    assert world.engine.alerts() == []


@pytest.mark.parametrize(("alert", "category"), [(CHANGE, "500"), (f'{CHANGE}; category = "200"', "200")])
def test_a_mix_changes_once_and_names_the_category(alert, category):
    rng = np.random.default_rng(1)
    counts = np.vstack([rng.multinomial(500, p, 100) for p in ([0.9, 0.09, 0.01], [0.8, 0.09, 0.11])])
    values = ["200", "404", "500"] * 200
    (notice,) = World(MIX, alert).replay(values, every(10, 200).repeat(3), count=counts.ravel())
    assert (notice["category"], notice["changed_at"]) == (category, START + 1000)
    assert notice["after"] - notice["before"] == pytest.approx(0.1 if category == "500" else -0.1, abs=0.02)


def test_a_mix_that_returns_is_resolved_once():
    shares = [0.9, 0.09, 0.01], [0.8, 0.09, 0.11], [0.9, 0.09, 0.01]
    counts = np.vstack([np.random.default_rng(1).multinomial(500, p, 100) for p in shares])
    world = World(MIX, CHANGE)
    world.replay(["200", "404", "500"] * 300, every(10, 300).repeat(3), count=counts.ravel())
    assert [notice.get("cause") for notice in world.notices] == [None, "recovered"]


def test_a_category_added_by_a_reload_is_no_change():
    world = World(MIX, CHANGE)
    world.run([["200", "404"]] * 50, count=[900, 100])
    world.reload(MIX.replace('"404"', '"301", "404"'), CHANGE)
    world.run([["200", "301", "404"]] * 50, count=[900, 80, 20])
    assert world.notices == []
    world.run([["200", "301", "404"]] * 10, count=[800, 80, 120])
    assert [notice["category"] for notice in world.notices] == ["404"]


@pytest.mark.parametrize("stream", [COUNTS, RATE])
def test_batching_and_order_do_not_matter(stream):
    rng = np.random.default_rng(2)
    times = START + np.concatenate([rng.uniform(0, 3000, 3000), rng.uniform(1000, 2000, 3000)])
    hosts, stream = rng.integers(3, size=len(times)), f'{stream}; labels = ["host"]'
    values = rng.poisson(np.where(abs(times - START - 1500) < 500, 3, 1))
    order = np.argsort(times)

    def notices(rows, batches):
        found = World(stream, CHANGE).replay(values[rows], times[rows], batches, host=hosts[rows])
        return sorted(found, key=lambda notice: (notice["time"], notice["text"]))

    whole = notices(order, 1)
    assert (len(fired(whole)), len(whole)) == (3, 6)
    assert notices(order, 100) == notices(np.arange(len(times)), 1) == whole


def test_a_feed_that_lags_is_not_silent():
    world = World(RATE, CHANGE)
    for value in [100] * 60 + [300] * 10:
        world.step(value, time=world.now - 3600)
    assert [(notice["before"], notice["after"]) for notice in world.notices] == [pytest.approx((10, 30))]


def test_silence_is_a_change_which_the_return_resolves_but_downtime_is_none():
    world, rng = World(RATE, CHANGE), np.random.default_rng(3)
    world.run(rng.poisson(100, 50))
    world.crash(down_s=86_400)
    world.run(rng.poisson(100, 20))
    assert world.notices == []
    stopped = world.now
    world.wait(8)
    (notice,) = world.notices
    assert (notice["changed_at"], notice["after"]) == (stopped, 0)
    world.wait(100)
    world.run(rng.poisson(100, 10))
    assert world.states == ["firing", "resolved"]
    assert world.notices[1]["time"] == pytest.approx(stopped + 1080 + 30, abs=20)


def test_events_held_through_downtime_are_no_spike():
    world = World(RATE, CHANGE)
    world.run([100] * 50)
    world.crash(down_s=600)
    world.wait(1)
    world.step([100] * 62, time=START + 505 + 10 * np.arange(62))
    world.run([100] * 50)
    assert world.notices == []


def test_a_source_that_reports_every_five_minutes_is_not_silent_in_between():
    values = np.random.default_rng(4).poisson([3000] * 200 + [1500] * 20)
    (notice,) = World(RATE, CHANGE).replay(values, every(300, 220))
    assert notice["changed_at"] == pytest.approx(START + 200 * 300, abs=300)
    assert (notice["before"], notice["after"]) == (pytest.approx(10, rel=0.02), pytest.approx(5, rel=0.05))


def test_office_hours_are_learned_through_a_restart_and_an_outage_within_them_is_found():
    times = START // 86_400 * 86_400 + 900 * np.arange(96, 9 * 96)
    hour, outage = times / 3600 % 24, times[7 * 96 + 44]
    times = times[(hour >= 8) & (hour < 18) & ((times < outage) | (times >= outage + 3 * 3600))]
    values, world = np.random.default_rng(6).poisson(900, len(times)), World(RATE, CHANGE, times[0])
    world.load(values[:200], times[:200])
    world.engine.flush()
    world.checkpoint()
    world.crash()
    notices = world.replay(values[200:], times[200:])
    fall, back = [notice for notice in notices if notice["time"] > times[0] + 3 * 86_400]
    assert (fall["changed_at"] - outage, back["time"] - outage) == pytest.approx((0, 3.25 * 3600), abs=2 * 900)
    assert (fall["before"], fall["after"]) == pytest.approx((1, 0), abs=0.1)
    assert back["cause"] == "recovered"


def test_silent_weekends_are_learned_and_a_working_day_that_never_begins_is_found():
    first = START // 86_400 * 86_400
    days = np.arange(0, 39, 1 / 48)
    days = days[(days % 1 >= 9 / 24) & (days % 1 < 17 / 24) & (days % 7 < 5) & (days // 1 != 37)]
    values = np.random.default_rng(7).poisson(500, len(days))
    notices = World(RATE, CHANGE, first).replay(values, first + np.rint(days * 86_400))
    late = [((it["time"] - first) / 86_400, it["state"]) for it in notices if it["time"] > first + 8 * 86_400]
    assert [(int(day), state) for day, state in late] == [(37, "firing"), (38, "resolved")]
    assert late[0][0] % 1 < 14 / 24


def test_sparse_single_events_are_quiet_until_their_rate_changes():
    rng, keys = np.random.default_rng(5), 10
    gaps = rng.exponential(np.repeat([600, 150], [200, 200]), (keys, 400))
    times = (START + gaps.cumsum(axis=1) - gaps[:, :200].sum(axis=1, keepdims=True)).ravel()
    kept = times < START + 20_000
    world = World(f'{RATE}; labels = ["host"]', CHANGE, times.min())
    notices = fired(world.replay(np.ones(kept.sum()), times[kept], host=np.arange(keys).repeat(400)[kept]))
    assert len(notices) == keys
    assert all(notice["time"] > START and notice["after"] > notice["before"] for notice in notices)


@pytest.mark.parametrize(("length", "count"), [(10, 0), (40, 1)])
def test_for_leaves_out_a_change_that_does_not_last(length, count):
    values = [100] * 100 + [300] * length + [100] * 5
    notices = fired(World(COUNTS, f'{CHANGE}; for = "5m"').replay(values, every(10, len(values))))
    assert [(notice["changed_at"], notice["time"]) for notice in notices] == [(START + 1000, START + 1300)] * count


def test_steps_without_trials_and_huge_counts():
    world = World('family = "bernoulli"', CHANGE)
    trials = np.array([0, 2**53] * 60)
    (notice,) = world.replay(trials // np.repeat([4, 2], [100, 20]), every(10, 120), trials=trials)
    assert (notice["before"], notice["after"]) == pytest.approx((0.25, 0.5))
