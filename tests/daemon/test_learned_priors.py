"""A real daemon that learns its priors: what it shows everywhere, and what it knows after a crash."""

import json
import re

from playwright.sync_api import expect
from pytest import approx

from tests.state.test_learned_priors import SERVICES, fed_services, names, priors, services
from tests.support import PATIENCE_S, receive, updater, wait_for
from tests.web.browser import chromium
from tests.web.calls import call


def feed(daemon):
    data = services()
    with daemon.client() as client:
        client.observe_many("s", data["value"], trials=50, service=data["service"], route=names(805))
        client.flush()
        return wait_for(lambda: priors(client))


def test_the_prior_outlives_a_crash_and_a_checkpoint(start):
    daemon = start(SERVICES)
    assert feed(daemon) == priors(fed_services())
    before = daemon.ask("status")["streams"]["s"]["prior"], daemon.ask("summary", "s")
    for end in (daemon.kill, daemon.stop, daemon.kill):
        end()
        daemon.start()
        # The time of the fit is the same too, so it was not made again.
        assert (daemon.ask("status")["streams"]["s"]["prior"], daemon.ask("summary", "s")) == before


def test_a_new_prior_is_published_for_keys_that_had_no_event(start):
    daemon = start(SERVICES)
    subscriber = daemon.subscriber("snapshot/s/")
    receive(subscriber)

    def mean(part):
        return dict(zip(part["labels"]["route"], part["columns"]["mean"], strict=True)).get("quiet")

    with daemon.client() as client:
        client.observe("s", 0, trials=3, service="api", route="quiet")
    assert mean(receive(subscriber, mean)) == approx(1 / 5)
    feed(daemon)
    (row,) = daemon.ask("summary", "s", where={"route": "quiet"})
    assert mean(receive(subscriber, mean)) == approx(row["mean"]) and row["mean"] < 0.02


def test_commands_metrics_and_the_dashboard_agree(start):
    daemon = start(SERVICES, http=True)
    assert "still the default, until 20 keys of one service have data" in daemon.command("status").stdout
    _, mail = feed(daemon)
    said = f"service='mail': {mail['text']}"
    assert said in daemon.command("status").stdout
    assert f"now: {said}" in updater("check", daemon.path.name, cwd=daemon.folder).stdout
    (row,) = daemon.ask("summary", "s", where={"route": "r00600"})
    scraped = re.search(r'posterior_mean\{.*route="r00600".*\} (\S+)', call(daemon, "/metrics").body.decode())
    assert float(scraped[1]) == approx(row["mean"])
    with chromium() as browser:
        page = browser.new_page()
        expect.set_options(timeout=1000 * PATIENCE_S)
        page.goto(f"{daemon.url}/#/streams/s?search=r00600")
        expect(page.locator("#learned")).to_contain_text("A prior is learned for each service")
        expect(page.locator("tbody tr")).to_contain_text([f"{100 * row['mean']:.3g}%"])
        page.locator("tbody tr a").first.click()
        expect(page.locator("#learned")).to_contain_text(
            f"300 keys with service = mail: mean {100 * mail['mean']:.3g}%"
        )
        expect(page.locator(".figures")).to_contain_text(f"{100 * row['mean']:.3g}%")
        expect(page.locator(".chart .scatterlayer .trace").first).to_be_attached()
    daemon.stop()
    checked = updater("check", "--json", daemon.path)
    assert checked.returncode == 0 and json.loads(checked.stdout)["priors"]["s"][1].startswith("now: not known")
