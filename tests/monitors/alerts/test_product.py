"""Alerts as users meet them: through `replay`, and in a daemon that is killed."""

import json
from datetime import UTC, datetime
from pathlib import Path

from tests.support import updater, wait_for

MONITORING = Path(__file__).parents[3] / "configs" / "monitoring.toml"


def test_replay_of_the_coal_disasters_raises_one_change(data, tmp_path):
    config = tmp_path / "coal.toml"
    config.write_text("""
        [streams.coal]
        family = "poisson"
        fields = { value = "disasters", time = "year" }
        time_format = "%Y"
        [alerts.safety]
        stream = "coal"
        change = true
    """)
    (notice,) = json.loads(updater("replay", config, data / "coal_disasters_by_year.csv", "--json").stdout)["alerts"]
    assert abs(datetime.fromtimestamp(notice["changed_at"], UTC).year - 1891) <= 5


def test_replay_of_an_outage_under_the_example_config(tmp_path):
    failing = range(1200, 1800)
    rows = [f"{1_700_000_000 + at},web,/pay,{503 if at in failing and at % 2 else 200}" for at in range(7200)]
    (tmp_path / "log.csv").write_text("\n".join(["time,service,route,status", *rows]))
    notices = json.loads(updater("replay", MONITORING, tmp_path / "log.csv", "--json").stdout)["alerts"]
    assert [(notice["alert"], notice["state"]) for notice in notices] == [
        ("errors_changed", "firing"),
        ("errors_high", "firing"),
        ("errors_changed", "resolved"),
        ("errors_high", "resolved"),
    ]
    assert [notice["changed_at"] - 1_700_000_000 for notice in notices if "changed_at" in notice] == [1200]


def test_a_firing_alert_outlives_a_kill(start):
    daemon = start("""
        [streams.errors]
        family = "bernoulli"
        [alerts.high]
        stream = "errors"
        above = 0.05
        half_life = "1h"
    """)
    with daemon.client() as client:
        client.observe("errors", 50, trials=100)
        firing = wait_for(client.alerts)
    daemon.kill()
    daemon.start()
    with daemon.client() as client:
        assert client.alerts() == firing
        client.observe("errors", 0, trials=10_000)
        wait_for(lambda: not client.alerts())
