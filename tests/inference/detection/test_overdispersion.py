import numpy as np
import pytest
from scipy.signal import lfilter

from updater.inference.detection import overdispersion

SHAPE = 2000, 20


def measured(y, t=1.0, bounded=False, span=np.inf):
    series = np.zeros(y.shape[1], overdispersion.OVERDISPERSION)
    for step, size in zip(y.astype(float), np.broadcast_to(t, y.shape).astype(float), strict=True):
        overdispersion.measure(series, step, size, bounded, np.full(len(step), span))
    return series


def typical(y, *arguments, **options):
    return np.median(overdispersion.factor(measured(y, *arguments, **options)))


def bursts(rng, carried=0.8):
    """Autoregressive with variance 1, and so a long-run variance of (1 + carried) / (1 - carried)."""
    return lfilter([np.sqrt(1 - carried**2)], [1, -carried], rng.normal(size=SHAPE), axis=0)


def test_data_that_fits_its_model_has_a_factor_of_one():
    rng = np.random.default_rng(1)
    t = rng.integers(1, 50, SHAPE)
    assert typical(rng.poisson(0.3 * t), t) == pytest.approx(1, abs=0.05)
    assert typical(rng.binomial(t, 0.7), t, True) == pytest.approx(1, abs=0.05)
    assert typical(rng.binomial(1, 0.05, SHAPE), 1, True) == pytest.approx(1, abs=0.05)


def test_negative_binomial_and_beta_binomial_variances():
    rng = np.random.default_rng(2)
    assert typical(rng.poisson(rng.gamma(5, 2999, SHAPE))) == pytest.approx(3000, rel=0.1)
    assert typical(rng.binomial(500, rng.beta(4, 36, SHAPE)), 500, True) == pytest.approx(1 + 499 / 41, rel=0.1)


def test_correlated_bursts_count_by_their_long_run_variance():
    rng = np.random.default_rng(3)
    assert typical(rng.poisson(1000 + 100 * bursts(rng))) == pytest.approx(1 + 10 * 9, rel=0.25)


def test_what_is_slower_than_the_span_is_not_overdispersion():
    rng = np.random.default_rng(4)
    y = rng.poisson(1000 + 100 * bursts(rng))
    assert typical(y, span=1) == pytest.approx(1 + 10 * (1 - 0.8), rel=0.2)


def test_one_outage_hardly_shows_between_single_steps():
    rates = np.repeat([0.01, 0.9, 0.01], [1000, 100, 900])[:, None]
    series = measured(np.random.default_rng(6).binomial(1000, rates, SHAPE), 1000, True)
    assert overdispersion.single_step_factor(series).max() < 2.5  # unbounded, its two pairs would make it about 150
