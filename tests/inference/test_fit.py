import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

from updater.inference.families import make_family
from updater.inference.fit import fit_prior
from updater.inference.priors import PriorError, parse_prior

BERNOULLI, POISSON = make_family("bernoulli"), make_family("poisson")


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def trials_of(rng, chances, trials):
    return np.column_stack(np.broadcast_arrays(rng.binomial(trials, chances), trials))


@pytest.mark.parametrize(
    ("file", "alpha", "beta"), [("rat_tumours", 2.3416, 14.1148), ("lahman_career_batting", 74.636, 222.380)]
)
def test_published_fits(data, file, alpha, beta):
    fit = fit_prior(BERNOULLI, pd.read_csv(data / f"{file}.csv").iloc[:, 1:].to_numpy())
    assert (fit.spec, fit.note) == (approx({"alpha": alpha, "beta": beta}, rel=3e-5), None)


def test_cancer_mortality_does_not_run_away(data):
    fit = fit_prior(BERNOULLI, pd.read_csv(data / "cancer_mortality.csv").iloc[:, 1:].to_numpy())
    assert "do not differ enough" in fit.note
    assert 1000 < sum(fit.spec.values()) < 10_000


def test_gamma_is_the_negative_binomials_maximum(rng):
    exposure = rng.uniform(1e-6, 1e-5, 500)
    counts = rng.poisson(exposure * rng.gamma(4, 1e6, 500))

    def loss(logs):
        shape, rate = np.exp(logs)
        return -stats.nbinom.logpmf(counts, shape, rate / (rate + exposure)).sum()

    best = optimize.minimize(loss, np.log([4, 1e-6]), method="Nelder-Mead", tol=1e-8).x
    assert np.log(list(fit_prior(POISSON, POISSON.from_counts(counts, exposure)).spec.values())) == approx(
        best, abs=1e-4
    )


def test_waiting_times(rng):
    rows = np.column_stack([rng.gamma(5, 1 / rng.gamma(6, 0.5, 5000)), np.full(5000, 5)])
    assert fit_prior(make_family("exponential"), rows).spec == approx({"shape": 6, "rate": 2}, rel=0.1)


def test_dirichlet_keeps_an_unseen_category_possible(rng):
    counts = np.column_stack([rng.multinomial(30, rng.dirichlet([1, 2, 5], 3000)), np.zeros(3000)])
    *seen, unseen = fit_prior(make_family("categorical", "abcd"), counts).spec["alpha"]
    assert seen == approx([1, 2, 5], rel=0.1)
    assert 1e-5 < unseen < 1e-3


def test_a_mixture_of_many_keys_is_recovered(rng):
    alpha, beta = np.array([[3, 60], [20, 30], [40, 5]])[rng.choice(3, 40_000, p=[0.5, 0.3, 0.2])].T
    fit = fit_prior(BERNOULLI, trials_of(rng, rng.beta(alpha, beta), rng.integers(1, 5000, 40_000)), components=3)
    found = [value for part in fit.spec["mixture"] for value in part.values()]
    assert (found, fit.note) == (approx([0.5, 3, 60, 0.3, 20, 30, 0.2, 40, 5], rel=0.06), None)


def test_a_needless_mixture_is_noted(rng):
    assert "one component" in fit_prior(BERNOULLI, trials_of(rng, rng.beta(2, 8, 300), 50), components=2).note


@pytest.mark.parametrize(
    ("chances", "trials", "note", "weakest", "strongest"),
    [
        ([0.1] * 200, 1000, "do not differ enough", 1000, 100_000),
        ([0.3] * 200, 1, "do not differ enough", 0.9, 2),
        ([0.0] * 200, 50, "do not differ enough", 45, 60),
        ([0.0, 1.0] * 100, 50, "differ too much", 1e-3, 1),
    ],
)
def test_an_unbounded_strength_is_noted_and_usable(rng, chances, trials, note, weakest, strongest):
    fit = fit_prior(BERNOULLI, trials_of(rng, chances, trials))
    assert note in fit.note
    assert weakest < sum(fit.spec.values()) < strongest
    assert parse_prior(BERNOULLI, fit.spec).law.mean() == approx(np.mean(chances), abs=0.07)


@pytest.mark.parametrize(
    ("name", "rows", "components", "cause"),
    [
        ("bernoulli", [[1, 2], [0, 0]], 1, "at least 2 keys"),
        ("bernoulli", [[1, 2], [1, 3]], 0, "components must be"),
        ("exponential", [[0, 2], [0, 3]], 1, "every value is zero"),
        ("normal", [[2, 1, 0, 1]] * 3, 1, "only beta, gamma and Dirichlet"),
    ],
)
def test_refusals(name, rows, components, cause):
    with pytest.raises(PriorError, match=cause):
        fit_prior(make_family(name), np.array(rows), components)
