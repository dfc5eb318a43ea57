"""A histogram's figures against numpy's quantiles, SciPy's order statistics and the distributions' own."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

from tests.support import engine
from updater.inference import sketch

STREAM = '[streams.s]\nfamily = "histogram"\nlabels = ["key"]\n'
SHAPES = {
    "skewed": [(1.0, stats.lognorm(1.0, scale=40))],
    "heavy tail": [(1.0, stats.pareto(1.5, scale=0.002))],
    "cache hits and misses": [(0.8, stats.lognorm(0.3, scale=2)), (0.2, stats.lognorm(0.5, scale=300))],
    "p99 near the gap": [(0.988, stats.lognorm(0.4, scale=20)), (0.012, stats.lognorm(0.2, scale=5000))],
}


def draw(shape, size, random):
    weights, humps = zip(*SHAPES[shape], strict=True)
    return np.choose(random.choice(len(humps), size, p=weights), [it.rvs(size, random_state=random) for it in humps])


def true_quantile(shape, q):
    return optimize.brentq(lambda x: sum(weight * hump.cdf(x) for weight, hump in SHAPES[shape]) - q, 0, 1e9)


def quantiles_of(values, settings=""):
    made = engine(STREAM + settings)
    made.observe_many("s", values, key="a")
    return made.summary("s")[0]["quantiles"]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("size", "forgetting"),
    [
        (10, ""),
        (100, ""),
        (500, ""),
        (3000, ""),
        (300, 'half_life = "10m"'),
        (3000, 'half_life = "10m"'),
        (3000, 'window = "30m"'),
    ],
)
def test_the_interval_of_p99_covers_the_truth(shape, size, forgetting):
    keys = 400
    random = np.random.default_rng(size)
    made = engine(STREAM + forgetting)
    names = np.repeat(np.arange(keys), size // 2)
    for _ in range(2):
        made.clock.now += 1800
        times = made.clock.now - 1800 * random.random(len(names))
        made.observe_many("s", draw(shape, len(names), random), key=names, time=times)
    found = [row["quantiles"]["0.99"] for row in made.summary("s")]
    truth = true_quantile(shape, 0.99)
    assert len(found) == keys
    assert np.mean([it["lower"] <= truth <= (it["upper"] or np.inf) for it in found]) >= 0.93
    if size == 3000:  # An interval without an end would cover it too.
        assert all(it["upper"] for it in found)


@pytest.mark.parametrize("n", [1, 2, 5, 6, 35, 36, 100, 367, 368, 1000, 12_345, 300_000])
def test_the_interval_is_the_one_between_order_statistics(n):
    values = np.sort(np.random.default_rng(n).lognormal(3, 2, n))
    for q, found in quantiles_of(values).items():
        expected = stats.quantile_test(values, p=float(q)).confidence_interval(0.95)
        if np.isnan(expected.low):
            assert found["lower"] == 0
        else:
            assert expected.low / 1.041 <= found["lower"] <= expected.low
        if np.isnan(expected.high):
            assert found["upper"] is None
        else:
            assert expected.high <= found["upper"] <= expected.high * 1.041


@pytest.mark.parametrize("unit", [1, 1e3, 1e6, 1e9])
def test_within_two_percent_from_microseconds_to_hours(unit):
    values = unit * np.exp(np.random.default_rng(0).uniform(np.log(1e-6), np.log(36_000), 20_000))
    found = quantiles_of(values, "quantiles = [0.999, 0.001, 0.25, 0.5, 0.9]")
    assert list(found) == ["0.001", "0.25", "0.5", "0.9", "0.999"]
    for q, figures in found.items():
        assert figures["median"] == approx(np.quantile(values, float(q), method="inverted_cdf"), rel=0.02)


def test_every_value_is_within_two_percent_of_the_middle_of_its_bin():
    values = np.r_[np.geomspace(1.001 * sketch.SMALLEST, sketch.LARGEST, 200_001), sketch.UPPER_EDGES[1:1390]]
    assert np.abs(sketch.MIDDLES[sketch.bins_of(values)] / values - 1).max() < 0.02


def test_zeros_and_whole_milliseconds():
    found = quantiles_of(np.repeat(np.array([0, 1, 2], np.uint8), [600, 300, 100]))
    assert found["0.5"] == {"median": 0, "lower": 0, "upper": 0}
    assert [found[q]["median"] for q in ("0.9", "0.99")] == approx([1, 2], rel=0.02)


def test_the_other_figures_are_of_the_mean_which_is_never_negative():
    made = engine(STREAM)
    made.observe_many("s", [1, 2, 900], key="a")
    (row,) = made.summary("s")
    assert (row["n"], row["total"], row["mean"], row["lower"]) == approx((3, 903, 301, 0))


def test_bad_values_are_rejected_alone():
    made = engine(STREAM)
    for value in (5, -1, 1e16, "slow", True, float("nan"), 1e15):
        made.observe("s", value, key="a")
    assert made.status()["streams"]["s"]["rejected"] == {"negative": 1, "too_large": 1, "not_a_number": 3}
    assert [it["median"] for it in made.summary("s")[0]["quantiles"].values()] == approx([5, 1e15, 1e15], rel=0.02)
