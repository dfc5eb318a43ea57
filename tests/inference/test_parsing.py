import numpy as np
import pytest

from updater.inference.families import make_family
from updater.inference.priors import PriorError, parse_prior


def parse(name, spec):
    return parse_prior(make_family(name, "abc" if name == "categorical" else ()), spec)


@pytest.mark.parametrize(
    ("name", "spec", "cause"),
    [
        ("bernoulli", {"alpah": 1, "beta": 1}, "did you mean 'alpha'"),
        ("bernoulli", {"mixtur": []}, "did you mean 'mixture'"),
        ("bernoulli", "jefreys", "did you mean 'jeffreys'"),
        ("bernoulli", 0.5, "a name or a table"),
        ("bernoulli", {}, "give { alpha, beta } or { mean, strength }"),
        ("bernoulli", {"alpha": 1, "strength": 2}, "give { alpha, beta }"),
        ("bernoulli", {"alpha": 0, "beta": 1}, "alpha must be positive"),
        ("bernoulli", {"alpha": True, "beta": 1}, "must be a number"),
        ("bernoulli", {"alpha": float("nan"), "beta": 1}, "must be finite"),
        ("bernoulli", {"mean": 1.5, "strength": 1}, "between 0 and 1"),
        ("poisson", "uniform", "unknown poisson prior 'uniform'; choose from jeffreys"),
        ("categorical", {"alpha": [1, 2]}, "wrong length: 2 values where 3"),
        ("bernoulli", {"mixture": []}, "not empty"),
        ("bernoulli", {"mixture": [3]}, "entry 1 of mixture: must be a table"),
        ("bernoulli", {"mixture": [{"wieght": 1, "alpha": 1, "beta": 1}]}, "did you mean 'weight'"),
        ("bernoulli", {"mixture": [{"weight": -1, "alpha": 1, "beta": 1}]}, "must not be negative"),
        ("bernoulli", {"mixture": [{"weight": 0, "alpha": 1, "beta": 1}]}, "zero mass"),
        ("bernoulli", {"mixture": [{"alpha": 1, "beta": 1}] * 1001}, "at most 1,000"),
        ("bernoulli", {"mixture": [{"alpha": 1, "beta": 1}], "alpha": 1}, "no other key"),
        ("bernoulli", {"points": [{"value": 0.5}, {"value": 2}]}, "entry 2 of points: value is 2, outside"),
        ("bernoulli", {"points": [{"name": "a", "value": 0}, {"name": "a", "value": 1}]}, "a name of its own"),
        ("bernoulli", {"points": [{"name": "a"}]}, "no value"),
        ("categorical", {"points": [{"value": [0.5, 0.5, 0.5]}]}, "sum to 1"),
        ("normal", {"points": [{"value": 3}]}, "mean, sd"),
        ("bernoulli", {"density": [[0, 1], [1, -1]]}, "must not be negative"),
        ("bernoulli", {"density": [[0, 0], [1, 0]]}, "zero mass"),
        ("bernoulli", {"density": [[0, 1], [2, 1]]}, "outside the range 0 to 1"),
        ("bernoulli", {"density": [[1, 1], [0, 1]]}, "rising order"),
        ("bernoulli", {"density": [[0, 1]]}, "at least two"),
        ("bernoulli", {"density": [[0, 1, 2], [1, 1]]}, "wrong length"),
        ("normal", {"density": [[0, 1], [1, 1]]}, "one parameter"),
        ("categorical", {"distribution": "uniform"}, "one parameter"),
        ("poisson", {"distribution": "lognormal"}, "did you mean 'lognorm'"),
        ("poisson", {"distribution": "poisson"}, "unknown continuous distribution of scipy.stats 'poisson'"),
        ("poisson", {"distribution": "lognorm"}, "needs s"),
        ("poisson", {"distribution": "lognorm", "s": -1}, "outside what SciPy allows"),
        ("poisson", {"distribution": "expon", "scael": 1}, "did you mean 'scale'"),
        ("poisson", {"distribution": "vonmises", "kappa": 4, "loc": 2}, "does not integrate to 1"),
        ("poisson", {"distribution": "levy_stable", "alpha": 1, "beta": 1}, "too long"),
        ("bernoulli", {"distribution": "lognorm", "s": 0.5, "scale": 2}, "92% of its mass outside"),
    ],
)
def test_a_senseless_prior_is_refused_with_its_cause(name, spec, cause):
    with pytest.raises(PriorError, match=cause):
        parse(name, spec)


@pytest.mark.parametrize(
    ("name", "spec", "words"),
    [
        ("bernoulli", {"alpha": 16, "beta": 21}, "a uniform prior after 15 successes and 20 failures"),
        ("bernoulli", None, "mean 0.5, 95% interval 0.025 to 0.975"),
        ("poisson", None, "improper"),
        ("poisson", {"mean": 0.6, "strength": 5}, "3 events in an exposure of 5"),
        ("poisson", {"distribution": "cauchy"}, "holds 50.0% of it\nno mean"),
        ("categorical", [1, 1, 2], "c: mean 0.5"),
        ("normal", {"mean": 1e9, "strength": 1, "shape": 2, "rate": 2}, "interval 999999997.2"),
        ("bernoulli", {"points": [{"name": "fair", "weight": 9, "value": 0.5}, {"value": 1}]}, "weight 0.9: 'fair'"),
    ],
)
def test_a_prior_is_explained(name, spec, words):
    assert words in "\n".join(parse(name, spec).explain(0.95))


@pytest.mark.parametrize("name", ["poisson", "exponential", "normal"])
def test_an_improper_prior_has_no_figures_before_data(name):
    prior = parse(name, None)
    posterior = prior.posterior(np.zeros((1, prior.family.width)))
    assert np.isnan(list(posterior.figures(["mean", "sd", "mode", "lower", "log_evidence"], 0.95).values())).all()
    assert posterior.as_priors() == [None]
