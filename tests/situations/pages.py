"""When a situation pages: under updater, by a replay, and under the same rule in Prometheus, by promtool."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.situations.telemetry import MONDAY, Written
from updater.config import parse_config
from updater.replay import Replay

STREAMS = {
    "errors": 'family = "bernoulli"\nfields = { value = "errors", trials = "requests" }',
    "traffic": 'family = "poisson"\nfields = { value = "requests" }\nper = "1s"',
}


def config(rule, memory=None):
    """The rule as a config. `memory` is a line that takes the place of its window."""
    if isinstance(rule, Written):
        stream = rule.stream
        condition = rule.settings
    else:
        stream = "errors" if rule.above else "traffic"
        condition = f"above = {rule.above}" if rule.above else f"below = {rule.below}"
        condition += "\n" + (memory or f'window = "{rule.window_s}s"')
    return f"""
[streams.{stream}]
labels = ["service"]
{STREAMS[stream]}

[alerts.page]
stream = "{stream}"
{condition}
for = "{rule.hold_s}s"
"""


def notices(situation, memory=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events.csv"
        path.write_text(situation.csv())
        return Replay(parse_config(config(situation.rule, memory)), [path]).alerts()


def our_pages(situation, memory=None):
    """The seconds from the start at which any service began to fire."""
    return [notice["time"] - MONDAY for notice in notices(situation, memory) if notice["state"] == "firing"]


def expression(rule):
    if isinstance(rule, Written):
        return rule.expression
    requests = f"rate(requests_total[{rule.window_s}s])"
    if rule.above:
        return f"rate(errors_total[{rule.window_s}s]) / {requests} > {rule.above}"
    return f"{requests} < {rule.below}"


def prometheus_pages(situation, promtool="promtool"):
    """The same from Prometheus, which scrapes and evaluates at every interval, and whose target never goes away.

    promtool only compares results with expected ones. So a recording rule makes a series of each page, with the time as
    a label, and the test expects none: promtool then prints those that it got.
    """
    interval = f"{situation.interval_s}s"
    firing = 'ALERTS{alertstate="firing"}'
    rules = [
        {"alert": "page", "expr": expression(situation.rule), "for": f"{situation.rule.hold_s}s"},
        {
            "record": "began",
            "expr": f'count_values by (service) ("at", timestamp({firing}) unless {firing} offset {interval})',
        },
    ]
    series = [
        {"series": f'{name}_total{{service="s{service}"}}', "values": " ".join(map(str, [0, *np.cumsum(column)]))}
        for name, counts in {"requests": situation.requests, "errors": situation.errors}.items()
        for service, column in enumerate(counts.T)
    ]
    end = f"{len(situation.requests) * situation.interval_s}s"
    question = {"expr": f"count_over_time(began[{end}])", "eval_time": end, "exp_samples": []}
    test = {"interval": interval, "input_series": series, "promql_expr_test": [question]}
    with tempfile.TemporaryDirectory() as folder:
        files = {
            "rules.yml": {"groups": [{"name": "pages", "rules": rules}]},
            "test.yml": {"rule_files": ["rules.yml"], "evaluation_interval": interval, "tests": [test]},
        }
        for name, content in files.items():
            (Path(folder) / name).write_text(json.dumps(content))
        done = subprocess.run([promtool, "test", "rules", "test.yml"], cwd=folder, capture_output=True, text=True)
    output = done.stdout + done.stderr
    times = sorted(map(float, re.findall(r'\bat="([^"]+)"', output)))
    assert bool(times) == bool(done.returncode), output
    return times


def delays(situation, pages):
    """The seconds from the start of each outage to its first page; infinite if there is none before the next."""
    ends = [*situation.outages[1:], np.inf]
    return [
        min((page - start for page in pages if start <= page < end), default=np.inf)
        for start, end in zip(situation.outages, ends, strict=True)
    ]
