"""Against mpmath and closed forms, from no data to 10^12 trials."""

import mpmath as mp
import numpy as np
import pytest
from pytest import approx

from updater.inference.families import make_family
from updater.inference.laws import Beta, Gamma
from updater.inference.numerics import stirling
from updater.inference.priors import parse_prior

BERNOULLI, POISSON = make_family("bernoulli"), make_family("poisson")
FIGURES = ["mean", "sd", "mode", "median", "lower", "upper", "log_evidence"]
CHANCES = (0.025, 0.5, 0.975)
COUNTS = [(0, 0), (0.3, 0.7), (1, 3), (15, 35), (0, 1e4), (999, 10_090), (3, 1e9), (4e8, 1e9), (3, 1e12), (3e11, 1e12)]


@pytest.fixture(autouse=True)
def precision():
    with mp.workdps(30):
        yield


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(mp.mpf(a) + b)


def below(log_density, t, spread):
    """The integral up to t of a density on the line, whose hump has this spread."""
    height = log_density(t)
    steps = [t - spread * step for step in (200, 40, 12, 7, 4, 2, 1, 0.2, 0)]
    return mp.exp(height) * mp.quad(
        lambda u: mp.exp(log_density(u) - height), steps, method="gauss-legendre", maxdegree=3
    )


def beta_tail(a, b, x, upper=False):
    a, b, x = mp.mpf(a), mp.mpf(b), mp.mpf(x)
    if upper:
        a, b, x = b, a, 1 - x
    if a + b < 200:
        return mp.betainc(a, b, 0, x, regularized=True)
    norm = log_beta(a, b)
    return below(lambda t: a * t - (a + b) * mp.log1p(mp.exp(t)) - norm, mp.log(x / (1 - x)), mp.sqrt(1 / a + 1 / b))


def gamma_tail(a, x, upper=False):
    sign, norm = -1 if upper else 1, mp.loggamma(a)
    if a < 200:
        return mp.gammainc(a, *((x, mp.inf) if upper else (0, x)), regularized=True)
    return below(lambda t: sign * a * t - mp.exp(sign * t) - norm, sign * mp.log(x), 1 / mp.sqrt(a))


@pytest.mark.parametrize(
    ("a", "b"),
    [(0.5, 0.5), (0.05, 3), (1, 1e12), (2.5, 40), (1000, 9092), (9092, 1000), (5001, 7e5), (1e9, 4), (3e11, 7e11)],
)
def test_beta_quantiles(a, b):
    law = Beta(a, b)
    for chances in (CHANCES, (1e-7,)):
        for p, tabled in zip(chances, law.quantiles(chances), strict=True):
            for x in (float(tabled), float(law.quantile(p))):
                error = float(beta_tail(a, b, x) - p) / np.exp(law.log_density(x))
                assert abs(error) < 1e-6 * law.sd()


@pytest.mark.parametrize("p", [1e-9, 1e-6, 0.005, 0.3, 0.5, 0.51, 0.995, 1 - 1e-6])
def test_tabled_quantiles_over_all_the_shapes_that_tables_reach(p):
    shapes = np.exp(np.random.default_rng(0).uniform(np.log(0.26), np.log(95), (2, 25)))
    for a, b in [*shapes.T.tolist(), (0.26, 150), (150, 0.26), (0.5, 0.5)]:
        x = float(Beta(a, b).quantiles((p,))[0])
        if 1 - x > 1e-9:  # else x has too few digits left to show its tail
            assert float(beta_tail(a, b, x, upper=p > 0.5)) == approx(min(p, 1 - p), rel=1e-6)


def test_what_stirling_leaves_of_log_gamma():
    places = [1e-300, 1e-9, 0.5, 1, 2, 11.999, 12, 25, 1e4, 1e12]
    exact = [float(mp.loggamma(a) - a * mp.log(a) + a) for a in places]
    assert stirling(np.array(places)) == approx(exact, rel=1e-14, abs=3e-14)


@pytest.mark.parametrize("shape", [0.01, 0.5, 3, 1000, 5001, 1e8, 1e12])
def test_gamma_quantiles(shape):
    for p, x in zip(CHANCES, Gamma(shape, 4).quantiles(CHANCES), strict=True):
        assert float(gamma_tail(shape, 4 * x)) == approx(p, abs=1e-8)


@pytest.mark.parametrize("size", [3000, 5001, 1e6, 1e12])
@pytest.mark.parametrize("z", [-25, -6, -3.4, 0, 1e-3, 3.4, 25])
def test_tails_to_six_digits(size, z):
    for law, exact in (
        (Beta(size, 3 * size), lambda x: beta_tail(size, 3 * size, x, z > 0)),
        (Gamma(size, 1), lambda x: gamma_tail(size, x, z > 0)),
    ):
        x = float(law.mean() + z * law.sd())
        assert (law.sf if z > 0 else law.cdf)(x) == approx(float(exact(x)), rel=2e-7, abs=0)


def test_tiny_shapes_keep_their_tiny_quantiles():
    lower, median, upper = Beta(1e-3, 1).quantiles(CHANCES)
    assert (lower, median, upper) == approx((0, 0.5**1000, 0.975**1000), rel=1e-6, abs=1e-305)


@pytest.mark.parametrize(("successes", "trials"), COUNTS)
@pytest.mark.parametrize(("a", "b"), [(1, 1), (1e-3, 1e-3), (2e11, 8e11)])
def test_log_evidence_does_not_cancel(a, b, successes, trials):
    posterior = parse_prior(BERNOULLI, {"alpha": a, "beta": b}).posterior(np.array([[successes, trials]]))
    exact = log_beta(mp.mpf(a) + successes, mp.mpf(b) + trials - successes) - log_beta(a, b)
    assert posterior.figures(["log_evidence"], 0)["log_evidence"][0] == approx(float(exact), rel=1e-13, abs=1e-9)


def test_normal_evidence_is_the_ratio_of_normalisers():
    family = make_family("normal")
    stats = family.fold({"value": np.array([1, 2, 6])}, np.zeros(3, int), 1)
    posterior = parse_prior(family, {"mean": 0, "strength": 1, "shape": 2, "rate": 3}).posterior(stats)
    rate = 3 + 14 / 2 + 3 * 3**2 / (2 * 4)
    assert posterior.as_priors() == [approx({"mean": 2.25, "strength": 4, "shape": 3.5, "rate": rate})]
    exact = mp.log(mp.gamma(3.5) / mp.gamma(2) * 3**2 / rate**3.5 / 2)
    assert posterior.figures(["log_evidence"], 0)["log_evidence"][0] == approx(float(exact))


@pytest.mark.parametrize(("successes", "trials"), COUNTS)
def test_mixture_weights_and_quantiles(successes, trials):
    parts = [(0.5, 2, 40), (0.3, 300, 700), (0.2, 1, 1)]
    prior = parse_prior(BERNOULLI, {"mixture": [{"weight": w, "alpha": a, "beta": b} for w, a, b in parts]})
    posterior = prior.posterior(np.array([[successes, trials]]))
    after = [(mp.mpf(a) + successes, mp.mpf(b) + trials - successes) for _, a, b in parts]
    odds = [w * mp.exp(log_beta(*law) - log_beta(a, b)) for (w, a, b), law in zip(parts, after, strict=True)]
    weights = [float(value / sum(odds)) for value in odds]
    assert [part["weight"] for part in posterior.as_priors()[0]["mixture"]] == approx(weights, abs=1e-9)
    upper = posterior.figures(["upper"], 0.95)["upper"][0]
    mass = sum(w * beta_tail(*law, upper, upper=True) for w, law in zip(weights, after, strict=True) if w > 1e-12)
    assert float(mass) == approx(0.025, abs=1e-7)


def test_close_hypotheses_after_a_trillion_trials():
    values, successes = (0.3, 0.3000005), 3e11 + 2e5
    prior = parse_prior(BERNOULLI, {"points": [{"value": value} for value in values]})
    first, second = (successes * mp.log(x) + (1e12 - successes) * mp.log(1 - mp.mpf(x)) for x in values)
    weights = prior.posterior(np.array([[successes, 1e12]])).atoms[1]
    assert weights[0, 0] == approx(float(1 / (1 + mp.exp(second - first))), abs=1e-8)


@pytest.mark.parametrize(
    ("family", "conjugate", "arbitrary"),
    [
        (BERNOULLI, {"alpha": 2, "beta": 1}, {"density": [[0, 0], [1, 5]]}),
        (BERNOULLI, {"alpha": 0.5, "beta": 2}, {"distribution": "beta", "a": 0.5, "b": 2}),
        (BERNOULLI, {"alpha": 9e5, "beta": 1e5}, {"distribution": "beta", "a": 9e5, "b": 1e5}),  # far from the data
        (POISSON, {"shape": 0.01, "rate": 2}, {"distribution": "gamma", "a": 0.01, "scale": 0.5}),
        (POISSON, {"shape": 1e4, "rate": 10}, {"distribution": "gamma", "a": 1e4, "scale": 0.1}),
    ],
)
def test_the_grid_agrees_with_closed_forms(family, conjugate, arbitrary):
    stats = family.from_counts(*np.array(COUNTS).T)
    exact, grid = (parse_prior(family, spec).posterior(stats) for spec in (conjugate, arbitrary))
    expected, found = exact.figures(FIGURES, 0.99), grid.figures(FIGURES, 0.99)
    for name in FIGURES[:-1]:
        assert (np.abs(found[name] - expected[name]) < (1e-3 if name == "mode" else 1e-5) * expected["sd"]).all(), name
    assert found["log_evidence"] == approx(expected["log_evidence"], rel=1e-12, abs=1e-7)
    far = exact.quantile(np.array([[1e-2, 0.5, 1 - 1e-4, 1 - 1e-9]]))
    assert grid.sf(far) == approx(exact.sf(far), rel=1e-6, abs=0)


def test_data_outside_the_priors_range_piles_up_at_its_edge():
    prior = parse_prior(BERNOULLI, {"density": [[0.2, 1], [0.4, 1]]})
    found = prior.posterior(np.array([[1e9, 1e9]])).figures(FIGURES, 0.95)
    assert found["mode"] == 0.4
    assert 0.4 - found["median"] == approx(0.4 * np.log(2) / 1e9, rel=1e-5, abs=0)


def test_a_gap_in_the_prior_splits_the_posterior():
    prior = parse_prior(BERNOULLI, {"density": [[0, 3], [0.3, 3], [0.3, 0], [0.7, 0], [0.7, 1], [1, 1]]})
    assert prior.posterior(np.array([[5e5, 1e6]])).cdf(0.5) == approx(0.75, abs=1e-6)


def test_moments_under_heavy_tails():
    def figures(**spec):
        found = parse_prior(POISSON, spec).posterior(np.zeros((1, 4))).figures(["mean", "sd", "median"], 0)
        return [figure[0] for figure in found.values()]

    assert figures(distribution="halfcauchy") == approx([np.nan, np.nan, 1], nan_ok=True)
    assert figures(distribution="pareto", b=1.5) == approx([3, np.nan, 2 ** (2 / 3)], nan_ok=True)
    assert figures(distribution="lognorm", s=3) == approx([np.exp(4.5), np.sqrt(np.exp(18) - np.exp(9)), 1])


def test_a_late_event_still_moves_a_normal_mean():
    family, group = make_family("normal"), np.zeros(1, int)
    stats = family.fold({"value": np.array([1e9])}, group, 1, np.array([1e8]))
    for _ in range(1000):
        stats = family.merge(stats, family.fold({"value": np.array([1e9 + 1])}, group, 1))
    assert family.mle(stats)[0] - 1e9 == approx(1e-5, abs=2e-7)


@pytest.mark.parametrize(
    ("name", "spec", "rows"),
    [
        ("poisson", None, [[9e15, 1e-100, 0, 1], [0, 1e100, 0, 1], [1e-310, 1e-310, 0, 0]]),
        ("poisson", {"distribution": "lognorm", "s": 1}, [[9e15, 1e-100, 0, 1], [0, 1e100, 0, 1], [5, 0, 0, 0]]),
        ("exponential", None, [[1e100, 1], [1e-320, 2], [0, 3], [1e-300, 1e-300]]),
        ("normal", None, [[2, 0, 0, 2e200], [1.001, 1e100, 0, 1e200], [5, 3, 0, 0]]),
        ("bernoulli", {"mixture": [{"alpha": 1e-3, "beta": 1}, {"alpha": 1e30, "beta": 1}]}, [[1e20, 3e20], [0, 9e15]]),
    ],
)
def test_absurd_values_never_give_infinity(name, spec, rows):
    found = parse_prior(make_family(name), spec).posterior(np.array(rows)).figures(FIGURES, 0.95)
    assert not np.isinf(list(found.values())).any()
    assert found["lower"][0] <= found["median"][0] <= found["upper"][0]


@pytest.mark.parametrize("spec", [None, {"mixture": [{"alpha": 1, "beta": 9}, {"alpha": 9, "beta": 1}]}])
def test_rows_keep_their_order_across_blocks(spec):
    trials = np.random.default_rng(1).permutation(70_000) + 1.0
    stats = np.column_stack([trials // 3, trials])
    prior = parse_prior(BERNOULLI, spec)
    upper = prior.posterior(stats).figures(["upper"], 0.95)["upper"]
    assert np.abs(prior.posterior(stats).cdf(upper) - 0.975).max() < 1e-7
