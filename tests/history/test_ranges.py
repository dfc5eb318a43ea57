"""A question about a range equals a replay of just that range's events."""

import csv
from contextlib import closing

import numpy as np
import pytest
from scipy import stats

from tests.store.everything import stored_engine
from tests.support import engine
from updater.config import parse_config
from updater.jobs import finish
from updater.replay import Replay
from updater.state.history import archive, blocks, cells
from updater_client.errors import RequestError

DAY = 86_400
START = 1_699_920_000.0  # a midnight
COIN = '[streams.s]\nfamily = "bernoulli"\nlabels = ["route", "region"]\n'
FAMILIES = {
    "bernoulli": ("", lambda random, size: (random.random(size) < 0.2).astype(int)),
    "poisson": ("", lambda random, size: random.poisson(3, size)),
    "exponential": ("", lambda random, size: random.exponential(2, size).round(3) + 0.001),
    "normal": ("", lambda random, size: random.normal(1e6, 3, size).round(3)),
    "histogram": ("", lambda random, size: random.lognormal(3, 1, size).round(3)),
    "categorical": ('categories = ["a", "b", "c"]', lambda random, size: random.choice(["a", "b", "c"], size)),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a few thousand events are spread over many blocks and batches."""
    monkeypatch.setattr(blocks, "BLOCK", 64)
    for module in (cells, blocks, archive):
        monkeypatch.setattr(module, "BATCH", 512)


def flat(value):
    """The numbers of an answer, in order."""
    if isinstance(value, dict):
        return [number for name in sorted(value) for number in flat(value[name])]
    if isinstance(value, list):
        return [number for item in value for number in flat(item)]
    return [np.nan if value is None else value]


def assert_same(rows, expected):
    names = expected[0].keys() - {"updated", "labels"} if expected else ()
    assert [row["labels"] for row in rows] == [row["labels"] for row in expected]
    for row, other in zip(rows, expected, strict=True):
        np.testing.assert_allclose(flat([row[name] for name in names]), flat([other[name] for name in names]), 1e-6)


def replayed(tmp_path, config, events, since, until):
    with open(tmp_path / "range.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["value", "route", "region"])
        writer.writerows(event[1:] for event in events if since <= event[0] < until)
    return Replay(parse_config(config), [tmp_path / "range.csv"]).engine


@pytest.mark.parametrize(
    "seed, family, memory",
    [
        (0, "bernoulli", ""),
        (1, "bernoulli", 'half_life = "10m"\nexpire = "2h"'),
        (2, "poisson", 'window = "1h"'),
        (3, "exponential", ""),
        (4, "normal", 'half_life = "1h"'),
        (5, "histogram", 'half_life = "1h"'),
        (6, "categorical", ""),
    ],
)
def test_any_range_equals_a_replay_after_crashes_coarsening_and_late_events(tmp_path, seed, family, memory):
    random = np.random.default_rng(seed)
    settings, draw = FAMILIES[family]
    plain = f'[streams.s]\nfamily = "{family}"\nlabels = ["route", "region"]\n{settings}\n'
    own, store = stored_engine(tmp_path / "state", START, plain + memory)
    events = []
    for turn in range(24):
        own.clock.now += random.choice([40, 900, 4 * 3600, 2 * DAY]) + random.random()
        now = own.clock.now
        times = now - np.where(random.random(400) < 0.1, 3 * DAY, 1800) * random.random(400)
        columns = draw(random, 400), random.zipf(1.5, 400).clip(max=30), random.choice(["eu", "us"], 400)
        own.observe_many("s", columns[0], route=columns[1], region=columns[2], time=times)
        own.flush()
        events += zip(times, *columns, strict=True)
        if random.random() < 0.2:
            finish(store.checkpoint(own.node.state))
        if turn % 5 == 4:  # Nothing is written at a close, so this is a crash.
            store.close()
            own, store = stored_engine(tmp_path / "state", now, plain + memory)
    with closing(store):
        assert len({it.step_s for it in own.node.state.past.histories["statistics/s"].segments}) >= 3
        for where, by in [({}, None), ({}, []), ({"region": "eu"}, ["route"]), ({"route": 1, "region": "us"}, None)]:
            since, until = sorted(random.choice([event[0] for event in events], 2) + np.array([-1, 1]))
            rows = own.summary("s", by, where, since=since, until=until)
            covered = rows[0]["since"], rows[0]["until"]
            assert 0 <= since - covered[0] < 3600 and -1 <= covered[1] - until < 3600
            other = replayed(tmp_path, plain, events, *covered)
            assert_same(rows, other.summary("s", by, where))
            question = {"above": 0.3, "where": where, "category": "a" if settings else None}
            if family != "histogram":
                chance = own.probability("s", **question, since=since, until=until)
                assert chance == pytest.approx(other.probability("s", **question))
        series = own.series("s", "6h", by=["region"])
        assert sum(row["n"] for row in series) == len(events)
        step = series[len(series) // 2]
        rows = [row for row in series if row["time"] == step["time"]]
        assert_same(rows, replayed(tmp_path, plain, events, step["time"], step["until"]).summary("s", ["region"]))


def busy(config, days, each_day=4, routes=3, now=START):
    """Each key has one failure in ten trials at each turn."""
    own = engine(config, now)
    for _ in range(days * each_day):
        own.observe_many("s", 1, trials=10, route=np.arange(routes), region="eu")
        own.flush()
        own.clock.now += DAY / each_day
    return own


def test_a_two_minute_spike_shows_days_later():
    own = engine(COIN, START + 4 * 3600)
    minutes = np.arange(240)
    failures = np.where((minutes == 100) | (minutes == 101), 400, 10)
    own.observe_many("s", failures, trials=1000, route="/a", region="eu", time=START + 60 * minutes)
    for age, step, height in [(DAY, "1m", 0.4), (5 * DAY, "1m", 0.166)]:
        own.clock.now = START + age
        worst = max(own.series("s", step, since=START), key=lambda row: row["mle"])
        assert (worst["time"], worst["mle"]) == (START + 6000, pytest.approx(height))


def test_the_oldest_goes_first_and_answers_say_so():
    own = busy(COIN + 'history = "3d"', days=6)
    (row,) = own.summary("s", [], since="30d")
    assert (row["since"], row["n"]) == (START + 3 * DAY, 3 * 4 * 30)
    assert own.predict("s", since="30d")["since"] == own.status()["streams"]["s"]["history"]["since"] == row["since"]
    with pytest.raises(RequestError, match="reaches back only to 2023-11-17 00:00:00 UTC; give that as since"):
        own.probability("s", above=0.1, since="30d")
    assert own.probability("s", above=0.1, since=row["since"]) == pytest.approx(stats.beta(37, 325).sf(0.1))
    with pytest.raises(RequestError, match="reaches back only"):
        own.summary("s", until="5d")
    own.observe("s", True, route=1, region="eu", time=START)
    assert own.summary("s", [], since="30d")[0]["n"] == 360


def test_a_month_of_a_busy_stream_stays_within_its_bytes(tmp_path):
    random = np.random.default_rng(0)
    own, store = stored_engine(tmp_path, START, '[daemon]\nhistory_bytes = "200kB"\n' + COIN)
    with closing(store):
        for _ in range(60):
            own.clock.now += DAY / 2
            times = own.clock.now - 3600 * random.random(600)
            own.observe_many(
                "s", 1, trials=random.integers(1, 1000, 600), route=np.arange(600), region="eu", time=times
            )
            own.flush()
            assert store.database.one("SELECT total(length(data)) FROM blocks") <= 200_000
        history = own.status()["streams"]["s"]["history"]
        assert history["bytes"] > 150_000 and history["since"] > START + DAY
        (row,) = own.summary("s", [], since="30d")
        assert row["total"] == 600 * ((own.clock.now - row["since"] - 1) // (DAY / 2) + 1)


def test_categories_reloads_and_retirement_erase_nothing():
    config = '[streams.s]\nfamily = "categorical"\ncategories = {}\n'
    own = engine(config.format(["b", "d"]), START)
    for categories, value in [(["b", "d"], "d"), (["a", "b", "d"], "a"), (["a", "b", "c", "d"], "c")]:
        own.reload(parse_config(COIN.replace("streams.s", "streams.other")))
        own.reload(parse_config(config.format(categories)))
        own.observe_many("s", [value, "b"])
        own.flush()
        own.clock.now += 3 * 3600
    totals = [row["total"] for row in own.series("s", "1h")]
    assert [[name for name in total if total[name]] for total in totals] == [["b", "d"], ["a", "b"], ["b", "c"]]


def test_a_reset_takes_the_history_of_its_keys_with_it():
    own = busy(COIN, days=2)
    own.observe("s", True, route=1, region="eu")
    own.reset("s", {"route": 1})
    own.observe("s", True, route=1, region="eu")
    for _ in range(2):  # before and after the segments are written anew
        assert [row["n"] for row in own.summary("s", since="7d")] == [80, 1, 80]
        assert own.summary("s", [], since="7d")[0]["n"] == 161
        own.clock.now += 3600
    assert not any(it.erased for it in own.node.state.past.histories["statistics/s"].segments)
    own.reset("s")
    assert own.summary("s", since="7d") == []


def test_a_long_question_is_whole_while_the_segments_are_merged_under_it():
    own = busy(COIN, days=1, each_day=12, routes=500)
    own.flush()
    question = own.dispatcher.answer({"op": "summary", "stream": "s", "by": ["region"], "since": 0}, own.clock.now)
    next(question), next(question)
    own.clock.now += 20 * DAY
    own.flush()
    assert finish(question)["columns"]["n"] == [12 * 500 * 10]


def test_a_rate_has_the_range_for_its_exposure_and_a_silence_is_a_step():
    own = engine('[streams.s]\nfamily = "poisson"\nper = "1m"\nlabels = ["k"]\nprior = { shape = 2, rate = 1 }', START)
    for minute in (0, 1, 3):
        own.clock.now = START + 60 * minute + 30
        own.observe_many("s", 5, k=["a", "b"])
    own.clock.now = START + 240
    rows = own.series("s", "1m", START, own.clock.now, by=[])
    assert [(row["n"], row["total"]) for row in rows] == [(1, 10), (1, 10), (1, 0), (1, 10)]
    assert rows[2]["posterior"] == pytest.approx({"shape": 4, "rate": 2})
    assert own.probability("s", below=1, since=START + 120, until=START + 180) == pytest.approx(1 - 3 * np.exp(-2))


def test_users_count_at_their_exposure_and_counters_by_their_rise():
    own = engine('[streams.s]\nfamily = "bernoulli"\nunit = "user"\n[streams.c]\nfamily = "poisson"\ncumulative = true')
    start = own.clock.now
    for hour, (user, converted) in enumerate([("a", False), ("b", False), ("a", True)]):
        own.clock.now = start + 3600 * hour
        own.observe("s", converted, user=user)
        own.observe("c", 100 + 7 * hour**2)
    assert [(row["total"], row["n"]) for row in own.series("s", "1h")] == [(1, 1), (0, 1)]
    assert [row["total"] for row in own.series("c", "1h")] == [0, 7, 21]


@pytest.mark.parametrize("time", [41.2, "soon", START * 1000, START + 3600, [1]])
def test_a_time_that_only_the_history_reads_rejects_nothing(time):
    own = engine(COIN, START)
    own.observe("s", True, route="/", region="eu", time=time)
    own.flush()
    assert [(row["time"], row["n"]) for row in own.series("s", "5s")] == [(START, 1)]


def test_a_history_that_is_turned_on_later_covers_only_the_time_since():
    own = busy(COIN + "history = false", days=1)
    with pytest.raises(RequestError, match="keeps no history"):
        own.summary("s", since="1h")
    own.reload(parse_config(COIN))
    own.observe("s", True, route=1, region="eu")
    (row,) = own.summary("s", since="7d")
    assert (row["since"], row["n"]) == (START + DAY, 1)


@pytest.mark.parametrize(
    "arguments, words",
    [
        ({"since": "yesterday"}, "since must be Unix seconds, ISO 8601, or an age"),
        ({"since": START * 1000}, "since must be Unix seconds"),
        ({"until": True}, "until must be"),
        ({"since": "1h", "until": "2h"}, "since must be before until"),
        ({"since": START + 2 * DAY}, "in the future"),
        ({"step": "1s"}, "at least 5 seconds"),
        ({"step": "5s", "since": "20d"}, "at most 11,000 steps"),
        ({"by": ["rout"]}, "route"),
    ],
)
def test_mistakes_are_named(arguments, words):
    with pytest.raises(RequestError, match=words):
        busy(COIN, days=1).series("s", **{"step": "1h"} | arguments)
