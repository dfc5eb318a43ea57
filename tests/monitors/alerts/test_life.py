"""Groups coming and going, crashes and clocks: what both kinds of alert share."""

import pickle

import numpy as np
import pytest

from tests.monitors.alerts.world import START, World
from updater.jobs import finish

STREAM = 'family = "bernoulli"; labels = ["service", "host"]'
HIGH = 'above = 0.05; half_life = "1m"'
BOTH = pytest.mark.parametrize("alert", [HIGH, "change = true"])
WEB = {"service": "web", "host": "a"}
OUTAGE = [1] * 40 + [60] * 40 + [1] * 40


def test_by_pools_keys_and_where_picks_them():
    world = World(STREAM, f'{HIGH}; by = ["service"]; where = {{ host = ["a", "b"] }}')
    service, host = ["web", "web", "web", "db", "db", "mail"], ["a", "b", "test", "a", "b", "test"]
    world.step([30, 10, 0, 20, 0, 100], trials=[100, 100, 9999, 100, 9999, 100], service=service, host=host, seconds=1)
    assert [(it["labels"], it["n"], it["total"]) for it in world.notices] == [({"service": "web"}, 200, 40)]


def test_by_nothing_watches_the_whole_stream():
    world = World(STREAM, f"{HIGH}; by = []")
    world.step([30, 0], trials=100, service=["web", "db"], host="a")
    assert [(notice["labels"], notice["estimate"]) for notice in world.notices] == [({}, 0.15)]


@pytest.mark.parametrize("by", ["", 'by = ["service"]'])
def test_a_group_goes_with_its_last_key_and_comes_back_empty(by):
    world = World(STREAM, f"{HIGH}; {by}")
    world.step([90, 90], trials=100, service="web", host=["a", "b"])
    world.engine.reset("s", where={"host": "a"})
    assert len(world.engine.alerts()) == 1
    world.engine.reset("s", where={"host": "b"})
    assert world.engine.alerts() == []
    assert "no longer watched" in world.notices[-1]["text"]
    assert world.notices[-1]["cause"] == "expired"
    world.step(1, trials=100, **WEB)
    assert world.engine.alerts() == []


@BOTH
@pytest.mark.parametrize("by", ["", 'by = ["host"]'])
def test_churn_leaves_memory_flat_and_a_lasting_key_whole(alert, by):
    world, sizes = World(f'{STREAM}; expire = "30s"', f"{alert}; {by}"), []
    for turn, value in enumerate(OUTAGE[:80]):
        hosts = [f"{turn}-{number}" for number in range(200)] + ["lasting"]
        world.step([0] * 200 + [value], trials=100, service="web", host=hosts)
        sizes.append(len(pickle.dumps(world.alert.save())))
    assert max(sizes[40:]) < 1.1 * max(sizes[:40])
    assert [notice["labels"]["host"] for notice in world.notices] == ["lasting"]


@BOTH
@pytest.mark.parametrize("checkpoints", [None, 7])
def test_crashes_neither_lose_nor_repeat_a_notice(alert, checkpoints):
    steady, shaky = (World(STREAM, f'{alert}; by = ["service"]; for = "20s"') for _ in range(2))
    steady.run(OUTAGE, trials=100, **WEB)
    for turn, value in enumerate(OUTAGE):
        shaky.step(value, trials=100, **WEB)
        if checkpoints and turn % checkpoints == 0:
            shaky.checkpoint()
        if turn % (2 if checkpoints else 21) == 0:
            shaky.crash()
    assert len(steady.notices) == 2
    assert shaky.states == steady.states
    assert [it["time"] for it in shaky.notices] == pytest.approx([it["time"] for it in steady.notices], abs=10)
    assert len(shaky.engine.alerts()) == len(steady.engine.alerts())


@BOTH
def test_a_checkpoint_in_the_middle_of_a_review_loses_nothing(alert):
    times, found = START + 10 * np.arange(len(OUTAGE)), []
    for turns in (0, 30, 100, 145):
        world = World(STREAM, alert, start=times[-1])
        world.load(OUTAGE, times, trials=100, **WEB)
        review = world.alert.review(world.now)
        for _ in range(turns):
            next(review)
        world.checkpoint()
        world.crash()
        finish(world.engine.node.review(world.alert, world.now))
        found.append(world.notices)
    assert len(found[0]) == 2
    assert found == [found[0]] * 4


def test_a_key_that_went_just_before_a_crash_is_resolved_once():
    world = World(STREAM, HIGH)
    world.step(90, trials=100, **WEB)
    world.engine.reset("s")
    for _ in range(3):
        world.crash()
        world.wait(1)
    assert world.states == ["firing", "resolved"]


@pytest.mark.parametrize("alert", [HIGH, "change = true", "spike = true", 'objective = 0.998; period = "1d"'])
def test_a_clock_that_was_a_year_ahead_leaves_no_deafness(alert):
    world = World(STREAM, alert)
    world.run([1] * 20, trials=100, **WEB)
    world.now += 3e7
    world.run([1] * 2, trials=100, **WEB)
    world.now -= 3e7
    world.run(OUTAGE, trials=100, **WEB)
    assert len(world.notices) == 2


@BOTH
def test_idle_keys_cost_a_review_nothing_and_busy_ones_are_sliced(alert):
    world = World(STREAM, alert)
    world.engine.observe_many("s", np.zeros(20_000), service="web", host=np.arange(20_000))
    assert len(list(world.alert.review(START + 60))) >= 20
    assert list(world.alert.review(START + 3600)) == []


def test_events_pile_up_no_further_than_their_steps_while_nobody_reviews():
    world = World(STREAM, HIGH)
    for _ in range(60):
        world.engine.observe_many("s", np.zeros(5000), service="web", host=np.arange(5000))
    assert sum(len(rows["key"]) for rows in world.alert.inbox.save()) <= 110_000


def test_a_storm_is_told_in_parts_and_in_full():
    world = World(STREAM, HIGH)
    world.load(90, np.full(12_000, START), trials=100, service="web", host=np.arange(12_000))
    assert [len(world.engine.alerts()) for _ in range(3)] == [10_000, 12_000, 12_000]


def test_a_key_that_goes_and_returns_between_reviews_ends_up_firing():
    world = World(STREAM, HIGH)
    world.step(90, trials=100, **WEB)
    world.engine.reset("s", where=WEB)
    world.load(90, [START + 20], trials=100, **WEB)
    world.wait(1, seconds=30)
    assert [notice["state"] for notice in sorted(world.notices, key=lambda it: it["time"])] == world.states
    assert world.states == ["firing", "resolved", "firing"]
