import math
import random
from collections import Counter

import pytest

from tests.support import engine

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["arm"]\nunit = "user"\nconvert_within = "100s"\n'
EXPERIMENT = '[experiments.e]\nstream = "s"\narm = "arm"\ncontrol = "A"\ngoal = "higher"\n'


def totals(own):
    return {row["labels"]["arm"]: (row["total"], row["n"]) for row in own.summary("s")}


def one_at_a_time(events):
    """The rule in its plainest form, on events in time order."""
    enrolled, trials, successes = {}, Counter(), Counter()
    for time, name, arm, _ in events:
        if arm and time > enrolled.get(name, -math.inf) + 100:
            earlier_window = enrolled.get(name, -math.inf) + 100
            enrolled[name] = time
            trials[arm] += 1
            times = [at for at, who, _, converts in events if converts and who == name and at > earlier_window]
            successes[arm] += any(time - 60 <= at <= time + 100 for at in times)
    return {arm: (successes[arm], trials[arm]) for arm in trials}


@pytest.mark.parametrize("batch", [1, 13, 600])
def test_any_batching_counts_users_as_the_plain_rule_does(batch):
    chance, own, events = random.Random(batch), engine(CONFIG), []
    for step in range(600):
        converts = chance.random() < 0.3
        arm = None if converts and chance.random() < 0.7 else chance.choice("AB")
        events.append((own.clock.now - 600 + step, chance.randrange(60), arm, converts))
    for start in range(0, 600, batch):
        times, users, arms, values = zip(*events[start : start + batch], strict=True)
        own.observe_many("s", values, user=users, arm=arms, time=times)
    own.flush()
    assert totals(own) == one_at_a_time(events)


def test_an_exposure_needs_its_labels_and_every_event_its_user():
    own = engine(CONFIG)
    own.observe("s", False, user=1)
    own.observe("s", True, arm="A")
    assert own.status()["streams"]["s"]["rejected"] == {"missing_label": 1, "missing_unit": 1}


def test_users_in_two_arms_count_where_first_seen_and_are_reported():
    own = engine(CONFIG + EXPERIMENT)
    own.observe_many("s", [False, False, True, False], user=[7, "7", 7.0, 7], arm=["A", "B", "B", "C"])
    assert totals(own) == {"A": (1, 1)}
    assert own.experiment("e")[0]["users_in_two_arms"] == 1


def test_no_success_is_counted_without_its_trial():
    own = engine(CONFIG + EXPERIMENT)
    own.observe_many("s", False, user=[1, 2], arm=["A", "B"])
    own.reset("e")
    own.reset("s", where={"arm": "B"})
    own.observe("s", False, user=3, arm="A")
    own.observe_many("s", True, user=[1, 2])
    assert totals(own) == {"A": (1, 2)}
    assert {name: (arm["total"], arm["n"]) for name, arm in own.experiment("e")[0]["arms"].items()} == {"A": (0, 1)}


def test_the_memory_of_users_is_bounded():
    own = engine(CONFIG)
    for turn in range(100):
        own.clock.now += 10
        own.observe_many("s", False, user=range(50 * turn, 50 * turn + 50), arm="A")
    assert totals(own) == {"A": (0, 5000)}
    assert len(own.node.state.streams["s"].increments.users.table) <= 50 * 14


def test_history_counts_each_user_once_in_a_stream_that_is_live():
    own = engine(CONFIG)
    own.observe("s", False, user="live", arm="A")
    for _ in range(3):
        own.observe_many("s", False, user=range(50), arm="B", time=own.clock.now - 10_000)
    assert totals(own) == {"A": (0, 1), "B": (0, 50)}
