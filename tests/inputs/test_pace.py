import pytest

from updater.inputs import pace


@pytest.mark.parametrize(("seconds_a_mebibyte", "mebibytes"), [(0.001, 8), (0.009, 5), (0.0225, 2), (0.5, 0.25)])
def test_rounds_settle_at_the_size_that_takes_45_ms_within_their_bounds(monkeypatch, seconds_a_mebibyte, mebibytes):
    clock = [0.0]
    monkeypatch.setattr(pace.time, "thread_time", lambda: clock[0])
    monkeypatch.setattr(pace.time, "monotonic", lambda: 0.0)
    own = pace.Pace()
    for _ in range(4):
        own.begin_full_round()
        clock[0] += seconds_a_mebibyte * own.round_bytes / 2**20
        own.end_round()
        clock[0] += 9  # A round that is not full says nothing.
        own.end_round()
    assert own.round_bytes == pytest.approx(mebibytes * 2**20, rel=1e-5)


def test_after_a_lull_rounds_start_small_again(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(pace.time, "thread_time", lambda: 0.0)
    monkeypatch.setattr(pace.time, "monotonic", lambda: clock[0])
    own = pace.Pace(1000)
    for _ in range(4):
        own.begin_full_round()
        own.end_round()
    assert own.round_bytes == 8000
    clock[0] += 2
    own.end_round()
    assert own.round_bytes == 1000
