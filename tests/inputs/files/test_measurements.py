"""Columns whose cells hardly repeat take other ways through the readers than labels do."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow.parquet import write_table

from tests.support import Daemon
from updater.config import parse_config
from updater.inputs.files import parquet, source
from updater.replay import Replay

ROWS, T0 = 12_000, 1_709_160_000  # they run through a leap day
TIMED = '[streams.s]\nfamily = "normal"\nlabels = ["site"]\nhalf_life = "1d"\n'
FAST = '[streams.s]\nfamily = "bernoulli"\nlabels = ["site"]\nsuccess = { below = 0.25 }\n'
FORMATS = ["csv", "json", "parquet"]


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 160_000)
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 3000)


@pytest.fixture
def events():
    random = np.random.default_rng(0)
    seconds = T0 + random.permutation(ROWS) * 20.125
    sites = random.choice(["a", "b", "é"], ROWS)
    return pd.DataFrame({"seconds": seconds, "site": sites, "value": random.normal(size=ROWS)})


def saved(rows, path):
    if path.suffix == ".csv":
        rows.to_csv(path, index=False)
    elif path.suffix == ".json":
        rows.to_json(path, orient="records", lines=True, date_format="iso", double_precision=15)
    else:
        rows.to_parquet(path)
    return path


def typed(seconds):
    return pd.to_datetime(seconds * 1000, unit="ms")


TIMES = {
    "unix": lambda seconds: seconds,
    "typed": typed,
    "typed with a zone": lambda seconds: (
        typed(seconds).dt.as_unit("ns").dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
    "zoned": lambda seconds: typed(seconds + 7200).dt.strftime("%Y-%m-%dT%H:%M:%S.%f+02:00"),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize("gaps", [False, True], ids=["whole", "with gaps"])
def test_every_format_gives_the_weighted_means(events, tmp_path, format, time, gaps):
    if gaps:  # in different chunks, so that some are coded and some are not
        events.loc[10, "value"] = events.loc[7000, "seconds"] = None
    replayed = Replay(
        parse_config(TIMED), [saved(events.assign(time=TIMES[time](events.seconds)), tmp_path / f"f.{format}")]
    )
    good = events.dropna()
    good = good.assign(weight=0.5 ** ((good.seconds.max() - good.seconds) / 86_400))
    assert (replayed.start, replayed.now) == (good.seconds.min(), good.seconds.max())
    found = {row["labels"]["site"]: (row["n"], row["mle"]) for row in replayed.result()["streams"]["s"]}
    assert found == {
        site: pytest.approx((own.weight.sum(), np.average(own.value, weights=own.weight)), rel=1e-9)
        for site, own in good.groupby("site")
    }
    first = 2 if format == "csv" else 1
    places = [int(text.split(": ")[0].split()[-1]) for text in replayed.outcome.rejections()]
    assert places == ([first + 10, first + 7000] if gaps else [])


@pytest.mark.parametrize("format", FORMATS)
def test_measurements_become_successes_in_replay_and_load(events, tmp_path, format):
    path = saved(events.assign(time=events.seconds), tmp_path / f"f.{format}")
    expected = [((own.value < 0.25).sum(), len(own)) for _, own in events.groupby("site")]
    with Daemon(tmp_path, FAST) as daemon:
        assert daemon.command("load", path).returncode == 0
        for rows in (daemon.ask("summary", "s"), Replay(parse_config(FAST), [path]).result()["streams"]["s"]):
            assert [(row["total"], row["n"]) for row in sorted(rows, key=lambda it: it["labels"]["site"])] == expected


@pytest.mark.parametrize(
    ("kind", "times"),
    [
        (pa.timestamp("us"), [1_704_067_200 * 10**6, 253_370_764_800 * 10**6]),  # the year 9999
        (pa.timestamp("us"), [1_704_067_200 * 10**6, 2**63 - 1]),  # which some databases write for infinity
        (pa.date32(), [19_723, 1_825_000_000]),
    ],
)
def test_an_absurd_time_in_parquet_costs_its_row_alone(tmp_path, kind, times):
    write_table(pa.table({"time": pa.array(times, kind), "site": ["a", "a"], "value": [1.0, 2.0]}), tmp_path / "f")
    replayed = Replay(parse_config(TIMED), [tmp_path / "f"])
    assert (replayed.outcome.streams["s"].accepted, replayed.outcome.rejected, replayed.now) == (1, 1, 1_704_067_200)


def test_a_time_in_parquet_is_no_measurement(tmp_path):
    write_table(pa.table({"site": ["a"], "value": [datetime(2024, 1, 1)]}), tmp_path / "f")
    (rejection,) = Replay(parse_config(TIMED), [tmp_path / "f"]).outcome.rejections()
    assert "must be a number, got '2024-01-01" in rejection


@pytest.mark.parametrize(
    "use", ['labels = ["day"]\nfields.day = "time"', 'labels = ["site"]\nwhere = { time = "2024-01-01" }']
)
def test_a_date_in_parquet_keeps_its_spelling_where_it_is_also_compared_as_text(tmp_path, use):
    write_table(pa.table({"time": [date(2024, 1, 1)], "site": ["2024-01-01"], "value": [3]}), tmp_path / "f")
    config = parse_config(f'{TIMED}[streams.other]\nfamily = "poisson"\n{use}')
    (row,) = Replay(config, [tmp_path / "f"]).result()["streams"]["other"]
    assert (list(row["labels"].values()), row["total"]) == (["2024-01-01"], 3)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("year", "start"), [(1950, -631_152_000), (2024, 1_704_067_200)])
def test_cells_that_repeat_only_after_thousands_of_rows(tmp_path, format, year, start):
    steps = pd.Series(np.arange(5000) % 2500)
    time = pd.Timestamp(year, 1, 1) + pd.to_timedelta(steps, unit="h")
    time = time if format == "parquet" else time.dt.strftime("%d/%m/%Y %H:%M")
    rows = pd.DataFrame({"time": time, "site": "a", "value": steps.astype(str) + ",5"})
    replayed = Replay(parse_config(TIMED), [saved(rows, tmp_path / f"f.{format}")])
    (row,), hours = replayed.result()["streams"]["s"], np.arange(2500)
    assert (replayed.start, replayed.now) == (start, start + 3600 * 2499)
    assert row["mle"] == pytest.approx(np.average(hours + 0.5, weights=2 ** (hours / 24)))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("is_whole", [True, False])
def test_times_in_milliseconds(events, tmp_path, format, is_whole):
    times = (events.seconds * 1000).astype("Int64")
    if not is_whole:
        times[7000] = None
    config = parse_config(TIMED + 'time_format = "ms"')
    replayed = Replay(config, [saved(events.assign(time=times), tmp_path / f"f.{format}")])
    weights = 0.5 ** ((times.max() - times.dropna()) / 86_400_000)
    assert (replayed.start, replayed.now, replayed.outcome.rejected) == (T0, times.max() / 1000, 1 - is_whole)
    assert sum(row["n"] for row in replayed.result()["streams"]["s"]) == pytest.approx(weights.sum(), rel=1e-9)


def test_a_few_odd_cells_among_plain_ones_are_each_read_or_rejected(tmp_path):
    rows = [f"2024-01-01T00:00:00.{row:06}Z,a,{row}.5" for row in range(3000)]
    rows[5] = "soon,a,5.5"
    rows[6] = "1 Jan 2024 00:00,a, 6.5"
    rows[7] = "2024-01-01 01:00+01:00,a,n/a"
    rows[8] = "2024-01-01,a,85e-1"
    (tmp_path / "f").write_text("\n".join(["time,site,value", *rows, "", ""]))
    replayed = Replay(parse_config(TIMED), [tmp_path / "f"])
    (row,) = replayed.result()["streams"]["s"]
    assert row["total"] == pytest.approx(3000**2 / 2 - 5.5 - 7.5, rel=1e-7)
    time, value = replayed.outcome.rejections()
    assert "line 7: time must be" in time and time.endswith("got 'soon'")
    assert "line 9: value must be a number, got 'n/a'" in value
