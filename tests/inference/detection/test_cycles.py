import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit, i0

from tests.inference.detection.test_changes import alarms
from updater.inference.detection import changes, cycles

KEYS = 8


def hours(days, step_s):
    """Each key is in another time zone."""
    return np.arange(0, 24 * days, step_s / 3600)[:, None] + 3 * np.arange(KEYS)


def daily(hour):
    return np.exp(np.sin(2 * np.pi * hour / 24))


def counts(rates, seed=1):
    rng = np.random.default_rng(seed)
    return rng.poisson(rates * rng.gamma(50, 1 / 50, rates.shape))


def learned(y, step_s=3600, start_s=0):
    series = np.zeros(y.shape[1], cycles.CYCLE)
    for number, step in enumerate(y.astype(float)):
        time = np.full(len(step), start_s + number * step_s, float)
        usual = cycles.follow(series, step, np.ones(len(step)), time, time, bounded=False)
    return series, usual.factor


@pytest.mark.parametrize("step_s", [900, 3600])
@pytest.mark.parametrize("start_s", [0, -1_000_000_000])
def test_the_usual_factor_is_that_of_the_cycle(step_s, start_s):
    rates = daily(hours(5.4, step_s))
    assert learned(1e6 * rates, step_s, start_s)[1] == pytest.approx(rates[-1] / i0(1), rel=0.02)  # the mean of e^sin


def test_noise_bursts_growth_and_a_nightly_job_are_no_cycle():
    rng, hour = np.random.default_rng(2), hours(40, 3600)
    bursts = np.exp(lfilter([0.3], [1, -0.7], rng.normal(size=hour.shape), axis=0))
    rates = np.hstack([np.full(hour.shape, 300), 300 * bursts, np.exp(hour / 100), np.where(hour % 24 < 1, 900, 300)])
    assert not learned(rng.poisson(rates))[0]["period"].any()


@pytest.mark.parametrize("ratio", [0.3, 2.5])
def test_a_change_that_is_smaller_than_the_cycle_is_found_and_leaves_no_echo(ratio):
    rates, start = 300 * daily(hours(12, 900)), 8 * 96
    rates[start : start + 16] *= ratio
    step, row = alarms(counts(rates), step_s=900)
    assert set(row[(step >= start) & (step < start + 16)]) == set(range(KEYS))
    assert not ((step > 3 * 96) & (step < start) | (step > start + 60)).any()


@pytest.mark.parametrize("days", [3, 4, 5, 12])
def test_days_without_events_leave_no_echo(days):
    rates = 1000 * daily(hours(16 + days, 3600))
    rates[10 * 24 : (10 + days) * 24] = 0
    step, row = alarms(np.random.default_rng(5).poisson(rates), step_s=3600)
    assert np.bincount(row[step > 4 * 24]).tolist() == [2] * KEYS


@pytest.mark.parametrize("night", [0, 3])
def test_what_is_usual_by_day_hardly_depends_on_a_trickle_at_night(night):
    hour = np.arange(5 * 24 + 12)[:, None]
    assert learned(np.where((hour % 24 >= 8) & (hour % 24 < 16), 1000, night))[1] == pytest.approx(24 / 8, rel=0.01)


@pytest.mark.parametrize("side", [1, -1])
def test_a_share_with_a_cycle_whether_it_is_rare_or_common(side):
    odds, start = 0.1 * daily(hours(7, 900)), 6 * 96
    odds[start:] *= 2
    step, row = alarms(np.random.default_rng(3).binomial(2000, expit(side * np.log(odds))), 2000, step_s=900)
    assert sorted(row[step > 3 * 96]) == list(range(KEYS))
    assert ((step[step > 3 * 96] >= start) & (step[step > 3 * 96] < start + 16)).all()


def test_weekends_are_learned_and_a_holiday_is_not_one():
    hour = hours(38, 3600)
    is_off = (hour // 24 % 7 >= 5) | (hour // 24 == 36)
    step, row = alarms(counts(300 * daily(hour) * np.where(is_off, 0.3, 1)), step_s=3600)
    day = hour[step, row] // 24
    assert (set(day[day > 22]) - {37}, set(row[day == 36])) == ({36}, set(range(KEYS)))


def test_daily_rows_have_a_weekly_cycle():
    day = np.arange(70)[:, None] + np.zeros(KEYS)
    rates = np.where(day % 7 >= 5, 300, 1000) * np.where(day >= 56, 1.5, 1)
    step, row = alarms(np.random.default_rng(4).poisson(rates), step_s=86_400)
    assert (sorted(row[step > 25]), step[step > 25].min() >= 56) == (list(range(KEYS)), True)


def test_clocks_that_go_forward_an_hour_are_no_change():
    hour = hours(14, 900)
    step, _ = alarms(counts(300 * daily(hour + (hour > 8 * 24))), step_s=900)
    assert not (step > 3 * 96).any()


def test_levels_are_told_as_they_are_at_that_hour():
    series, one = np.zeros(1, changes.SERIES), np.ones(1)
    for time in np.arange(0, 5.25 * 86_400, 600):
        y = 1000 * daily(time / 3600) * (3 if time >= 5.2 * 86_400 else 1)
        found = changes.detect(series, changes.Steps(y * one, one, time * one, time * one), bounded=False)
        if found:
            changes.restart(series, found.rows)
            told = found.before[0], found.after[0], y
    assert told[:2] == pytest.approx((told[2] / 3, told[2]), rel=0.03)
    assert changes.level(series, bounded=False) == pytest.approx(y, rel=0.03)


def test_data_that_was_held_up_past_midnight_finds_the_cycle_as_it_was():
    rates = daily(hours(5.1, 3600))
    series, _ = learned(1e6 * rates)
    time, one = np.full(KEYS, 118 * 3600.0), np.ones(KEYS)
    assert cycles.follow(series, one, one, time, time, False).factor == pytest.approx(rates[118] / i0(1), rel=0.02)


@pytest.mark.parametrize("days", [-30, 30])
def test_a_clock_put_far_back_or_a_long_absence_forgets_the_hours(days):
    series, _ = learned(1e6 * daily(hours(5, 3600)))
    time, one = np.full(KEYS, (5 + days) * 86_400.0), np.ones(KEYS)
    assert cycles.follow(series, one, one, time, time, bounded=False).factor.tolist() == [1] * KEYS
