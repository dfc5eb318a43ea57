"""Summaries for each kind of prior, and fitting a prior, beside what a SciPy user would write."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import integrate, optimize, special, stats

from benchmarks.harness import Row, median, seconds, side_by_side
from updater.inference.families import make_family
from updater.inference.fit import fit_prior
from updater.inference.priors import parse_prior

CUTS = {"median": 0.5, "lower": 0.025, "upper": 0.975}
FIGURES = ["mean", "sd", *CUTS]
MIXTURE = [(0.5, 2, 40), (0.3, 10, 30), (0.2, 1, 1)]
LINES = [[0, 1], [0.385, 1], [0.485, 11], [0.585, 1], [1, 1]]
BERNOULLI = make_family("bernoulli")
UNIT = "µs a key"


def mixed_sizes(keys: int) -> np.ndarray:
    """Trials spread evenly in logs from 1 to 1,000,000."""
    return np.floor(10 ** np.random.default_rng(1).uniform(0, 6, keys))


def bernoulli_keys(keys: int) -> np.ndarray:
    rng, trials = np.random.default_rng(2), mixed_sizes(keys)
    return np.column_stack([rng.binomial(trials.astype(int), rng.beta(2, 8, keys)), trials])


def compare(work: str, prior, data, peer: str, theirs: Callable, peer_keys: int, target: float | None) -> Row:
    """Both sides' time for each key. The peer, being slow, is timed on the first keys only."""
    found = {}

    def ours() -> None:
        found["ours"] = prior.posterior(data).figures(FIGURES, 0.95)

    def peers() -> None:
        found["theirs"] = theirs(data[:peer_keys])

    own, other = side_by_side(partial(seconds, ours), partial(seconds, peers), rounds=3)
    quantiles = np.array([found["ours"][name][:peer_keys] for name in CUTS])
    errors = np.abs(quantiles - found["theirs"]) / found["ours"]["sd"][:peer_keys]
    assert np.mean(errors < 1e-4) > 0.9999, work  # SciPy's own inverse is wrong for a few inputs
    return Row(work, 1e6 * own / len(data), UNIT, peer, 1e6 * other / peer_keys, target)


def by_ppf(law, *shapes, **options) -> np.ndarray:
    return np.array([law.ppf(p, *shapes, **options) for p in CUTS.values()])


def by_brentq(successes: float, trials: float) -> list[float]:
    weights, alpha, beta = np.array(MIXTURE).T
    after = alpha + successes, beta + trials - successes
    weights = special.softmax(np.log(weights) + special.betaln(*after) - special.betaln(alpha, beta))
    return [optimize.brentq(lambda x, p=p: weights @ stats.beta.cdf(x, *after) - p, 0, 1) for p in CUTS.values()]


def by_quad(prior: Callable[[float], float], corners: list[float], successes: float, trials: float) -> list[float]:
    """Told where the likelihood lies, without which quad misses the mass altogether."""
    centre = (successes + 1) / (trials + 2)
    reach = 12 * math.sqrt(centre * (1 - centre) / (trials + 3))
    low, high = max(centre - reach, 0), min(centre + 2 * reach, 1)

    def density(x: float) -> float:
        logs = successes * math.log(x / centre) + (trials - successes) * math.log((1 - x) / (1 - centre))
        return prior(x) * math.exp(logs)

    def mass(end: float) -> float:
        inside = [corner for corner in corners if low < corner < end]
        return integrate.quad(density, low, end, points=inside or None, epsabs=0, epsrel=1e-7)[0]

    whole = mass(high)
    return [optimize.brentq(lambda x, p=p: mass(x) / whole - p, low, high, xtol=1e-8 * reach) for p in CUTS.values()]


def each_key(solve: Callable[[float, float], list[float]]) -> Callable:
    return lambda data: np.array([solve(*row) for row in data.tolist()]).T


def conjugate_rows() -> Iterator[Row]:
    rng, data = np.random.default_rng(3), bernoulli_keys(1_000_000)
    work = "Median and interval, 1,000,000 {} keys of mixed size"

    def beta(data):
        return by_ppf(stats.beta, data[:, 0] + 1, data[:, 1] - data[:, 0] + 1)

    uniform = parse_prior(BERNOULLI, None)
    yield compare(work.format("beta"), uniform, data, "scipy.stats.beta.ppf", beta, 100_000, 10)
    faded = BERNOULLI.scale(data, rng.uniform(0.5, 1, len(data)))
    yield compare(work.format("decayed beta"), uniform, faded, "scipy.stats.beta.ppf", beta, 100_000, 10)

    def gamma(data):
        return by_ppf(stats.gamma, data[:, 0] + 0.5, scale=1 / data[:, 1])

    poisson = make_family("poisson")
    counts = poisson.from_counts(data[:, 0], data[:, 1])
    yield compare(
        work.format("gamma"), parse_prior(poisson, None), counts, "scipy.stats.gamma.ppf", gamma, 100_000, None
    )

    def dirichlet(data):
        return by_ppf(stats.beta, data + 1, data.sum(axis=1, keepdims=True) - data + 3)

    shares = parse_prior(make_family("categorical", "abcd"), None)
    counts = rng.multinomial(data[:, 1].astype(int), [0.6, 0.3, 0.09, 0.01]).astype(float)
    yield compare(work.format("four-category"), shares, counts, "scipy.stats.beta.ppf", dirichlet, 25_000, 10)


def other_rows() -> Iterator[Row]:
    data, work = bernoulli_keys(100_000), "Summaries of 100,000 keys, {}"
    mixture = parse_prior(BERNOULLI, {"mixture": [{"weight": w, "alpha": a, "beta": b} for w, a, b in MIXTURE]})
    yield compare(work.format("three-part mixture"), mixture, data, "brentq", each_key(by_brentq), 100, 100)
    x, heights = np.array(LINES).T
    lines = each_key(partial(by_quad, lambda at: np.interp(at, x, heights), list(x)))
    yield compare(
        work.format("density prior"), parse_prior(BERNOULLI, {"density": LINES}), data, "quad", lines, 100, 100
    )
    law = parse_prior(BERNOULLI, {"distribution": "lognorm", "s": 0.5, "scale": 0.2})
    by_pdf = each_key(partial(by_quad, stats.lognorm(0.5, scale=0.2).pdf, []))
    yield compare(work.format("distribution prior"), law, data, "quad", by_pdf, 4, 100)
    points = parse_prior(BERNOULLI, {"points": [{"value": value} for value in (0.05, 0.1, 0.2, 0.3, 0.5)]})
    taken = median(partial(seconds, lambda: points.posterior(data).figures(FIGURES, 0.95)))
    yield Row(work.format("five hypotheses"), 1e6 * taken / len(data), UNIT)


def fit_row() -> Row:
    data, fits = bernoulli_keys(1_000_000), []
    taken = seconds(lambda: fits.append(fit_prior(BERNOULLI, data)))
    assert np.allclose([fits[0].spec["alpha"], fits[0].spec["beta"]], [2, 8], rtol=0.02)
    return Row("Fitting a beta prior to 1,000,000 keys", taken, "s")


def run() -> Iterator[Row]:
    yield from conjugate_rows()
    yield from other_rows()
    yield fit_row()
