"""A test with metrics, a plan and segments, as the commands, HTTP, Prometheus and the pages show it."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support import PATIENCE_S, updater
from tests.web.browser import chromium
from tests.web.calls import bearer, call, get, token_file

CONFIG = """
[streams.seen]
family = "poisson"
per = "1m"
labels = ["variant", "country"]
[streams.orders]
family = "normal"
fields = { value = "amount" }
[streams.errors]
family = "bernoulli"
fields = { value = "failed" }
[experiments.price]
stream = "seen"
unit = "user"
arm = "variant"
control = "A"
primary = "revenue"
effect = 0.01
segments = ["country"]
[experiments.price.metrics]
revenue = { stream = "orders", goal = "higher" }
errors = { stream = "errors", goal = "lower", guardrail = 0.5 }
"""
USERS = np.arange(4000)
VARIANTS = np.array(["A", "B"])[USERS % 2]
COUNTRIES = np.where(USERS < 1000, "DE", "FR")
AMOUNTS = np.where(USERS % 4 < 2, 10, 30)
FAILED = USERS % 10 < 2


def fed(daemon):
    with daemon.client() as client:
        client.observe_many("seen", user=USERS, variant=VARIANTS, country=COUNTRIES)
        client.observe_many("orders", AMOUNTS, user=USERS)
        client.observe_many("errors", FAILED, user=USERS)
    return daemon


def test_show_and_stop(start):
    daemon = fed(start(CONFIG))
    shown = daemon.command("show", "price").stdout
    assert re.match(r"price: collecting, \d+% of its planned size", shown)
    assert re.search(r"errors +B +undecided +passed +0.2 ", shown)
    assert re.search(r"country=DE +ok +B +500 +20 ", shown)
    assert daemon.command("stop", "price", "--where", "country=DE").returncode == 2
    assert daemon.command("stop", "price").stdout.startswith("price: inconclusive, ended at ")
    assert json.loads(daemon.command("stop", "price", "--json").stdout) == daemon.ask("experiment", "price")


def test_prometheus_follows_a_test_to_its_end(start):
    daemon = fed(start(CONFIG, http=True))
    assert call(daemon, "/api/experiments/price/stop", b'{"where": {}}').status == 400
    assert call(daemon, "/api/experiments/price/stop", b"").json == get(daemon, "/api/experiments/price")
    lines = call(daemon, "/metrics").body.decode().replace('experiment="price"', "…").splitlines()
    assert {
        "updater_experiment_ended{…} 1.0",
        'updater_experiment_verdict{…,verdict="inconclusive"} 1.0',
        'updater_experiment_metric_mean{arm="B",…,metric="revenue"} 20.0',
        'updater_experiment_guardrail{arm="B",…,metric="errors",state="passed"} 1.0',
    } <= set(lines)


@pytest.mark.parametrize(("role", "status"), [("write", 403), ("admin", 200)])
def test_only_an_admin_stops_a_test(start, tmp_path, role, status):
    token, line = token_file(tmp_path, role)
    daemon = fed(start(f"{CONFIG}[access.tokens]\n{line}", http=True))
    assert call(daemon, "/api/experiments/price/stop", b"", bearer(token)).status == status


def test_the_dashboard_and_the_report_have_metrics_and_segments(start, tmp_path):
    daemon = fed(start(CONFIG, http=True))
    rows = (",".join(map(str, row)) for row in zip(USERS, VARIANTS, COUNTRIES, AMOUNTS, FAILED, strict=True))
    (tmp_path / "users.csv").write_text("\n".join(["user,variant,country,amount,failed", *rows, ""]))
    assert updater("replay", daemon.path, tmp_path / "users.csv", "--html", tmp_path / "report.html").returncode == 0
    with chromium() as browser:
        for address in f"{daemon.url}/#/experiments/price", (tmp_path / "report.html").as_uri():
            page = browser.new_page()
            page.goto(address)
            for text in "guardrail passed", "country = DE", "of the planned size", "2,000 users":
                expect(page.locator("main")).to_contain_text(text, timeout=1000 * PATIENCE_S)
