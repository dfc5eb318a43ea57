import numpy as np
import pytest
from pytest import approx

from updater.inference.experiments.evidence import Evidence, Pairs
from updater.inference.experiments.overdispersion import between_periods


def draw(rates, runs=500, periods=120, sizes=(1000, 1000)):
    """`rates` is the variant's in each period. The control's is 10%."""
    rng = np.random.default_rng(0)
    n, m = (np.full((runs, periods), size) for size in sizes)
    return Pairs(*np.array([rng.binomial(n, 0.1), n, rng.binomial(m, rates), m], float))


def log_e(pairs):
    return Evidence(pairs, True, between_periods(pairs, True)).log_e


@pytest.mark.parametrize("periods", [5, 20, 120])
@pytest.mark.parametrize(("rate", "sizes"), [(0.1, (1000, 1000)), (0.1, (30, 30)), (0.5, (1900, 100))])
def test_independent_trials_are_left_alone(periods, rate, sizes):
    assert np.mean(between_periods(draw(rate, 2000, periods, sizes), True) > 1) <= 0.005


@pytest.mark.parametrize("bounded", [True, False])
def test_trials_that_are_each_logged_four_times_have_four_times_the_variance(bounded):
    pairs = Pairs(*(4 * column for column in draw(0.1)))
    assert np.median(between_periods(pairs, bounded)) == approx(4 if bounded else 3.6, rel=0.1)
    assert np.median(between_periods(pairs, bounded, known=4.0)) == 1


def test_periods_that_lack_an_arm_are_passed_over():
    pairs = Pairs(*(4 * column for column in draw(0.1, runs=20)))
    with_gaps = Pairs(*(np.insert(column, [0, 7, 7, 50], 0, axis=1) for column in pairs))
    assert between_periods(with_gaps, True) == approx(between_periods(pairs, True))


@pytest.mark.parametrize("broken", [1, 2, 10, 60])
def test_a_lasting_break_does_not_hide_itself(broken):
    rates = np.where(np.arange(120) >= 120 - broken, 0.9, 0.1)
    assert (log_e(draw(rates, sizes=(5000, 5000))) > np.log(20)).all()


@pytest.mark.parametrize(("start", "length"), [(0, 1), (0, 10), (50, 1), (50, 2), (50, 5), (30, 20)])
def test_an_episode_that_is_over_proves_nothing(start, length):
    rates = np.full(120, 0.1)
    rates[start : start + length] = 0.9
    assert np.mean(log_e(draw(rates)) > np.log(20)) <= 0.01


@pytest.mark.parametrize("rest", [0.12, 0.08])
def test_a_start_that_was_better_does_not_hide_what_the_rest_shows(rest):
    assert (log_e(draw(np.where(np.arange(120) < 4, 0.25, rest))) > np.log(20)).all()


def test_a_crash_loop_is_no_episode():
    minutes = np.arange(120)
    for end in range(100, 120):
        rates = np.where((minutes >= 80) & (minutes % 6 < 3), 0.9, 0.1)[:end]
        assert (log_e(draw(rates, runs=20, periods=end)) > np.log(20)).all()
