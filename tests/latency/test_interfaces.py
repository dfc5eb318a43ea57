"""The same quantiles by every way in and every way out."""

import csv
import json
import re

import msgpack
import numpy as np
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from tests.cluster.plain import Plain
from tests.support import PATIENCE_S, Daemon, engine, receive, updater, wait_for
from tests.web.browser import chromium
from tests.web.calls import call, get
from updater.cluster import folding
from updater.ingest.delta import Delta
from updater.ingest.pipeline import Pipeline, Published
from updater_client import RequestError, watch
from updater_client.verbs import as_rows
from updater_client.watching import _table_of

CONFIG = """
[streams.latency]
family = "histogram"
labels = ["route"]
[streams.unused]
family = "histogram"
[experiments.faster]
stream = "latency"
arm = "route"
control = "/busy"
above = 900
goal = "lower"
split = "any"
[alerts.slow]
stream = "latency"
quantile = 0.9
above = 900
window = "1h"
"""
ROUTES = ["/busy"] * 1000 + ["/rare"] * 10
VALUES = [*range(1, 1001), *[5000] * 10]


def check(rows):
    assert {row["labels"]["route"]: row["quantiles"]["0.99"] for row in rows} == {
        "/busy": approx({"median": 990, "lower": 983, "upper": 997}, rel=0.04),
        "/rare": {"median": approx(5000, rel=0.02), "lower": approx(5000, rel=0.04), "upper": None},
    }


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("latency"), CONFIG, http=True) as daemon:
        file = daemon.folder / "latency.csv"
        file.write_text("route,value\n" + "".join(map("{},{}\n".format, ROUTES, VALUES, strict=True)))
        assert daemon.command("load", file, "--stream", "latency").returncode == 0
        yield daemon
    assert "Traceback" not in daemon.log, daemon.log


def test_client_http_and_snapshots(daemon):
    check(daemon.ask("summary", "latency"))
    check(get(daemon, "/api/streams/latency"))
    check(as_rows(receive(daemon.subscriber("snapshot/latency/"), lambda message: message["full"])))
    check(next(watch(daemon.publish, "latency")))
    assert daemon.ask("summary", "latency", sort="-p99", limit=1)[0]["labels"] == {"route": "/rare"}


def test_a_watcher_that_mends_a_gap_keeps_the_quantiles(daemon):
    snapshot = receive(daemon.subscriber("snapshot/latency/"), lambda message: message["full"])
    with daemon.client() as client:
        assert _table_of(client, "latency") == as_rows(snapshot)


def test_csv(daemon):
    def lines(stream):
        return call(daemon, f"/api/streams/{stream}", format="csv").body.decode("utf-8-sig").splitlines()

    busy, rare = csv.DictReader(lines("latency"))
    assert (float(busy["p50"]), rare["p99_upper"]) == (approx(500, rel=0.02), "")
    assert "p90_lower" in lines("unused")[0]


def test_show(daemon):
    shown = daemon.command("show", "latency").stdout
    assert re.search(r"route +n +mean +p50 +p90 +p99", shown)
    assert re.search(r"/rare +10 +5,000 .* [45],\d\d0 \(4,\d\d0 or more\)$", shown, re.MULTILINE)


def test_metrics(daemon):
    found = {
        (sample.labels["route"], sample.name.removeprefix("updater_quantile_")): sample.value
        for family in text_string_to_metric_families(call(daemon, "/metrics").body.decode())
        for sample in family.samples
        if sample.labels.get("percentile") == "99"
    }
    assert found["/busy", "median"] == approx(990, rel=0.02)
    assert ("/rare", "lower") in found and ("/rare", "upper") not in found


def test_questions_are_about_the_mean_or_are_refused(daemon):
    assert daemon.ask("probability", "latency", below=500.5, where={"route": "/busy"}) == approx(0.5)
    for verb in ("predict", "export_prior"):
        with pytest.raises(RequestError, match="assumes no shape"):
            daemon.ask(verb, "latency")


def test_replay_and_the_dashboard(daemon, tmp_path):
    report = tmp_path / "report.html"
    file = daemon.folder / "latency.csv"
    replayed = updater("replay", daemon.path, file, "--stream", "latency", "--json", "--html", report)
    check(json.loads(replayed.stdout)["streams"]["latency"])
    with chromium() as browser:
        page, faults = browser.new_page(), []
        page.on("pageerror", faults.append)
        for address, text in [
            (report.as_uri(), "p99, by key"),
            (f"{daemon.url}/#/", "has its p90 above 900"),
            (f"{daemon.url}/#/experiments/faster", "100 of 1,000"),
            (f"{daemon.url}/#/streams/unused", "No events yet. This sends one:"),
            (f"{daemon.url}/#/streams/latency?sort=-p99&category=p90", "p90, by key"),
        ]:
            page.goto(address)
            expect(page.locator("main")).to_contain_text(text, timeout=1000 * PATIENCE_S)
        cells = page.locator("tbody tr:last-child td").all_inner_texts()
        assert cells[:2] == ["/busy", ""]  # No alert is firing for it.
        assert [float(cell.replace(",", "")) for cell in cells[2:7]] == approx([1000, 500, 500, 900, 990], rel=0.02)
    assert not faults


@pytest.mark.parametrize("forgetting", ['half_life = "100d"', 'window = "1h"'])
def test_a_clusters_workers_fold_the_bins(tmp_path, forgetting):
    config = CONFIG.replace('["route"]', f'["route"]\n{forgetting}')
    with Plain(tmp_path, config) as cluster:
        cluster.start_workers(1)
        with cluster.client() as client:

            def has_sent_through_a_worker():
                client.observe("unused", 1)
                client.flush()
                return any(worker["accepted"] for worker in cluster.workers())

            wait_for(has_sent_through_a_worker)
            for part in np.array_split(np.random.default_rng(0).permutation(len(VALUES)), 5):
                client.observe_many("latency", np.take(VALUES, part), route=np.take(ROUTES, part))
            client.flush()
            check(client.summary("latency"))
            assert client.experiment("faster")[0]["arms"]["/busy"]["total"] == 100


@pytest.mark.parametrize("forgetting", ["", 'half_life = "1m"', 'window = "10m"'])
def test_the_pieces_of_a_clusters_round_merge_into_the_same_figures(forgetting):
    whole, merged = (engine(CONFIG.replace('["route"]', f'["route"]\n{forgetting}')) for _ in range(2))
    now = whole.clock.now
    random = np.random.default_rng(0)
    ages = random.uniform(0, 300, len(VALUES)).tolist()
    events = [
        {"route": it, "value": value, "time": now - age} for it, value, age in zip(ROUTES, VALUES, ages, strict=True)
    ]
    bodies = [msgpack.packb(events[start::7]) for start in range(7)]
    for made, pieces in ((whole, [bodies]), (merged, [[body] for body in bodies])):
        state = made.node.state
        worker = Pipeline(state.plans)
        parts = [part for own in pieces for part in worker.published(Published(("latency",), own, now), now)]
        state.replay(Delta(time=now, streams=folding.merged(state.plans, parts)))
    assert merged.summary("latency", fields=["quantiles"]) == whole.summary("latency", fields=["quantiles"]) != []
    assert merged.experiment("faster") == whole.experiment("faster")
