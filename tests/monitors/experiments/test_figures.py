"""Posterior figures agree with the verdict, and are the conjugate ones wherever those do."""

import csv

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from tests.monitors.experiments.support import HOUR, NOW, monitor, result, send, trial

ANY = 'split = "any"'
POISSON = 'family = "poisson"'
RAMP = [{"A": (9500, 95_000), "B": (450, 5000)}, {"A": (10_000, 50_000), "B": (9000, 50_000)}]
NO_LIFT = {"lower": None, "median": None, "upper": None}


def after(engine, periods):
    for hour, arms in enumerate(periods):
        send(engine, hours=hour - len(periods), **arms)
    return result(engine)


def send_periods(engine, events, sizes, size="trials"):
    """Both are shaped (periods, arms), or (records, periods, arms)."""
    *_, periods, arms = events.shape
    times = np.resize(NOW - HOUR * np.arange(periods, 0, -1).repeat(arms), events.size)
    names = np.resize(list("ABCD"[:arms]), events.size)
    in_order = times.argsort(kind="stable")
    sent = in_order[sizes.ravel()[in_order] > 0]
    columns = {size: sizes.ravel()[sent], "arm": names[sent], "time": times[sent]}
    engine.observe_many("s", events.ravel()[sent], test="t", **columns)


@pytest.mark.parametrize("prior", ["", "prior = { density = [[0, 1], [0.2, 2], [1, 0]] }"])
def test_after_a_ramp_the_lift_is_that_of_mantel_and_haenszel(prior):
    found = after(trial(ANY, f'family = "bernoulli"\n{prior}'), RAMP)
    control, variant = found["arms"].values()
    # The ratio is 0.9 in both periods. The variance of its logarithm is that of Greenland and Robins (1985).
    tables = [(*period["A"], *period["B"]) for period in RAMP]
    top = sum((n * m * (a + b) - a * b * (n + m)) / (n + m) ** 2 for a, n, b, m in tables)
    bottom = sum(a * m / (n + m) for a, n, b, m in tables) * sum(b * n / (n + m) for a, n, b, m in tables)
    expected = 0.9 * np.exp(stats.norm.ppf([0.025, 0.5, 0.975]) * np.sqrt(top / bottom)) - 1
    assert found["adjusted"] and list(variant["lift"].values()) == approx(expected, abs=5e-4)
    assert variant["expected_loss"] == approx(control["mean"] - variant["mean"], rel=1e-3)
    assert (variant["n"], variant["total"]) == (55_000, 9450)


def test_a_category_s_share_is_adjusted_like_a_rate():
    engine = trial(f'{ANY}\ncategory = "c"', 'family = "categorical"\ncategories = ["a", "b", "c"]')
    for hour, period in enumerate(RAMP):
        for arm, (events, trials) in period.items():
            counts = [trials - events - 7, 7, events]
            engine.observe_many("s", ["a", "b", "c"], count=counts, test="t", arm=arm, time=NOW - hour * HOUR)
    assert result(engine)["arms"]["B"]["lift"]["median"] == approx(-0.1, abs=5e-4)


def test_a_bandit_without_a_control_compares_within_periods_too():
    found = after(trial(ANY, control=None), RAMP)
    assert [arm["weight"] for arm in found["arms"].values()] == approx([0.9, 0.1])


def test_the_curves_that_are_drawn_are_those_of_the_figures():
    engine = trial(ANY)
    arms = after(engine, RAMP)["arms"]
    for name, posterior in monitor(engine).posteriors([], NOW).items():
        assert posterior.belief.mean()[0] == approx(arms[name]["mean"])


@pytest.mark.parametrize("goal", ["higher", "lower"])
@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
@pytest.mark.parametrize("periods", [40, 600])
def test_four_arms_whose_shares_follow_the_base_rate_are_ranked_by_their_true_rates(goal, family, periods):
    rng, engine = np.random.default_rng(periods), trial(f'{ANY}\nstratum = "1h"', f'family = "{family}"', goal=goal)
    swing = np.sin(np.arange(periods))[:, None]
    sizes = rng.poisson(4e6 / periods * (1 + 0.8 * swing * [0, -1, 1, 0]))
    sizes[: periods // 2, 3] = 0
    ratios = np.array([1, 1.08, 1.05, 0.95]) ** (1 if goal == "higher" else -1)
    rates = (0.1 + 0.03 * swing) * ratios
    if family == "bernoulli":
        send_periods(engine, rng.binomial(sizes, rates), sizes)
    else:
        exposures = np.tile(sizes / 50, (50, 1, 1))
        send_periods(engine, rng.poisson(exposures * rates), exposures, "exposure")
    found = result(engine)
    means = np.array([arm["mean"] for arm in found["arms"].values()])
    assert (found["winner"], found["arms"]["B"]["p_best"]) == ("B", approx(1, abs=1e-3))
    assert means / means[0] == approx(ratios, abs=0.012)
    for name, ratio in zip("BCD", ratios[1:], strict=True):
        arm = found["arms"][name]
        assert arm["lift"]["median"] == approx(ratio - 1, abs=0.01)
        assert arm["safe_lift"]["lower"] < arm["lift"]["lower"] < arm["lift"]["upper"] < arm["safe_lift"]["upper"]


@pytest.mark.parametrize(("periods", "visitors", "share"), [(1, 5000, 0.5), (100, 40, 0.5), (300, 4000, 0.05)])
def test_where_nothing_has_moved_the_figures_are_the_conjugate_ones(periods, visitors, share):
    rng, engine, at_once = np.random.default_rng(periods), trial(ANY), trial(ANY)
    trials = rng.multinomial(visitors, [1 - share, share], periods)
    successes = rng.binomial(trials, [0.1, 0.105])
    send_periods(engine, successes, trials)
    send_periods(at_once, successes.sum(axis=0, keepdims=True), trials.sum(axis=0, keepdims=True))
    found, expected = result(engine)["arms"]["B"], result(at_once)["arms"]["B"]
    assert found["mean"] == approx((successes[:, 1].sum() + 1) / (trials[:, 1].sum() + 2), rel=1e-12)
    for name in "p_best", "expected_loss", "weight", "p_beats_control", "lift":
        assert found[name] == expected[name]


def test_poisson_counts_keep_their_conjugate_figures():
    engine, counts = trial(stream=POISSON), np.random.default_rng(1).poisson(3, 2000)
    engine.observe_many("s", counts, test="t", arm=["A", "B"] * 1000)
    found = result(engine)
    assert (found["adjusted"], found["arms"]["A"]["mean"]) == (False, approx((counts[::2].sum() + 0.5) / 1000))


def test_cookie_cats_rounds_are_as_uncertain_as_welch_s_test_says(data):
    with (data / "cookie_cats.csv").open() as file:
        players = list(csv.DictReader(file))
    rounds, arms = np.array([int(it["sum_gamerounds"]) for it in players]), np.array([it["version"] for it in players])
    engine = trial(ANY, POISSON, control="gate_30")
    engine.observe_many("s", rounds, arm=arms, test="t")
    welch = stats.ttest_ind(rounds[arms == "gate_40"], rounds[arms == "gate_30"], equal_var=False)
    control, variant = result(engine)["arms"].values()
    assert variant["p_best"] == approx(welch.pvalue / 2, abs=0.005)
    assert variant["weight"] == approx(0.1 + 0.8 * welch.pvalue / 2, abs=0.005)
    width = (variant["lift"]["upper"] - variant["lift"]["lower"]) * control["mean"]
    assert width == approx(np.ptp(welch.confidence_interval()), rel=0.03)


def test_overdispersed_counts_with_per_keep_the_stream_s_unit():
    engine, rng = trial(stream=POISSON + '\nper = "1m"'), np.random.default_rng(0)
    counts = 60 * rng.poisson(10, (100, 2))
    engine.observe_many(
        "s", counts.ravel(), test="t", arm=["A", "B"] * 100, time=NOW - HOUR * np.arange(100, 0, -1).repeat(2)
    )
    found = result(engine)
    assert found["adjusted"] and found["arms"]["A"]["mean"] == approx(
        counts[:, 0].sum() / found["arms"]["A"]["n"], rel=0.001
    )
    assert found["arms"]["B"]["lift"]["upper"] - found["arms"]["B"]["lift"]["lower"] == approx(
        3.92 * 0.002**0.5, rel=0.2
    )


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
@pytest.mark.parametrize("empty", ["A", "B"])
def test_nothing_is_compared_with_an_arm_that_has_no_data(family, empty):
    engine = trial("split = { A = 1, B = 1 }", f'family = "{family}"')
    engine.observe_many("s", [1, 0, 0, 0], test="t", arm="B" if empty == "A" else "A")
    arms = result(engine)["arms"]
    assert [name for name, arm in arms.items() if arm["mean"] is None] == [empty]
    assert [(arm["p_best"], arm["expected_loss"]) for arm in arms.values()] == [(None, None)] * 2
    assert (arms["B"]["p_beats_control"], arms["B"]["lift"]) == (None, NO_LIFT)
    assert arms["B"]["safe_lift"] == {"lower": None, "upper": None}


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_the_arms_that_have_data_are_compared_and_a_bandit_still_tries_the_other(family):
    engine = trial(ANY, f'family = "{family}"')
    engine.observe_many("s", [1, 0, 1, 0], test="t", arm=["B", "B", "C", "C"])
    arms = result(engine)["arms"].values()
    assert [arm["p_best"] for arm in arms] == [None, approx(0.5), approx(0.5)]
    assert [arm["weight"] for arm in arms] == approx([1 / 3] * 3)


@pytest.mark.parametrize(("control", "chance"), [("A", None), (None, approx(1))])
def test_arms_that_never_met_are_compared_only_where_no_verdict_is_sought(control, chance):
    found = after(trial(ANY, control=control), [{"A": (100, 1000)}, {"B": (200, 1000)}])
    assert (found["arms"]["B"]["p_best"], found["arms"]["B"]["mean"]) == (chance, approx(201 / 1002))
