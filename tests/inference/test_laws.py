"""One suite of laws, for every family with every kind of prior that it takes."""

import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from updater.inference import questions
from updater.inference.families import make_family
from updater.inference.priors import parse_prior

FIGURES = ["mean", "sd", "mode", "median", "lower", "upper", "log_evidence"]
RATES = {
    "conjugate": {"shape": 6, "rate": 3},
    "mixture": {"mixture": [{"weight": 2, "shape": 6, "rate": 3}, {"weight": 1, "shape": 40, "rate": 8}]},
    "points": {"points": [{"value": 1}, {"value": 2, "weight": 3}, {"value": 2.5}]},
    "density": {"density": [[0.5, 0], [1, 1], [4, 0]]},
    "distribution": {"distribution": "lognorm", "s": 0.5, "scale": 2},
}
SPREAD = {"strength": 2, "shape": 4, "rate": 3}
PRIORS = {
    "bernoulli": {
        "conjugate": {"alpha": 2, "beta": 5},
        "mixture": {"mixture": [{"weight": 2, "alpha": 2, "beta": 8}, {"weight": 1, "alpha": 30, "beta": 10}]},
        "points": {"points": [{"value": 0.2}, {"value": 0.4, "weight": 3}, {"value": 0.5}]},
        "density": {"density": [[0.1, 0], [0.3, 1], [0.9, 0]]},
        "distribution": {"distribution": "truncnorm", "a": -2, "b": 3, "loc": 0.4, "scale": 0.2},
    },
    "poisson": RATES,
    "exponential": RATES,
    "categorical": {
        "conjugate": {"alpha": [2, 3, 4]},
        "mixture": {"mixture": [{"weight": 2, "alpha": [2, 3, 4]}, {"weight": 1, "alpha": [20, 5, 5]}]},
        "points": {"points": [{"value": [0.2, 0.3, 0.5]}, {"value": [0.4, 0.4, 0.2]}]},
    },
    "normal": {
        "conjugate": {"mean": 1, **SPREAD},
        "mixture": {"mixture": [{"weight": 2, "mean": 1, **SPREAD}, {"weight": 1, "mean": -2, **SPREAD}]},
        "points": {"points": [{"value": [0, 1]}, {"value": [0.5, 2]}]},
    },
}
CASES = [(name, kind) for name, kinds in PRIORS.items() for kind in kinds]
VALUES = {
    "bernoulli": lambda rng, point: rng.random(point.shape) < point,
    "poisson": lambda rng, point: rng.poisson(point),
    "exponential": lambda rng, point: rng.exponential(1 / point),
    "categorical": lambda rng, point: rng.multinomial(1, point).argmax(axis=1),
    "normal": lambda rng, point: rng.normal(point[:, 0], point[:, 1]),
}


def true_parameters(rng, name, spec, count):
    """Draws from a prior, made without the code under test."""
    if parts := spec.get("mixture") or spec.get("points"):
        weights = np.array([part.get("weight", 1) for part in parts])
        each = np.array([true_parameters(rng, name, part, count) for part in parts])
        return each[rng.choice(len(parts), count, p=weights / weights.sum()), np.arange(count)]
    if "value" in spec:
        return np.array([spec["value"]] * count, float)
    if "density" in spec:
        return rng.triangular(*(x for x, _ in spec["density"]), count)
    if "distribution" in spec:
        shapes = {key: value for key, value in spec.items() if key != "distribution"}
        return getattr(stats, spec["distribution"]).rvs(**shapes, size=count, random_state=rng)
    if "alpha" in spec:
        return rng.beta(spec["alpha"], spec["beta"], count) if "beta" in spec else rng.dirichlet(spec["alpha"], count)
    rate = rng.gamma(spec["shape"], 1 / spec["rate"], count)
    if name != "normal":
        return rate
    return np.column_stack([rng.normal(spec["mean"], (spec["strength"] * rate) ** -0.5), rate**-0.5])


class Case:
    def __init__(self, name, kind, keys=6, each=8):
        self.kind, self.keys, rng = kind, keys, np.random.default_rng(7)
        self.family = make_family(name, "abc" if name == "categorical" else ())
        self.prior = parse_prior(self.family, PRIORS[name][kind])
        truth = true_parameters(rng, name, PRIORS[name][kind], keys)
        self.truth = truth[:, 0] if name == "normal" else truth
        self.group = rng.permutation(np.arange(keys).repeat(each))
        self.values = VALUES[name](rng, truth[self.group])
        self.stats = self.fold(slice(None))
        self.one = self.prior.posterior(self.stats[:1])
        self.category = 1 if self.family.categories else None

    def fold(self, rows, weight=None):
        return self.family.fold({"value": self.values[rows]}, self.group[rows], self.keys, weight)

    def figures(self, stats, prior=None):
        return (prior or self.prior).posterior(stats).figures(FIGURES, 0.95)

    def assert_same(self, a, b):
        for (name, first), second in zip(self.figures(a).items(), self.figures(b).values(), strict=True):
            assert first == approx(second, rel=1e-6, abs=1e-9, nan_ok=True), name


@pytest.fixture(params=CASES, ids="-".join)
def case(request):
    return Case(*request.param)


def where(*kinds):
    return pytest.mark.parametrize("case", [c for c in CASES if c[1] in kinds], indirect=True, ids="-".join)


continuous = where("conjugate", "mixture", "density", "distribution")


def test_a_batch_equals_one_by_one_in_any_order(case):
    merged = np.zeros_like(case.stats)
    for index in reversed(range(len(case.values))):
        merged = case.family.merge(merged, case.fold([index]))
    case.assert_same(merged, case.stats)


def test_pooling_equals_one_key(case):
    pooled = case.family.pool(case.stats, np.zeros(case.keys, int), 2)
    case.assert_same(pooled, case.family.fold({"value": case.values}, np.zeros_like(case.group), 2))


def test_weights_equal_repeats_and_scaling(case):
    tripled = case.fold(np.arange(len(case.values)).repeat(3))
    case.assert_same(case.fold(slice(None), np.full(len(case.values), 3.0)), tripled)
    case.assert_same(case.family.scale(case.stats, np.full(case.keys, 3.0)), tripled)


def test_forgetting_everything_leaves_the_prior(case):
    for factor in (0, 1e-300):
        case.assert_same(case.family.scale(case.stats, np.full(case.keys, factor)), np.zeros_like(case.stats))
    assert case.figures(np.zeros_like(case.stats))["log_evidence"] == approx(0, abs=1e-8)


def test_a_key_does_not_depend_on_its_neighbours(case):
    for name, figure in case.figures(case.stats[:1]).items():
        assert figure[0] == approx(case.figures(case.stats)[name][0], rel=1e-13, abs=1e-13)
    assert all(len(figure) == 0 for figure in case.figures(case.stats[:0]).values())


@where("conjugate", "mixture", "points")
def test_a_posterior_as_the_prior_equals_going_on(case):
    early, late = case.fold(slice(20))[:1], case.fold(slice(20, None))[:1]
    (spec,) = case.prior.posterior(early).as_priors()
    resumed = case.figures(late, parse_prior(case.family, spec))
    resumed["log_evidence"] += case.figures(early)["log_evidence"]
    for name, figure in case.figures(case.stats[:1]).items():
        assert resumed[name] == approx(figure, rel=1e-6), name


@continuous
def test_quantiles_tails_and_density_agree(case):
    posterior = case.prior.posterior(case.stats)
    posterior = posterior if case.category is None else posterior.share(case.category)
    chances = np.tile([1e-4, 0.025, 0.5, 0.975], (case.keys, 1))
    x = posterior.quantile(chances)
    figures = posterior.figures(["lower", "median", "upper"], 0.95)
    assert np.column_stack(list(figures.values())) == approx(x[:, 1:], rel=1e-7)
    assert posterior.cdf(x) == approx(chances, rel=1e-5)
    assert posterior.sf(x) == approx(1 - chances, rel=1e-7)
    slope = (posterior.cdf(x + 1e-6) - posterior.cdf(x - 1e-6)) / 2e-6
    assert np.exp(posterior.log_density(x)) == approx(slope, rel=1e-3)


@continuous
def test_the_drawn_density_has_all_the_mass_and_peaks_at_the_mode(case):
    curve = questions.density(case.one, case.category)
    assert np.trapezoid(curve["density"], curve["x"]) == approx(1, abs=1e-3)
    single = case.one if case.category is None else case.one.share(case.category)
    assert np.exp(single.log_density(single.figures(["mode"], 0)["mode"])) >= max(curve["density"]) * (1 - 1e-7)


def test_nodes_and_samples_have_the_posteriors_moments(case):
    mean, sd = (case.figures(case.stats[:1])[name][0] for name in ("mean", "sd"))
    x, weights = map(np.array, questions.nodes(case.one).values())
    assert weights @ x == approx(mean, rel=1e-8)
    assert np.sqrt(weights @ (x - mean) ** 2) == approx(sd, rel=1e-6)
    drawn = questions.sample(case.one, 10_000, 1)
    assert drawn == questions.sample(case.one, 10_000, 1) != questions.sample(case.one, 10_000, 2)
    assert (np.abs(np.mean(drawn, axis=0) - mean) < 4 * sd / 100).all()


@continuous
def test_samples_follow_the_posterior(case):
    single = case.one if case.category is None else case.one.share(case.category)
    drawn = np.array(questions.sample(case.one, 5000, 1, case.category))
    assert stats.kstest(single.cdf(drawn[None])[0], "uniform").pvalue > 0.001


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_predictions_cover_what_comes_next(name, kind):
    case = Case(name, kind, keys=20_000, each=5)
    nothing = case.prior.posterior(np.zeros_like(case.stats[:1]))
    totals = case.family.counts(case.stats)[1]
    totals = totals if case.category is None else totals[:, case.category]
    predicted = questions.predict(nothing, 5, 0.8, case.category)
    assert totals.mean() == approx(predicted["mean"], abs=4 * totals.std() / 141)
    for end, chance in (("lower", 0.1), ("upper", 0.9)):
        assert np.mean(totals < predicted[end]) - 0.01 < chance < np.mean(totals <= predicted[end]) + 0.01


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_intervals_cover_a_truth_drawn_from_the_prior(name, kind):
    case = Case(name, kind, keys=5000, each=12)
    figures = case.prior.posterior(case.stats).figures(["lower", "upper"], 0.95)
    covered = np.mean((figures["lower"] <= case.truth) & (case.truth <= figures["upper"]))
    assert 0.94 < covered <= (1 if kind == "points" else 0.96)  # an interval cannot take part of a point


def test_a_daemon_has_its_numerics_before_the_first_question():
    code = """
import sys, updater.cli.run
assert {"scipy.special", "updater.inference.questions"} <= sys.modules.keys()
from updater import Engine
engine = Engine.from_toml('''streams.s = { family = "bernoulli", prior = { density = [[0, 1], [0.5, 3], [1, 1]] } }''')
loaded = set(sys.modules)
assert len(engine.predict("s", 50_000)["pmf"]) == 50_001
assert not [name for name in sys.modules.keys() - loaded if name.startswith("scipy")]
"""
    subprocess.run([sys.executable, "-c", code], check=True)
