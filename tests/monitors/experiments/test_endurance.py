"""Long runs, sparse traffic and failure."""

import numpy as np
import pytest

from tests.monitors.experiments.support import config
from tests.support import engine
from updater.monitors.experiments import Experiment
from updater_client import RequestError

CONFIG = config('split = "any"\neach = ["test"]')


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_a_control_may_run_alone_for_any_time(family):
    own = engine(CONFIG.replace("bernoulli", family))
    start = own.clock.now - 60 * 600
    own.observe_many("s", 1, test=0, arm="A", time=np.repeat(start + 60 * np.arange(600), 40))
    own.observe_many("s", [1] * 40, test=0, arm="B", time=start + 60 * 599)
    (result,) = own.experiment("e")
    assert (result["verdict"], [arm["n"] for arm in result["arms"].values()]) == ("collecting", [24_000, 40])


def test_a_split_and_a_base_rate_that_swing_together_fake_no_winner_at_five_users_an_hour():
    own, random, runs = engine(CONFIG), np.random.default_rng(0), 100
    for half_day in range(60):
        share, rate = [(0.1, 0.1), (0.9, 0.3)][half_day % 2]
        tests = np.repeat(np.arange(runs), random.poisson(60, runs))
        own.clock.now = 43_200 * (40_000 + half_day + 1)
        arms = np.where(random.random(len(tests)) < share, "B", "A")
        times = own.clock.now - 43_200 * random.random(len(tests))
        own.observe_many("s", random.random(len(tests)) < rate, test=tests, arm=arms, time=times)
        own.flush()
    assert sum(result["verdict"] == "winner" for result in own.experiment("e")) <= 5


def test_arms_that_take_turns_are_said_never_to_overlap():
    own = engine(CONFIG)
    times = own.clock.now - 3600 * np.arange(10)
    own.observe_many("s", 100, trials=1000, test=0, arm=["A", "B"] * 5, time=times)
    assert "never overlap" in own.experiment("e")[0]["reason"]


def test_a_broken_split_is_mentioned_beside_a_kept_verdict():
    own = engine(CONFIG.replace('split = "any"', ""))
    own.observe_many("s", [1000, 1200], trials=10_000, test=0, arm=["A", "B"])
    own.flush()
    own.observe("s", 50, trials=500, test=0, arm="qa")
    (result,) = own.experiment("e")
    assert (result["verdict"], "the split looks wrong" in result["reason"]) == ("winner", True)
    own.clock.now += 301
    assert "qa has 2.439% (33.33% intended)" in own.experiment("e")[0]["reason"]


def test_an_experiment_that_fails_stops_nothing_else_and_a_reset_mends_it(monkeypatch):
    own = engine(CONFIG)
    with monkeypatch.context() as patch:
        patch.setattr(Experiment, "apply", lambda *_: 1 / 0)
        own.observe("s", 1, test=0, arm="A")
        assert (own.summary("s")[0]["n"], list(own.status()["failed"])) == (1, ["experiment e"])
    with pytest.raises(RequestError, match="reset it"):
        own.experiment("e")
    own.reset("e")
    own.observe("s", 1, test=0, arm="A")
    assert own.experiment("e")[0]["arms"]["A"]["n"] == 1
