"""Old logs go through `replay` and `load` under the config that follows the live one."""

import gzip
import json
import time
from pathlib import Path

import pytest

from tests.support import updater

CONFIG = Path(__file__).parents[2] / "configs/nginx.toml"
T0 = 1_767_225_600
COIN = '[streams.s]\nfamily = "bernoulli"\n'


def line(second, status, path="/search?q=a,b"):
    moment = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(T0 + second))
    return f'192.0.2.7 - - [{moment}] "GET {path} HTTP/1.1" {status} 5 "-" "Mozilla/5.0 (KHTML, like Gecko)"\n'


def test_a_replay_of_a_rotated_access_log_shows_its_outage(tmp_path):
    log = tmp_path / "access.log.2.gz"
    lines = [line(second, 502 if 600 <= second < 720 else 200) for second in range(1500)]
    log.write_bytes(gzip.compress("".join(['ecko)"\n', "\n", *lines, "junk\n"]).encode()))
    ran = updater("replay", CONFIG, log, "--json")
    assert ran.stderr.splitlines() == [
        f"rejected: {log}, line {number}: the line is not in the combined format" for number in (1, 1503)
    ]
    result = json.loads(ran.stdout)
    assert [row["labels"] for row in result["streams"]["errors"]] == [{"route": "/search"}]
    firing, resolved = (it for it in result["alerts"] if it["alert"] == "errors_high")
    assert 660 <= firing["time"] - T0 <= 700
    assert resolved["cause"] == "recovered" and resolved["time"] - T0 <= 720 + 300 + 90


def test_a_log_that_grows_loads_each_line_once(start, tmp_path):
    daemon = start(COIN + 'labels = ["path"]\nsuccess = [502]\nfields = { value = "status" }')
    log = tmp_path / "access.log"
    for count in (3, 5):
        log.write_text("".join(line(second, 502 if second % 2 else 200, "/a") for second in range(count)))
        assert daemon.command("load", log).returncode == 0
    [row] = daemon.ask("summary", "s")
    assert (row["labels"], row["n"], row["total"]) == ({"path": "/a"}, 5, 2)


def test_any_other_log_takes_a_pattern(tmp_path):
    (config := tmp_path / "jobs.toml").write_text('[streams.jobs]\nfamily = "normal"\nlabels = ["job"]')
    text = "[2026-01-01T00:00:00Z] job=mail took 1.5ms\n[2026-01-01T00:00:01Z] job=mail took 2.5ms\n"
    assert "--pattern" in updater("replay", config, "-", input=text).stderr
    pattern = r"^\[(?P<time>\S+)\] job=(?P<job>\w+) took (?P<value>[\d.]+)ms"
    ran = updater("replay", config, "-", "--json", "--pattern", pattern, input=text)
    [row] = json.loads(ran.stdout)["streams"]["jobs"]
    assert (row["labels"], row["n"], row["total"]) == ({"job": "mail"}, 2, 4)
    assert "name a group" in updater("replay", config, "-", "--pattern", "took", input=text).stderr


@pytest.mark.parametrize("later", [[1] * 500 + [0], [1] * 499 + [0], [1] * 400])
def test_an_edited_copy_of_a_loaded_file_is_refused(start, tmp_path, later):
    daemon = start(COIN)
    for name, values in (("monday.json", [1] * 500), ("tuesday.json", later)):
        (tmp_path / name).write_text(json.dumps([{"value": value} for value in values]))
        ran = daemon.command("load", tmp_path / name)
    assert ran.returncode == 1 and "would count twice" in ran.stderr and daemon.accepted("s") == 500
    assert daemon.command("load", tmp_path / name, "--again").returncode == 0
    assert daemon.accepted("s") == 500 + len(later)
