"""Columns whose cells hardly repeat take other ways through the readers than labels do."""

import numpy as np
import pandas as pd
import pytest
from duckdb import sql

from tests.support import Daemon
from updater.config import parse_config
from updater.files import parquet, source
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


def saved(events, path, time):
    query = f"SELECT {time} AS time, site, value FROM events"
    sql(f"COPY ({query}) TO '{path}' (FORMAT {path.suffix[1:]})")
    return path


TIMES = {
    "unix": "seconds",
    "typed": "make_timestamp((seconds * 1e6)::BIGINT)",
    "zoned": "strftime(make_timestamp((seconds * 1e6)::BIGINT) + INTERVAL 2 HOUR, '%Y-%m-%dT%H:%M:%S.%g+02:00')",
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize("gaps", [False, True], ids=["whole", "with gaps"])
def test_every_format_gives_the_weighted_means(events, tmp_path, format, time, gaps):
    if gaps:  # in different chunks, so that some are coded and some are not
        events.loc[10, "value"] = events.loc[7000, "seconds"] = None
    replayed = Replay(parse_config(TIMED), [saved(events, tmp_path / f"f.{format}", TIMES[time])])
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
    path = saved(events, tmp_path / f"f.{format}", "seconds")
    expected = [((own.value < 0.25).sum(), len(own)) for _, own in events.groupby("site")]
    with Daemon(tmp_path, FAST) as daemon:
        assert daemon.command("load", path).returncode == 0
        for rows in (daemon.ask("summary", "s"), Replay(parse_config(FAST), [path]).result()["streams"]["s"]):
            assert [(row["total"], row["n"]) for row in sorted(rows, key=lambda it: it["labels"]["site"])] == expected


@pytest.mark.parametrize("time", ["'9999-01-01'::TIMESTAMP", "'infinity'::TIMESTAMP", "'5000000-01-01'::DATE"])
def test_an_absurd_time_in_parquet_costs_its_row_alone(tmp_path, time):
    kind = time.split("::")[1]
    rows = f"FROM (VALUES ('2024-01-01'::{kind}, 'a', 1.0), ({time}, 'a', 2.0)) AS rows(time, site, value)"
    sql(rows).write_parquet(str(tmp_path / "f"))
    replayed = Replay(parse_config(TIMED), [tmp_path / "f"])
    assert (replayed.outcome.streams["s"].accepted, replayed.outcome.rejected, replayed.now) == (1, 1, 1_704_067_200)


def test_a_time_in_parquet_is_no_measurement(tmp_path):
    sql("SELECT 'a' AS site, '2024-01-01'::TIMESTAMP AS value").write_parquet(str(tmp_path / "f"))
    (rejection,) = Replay(parse_config(TIMED), [tmp_path / "f"]).outcome.rejections()
    assert "must be a number, got '2024-01-01" in rejection


@pytest.mark.parametrize(
    "use", ['labels = ["day"]\nfields.day = "time"', 'labels = ["site"]\nwhere = { time = "2024-01-01" }']
)
def test_a_date_in_parquet_keeps_its_spelling_where_it_is_also_compared_as_text(tmp_path, use):
    sql("SELECT '2024-01-01'::DATE AS time, '2024-01-01' AS site, 3 AS value").write_parquet(str(tmp_path / "f"))
    config = parse_config(f'{TIMED}[streams.other]\nfamily = "poisson"\n{use}')
    (row,) = Replay(config, [tmp_path / "f"]).result()["streams"]["other"]
    assert (list(row["labels"].values()), row["total"]) == (["2024-01-01"], 3)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("year", "start"), [(1950, -631_152_000), (2024, 1_704_067_200)])
def test_cells_that_repeat_only_after_thousands_of_rows(tmp_path, format, year, start):
    time = f"TIMESTAMP '{year}-01-01' + to_hours(i % 2500)"
    time = time if format == "parquet" else f"strftime({time}, '%d/%m/%Y %H:%M')"
    rows = f"SELECT {time} AS time, 'a' AS site, i % 2500 || ',5' AS value FROM range(5000) AS rows(i)"
    sql(f"COPY ({rows}) TO '{tmp_path / 'f'}' (FORMAT {format})")
    replayed = Replay(parse_config(TIMED), [tmp_path / "f"])
    (row,), hours = replayed.result()["streams"]["s"], np.arange(2500)
    assert (replayed.start, replayed.now) == (start, start + 3600 * 2499)
    assert row["mle"] == pytest.approx(np.average(hours + 0.5, weights=2 ** (hours / 24)))
