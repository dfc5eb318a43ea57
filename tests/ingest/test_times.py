from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from updater.ingest.times import seconds


@given(
    st.lists(st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)), min_size=1, max_size=5),
    st.none() | st.integers(-720, 840),
    st.sampled_from("T "),
    st.sampled_from(["minutes", "seconds", "milliseconds", "microseconds"]),
)
def test_times_that_one_program_wrote_are_read_at_once(moments, minutes, separator, precision):
    zone = None if minutes is None else timezone(timedelta(minutes=minutes))
    texts = [it.replace(tzinfo=zone).isoformat(separator, precision).replace("+00:00", "Z") for it in moments]
    expected = [datetime.fromisoformat(text).replace(tzinfo=zone or UTC).timestamp() for text in texts]
    assert seconds(texts, None).tolist() == expected


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ("1970-01-01T03:00:00+02:00", 3600),
        ("1970-01-01T03:00:00-01:00", 14_400),
        ("1970-01-01T03:00:00.5+01:00", 7200.5),
        ("1970-02-30T03:00:00+01:00", np.nan),
        ("1970-01-01T23:59:60+01:00", np.nan),
        ("1970-01-01T03:00:00+01:00\n1970-01-01T03:00:00+01:00", np.nan),
        ("1970-13-01T03:00:00+01:00", np.nan),
        ("1970-00-01T03:00:00+01:00", np.nan),
        ("1970-01-00T03:00:00+01:00", np.nan),
        ("1970-01-01T25:00:00+01:00", np.nan),
        ("1970-01-01T03:60:00+01:00", np.nan),
        ("0000-01-01T03:00:00+01:00", np.nan),
        (None, np.nan),
    ],
)
def test_a_time_that_is_unlike_its_neighbours_is_read_by_itself(other, expected):
    usual = "1970-01-01T01:00:07+01:00"
    assert seconds([usual] * 999 + [other, usual], None)[-3:] == pytest.approx([7, expected, 7], nan_ok=True)


@pytest.mark.parametrize("odd", [None, "soon", "1970-13-01T00:00:00Z", 10**400, [1]], ids=lambda odd: str(odd)[:20])
def test_one_odd_time_among_many_changes_no_other(odd):
    times = [f"1970-01-01T00:{at // 60:02}:{at % 60:02}Z" if at % 3 else at for at in range(500)]
    times[250] = odd
    found = seconds(times, None)
    assert not np.isfinite(found[250])
    assert np.delete(found, 250).tolist() == [at for at in range(500) if at != 250]
