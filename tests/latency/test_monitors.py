"""Alerts on a quantile, and experiments on the share of slow values."""

import numpy as np
import pytest
from pytest import approx

from tests.monitors.alerts.world import MEMORIES, World
from tests.support import engine
from updater.config import ConfigError, parse_config

HISTOGRAM = 'family = "histogram"'
SLOW = 'quantile = 0.99; above = 300; window = "5m"'
TEST = '[experiments.e]\nstream = "s"\narm = "arm"\ncontrol = "A"\n'


def usual(random, size=200):
    """Its p99 is 213, and 0.3% of it is over 300."""
    return random.lognormal(3.5, 0.8, size)


@pytest.mark.parametrize("memory", MEMORIES)
def test_a_slow_tail_fires_once_although_the_median_stays_and_then_recovers(memory):
    random = np.random.default_rng(0)
    world = World(HISTOGRAM, f"quantile = 0.99; above = 300; {memory}")
    world.run(usual(random) for _ in range(30))
    assert world.states == []
    world.run(np.where(random.random(200) < 0.08, 2000, usual(random)) for _ in range(10))
    assert world.states == ["firing"]
    world.crash()
    world.run((usual(random, 1000) for _ in range(20)), seconds=30)
    assert world.states == ["firing", "resolved"]
    assert "a is resolved: s has its p99 back: " in world.notices[1]["text"]


def test_the_count_is_exact_where_a_bin_could_not_tell():
    world = World(HISTOGRAM, SLOW)
    world.step(np.full(900, 300.0))
    assert world.states == []
    world.step(np.full(100, 300.001))
    (notice,) = world.notices
    assert [notice[name] for name in ("quantile", "above", "share", "n", "total")] == [0.99, 300, 0.1, 1000, 100]
    assert notice["text"] == "a is firing: s has its p99 above 300: 10% of 1,000 recent values are over 300."


def test_one_slow_request_among_few_pages_nobody_but_three_in_a_row_do():
    world = World(HISTOGRAM, SLOW)
    world.run([9000, 20, 30, 25, 40])
    assert world.states == []
    world.run([9000] * 3)
    assert world.states == ["firing"]


def test_below():
    world = World(HISTOGRAM, 'quantile = 0.5; below = 5; window = "1m"')
    world.run([np.full(50, 5)] * 10)
    assert world.states == []
    world.run([np.zeros(50)] * 10)
    assert world.states == ["firing"]
    assert "has its p50 below 5: " in world.notices[0]["text"]


def test_a_reload_keeps_the_counts_only_for_the_same_threshold():
    world = World(HISTOGRAM, SLOW.replace("0.99", "0.5"))
    world.step(np.repeat([100, 400], [900, 100]))
    world.reload(HISTOGRAM, SLOW)
    world.wait(1)
    assert len(world.engine.alerts()) == 1
    world.reload(HISTOGRAM, SLOW.replace("300", "500"))
    world.step(np.repeat([100, 400], [900, 100]))
    assert world.engine.alerts() == []


def test_absent():
    world = World(HISTOGRAM, 'absent = "1m"')
    world.run([0, 5])
    world.wait(8)
    assert world.states == ["firing"]


def test_an_experiment_on_the_share_is_that_on_the_indicator():
    random = np.random.default_rng(0)
    arm = np.tile(["A", "B"], 10_000)
    values = np.round(usual(random, len(arm)) * np.where(arm == "B", 1.4, 1), -1)
    ours = engine(f'[streams.s]\n{HISTOGRAM}\nlabels = ["arm"]\n{TEST}goal = "lower"\nabove = 300')
    plain = engine(
        f'[streams.s]\nfamily = "bernoulli"\nprior = "jeffreys"\nlabels = ["arm"]\n{TEST}goal = "lower"',
    )
    ours.observe_many("s", values, arm=arm)
    plain.observe_many("s", values > 300, arm=arm)
    assert ours.experiment("e") == plain.experiment("e")
    assert ours.experiment("e")[0]["winner"] == "A"
    with pytest.raises(ConfigError, match="gathered under another above"):
        ours.reload(parse_config(f'[streams.s]\n{HISTOGRAM}\nlabels = ["arm"]\n{TEST}goal = "lower"\nabove = 200'))


def test_without_above_an_experiment_compares_means():
    made = engine(f'[streams.s]\n{HISTOGRAM}\nlabels = ["arm"]\n{TEST}goal = "lower"')
    values = usual(np.random.default_rng(0), 4000) * np.tile([1, 0.7], 2000)
    made.observe_many("s", values, arm=["A", "B"] * 2000)
    (result,) = made.experiment("e")
    assert result["winner"] == "B"
    assert [arm["mean"] for arm in result["arms"].values()] == approx([values[::2].mean(), values[1::2].mean()])


@pytest.mark.parametrize(("measure", "mean"), [("", 3 / 7), ("any", 2 / 4), ("sum", 3 / 4), ("count", 3 / 4)])
def test_a_metric_counts_each_users_slow_values(measure, mean):
    made = engine(
        f'[streams.s]\nfamily = "poisson"\nlabels = ["arm"]\n[streams.ms]\n{HISTOGRAM}\n{TEST}unit = "user"\n'
        f'[experiments.e.metrics.slow]\nstream = "ms"\ngoal = "lower"\nabove = 0.3\n'
        + (f'measure = "{measure}"' if measure else "")
    )
    for arm in "AB":
        made.observe_many("s", [1] * 4, arm=arm, user=[f"{arm}{user}" for user in range(4)])
        for user, values in enumerate([[0.4, 0.4, 0.1], [0.31], [0.3, 0.3, 0.3]]):
            made.observe_many("ms", values, user=f"{arm}{user}")
    assert made.experiment("e")[0]["arms"]["B"]["mean"] == approx(mean)


@pytest.mark.parametrize(
    ("family", "more", "fault"),
    [
        ("normal", "quantiles = [0.5]", 'quantiles needs family = "histogram"'),
        ("histogram", "quantiles = [99]", "quantiles: expected float < 1"),
        ("histogram", "quantiles = []", "quantiles: expected array of length >= 1"),
        ("histogram", 'prior = "jeffreys"', "takes no prior"),
        ("histogram", "cumulative = true", "cumulative needs"),
        ("histogram", '[alerts.a]; stream = "s"; above = 300; window = "5m"', "quantile is missing"),
        ("histogram", f'[alerts.a]; stream = "s"; {SLOW}; below = 1', "not both"),
        ("histogram", '[alerts.a]; stream = "s"; quantile = 0.5; below = 0; window = "5m"', "no value is below 0"),
        ("histogram", '[alerts.a]; stream = "s"; quantile = 0.5; absent = "5m"', "quantile needs"),
        ("histogram", '[alerts.a]; stream = "s"; change = true', "change needs"),
        ("normal", f'[alerts.a]; stream = "s"; {SLOW}', "quantile needs a histogram stream"),
        ("normal", f'{TEST}goal = "lower"; above = 3', "above needs a histogram stream"),
    ],
)
def test_mistakes_are_named(family, more, fault):
    with pytest.raises(ConfigError, match=fault):
        parse_config(f'[streams.s]\nfamily = "{family}"\nlabels = ["arm"]\n' + more.replace("; ", "\n"))
