"""`replay` of the start of a quiet month under four alerts, as a whole command.

Version 0.1.0 took three minutes over the whole month's 8,000,000 rows. The target is five times its rate.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas

from benchmarks.harness import Row, median, seconds
from tests.situations import quiet_month
from tests.support import COMMAND

SERVICES = 200
DAYS = 5  # The daily cycle is found on the fourth.
TARGET = round(5 * 8 / 180, 2)  # million rows a second
ALERTS = """
[alerts]
errors_high = { stream = "errors", above = 0.02, for = "1m" }
errors_changed = { stream = "errors", change = true }
traffic_stopped = { stream = "traffic", below = 0.1, for = "1m" }
traffic_changed = { stream = "traffic", change = true }
"""
CONFIG = quiet_month.STREAMS + ALERTS


def reports():
    """One from each service each minute. In the last hour s0 is silent, and every request to s1 fails."""
    steps = list(quiet_month.steps(SERVICES, DAYS))
    times, requests, errors, *_ = map(np.array, zip(*steps, strict=True))
    requests[-60:, 0] = 0
    errors[-60:, 1] = requests[-60:, 1]
    rows = {
        "time": quiet_month.MONDAY + times.repeat(SERVICES),
        "service": [f"s{service}" for service in range(SERVICES)] * len(steps),
        "requests": requests.ravel(),
        "errors": errors.ravel(),
    }
    return pandas.DataFrame(rows).query("requests > 0")


def run():
    rows = reports()
    with tempfile.TemporaryDirectory() as folder:
        config, path = Path(folder, "alerts.toml"), Path(folder, "reports.csv")
        config.write_text(CONFIG)
        rows.to_csv(path, index=False)

        def replay():
            printed = subprocess.run([*COMMAND, "replay", config, path, "--json"], capture_output=True, check=True)
            fired = {(it["alert"], it["labels"]["service"]) for it in json.loads(printed.stdout)["alerts"]}
            assert fired >= {("traffic_stopped", "s0"), ("traffic_changed", "s0")}
            assert fired >= {("errors_high", "s1"), ("errors_changed", "s1")}

        took = median(lambda: seconds(replay), rounds=3)
    work = f"`replay` of {DAYS} days of {SERVICES} services under four alerts, {len(rows):,} rows"
    yield Row(work, len(rows) / took / 1e6, "M/s", target=TARGET)
