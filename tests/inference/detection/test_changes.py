import numpy as np
import pytest
from scipy.signal import lfilter

from updater.inference.detection import changes


def alarms(y, trials=None, step_s=10.0):
    """The step and the series of each alarm."""
    count = y.shape[1]
    series, t, found = np.zeros(count, changes.SERIES), np.full(count, float(trials or 1)), []
    for number, step in enumerate(y.astype(float)):
        began = np.full(count, number * step_s)
        if changed := changes.detect(series, changes.Steps(step, t, began, began + step_s), bool(trials)):
            changes.restart(series, changed.rows)
            found += [(number, row) for row in changed.rows]
    return np.array(found, int).reshape(-1, 2).T


def delays(y, start, **options):
    """Steps from `start` to each series' next alarm."""
    step, row = alarms(y, **options)
    first = np.full(y.shape[1], np.inf)
    np.minimum.at(first, row[step >= start], step[step >= start] - start + 1)
    return first


def test_steady_bursty_counts_are_quiet_from_their_first_step():
    rng, shape = np.random.default_rng(1), (1500, 15)
    rates = [np.full(shape, 3), rng.gamma(2, 49, shape), rng.gamma(1 / 3, 3000, shape), rng.gamma(0.02, 50, shape)]
    assert alarms(rng.poisson(np.hstack([*rates, rng.lognormal(4, 1, shape)]))).size == 0
    assert alarms(rng.binomial(500, rng.beta(0.5, 24.5, shape)), 500).size == 0


def test_correlated_bursts_are_learned_within_a_few_alarms_in_a_hundred_keys():
    rng = np.random.default_rng(2)
    bursts = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=(1100, 100)), axis=0)[100:]
    assert len(alarms(rng.poisson(100 * np.exp(bursts / 2)))[0]) <= 15


@pytest.mark.parametrize(("before", "after"), [(0.01, 0.02), (0.1, 0.05)])
def test_the_delay_is_near_that_of_a_cusum_told_both_rates(before, after):
    y = np.random.default_rng(3).binomial(100, np.repeat([before, after], [600, 150])[:, None], (750, 100))
    divergence = after * np.log(after / before) + (1 - after) * np.log((1 - after) / (1 - before))
    assert 100 * np.minimum(delays(y, 600, trials=100), 150).mean() < 1.5 * (changes.THRESHOLD - 1) / divergence


def test_one_burst_is_no_change_however_large():
    y = np.full((200, 1), 100)
    y[100:104] = 10**9
    assert alarms(y).size == 0


def test_the_first_errors_ever_are_a_change():
    assert delays(np.repeat([0, 20], [200, 20])[:, None], 200, trials=100) <= 6


@pytest.mark.parametrize("start", [1000, 1022])  # the second spoils a pair of every length before it is found
def test_an_outage_and_its_end_leave_the_detector_keen(start):
    rates = np.repeat([0.01, 0.5, 0.01, 0.02], [start, 60, 300, 60])[:, None]
    step, row = alarms(np.random.default_rng(4).binomial(500, rates, (len(rates), 10)), 500)
    assert np.bincount(row).tolist() == [3] * 10
    assert step[:20] == pytest.approx(start + np.repeat([3, 63], 10), abs=1)


def test_a_daily_cycle_is_learned_and_a_jump_on_top_of_it_is_found():
    rng, steps = np.random.default_rng(5), np.arange(4000)[:, None]
    rates = 300 * (1 + np.sin(2 * np.pi * steps / 2880 + np.arange(6)) / 2) * np.where(steps < 3960, 1, 2)
    step, row = alarms(rng.poisson(rates))
    assert not ((step > 2000) & (step < 3960)).any()
    assert sorted(row[step >= 3960]) == list(range(6))


def test_a_series_with_few_steps_needs_less_evidence():
    y = np.repeat([100, 400], [100, 10])[:, None]
    assert (delays(y, 100, step_s=10), delays(y, 100, step_s=3600)) == (5, 4)


def test_series_do_not_touch_each_other():
    rng = np.random.default_rng(6)
    y = rng.poisson(rng.gamma(3, 10, (300, 5)) * np.repeat([1, 3], 150)[:, None])
    step, row = alarms(y)
    assert [step[row == own].tolist() for own in range(5)] == [alarms(y[:, [own]])[0].tolist() for own in range(5)]
    assert len(step) >= 5
