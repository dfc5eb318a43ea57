import json
import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import Daemon, free_port, wait_for
from tests.web.browser import program
from tests.web.calls import MARKUP, call, get, post
from updater import limits
from updater.web.metrics import METRICS

ROOT = Path(__file__).parents[2]
LABEL = f'{MARKUP}\\"}} 1\nupdater_ready 0\r'
CONFIG = """
[streams.shop]
family = "bernoulli"
labels = ["variant", "userAgent", "stream"]
[streams.many]
family = "poisson"
labels = ["name"]
[streams.mix]
family = "categorical"
categories = ["a", "b"]
[streams.improper]
family = "normal"
[streams.latency]
family = "histogram"
quantiles = [0.5]
[experiments.button]
stream = "shop"
arm = "variant"
control = "A"
goal = "higher"
[experiments.waiting]
stream = "many"
where = { name = "7" }
arm = "name"
control = "none"
goal = "higher"
[streams.visits]
family = "bernoulli"
labels = ["side"]
[experiments.planned]
stream = "visits"
unit = "user"
arm = "side"
control = "old"
primary = "buyers"
effect = 0.05
metrics.buyers = { stream = "visits", goal = "higher" }
metrics.visits = { stream = "visits", goal = "higher", measure = "count", guardrail = 0.1 }
[alerts.high]
stream = "shop"
above = 0.2
half_life = "1h"
"""


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    statsd = f'[inputs.apps]\nstatsd = "127.0.0.1:{free_port()}"'
    nobody = f'alertmanager = ["http://127.0.0.1:{free_port()}"]'
    with Daemon(tmp_path_factory.mktemp("metrics"), CONFIG + statsd, nobody, http=True) as daemon:
        key = {"userAgent": LABEL, "stream": "s", "trials": 998}
        post(daemon, "shop", [key | {"variant": "A", "value": 99}, key | {"variant": "B", "value": 499}, {}])
        post(daemon, "many", [{"name": name, "value": 1, "exposure": 1 + name} for name in range(5000)])
        post(daemon, "latency", [{"value": it} for it in range(10)])
        post(daemon, "mix", {"value": "a"})
        post(daemon, "improper", {"value": 1.5})
        visits = [{"user": it, "side": ["old", "new"][it % 2], "value": it % 3 == 0} for it in range(600)]
        post(daemon, "visits", visits)
        publisher = daemon.publisher()
        for number in (b"#web:1", b"#web:4"):
            publisher.send_multipart([b"mix", b"\x90", number])
        wait_for(lambda: get(daemon, "/api/alerts") and get(daemon, "/api/experiments/button")[0]["winner"])
        wait_for(lambda: get(daemon, "/api/status")["publishers"].get("web", {}).get("missed"))
        return call(daemon, "/metrics").body.decode()


def values(text, name, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [it.value for it in samples if it.name == f"updater_{name}" and labels.items() <= it.labels.items()]


def test_the_figures(text):
    text = "\n".join(line for line in text.split("\n") if 'stream="many"' not in line)
    assert values(text, "ready") == [1]
    assert values(text, "published_messages_missed_total") == [2]
    assert values(text, "posterior_mean", variant="A", user_agent=LABEL, label_stream="s") == [pytest.approx(0.1)]
    assert values(text, "posterior_upper", stream="mix", category="a") == [pytest.approx(0.975**0.5)]
    assert values(text, "posterior_mean", stream="improper") == []
    assert values(text, "events_accepted_total", stream="shop") == [2]
    assert sum(values(text, "events_rejected_total", stream="shop")) == 1
    assert values(text, "experiment_verdict", experiment="button", verdict="winner") == [1]
    assert values(text, "experiment_winner", arm="B") == [1]
    assert values(text, "alerts_firing") == values(text, "alert_firing", variant="B") == [1]


def test_an_arm_with_no_data_has_no_estimate_and_nothing_is_compared_with_it(text):
    assert values(text, "experiment_n", experiment="waiting") == [0, 8]
    assert values(text, "experiment_mean", experiment="waiting") == [1.5 / 8]
    for name in "p_best", "lift", "safe_lift_lower":
        assert values(text, f"experiment_{name}", experiment="waiting") == []


def test_the_busiest_keys_are_kept_and_the_rest_are_counted(text):
    exposures = values(text, "posterior_n", stream="many")
    assert limits.METRIC_SERIES - 155 < 4 * len(exposures) <= limits.METRIC_SERIES
    assert sorted(exposures) == list(range(5001 - len(exposures), 5001))
    assert values(text, "series_omitted", stream="many") == [4 * (5000 - len(exposures))]


def test_promtool_finds_no_fault(text, tmp_path):
    dashboard = json.loads((ROOT / "configs/grafana.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    rules = [{"record": f"rule{n}", "expr": it.replace("$__rate_interval", "1m")} for n, it in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    for check in (["metrics"], ["config", ROOT / "configs/prometheus.yml"], ["rules", tmp_path / "rules.yml"]):
        done = subprocess.run([program("promtool"), "check", *check], input=text.encode(), capture_output=True)
        assert done.returncode == 0, done.stderr + done.stdout


def test_grafana_and_the_manual_name_the_metrics_that_exist(text):
    def named(text):
        return set(re.findall(r"\bupdater_(\w+)", text))

    assert named((ROOT / "configs/grafana.json").read_text()) <= named(text) == METRICS.keys()
    assert named((ROOT / "docs/http.md").read_text()) == METRICS.keys()


@pytest.mark.parametrize("memory", ['half_life = "5m"', 'window = "5m"'])
def test_a_key_whose_data_has_faded_shows_no_estimate(start, memory):
    daemon = start(f'[streams.errors]\nfamily = "bernoulli"\nlabels = ["route"]\n{memory}', http=True)
    long_ago = get(daemon, "/api/status")["time"] - 3 * 3600
    requests = {"value": 0, "trials": 1000}
    post(daemon, "errors", [requests | {"route": "idle", "time": long_ago}, requests | {"route": "busy"}])
    text = call(daemon, "/metrics").body.decode()
    assert values(text, "posterior_mean", route="busy") == [pytest.approx(0.001, rel=0.1)]
    assert [values(text, f"posterior_{name}", route="idle") for name in ("mean", "lower", "upper")] == [[], [], []]
    rows = get(daemon, "/api/views/streams/errors")["table"]["rows"]
    assert [(row["key"], row["mean"] is None) for row in rows] == [(["busy"], False), (["idle"], True)]


def test_each_key_that_is_shown_has_its_totals(text):
    assert len(values(text, "key_n_total", stream="many")) == len(values(text, "posterior_n", stream="many"))
    text = "\n".join(line for line in text.split("\n") if 'stream="many"' not in line)
    assert values(text, "key_value_total", variant="B") + values(text, "key_n_total", variant="B") == [499, 998]
    assert values(text, "key_value_total", stream="mix") == [1, 0]
    assert values(text, "key_signed_value") == [1.5]
    assert "# TYPE updater_key_value_total counter" in text


@pytest.mark.parametrize("memories", [('half_life = "1m"', ""), ("", 'half_life = "1m"'), ('window = "1m"',) * 2])
def test_totals_forget_nothing_across_reloads_and_restarts(start, memories):
    first, second = (
        f'[streams.s]\nfamily = "bernoulli"\n{memory}\n'
        f'[streams.mix]\nfamily = "categorical"\ncategories = {categories}\n{memory}'
        for memory, categories in zip(memories, ('["b", "c"]', '["a", "b", "c"]'), strict=True)
    )
    daemon = start(first, http=True)
    times = [get(daemon, "/api/status")["time"] - age for age in (3600, 90, 0)]

    def totals_after_more():
        post(daemon, "s", [{"value": 3, "trials": 10, "time": time} for time in times])
        post(daemon, "mix", [{"value": "b", "time": time} for time in times])
        text = call(daemon, "/metrics").body.decode()
        return values(text, "key_n_total", stream="s") + values(text, "key_value_total", stream="s"), values(
            text, "key_value_total", stream="mix"
        )

    assert totals_after_more() == ([30, 9], [3, 0])
    assert daemon.reload(second) is None
    daemon.kill()
    daemon.start()
    assert totals_after_more() == ([60, 18], [0, 6, 0])
    daemon.stop()
    daemon.start()
    assert totals_after_more() == ([90, 27], [0, 9, 0])
