"""A test that is looked at once has the figures of an independent library."""

import numpy as np
import pandas
import pytest
import tea_tasting

from tests.support import engine
from updater.config import parse_config
from updater.replay import Replay

USERS = 40_000
SHOP = """
[streams.seen]
family = "bernoulli"
labels = ["variant"]
[streams.orders]
family = "normal"
[experiments.e]
stream = "seen"
unit = "user"
arm = "variant"
control = "A"
look = "once"
min_runtime = "0s"
[experiments.e.metrics.m]
stream = "orders"
goal = "higher"
"""
COOKIE_CATS = """
[streams.seen]
family = "poisson"
per = "1m"
labels = ["version"]
[streams.rounds]
family = "normal"
fields = { value = "sum_gamerounds" }
[streams.day1]
family = "bernoulli"
fields = { value = "retention_1" }
[streams.day7]
family = "bernoulli"
fields = { value = "retention_7" }
[experiments.gate]
stream = "seen"
unit = "userid"
arm = "version"
control = "gate_30"
primary = "day7"
look = "once"
[experiments.gate.metrics]
rounds = { stream = "rounds", goal = "higher" }
day1 = { stream = "day1", goal = "higher" }
day7 = { stream = "day7", goal = "higher" }
"""


def assert_same_lift(arm, theirs):
    """They work on the log of the ratio and we by Fieller's method, which agree to within a small part of the width."""
    ends = [theirs.rel_effect_size_ci_lower, theirs.rel_effect_size_ci_upper]
    tolerance = 0.01 * (ends[1] - ends[0])
    assert [arm["safe_lift"]["lower"], arm["safe_lift"]["upper"]] == pytest.approx(ends, abs=tolerance)
    assert arm["lift"]["median"] == pytest.approx(theirs.rel_effect_size, abs=tolerance)


@pytest.mark.parametrize(
    ("setting", "metric"),
    [
        ("", tea_tasting.Mean("revenue")),
        ('measure = "mean"', tea_tasting.RatioOfMeans("revenue", "orders")),
        ('covariate = "spent"', tea_tasting.Mean("revenue", "spent")),
    ],
    ids=["a mean", "a ratio", "a covariate"],
)
def test_a_shop(setting, metric):
    rng = np.random.default_rng(1)
    appetite = rng.gamma(1, 2, USERS)
    users = pandas.DataFrame({"variant": rng.choice(["A", "B"], USERS), "orders": rng.poisson(appetite)})
    users["spent"] = rng.gamma(5 * appetite, 4)
    buyer = np.arange(USERS).repeat(users["orders"])
    amount = rng.lognormal(3, 0.7, len(buyer)) * np.where(users["variant"] == "B", 1.06, 1)[buyer]
    users["revenue"] = np.bincount(buyer, amount, USERS)
    shop = engine(SHOP + setting)
    shop.observe_many("seen", [True] * USERS, user=np.arange(USERS), variant=users["variant"], spent=users["spent"])
    shop.observe_many("orders", amount, user=buyer)
    assert shop.experiment("e")[0]["verdict"] == "collecting"
    [result] = shop.stop("e")
    assert_same_lift(result["arms"]["B"], metric.analyze(users, "A", "B", "variant"))
    assert result["winner"] == "B"


def test_cookie_cats_from_one_row_for_each_player(data):
    [result] = Replay(parse_config(COOKIE_CATS), [data / "cookie_cats.csv"]).result()["experiments"]["gate"]
    players = pandas.read_csv(data / "cookie_cats.csv").astype({"retention_1": int, "retention_7": int})
    for name, column in {"rounds": "sum_gamerounds", "day1": "retention_1", "day7": "retention_7"}.items():
        theirs = tea_tasting.Mean(column).analyze(players, "gate_30", "gate_40", "version")
        assert_same_lift(result["metrics"][name]["arms"]["gate_40"], theirs)
    assert [(arm["total"], arm["n"]) for arm in result["arms"].values()] == [(8502, 44_700), (8279, 45_489)]
    assert result["arms"]["gate_30"]["p_best"] == pytest.approx(0.9992226613, abs=1e-5)
    assert result["metrics"]["day1"]["arms"]["gate_30"]["p_best"] == pytest.approx(0.9627939748, abs=1e-4)
    assert result["winner"] == "gate_30"
