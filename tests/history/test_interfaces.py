"""The past through a real daemon: by the client, HTTP, the commands and files, and across kills."""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.store.everything import stored_engine
from tests.support import engine, wait_for
from tests.web.calls import call, get
from updater.jobs import finish
from updater.state.log import WriteError
from updater.web.reader import Reader
from updater.web.recorder import Recorder
from updater.web.views import Choice, experiment_view, stream_view

CONFIG = """
[streams.errors]
family = "bernoulli"
labels = ["route"]
[alerts.high]
stream = "errors"
above = 0.5
half_life = "1m"
"""


def test_loaded_events_land_at_their_own_times_for_every_interface(start, tmp_path):
    daemon = start(CONFIG.partition("[alerts")[0], http=True)
    hour = int(time.time()) // 3600 * 3600 - 3 * 86_400
    rows = [f"{hour + 60 * minute},/a,{int(60 <= minute < 75)}\n" for minute in range(180)]
    (tmp_path / "log.csv").write_text("time,route,value\n" + "".join(rows))
    daemon.command("load", tmp_path / "log.csv")
    span = {"since": hour + 3600, "until": hour + 7200}
    options = ["--since", str(span["since"]), "--until", time.strftime("%FT%T", time.gmtime(span["until"]))]

    (row,) = daemon.ask("summary", "errors", **span)
    assert (row["total"], row["n"], row["since"], row["until"]) == (15, 60, *span.values())
    assert get(daemon, "/api/streams/errors", **span) == [row]
    assert json.loads(daemon.command("show", "errors", *options, "--json").stdout) == [row]
    assert "UTC until" in daemon.command("show", "errors", *options).stdout
    assert daemon.ask("export_prior", "errors", **span).items() >= {"alpha": 16, "beta": 46}.items()
    chance = daemon.ask("probability", "errors", above=0.25, **span)
    assert get(daemon, "/api/streams/errors/probability", above=0.25, **span) == chance
    assert float(daemon.command("ask", "errors", "probability", "--above", "0.25", *options).stdout) == chance

    series = daemon.ask("series", "errors", "1h", since="7d")
    assert [(row["time"] - hour, row["total"]) for row in series] == [(0, 0), (3600, 15), (7200, 0)]
    assert get(daemon, "/api/streams/errors/series", step="1h", since="7d") == series
    assert json.loads(daemon.command("series", "errors", "1h", "--since", "7d", "--json").stdout) == series
    assert daemon.command("series", "errors", "1h").stdout.count(":00:00 UTC") == 3
    assert call(daemon, "/api/streams/errors/series?step=1h&format=csv").body.count(b"\n") == 4


def test_each_event_is_in_the_history_once_however_the_daemon_is_killed(start):
    daemon = start(CONFIG.partition("[alerts")[0])
    random = np.random.default_rng(0)
    hour = int(time.time()) // 3600 * 3600 - 86_400
    expected = np.zeros(24, int)
    with daemon.client() as client:
        for _ in range(5):
            seconds = random.integers(86_400, size=40_000)
            client.observe_many("errors", False, route=random.integers(5000, size=40_000), time=hour + seconds)
            client.flush()
            expected += np.bincount(seconds // 3600, minlength=24)
            time.sleep(random.random() / 4)  # in which the cells are on their way to the disk
            daemon.kill()
            daemon.start()
    wait_for(lambda: daemon.ask("status")["streams"]["errors"]["history"]["bytes"])
    assert [row["n"] for row in daemon.ask("series", "errors", "1h", by=[])] == expected.tolist()
    assert sum(row["n"] for row in daemon.ask("summary", "errors", since="2d")) == expected.sum()
    assert "Traceback" not in daemon.log


def test_past_notices_survive_a_kill(start):
    daemon = start(CONFIG, http=True)
    with daemon.client() as client:
        client.observe("errors", 90, trials=100, route="/a")
        wait_for(client.alerts)
        client.observe("errors", 0, trials=10_000, route="/a")
        wait_for(lambda: not client.alerts())
    daemon.kill()
    daemon.start()
    notices = daemon.ask("alerts", since="1h")
    assert [notice["state"] for notice in notices] == ["firing", "resolved"]
    assert get(daemon, "/api/alerts", since="1h") == notices
    assert daemon.ask("alerts", until="1h") == []
    assert "resolved" in daemon.command("show", "high", "--since", "1h").stdout


def test_blocks_that_cannot_be_written_lose_nothing(tmp_path, monkeypatch):
    own, store = stored_engine(tmp_path, 1_700_000_000.0, CONFIG)

    def full(blocks):
        raise WriteError("database or disk is full")

    with closing(store), monkeypatch.context() as patched:
        patched.setattr(store, "put_blocks", full)
        own.observe_many("errors", False, route=np.arange(50_000))
        assert own.summary("errors", [], since="1h")[0]["n"] == 50_000
        assert not own.status()["streams"]["errors"]["history"]["bytes"]
    own, store = stored_engine(tmp_path, 1_700_000_060.0, CONFIG)
    with closing(store):
        assert own.summary("errors", [], since="1h")[0]["n"] == 50_000
        assert own.status()["streams"]["errors"]["history"]["bytes"]


@pytest.mark.parametrize("later_s", [20, 7200])
def test_cells_whose_move_to_the_disk_is_committed_late_count_once(tmp_path, monkeypatch, later_s):
    own, store = stored_engine(tmp_path, 1_700_000_000.0, CONFIG)
    node = own.node

    def full(records):
        raise WriteError("database or disk is full")

    with closing(store):
        own.observe_many("errors", False, route=np.arange(100))
        own.flush()
        own.clock.now += 3600
        with monkeypatch.context() as patched:
            patched.setattr(store, "append", full)
            finish(node.archive.write(own.clock.now))
            assert node.failure
            own.clock.now += later_s
            finish(node.archive.tidy(own.clock.now))
            second = node.archive.write(own.clock.now)
            next(second, None)
        assert node.commit()
        finish(second)
        assert own.summary("errors", [], since="1d")[0]["n"] == 100


def test_quantiles_are_dropped_along_with_their_statistics():
    own = engine('[daemon]\nhistory_bytes = "8kB"\n[streams.s]\nfamily = "histogram"')
    for _ in range(12):
        own.observe_many("s", np.geomspace(1, 1e6, 300))
        own.clock.now += 86_400
        assert all(row["quantiles"]["0.5"]["median"] for row in own.series("s", "1d"))
    assert own.summary("s", since="30d")[0]["n"] < 12 * 300


def test_whole_totals_have_no_history():
    own = engine('[streams.s]\nfamily = "poisson"\ncumulative = "latest"')
    with pytest.raises(Exception, match="keeps no history: its events are whole totals"):
        own.series("s", "1h")


def test_the_charts_of_the_released_version_are_carried_over(tmp_path):
    released = Path(__file__).parents[1] / "store" / "formats" / "d4ba523-charts"
    expected = json.loads((released / "expected.json").read_text())
    shutil.copy(released / "state.db", tmp_path)
    end = expected["lift"]["time"][-1]
    for now in (end + 10, end + 20):  # as it is migrated, and afterwards
        own, store = stored_engine(tmp_path, now, (released / "config.toml").read_text())
        with closing(store):
            own.flush()
            recorder = Recorder(Reader(own.dispatcher, own.clock, lambda make: finish(make())))
            drawn = {
                "total": finish(stream_view(recorder, "shop", Choice()))["subject"]["lines"][0],
                "key": finish(stream_view(recorder, "shop", Choice(key=("B",))))["subject"]["lines"][0],
                "lift": finish(experiment_view(recorder, "button", Choice()))["result"]["arms"][1],
            }
            for name, line in drawn.items():
                assert np.unique(np.round(line["history"]["mean"], 4)) == pytest.approx(
                    np.unique(expected[name]["mean"]), abs=1e-4
                )
                assert line["history"]["time"][0] == pytest.approx(expected[name]["time"][0], rel=0, abs=5)
            # They are figures as they stood, and not the events of a range.
            assert own.summary("shop", since="1h") == []
