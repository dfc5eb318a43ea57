"""A real Alertmanager, on loopback and with its clustering off, receives, silences and resolves."""

import json
import shutil
import subprocess
import sys
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest

from tests.daemon.test_operating import hook  # noqa: F401
from tests.support import Daemon, free_port, wait_for
from updater import limits

STREAM = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n'
ALERT = '[alerts.a]\nstream = "s"\nabove = 0.1\nhalf_life = "10s"\n'
ROUTED = ALERT + 'severity = "page"\nannotations = { runbook = "https://example.com/a" }\n'
IMPATIENT = "from updater.daemon import alertmanager as it; it.RESEND_S = 0.3; from updater.cli import main; main()"


class Alertmanager:
    """It passes what is not silenced on to `pager`."""

    def __init__(self, folder, pager):
        self.folder, self.pager, self.address = folder, pager, f"127.0.0.1:{free_port()}"
        self.setting = f'alertmanager = ["http://{self.address}"]'
        route = {"receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "200ms"}
        receivers = [{"name": "pager", "webhook_configs": [{"url": pager.url}]}, {"name": "nobody"}]
        route["routes"] = [{"matchers": ['alertname="storm"'], "receiver": "nobody", "group_by": ["alertname"]}]
        (folder / "alertmanager.yml").write_text(json.dumps({"route": route, "receivers": receivers}))

    def start(self):
        options = [f"--web.listen-address={self.address}", "--cluster.listen-address=", "--log.level=error"]
        options += [f"--config.file={self.folder}/alertmanager.yml", f"--storage.path={self.folder}/data"]
        self.process = subprocess.Popen(["prometheus-alertmanager", *options])
        wait_for(self._is_up)

    def _is_up(self):
        try:
            return self.call("status")
        except OSError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def call(self, path, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(
            f"http://{self.address}/api/v2/{path}", data, {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request, timeout=60) as reply:
            return json.load(reply)

    def labels(self, name):
        return sorted(alert["labels"].get(name, "") for alert in self.call("alerts"))

    def paged(self):
        return [alert for _, body in self.pager.posts for alert in body["alerts"]]


@pytest.fixture
def manager(tmp_path, hook):  # noqa: F811
    if not shutil.which("prometheus-alertmanager"):
        pytest.skip("prometheus-alertmanager is not installed")
    hook.status = 200
    manager = Alertmanager(tmp_path, hook)
    manager.start()
    yield manager
    manager.kill()


def test_it_pages_silences_and_resolves(start, manager):
    daemon = start(STREAM + ROUTED, manager.setting)
    now = datetime.now(UTC)
    period = {"startsAt": now.isoformat(), "endsAt": (now + timedelta(hours=1)).isoformat()}
    matchers = [{"name": "k", "value": "known", "isRegex": False}]
    manager.call("silences", period | {"matchers": matchers, "createdBy": "test", "comment": "being mended"})
    daemon.ask("observe_many", "s", [500, 500], trials=1000, k=["known", "new"])

    [page] = wait_for(manager.paged)
    notice = next(it for it in daemon.ask("alerts") if it["labels"] == {"k": "new"})
    assert page["labels"] == {"alertname": "a", "stream": "s", "severity": "page", "k": "new"}
    assert page["annotations"] == {"runbook": "https://example.com/a", "summary": notice["text"]}
    assert datetime.fromisoformat(page["startsAt"]).timestamp() == pytest.approx(notice["time"], abs=0.01)
    states = {alert["labels"]["k"]: alert["status"]["state"] for alert in manager.call("alerts")}
    assert states == {"known": "suppressed", "new": "active"}

    daemon.ask("observe", "s", 0, trials=1_000_000, k="new")
    wait_for(lambda: len(manager.paged()) > 1)
    [_, end] = manager.paged()
    assert (end["status"], end["labels"], end["annotations"]["cause"]) == ("resolved", page["labels"], "recovered")
    assert manager.labels("k") == ["known"]


def test_its_link_leads_to_the_groups_page(start, manager):
    daemon = start(STREAM + ALERT, manager.setting, http=True)
    daemon.ask("observe", "s", 500, trials=1000, k="a&b")
    [page] = wait_for(manager.paged)
    assert page["generatorURL"] == f"{daemon.url}/#/alerts/a?key=%5B%22a%26b%22%5D"
    assert "public_url: expected" in daemon.reload(STREAM + ALERT, 'public_url = "example.com"')
    assert daemon.reload(STREAM + ALERT, f'{manager.setting}\npublic_url = "https://example.com/updater/"') is None
    daemon.ask("observe", "s", 500, trials=1000, k="c")
    link = "https://example.com/updater/#/alerts/a?key=%5B%22c%22%5D"
    wait_for(lambda: link in [alert["generatorURL"] for alert in manager.call("alerts")])


def test_what_is_firing_is_sent_again_after_a_restart_of_either_side(tmp_path, manager):
    daemon = Daemon(tmp_path / "daemon", STREAM + ALERT.replace("10s", "1h"), manager.setting)
    daemon.arguments = [sys.executable, "-c", IMPATIENT, "run", daemon.path]
    with daemon:
        daemon.ask("observe", "s", 500, trials=1000, k="x")
        [first] = wait_for(lambda: manager.call("alerts"))
        wait_for(lambda: manager.call("alerts")[0]["endsAt"] > first["endsAt"])

        daemon.kill()
        [last] = manager.call("alerts")
        daemon.start()
        wait_for(lambda: manager.call("alerts")[0]["endsAt"] > last["endsAt"])
        assert [page["status"] for page in wait_for(manager.paged)] == ["firing"]

        manager.kill()
        wait_for(lambda: daemon.ask("status")["alertmanagers"][0]["error"])
        manager.start()
        [again] = wait_for(lambda: manager.call("alerts"))
        assert (again["fingerprint"], again["startsAt"]) == (first["fingerprint"], first["startsAt"])
        wait_for(lambda: not daemon.ask("status")["alertmanagers"][0]["error"])


def test_a_change_of_config_ends_what_it_takes_away(start, manager):
    lasting = ROUTED.replace("10s", "1h")
    daemon = start(STREAM + lasting)
    daemon.ask("observe", "s", 500, trials=1000, k="x")
    wait_for(lambda: daemon.ask("alerts"))
    daemon.reload(STREAM + lasting, manager.setting)
    wait_for(lambda: manager.labels("severity") == ["page"])

    daemon.reload(STREAM + lasting.replace("page", "ticket"), manager.setting)
    wait_for(lambda: manager.labels("severity") == ["ticket"])
    assert daemon.ask("alerts")[0]["severity"] == "ticket"

    daemon.kill()
    daemon.write(STREAM, manager.setting)
    daemon.start()
    wait_for(lambda: not manager.call("alerts"))


def test_names_that_it_would_refuse_lose_no_page(start, manager):
    labels = {"k8s.pod": "a", "k8s-pod": "b", "2xx": "c", "alertname": "d", "größe": '"\n{{ é', "instance": ""}
    stream = f'[streams.s]\nfamily = "bernoulli"\nlabels = {json.dumps(list(labels))}\n'
    daemon = start(stream + ALERT + 'annotations = { "run book" = "x", summary = "mine" }', manager.setting)
    daemon.ask("observe", "s", 500, trials=1000, **labels)
    page = wait_for(manager.paged)[0]
    renamed = {"k8s_pod": "a", "label_k8s_pod": "b", "label_2xx": "c", "label_alertname": "d", "gr__e": '"\n{{ é'}
    assert page["labels"] == {"alertname": "a", "stream": "s"} | renamed
    assert page["annotations"].pop("description").startswith("a is firing")
    assert page["annotations"] == {"run_book": "x", "summary": "mine"}


def test_a_storm_is_bounded_and_hides_no_other_page(start, manager):
    storm = STREAM.replace("streams.s", "streams.t") + '[alerts.storm]\nstream = "t"\nabove = 0.1\nhalf_life = "1h"\n'
    daemon = start(STREAM + ALERT + storm, manager.setting)
    groups = limits.PAGES + 500
    daemon.ask("observe_many", "t", [500] * groups, trials=1000, k=list(map(str, range(groups))))
    daemon.ask("observe", "s", 500, trials=1000, k="x")
    assert wait_for(manager.paged)[0]["labels"]["alertname"] == "a"
    [overflow] = wait_for(lambda: manager.call("alerts?filter=overflow%3Dtrue"), pause=0.2)
    assert "500 more groups" in overflow["annotations"]["summary"]
    wait_for(lambda: len(manager.call("alerts?filter=alertname%3Dstorm")) == limits.PAGES + 1, pause=0.5)
    assert daemon.ask("status")["alertmanagers"][0]["omitted"] == 500

    daemon.ask("reset", "t")
    wait_for(lambda: not manager.call("alerts?filter=alertname%3Dstorm"), pause=0.5)


def test_a_dead_one_shows_before_anything_fires_delays_no_other_and_keeps_its_password(start, manager):
    dead = f"127.0.0.1:{free_port()}"
    daemon = start(
        STREAM + ALERT, f'alertmanager = ["http://me:SECRET@{dead}", "http://{manager.address}/"]', http=True
    )
    wait_for(lambda: all(it["error"] or it["reached"] for it in daemon.ask("status")["alertmanagers"]))
    shown = daemon.command("status").stdout
    assert f"the Alertmanager at {dead} is failing (ConnectionRefusedError)" in " ".join(shown.split())
    with urllib.request.urlopen(f"{daemon.url}/metrics") as reply:
        metrics = reply.read().decode()
    assert f'updater_alertmanager_up{{address="{dead}"}} 0.0' in metrics
    assert f'updater_alertmanager_up{{address="{manager.address}"}} 1.0' in metrics
    daemon.ask("observe", "s", 500, trials=1000, k="x")
    wait_for(manager.paged)
    assert "SECRET" not in shown + metrics + daemon.log + str(daemon.ask("status"))
