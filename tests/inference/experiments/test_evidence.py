import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from updater.inference.experiments.evidence import Evidence, Pairs
from updater.inference.experiments.split import split_log_e

THRESHOLD = math.log(20)


def evidence(periods, dispersion=None):
    pairs = Pairs(*np.array(periods, float).T[:, None])
    return Evidence(pairs) if dispersion is None else Evidence(pairs, False, np.array([dispersion]))


def textbook_log_e(periods, ratio):
    """The rule as it is defined, in many digits."""

    def score_and_variance(r):
        u = v = 0
        for a, n, b, m in periods:
            size, linear = n + m, n + b + r * (m + a)
            q = 2 * (a + b) / (linear + mp.sqrt(max(0, linear**2 - 4 * r * size * (a + b))))
            u += (b * n - r * a * m) / size
            v += n * m * r * q * (n * (1 - r * q) + r * m * (1 - q)) / (size * (size - 1))
        return u, v

    with mp.workdps(50):
        (u, v), information = score_and_variance(mp.mpf(ratio)), score_and_variance(mp.mpf(1))[1]
        if information < 1e-30:
            return 0.0
        precisions = [tau**2 * information for tau in (0.05, 0.2, 1)]
        return float(mp.log(sum(mp.exp(u * u / (2 * v) * p / (1 + p)) / mp.sqrt(1 + p) for p in precisions) / 3))


@pytest.mark.parametrize(
    ("periods", "dispersion", "log_e", "safe_lift"),
    [
        ([(1000, 10_000, 1200, 10_000)], None, 7.429078, (0.051032, 0.370232)),
        ([(100, 1000, 125, 1000)], None, 0.127767, (-0.178625, 0.904810)),
        ([(8502, 44_700, 8279, 45_489)], None, 2.672990, (-0.085756, 0.001504)),
        ([(1000, 7, 1200, 7)], 1, 6.364995, (0.042771, 0.380936)),
        ([(9000, 90_000, 1000, 10_000), (10_000, 50_000, 10_000, 50_000)], None, -2.110846, (-0.037952, 0.039426)),
    ],
)
def test_right_answers_and_their_mirror_images(periods, dispersion, log_e, safe_lift):
    found, swapped = evidence(periods, dispersion), evidence([(b, m, a, n) for a, n, b, m in periods], dispersion)
    assert [found.log_e[0], swapped.log_e[0]] == approx([log_e, log_e], abs=1e-6)
    assert found.safe_lifts(THRESHOLD)[0] == approx(safe_lift, abs=1e-6)
    assert 1 / (1 + swapped.safe_lifts(THRESHOLD)[0, ::-1]) - 1 == approx(safe_lift, abs=1e-6)


@st.composite
def arm(draw):
    trials = draw(st.sampled_from([1, 2, 10, 300, 10**5, 10**12]))
    rare = draw(st.sampled_from([0, 1, trials // 100, trials // 3, trials // 2]))
    return draw(st.sampled_from([rare, trials - rare])), trials


@given(st.lists(st.tuples(arm(), arm()).map(lambda arms: (*arms[0], *arms[1])), min_size=1, max_size=3))
def test_the_interval_ends_where_the_evidence_reaches_the_threshold(periods):
    found = evidence(periods)
    lower, upper = found.safe_lifts(THRESHOLD)[0]
    assert found.log_e[0] == approx(textbook_log_e(periods, 1), rel=1e-6, abs=1e-6)
    assert (lower > 0 or upper < 0) == (found.log_e[0] >= THRESHOLD)
    for end in (lower, upper):
        if -0.999999 < end < math.inf:
            nudge = 1e-5 * (1 + end) * min(1, upper - lower) + 1e-15
            before, after = (textbook_log_e(periods, 1 + end + way) - THRESHOLD for way in (-nudge, nudge))
            assert before * after < 0


def test_ends_that_the_data_does_not_bound():
    assert evidence([(0, 100, 0, 100)]).safe_lifts(THRESHOLD).tolist() == [[-1, math.inf]]
    assert evidence([(0, 1000, 60, 1000)]).safe_lifts(THRESHOLD)[0, 1] == math.inf
    assert evidence([(60, 1000, 0, 1000)]).safe_lifts(THRESHOLD)[0, 0] == -1
    assert evidence([(5, 1, 500, 1)], math.nan).log_e[0] == approx(0)


def test_a_few_trials_against_a_vast_control():
    lower = evidence([(0, 1e12, 7, 10)]).safe_lifts(THRESHOLD)[0, 0]
    assert textbook_log_e([(0, 1e12, 7, 10)], 1 + lower) == approx(THRESHOLD)


def test_side_agrees_with_the_interval():
    found = evidence([(1000, 10_000, 1200, 10_000)])
    assert [found.side(1 + lift, THRESHOLD)[0] for lift in (0.0510, 0.0511, 0.3702, 0.3703)] == [1, 0, 0, -1]


def test_the_data_said_to_be_needed_is_just_enough():
    times = 1 + evidence([(100, 1000, 125, 1000)]).growth_needed(THRESHOLD)[0]
    scaled = [[(100 * it, 1000 * it, 125 * it, 1000 * it)] for it in (times / 1.15, times)]
    assert textbook_log_e(scaled[0], 1) < THRESHOLD < textbook_log_e(scaled[1], 1)
    assert evidence([(100, 1000, 100, 1000)]).growth_needed(THRESHOLD)[0] == math.inf


def test_split_check():
    assert split_log_e(np.array([[51_000.0, 49_000]]), np.full((1, 2), 1 / 2)) == approx(16.37503, abs=1e-5)
    assert split_log_e(np.array([[0.0, 1000, 1000]]), np.full((1, 3), 1 / 3)) == approx(700.39539, abs=1e-5)
    assert split_log_e(np.array([[9e11, 1e11]]), np.array([[0.9, 0.1]])) < 0
