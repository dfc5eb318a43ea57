import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from updater import limits
from updater.inference.families import make_family
from updater.inference.priors import parse_prior
from updater.inference.questions import QuestionError, density, nodes, predict, probability, sample


def posterior(name, spec, row=None, categories=()):
    family = make_family(name, categories)
    return parse_prior(family, spec).posterior(np.array([row or [0] * family.width], float))


def shares(alpha):
    return posterior("categorical", {"alpha": alpha}, categories=[f"c{index}" for index in range(len(alpha))])


def expect(asked, function):
    found = nodes(asked)
    return np.dot(found["weights"], function(np.array(found["x"]).T))


JAILER = posterior("bernoulli", None, [15, 35])


@pytest.mark.parametrize("spec", [None, {"density": [[0, 1], [1, 1]]}])
@pytest.mark.parametrize("n", [1, 10, 20_000])
def test_beta_binomial(spec, n):
    found, exact = predict(posterior("bernoulli", spec, [15, 35]), n), stats.betabinom(n, 16, 21)
    pmf = exact.pmf(np.arange(n + 1))
    np.testing.assert_allclose(found["pmf"], pmf, rtol=1e-6)
    assert [found["lower"], found["upper"]] == np.searchsorted(pmf.cumsum(), [0.025, 0.975]).tolist()


@pytest.mark.parametrize("exposure", [0.01, 2.5, 1e6, 1e12])
def test_negative_binomial(exposure):
    found = predict(posterior("poisson", {"shape": 6, "rate": 7}), exposure)
    exact = stats.nbinom(6, 7 / (7 + exposure))
    assert found["mean"] == approx(exact.mean())
    assert (found["lower"], found["upper"]) == approx(exact.interval(0.95), rel=1e-9)
    if exposure < limits.PREDICTED_VALUES:
        assert found["pmf"] == approx(exact.pmf(np.arange(len(found["pmf"]))))
        assert sum(found["pmf"]) == approx(1, abs=1e-9)
    else:
        assert found["pmf"] is None


def test_bounds_without_a_pmf():
    n = 2 * limits.PREDICTED_VALUES
    for successes, trials in ((15, 35), (0, 1e6), (1e7, 1e8)):
        found = predict(posterior("bernoulli", None, [successes, trials]), n)
        cdf = stats.betabinom.pmf(np.arange(n + 1), n, successes + 1, trials - successes + 1).cumsum()
        assert [found["lower"], found["upper"], found["pmf"]] == [*np.searchsorted(cdf, [0.025, 0.975]), None]
    assert predict(JAILER, 10**15)["upper"] == approx(1e15 * stats.beta.ppf(0.975, 16, 21), rel=1e-8)


def test_dirichlet_multinomial():
    found = predict(shares([2, 3, 5]), 4)
    assert found["mean"] == approx({"c0": 0.8, "c1": 1.2, "c2": 2})
    assert found["pmf"]["c1"] == approx(stats.betabinom.pmf(range(5), 4, 3, 7))


def test_the_next_waits():
    found, exact = predict(posterior("exponential", None, [10, 5]), 3), stats.betaprime(3, 5, scale=10)
    assert list(found.values()) == approx([exact.mean(), *exact.interval(0.95), None])
    assert predict(posterior("exponential", None, [10, 1]), 1)["mean"] is None


def test_the_next_measurement():
    found = predict(posterior("normal", None, [10, 50, 0, 9 * 4]), 1)
    assert (found["lower"], found["upper"]) == approx(stats.t(9, 50, 2 * np.sqrt(1.1)).interval(0.95))


def test_probability_between_far_values_keeps_its_digits():
    exact = stats.beta(16, 21)
    assert probability(JAILER, 0.999, 0.99) == approx(exact.sf(0.99) - exact.sf(0.999), rel=1e-9, abs=0)
    assert probability(JAILER, 0.01, 0.001) == approx(exact.cdf(0.01) - exact.cdf(0.001), rel=1e-9, abs=0)
    assert (probability(JAILER, below=7), probability(JAILER, below=-7)) == (1, 0)


def test_probability_for_each_category():
    assert probability(shares([1, 1, 2]), above=0.5) == approx({"c0": 0.125, "c1": 0.125, "c2": 0.5})
    assert probability(shares([1, 1, 2]), below=0.5, category=0) == approx(0.875)


def test_a_point_is_neither_above_nor_below_itself():
    two = posterior("bernoulli", {"points": [{"value": 0.5, "weight": 3}, {"value": 0.8}]})
    assert (probability(two, below=0.5), probability(two, above=0.5)) == approx((0, 0.25))
    assert density(two) == {"x": [0.5, 0.8], "density": approx([0.75, 0.25])}


def test_expectations_of_steps_poles_and_long_tails():
    assert expect(JAILER, lambda x: x > 0.47) == approx(stats.beta.sf(0.47, 16, 21), abs=1e-3)
    jeffreys = posterior("bernoulli", "jeffreys")
    assert expect(jeffreys, np.log) == approx(-2 * np.log(2), rel=1e-7)
    assert expect(posterior("poisson", {"shape": 2, "rate": 3}), lambda x: 1 / x) == approx(3, rel=1e-7)
    assert expect(posterior("normal", None, [1e6, 1e9, 0, 1e6]), lambda x: (x - 1e9) ** 2) == approx(1e-6, rel=1e-4)


@pytest.mark.parametrize(("size", "error"), [(2, 1e-7), (3, 1e-7), (6, 1e-3), (20, 1e-2)])
def test_expected_entropy_of_all_the_shares(size, error):
    alpha = np.arange(1.0, size + 1)
    exact = special.digamma(alpha.sum() + 1) - alpha @ special.digamma(alpha + 1) / alpha.sum()
    assert expect(shares(alpha.tolist()), lambda x: special.entr(x).sum(axis=0)) == approx(exact, abs=error)


def test_sampling_a_density_with_no_bound():
    spiked = posterior("bernoulli", {"distribution": "dweibull", "c": 0.5, "loc": 0.5, "scale": 0.001})
    assert stats.kstest(sample(spiked, 5000, 1), stats.dweibull(0.5, 0.5, 0.001).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: probability(JAILER), "give below, above or both"),
        (lambda: probability(JAILER, 0.2, 0.6), "swap them"),
        (lambda: probability(JAILER, float("nan")), "must be a number"),
        (lambda: probability(JAILER, 0.5, category=0), "only a categorical"),
        (lambda: predict(JAILER, 2.5), "whole number"),
        (lambda: predict(JAILER, 0), "whole number"),
        (lambda: predict(posterior("poisson", None, [1, 1, 1, 1]), -1), "exposure"),
        (lambda: predict(posterior("poisson", None), 1), "improper"),
        (lambda: predict(shares([1] * 30), 10**9), "name one category"),
        (lambda: sample(JAILER, limits.SAMPLE_VALUES + 1), "2,000,000"),
        (lambda: sample(JAILER, 1, -1), "seed"),
        (lambda: density(shares([1, 1])), "name the category"),
        (lambda: nodes(shares([1] * 300)), "name one category"),
    ],
)
def test_a_question_with_no_answer_says_why(ask, message):
    with pytest.raises(QuestionError, match=message):
        ask()


@pytest.mark.parametrize("size", [3, 4, 6, 20])
def test_expected_step_of_all_the_shares(size):
    alpha = np.arange(2.0, size + 2)
    assert expect(shares(alpha.tolist()), lambda x: x[0] > x[1]) == approx(stats.beta.sf(0.5, 2, 3), abs=1e-2)
