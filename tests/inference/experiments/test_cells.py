import numpy as np
import pytest
from pytest import approx

from updater.inference.experiments import cells as sums
from updater.inference.experiments.evidence import Evidence
from updater.inference.experiments.overdispersion import between_records


def of_trials(events, trials):
    """One experiment, from (arms, periods) of each."""
    cells = np.zeros((1, len(events), sums.BOUNDED_COLUMNS, len(events[0])))
    cells[0, :, sums.EVENTS], cells[0, :, sums.TRIALS] = events, trials
    return cells


def of_records(y, t):
    """One experiment, from (arms, periods, records) of each."""
    cells = np.zeros((1, y.shape[0], sums.COUNT_COLUMNS, y.shape[1]))
    columns = np.stack([y, t, np.ones_like(t), y * y, y * t, t * t], axis=1).sum(axis=3)
    cells[0, :, :2], cells[0, :, sums.MOMENTS] = columns[:, :2], columns[:, 2:]
    return cells


def weigh(cells):
    pairs = sums.pairs_of(cells)
    return Evidence(pairs) if sums.is_bounded(cells) else Evidence(pairs, False, between_records(cells, pairs)[0])


def all_into_one(cells):
    return np.arange(cells.shape[3])[None] > 0


def test_merging_a_ramp_does_not_fake_a_lift_as_adding_it_does():
    cells = of_trials([[9000, 10_000], [1000, 10_000]], [[90_000, 50_000], [10_000, 50_000]])
    merged = weigh(sums.merged(cells, all_into_one(cells)))
    assert weigh(sums.pooled(cells, all_into_one(cells))).log_e[0] > 100
    assert merged.score[0] == approx(0, abs=1e-9)
    assert merged.safe_lifts(np.log(20))[0] == approx((-0.037952, 0.039426), rel=0.06)


@pytest.mark.parametrize("counts", [False, True])
def test_merging_again_and_again_keeps_the_score_and_nearly_its_variance(counts):
    rng = np.random.default_rng(1)
    sizes = rng.integers(1, 2000, (3, 16, 4)) * (rng.random((3, 16, 1)) < 0.8)
    events = rng.binomial(sizes, rng.uniform(0.08, 0.12, (1, 16, 1))) * (3 if counts else 1)
    cells = merged = of_records(events, sizes) if counts else of_trials(events.sum(axis=2), sizes.sum(axis=2))
    for _ in range(4):
        merged = sums.merged(merged, np.arange(16)[None] % 2 == 1)
    assert not merged[..., 1:].any()
    assert weigh(merged).score == approx(weigh(cells).score)
    assert weigh(merged).present_lift() == approx(weigh(cells).present_lift())
    assert weigh(merged).information == approx(weigh(cells).information, rel=0.02)


def test_arms_that_never_shared_a_period_stay_apart_when_merged():
    cells = of_trials([[100, 0], [0, 900]], [[1000, 0], [0, 1000]])
    assert weigh(sums.merged(cells, all_into_one(cells))).information[0] == 0


def test_late_successes_in_a_merged_ramp_favour_no_arm():
    cells = of_trials([[0, 0], [0, 0]], [[9000, 5000], [1000, 5000]])
    merged = sums.merged(cells, all_into_one(cells))
    merged[0, :, sums.EVENTS, 0] += [1400, 600]
    assert weigh(merged).present_lift()[0] == approx(0, abs=1e-12)


def test_only_sparse_periods_are_pooled_and_only_until_they_are_not():
    cells = of_trials([[0] * 9], [[5, 1000, 10, 10, 10, 10, 10, 1000, 5]])
    assert sums.pooled(cells, sums.sparse_joins(cells))[0, 0, sums.TRIALS].tolist() == [
        5,
        1000,
        30,
        20,
        1000,
        5,
        0,
        0,
        0,
    ]


def test_overdispersion_follows_its_definition():
    rng = np.random.default_rng(2)
    t = rng.uniform(1, 2, (2, 5, 40))
    y = 5 * rng.poisson(t * np.arange(1, 6)[:, None])
    events, exposure = y.sum(axis=(0, 2)), t.sum(axis=(0, 2))
    scatter = ((y - (events / exposure)[:, None] * t) ** 2).sum()
    expected = scatter / (events * (1 - (t * t).sum(axis=(0, 2)) / exposure**2)).sum()
    cells = of_records(y, t)
    assert between_records(cells, sums.pairs_of(cells))[0][0] == approx(expected) == approx(5, rel=0.2)


@pytest.mark.parametrize(("periods", "known"), [(9, False), (10, True)])
def test_overdispersion_is_unknown_until_there_are_ten_records_to_spare(periods, known):
    cells = of_records(np.full((2, periods, 1), 7.0), np.ones((2, periods, 1)))
    assert between_records(cells, sums.pairs_of(cells))[0][0] == approx(1 if known else np.nan, nan_ok=True)


def test_a_small_arm_that_has_met_no_burst_yet_is_not_taken_for_better():
    y, t = np.zeros((2, 200, 1)), np.ones((2, 200, 1)) * np.array([19, 1])[:, None, None]
    y[0, ::5] = 1000  # the small arm was due two such bursts, and has none one time in eight
    assert weigh(of_records(y, t)).log_e[0] < 1
