import gzip
import random
from pathlib import Path

import pytest

from updater.config import ConfigError, parse_config
from updater.inputs.files import source
from updater.inputs.files.source import FileError
from updater.replay import Replay
from updater.web.report import Report

T0 = 1_700_000_000 // 3600 * 3600
COIN = '[streams.s]\nfamily = "bernoulli"\n'
ARMS = COIN + 'labels = ["variant"]\n'
EXPERIMENT = '[experiments.e]\nstream = "s"\narm = "variant"\ncontrol = "A"\ngoal = "higher"\n'
COUNTS = '[streams.s]\nfamily = "poisson"\n'


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def replay(config, *files, **arguments):
        """Each file is a path, or content that is saved as f0, f1 and so on."""
        paths = [f"f{number}" if isinstance(file, str | bytes) else file for number, file in enumerate(files)]
        for path, file in zip(paths, files, strict=True):
            if path is not file:
                (tmp_path / path).write_bytes(file.encode() if isinstance(file, str) else file)
        return Replay(parse_config(config), paths, **arguments)

    return replay


def totals(replayed, stream="s"):
    return {"/".join(row["labels"].values()): (row["total"], row["n"]) for row in replayed.result()["streams"][stream]}


def test_cookie_cats(replay, data):
    config = ARMS + 'fields = { value = "retention_7", variant = "version" }\n' + EXPERIMENT.replace('"A"', '"gate_40"')
    replayed = replay(config, data / "cookie_cats.csv")
    assert totals(replayed) == {"gate_30": (8502, 44700), "gate_40": (8279, 45489)}
    (result,) = replayed.result()["experiments"]["e"]
    assert result["arms"]["gate_30"]["p_best"] == pytest.approx(0.9992226613, abs=1e-6)
    (note,) = replayed.outcome.notes()
    assert "no 'time' column" in note


def test_horse_kicks(replay, data):
    config = COUNTS + 'fields = { value = "deaths" }\n'
    assert totals(replay(config, data / "horse_kicks.csv")) == {"": (196, 280)}
    replayed = replay(config + 'where = { fisher = "yes" }', data / "horse_kicks.csv")
    assert (totals(replayed), replayed.outcome.streams["s"].ignored) == ({"": (122, 200)}, 80)


def test_apache_with_one_column_as_label_and_value(replay, data):
    config = COIN + 'labels = ["status"]\nfields = { value = "status" }\nsuccess = { at_least = 400 }\nexpire = "30d"'
    replayed = replay(config, data / "apache_access.jsonl")
    counts = {"200": 9126, "304": 445, "404": 213, "301": 164, "206": 45, "500": 3, "403": 2, "416": 2}
    assert totals(replayed) == {status: (count * (status >= "400"), count) for status, count in counts.items()}
    assert replayed.now == 1432155959  # 2015-05-20 21:05:59 UTC


def test_nginx_counters(replay, data):
    path = '["server_zones", "trac.nginx.org", "responses", "2xx"]'
    config = COUNTS + f'cumulative = true\ntime_format = "ms"\nfields = {{ time = "timestamp", value = {path} }}'
    assert totals(replay(config, data / "nginx_plus_counters.jsonl"))[""][0] == 491


def test_marketing_with_its_short_row_and_day_first_dates(replay, data):
    config = COIN + 'fields = { value = "Website Clicks", trials = "Impressions", time = "Date" }\nexpire = "90d"'
    replayed = replay(config, data / "marketing_control_group.csv")
    assert totals(replayed) == {"": (154_303, 3_177_233)}
    (rejection,) = replayed.outcome.rejections()
    assert rejection.endswith("line 6: the row has 4 cells and the header has 10")
    assert (replayed.now - replayed.start) / 86_400 == 29


def test_a_file_with_no_header(replay, data):
    counts = [float(line) for line in (data / "txtdata.csv").read_text().split()]
    assert totals(replay(COUNTS, data / "txtdata.csv")) == {"": (sum(counts), 74)}


def test_years_as_times(replay, data):
    config = COUNTS + 'fields = { value = "disasters", time = "year" }\n'
    alert = '[alerts.a]\nstream = "s"\nchange = true\nstep = "365d"'
    with pytest.raises(FileError, match=r'line 2: 1851 .* time_format = "%Y"'):
        replay(config + alert, data / "coal_disasters_by_year.csv")
    replayed = replay(config + 'time_format = "%Y"\n' + alert, data / "coal_disasters_by_year.csv")
    assert totals(replayed) == {"": (191, 112)}
    assert 1970 + replayed.alerts()[0]["changed_at"] / (365.25 * 86_400) == pytest.approx(1891, abs=5)


def test_summaries_are_as_of_the_latest_time_of_all_files(replay):
    replayed = replay(COIN + 'half_life = "1h"', f"time,value\n{T0 + 7200},0\n", f'{{"time": {T0}, "value": true}}')
    assert (replayed.now, totals(replayed)) == (T0 + 7200, {"": (0.25, 1.25)})


def test_counters_are_read_in_time_order_across_files(replay):
    files = [f"time,value\n{T0 + 30},40\n{T0 + 10},15\n", f"time,value\n{T0 + 20},30\n{T0},10\n"]
    assert totals(replay(COUNTS + "cumulative = true", *files)) == {"": (30, 3)}


def test_a_key_that_was_idle_starts_afresh(replay):
    rows = [(0, "A"), (0, "C"), *((minute * 60, "B") for minute in range(0, 180, 20)), (9000, "A")]
    content = "time,variant,value\n" + "".join(f"{T0 + time},{variant},1\n" for time, variant in rows)
    assert totals(replay(ARMS + 'expire = "1h"', content)) == {"A": (1, 1), "B": (9, 9)}


def test_exposures_and_conversions_in_separate_files(replay):
    exposures = f"time,user,variant,value\n{T0},007,A,0\n{T0},7,B,0\n{T0 + 5},7,B,0\n"
    conversions = f"time,user,value\n{T0 + 9000},7,1\n"
    assert totals(replay(ARMS + 'unit = "user"', conversions, exposures)) == {"A": (0, 1), "B": (1, 1)}


def test_an_experiment_is_decided_at_the_end_of_a_period_however_the_rows_lie(replay):
    chance = random.Random(1)
    rows = [f"{T0 + 9 * i},{'AB'[i % 2]},{chance.random() < 0.1 + 0.06 * (i % 2)}\n" for i in range(12_000)]

    def decided(*parts):
        files = ["time,variant,value\n" + "".join(part) for part in parts]
        return replay(ARMS + EXPERIMENT, *files).result()["experiments"]["e"][0]["decided"]

    first = decided(rows)
    periods = (first["time"] - T0) / 3600
    assert first["winner"] == "B" and periods.is_integer() and 1 < periods < 29
    assert first["arms"]["A"]["n"] == 200 * periods
    assert decided(rows[: 400 * (int(periods) - 1)]) is None
    chance.shuffle(rows)
    assert decided(rows[:5000], rows[5000:]) == first


@pytest.mark.parametrize(("split", "seed"), [("equal", 0), ("equal", 1), ("any", 2)])
def test_watching_changes_no_result(replay, split, seed):
    chance = random.Random(seed)
    arms = chance.choices("AB", k=3000)
    rows = [f"{T0 + 403 * i},{arm},{chance.random() < 0.1 + 0.08 * (arm == 'B')}\n" for i, arm in enumerate(arms)]
    config, content = f'{ARMS}{EXPERIMENT}split = "{split}"', "time,variant,value\n" + "".join(rows)
    unwatched = replay(config, content).result()
    assert unwatched["experiments"]["e"][0]["winner"] == "B"
    assert replay(config, content, watch=Report(Path("report.html")).watch).result() == unwatched


def test_rejected_rows_keep_their_lines_through_grouping_and_sorting(replay, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 200)
    rows = [f"{T0 - row},A,1" for row in range(60)]
    rows[5], rows[50], rows[51], rows[52] = f"{T0},A,n/a", f"{T0},A,n/a", f"{T0},,1", "x"
    rows[30], rows[31], rows[32] = "soon,A,1", ",A,1", f"{T0}000,A,1"
    content = gzip.compress("\n".join(["time,variant,value", *rows]).encode())
    for config, lines in [(ARMS, [7, 52, 53, 54]), (ARMS + EXPERIMENT, [7, 32, 33, 34, 52, 53, 54])]:
        outcome = replay(config, "time,variant,value\n", content).outcome
        assert [text.split(":")[0] for text in outcome.rejections()] == [f"f1, line {line}" for line in lines]
        assert (outcome.rejected, outcome.streams["s"].accepted) == (len(lines), 60 - len(lines))


def test_a_flood_of_rejections_is_counted_in_full_and_listed_in_part(replay):
    outcome = replay(COIN, "value\n" + "maybe\n" * 500, listed=3).outcome
    assert (outcome.rejected, len(list(outcome.rejections()))) == (500, 3)


def test_cells_compared_with_the_config(replay):
    replayed = replay(COIN + "success = [1]\nwhere = { paid = true }", "value,paid\n1.0,TRUE\n1,yes\n2,true\n1,FALSE\n")
    assert (totals(replayed), replayed.outcome.notes()) == ({"": (2, 3)}, [])
    replayed = replay(COIN + 'where = { version = "1.1" }', "value,version\n1,1.1\n1,1.10\n")
    assert totals(replayed) == {"": (1, 1)}
    assert "'1.10' in 'version' was not taken for '1.1'" in replayed.outcome.notes()[0]


@pytest.mark.parametrize(
    ("config", "content", "note"),
    [
        (ARMS, "variant,value\nA,1\na,1\n", "'A' and 'a' in 'variant' differ only in letter case"),
        (COIN, "value,trials\n3,10\n0,\n", "empty cells in 'trials' count as 1"),
        (COIN + 'where = { method = "GET" }', "value,method\n1,HTTP GET\n", "took nothing"),
        (COIN, "TRUE\nFALSE\n", "there is no header"),
        (COIN, "Report\n\nvalue\n1\n", "the header is on line 3"),
    ],
)
def test_what_may_surprise_is_noted(replay, config, content, note):
    (found,) = replay(config, content).outcome.notes()
    assert note in found


def test_files_feed_the_streams_whose_columns_they_have(replay):
    config = ARMS + '[streams.t]\nfamily = "poisson"\nfields = { value = "visits" }'
    arms, visits = "variant,value\nA,1\n", "visits\n7\n"
    replayed = replay(config, arms, visits)
    assert (totals(replayed), totals(replayed, "t")) == ({"A": (1, 1)}, {"": (7, 1)})
    assert list(replay(config, arms, streams=["s"]).result()["streams"]) == ["s"]
    with pytest.raises(FileError, match=r"stream 't' needs the column 'visits'.* add --stream s"):
        replay(config, arms)
    with pytest.raises(FileError, match="needs the column 'variant', and the file has 'arm', 'value'"):
        replay(config, "arm,value\nA,1\n")
    with pytest.raises(FileError, match="needs the column 'value', and the file has 'y'"):
        replay(COIN, "y\n1\n")
    with pytest.raises(ConfigError, match="unknown stream 'u'"):
        replay(config, arms, streams=["u"])


@pytest.mark.parametrize("order", ["variant,value,x,visits", "variant,x,value,visits", "x,visits,value,variant"])
@pytest.mark.parametrize("second", ["", '[streams.t]\nfamily = "poisson"\nfields = { value = "visits" }'])
def test_totals_do_not_depend_on_which_columns_are_neighbours(replay, order, second):
    chance = random.Random(1)
    rows = [{"variant": chance.choice("AB"), "value": chance.randrange(2), "x": i, "visits": i % 7} for i in range(200)]
    content = "\n".join([order, *(",".join(str(row[name]) for name in order.split(",")) for row in rows)])
    values = {arm: [row["value"] for row in rows if row["variant"] == arm] for arm in "AB"}
    assert totals(replay(ARMS + second, content)) == {arm: (sum(own), len(own)) for arm, own in values.items()}


@pytest.mark.parametrize("stamp", ["", f",{T0}"], ids=["short rows", "one moment"])
def test_more_rows_at_once_than_a_request_may_hold(replay, stamp):
    values = random.Random(0).choices(range(9000), k=1_100_000)
    text = f"value{stamp and ',time'}\n" + "".join(f"{value}{stamp}\n" for value in [*values, "oops"])
    replayed = replay('[streams.s]\nfamily = "normal"\n' + (stamp and 'window = "1d"'), text)
    assert totals(replayed)[""] == pytest.approx((sum(values), len(values)))
    (rejection,) = replayed.outcome.rejections()
    assert rejection.startswith("f0, line 1100002:")
