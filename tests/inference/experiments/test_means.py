import math

import numpy as np
import pytest
from scipy import stats

from updater.inference.experiments.means import MeanEvidence
from updater.inference.experiments.planned import Design

THRESHOLD = math.log(20)


def sums_of(y, x=None):
    x = np.zeros(len(y)) if x is None else x
    return [len(y), y.sum(), y @ y, x.sum(), x @ x, x @ y]


def evidence_of(control, variant, **options):
    return MeanEvidence(np.array([sums_of(*control), sums_of(*variant)], float)[None, :, :, None], **options)


def test_an_even_split_has_the_score_of_a_t_test():
    a, b = np.random.default_rng(1).normal([[10], [10.1]], 2, (2, 5000))
    evidence = evidence_of([a], [b])
    assert evidence.difference[0] == pytest.approx(b.mean() - a.mean())
    assert evidence.standard_score()[0] == pytest.approx(stats.ttest_ind(b, a).statistic, rel=1e-3)
    assert evidence.z(1.02)[0] == pytest.approx(stats.ttest_ind(b, 1.02 * a).statistic, rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"ratio": True}, {"covariate": True}])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_interval_ends_where_the_evidence_does(options, sign):
    rng = np.random.default_rng(2)
    x = rng.poisson(3, (2, 4000)).astype(float)
    y = sign * rng.gamma(x + 0.1, [[1], [1.3]])
    evidence = evidence_of([y[0], x[0]], [y[1], x[1]], **options)
    lower, upper = evidence.safe_lifts(THRESHOLD)[0]
    assert lower < sign * 0.3 < upper
    sides = [evidence.side(1 + lift, THRESHOLD)[0] for lift in (lower - 1e-6, lower + 1e-6, upper - 1e-6, upper + 1e-6)]
    assert sides == [1, 0, 0, -1]


@pytest.mark.parametrize("options", [{}, {"ratio": True}, {"covariate": True}])
def test_the_score_is_standard_at_a_large_true_lift(options):
    rng = np.random.default_rng(3)
    x = rng.poisson(3, (1000, 2, 400)).astype(float)
    y = rng.gamma(20 * x + 0.01) * [[1], [2]]
    sums = np.stack([np.ones_like(y), y, y * y, x, x * x, x * y], axis=2).sum(axis=3, keepdims=True)
    assert MeanEvidence(sums, **options).z(2.0).std() == pytest.approx(1, abs=0.08)


def test_a_difference_from_a_mean_of_zero_is_found():
    a, b = np.random.default_rng(4).normal([[0], [0.3]], 1, (2, 3000))
    evidence = evidence_of([a], [b])
    lower, upper = evidence.safe_lifts(THRESHOLD)[0]
    assert evidence.log_e[0] > THRESHOLD
    assert lower > 1
    assert upper == np.inf
    assert evidence_of([a - 0.15], [b - 0.15]).log_e[0] > THRESHOLD
    assert evidence_of([0 * a], [np.abs(b)]).safe_lifts(THRESHOLD)[0, 0] > 0


@pytest.mark.parametrize("options", [{}, {"ratio": True}, {"covariate": True}])
@pytest.mark.parametrize(("value", "users"), [(0.0, 1000), (0.1, 100_000), (1e9 + 0.1, 1000), (1.0, 0)])
def test_equal_values_are_no_evidence(options, value, users):
    a, b = np.full(777, value), np.full(users, value)
    evidence = evidence_of([a, a], [b, b], **options)
    lower, upper = evidence.safe_lifts(THRESHOLD)[0]
    assert evidence.log_e[0] <= 0
    assert lower < 0 < upper


def test_a_ramp_while_the_mean_moves_is_no_lift():
    rng = np.random.default_rng(5)
    early = [sums_of(rng.normal(10, 1, users)) for users in (9000, 1000)]
    late = [sums_of(rng.normal(20, 1, users)) for users in (5000, 5000)]
    assert abs(MeanEvidence(np.stack([early, late], axis=2)[None]).standard_score()[0]) < 3


@pytest.mark.parametrize("options", [{}, {"ratio": True}, {"covariate": True}])
@pytest.mark.parametrize("variant_share", [0.05, 0.5])
def test_heavy_tails_name_few_false_winners_however_often_one_looks(options, variant_share):
    rng = np.random.default_rng(6)
    runs, looks, step = 400, 200, 20
    x = rng.poisson(0.2, (runs, 1, looks, step)).astype(float)
    y = x * rng.pareto(1.5, x.shape)
    is_variant = rng.random(x.shape) < variant_share
    in_arm = np.concatenate([~is_variant, is_variant], axis=1)
    sums = np.stack([(in_arm * term).sum(axis=3) for term in (1, y, y * y, x, x * x, x * y)], axis=3).cumsum(axis=2)
    evidence = MeanEvidence(sums.swapaxes(1, 2).reshape(-1, 2, 6, 1), **options)
    design = Design(0.9, 0.8, 0.05)
    planned = np.abs(evidence.standard_score()) >= design.bound(evidence.information)
    planned |= evidence.log_e >= -math.log(design.mixture_alpha)
    for decisive in planned, evidence.log_e >= THRESHOLD:
        assert decisive.reshape(runs, looks).any(axis=1).mean() <= 0.05


def test_an_arm_of_zeros_rules_out_no_more_than_a_count_of_none_would():
    thirty, none = np.arange(10_000) < 30, np.zeros(10_000)
    lower, upper = evidence_of([1.0 * thirty], [none]).safe_lifts(THRESHOLD)[0]
    assert lower == -1
    assert 1e-5 < stats.poisson.pmf(0, 30 * (1 + upper)) < 0.01
    assert evidence_of([none], [1.0 * thirty]).safe_lifts(THRESHOLD)[0, 0] == pytest.approx(1 / (1 + upper) - 1)
