"""The dashboard as a newcomer and whoever is on call use it, in a real browser."""

import json
import re
import subprocess
import time
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.support import Daemon, wait_for
from tests.web.browser import downloaded_rows, figure, program
from tests.web.calls import post

CONFIG = """
[inputs.nginx]
follow = "missing.log"
format = "json"
topic = "logged"
[streams]
fresh = { family = "bernoulli", labels = ["page"], unit = "user" }
logged = { family = "bernoulli" }
errors = { family = "bernoulli", labels = ["service", "route"] }
rising = { family = "bernoulli" }
hosts = { family = "bernoulli", labels = ["host"] }
race = { family = "bernoulli", labels = ["name"] }
latency = { family = "histogram", labels = ["route"] }
jobs = { family = "poisson", per = "1s" }
waits = { family = "exponential" }
tiny = { family = "normal" }
kept = { family = "bernoulli" }
devices = { family = "categorical", categories = ["phone", "desktop"] }
[streams.mixed]
family = "bernoulli"
prior = { mixture = [{ weight = 1, alpha = 100, beta = 200000 }, { weight = 1, alpha = 2, beta = 2 }] }
[alerts]
high = { stream = "errors", by = ["service"], above = 0.05, window = "5m", annotations = { how = "javascript:1" } }
slo = { stream = "errors", by = ["service"], objective = 0.99 }
rises = { stream = "rising", above = 0.05, window = "1h" }
slow = { stream = "latency", by = [], quantile = 0.95, above = 300, window = "5m" }
first = { stream = "hosts", above = 0.05, window = "1h" }
second = { stream = "hosts", above = 0.1, window = "1h" }
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, browser):
    """One quiet route of svc7 has just broken, among 1,200 busier keys."""
    with Daemon(tmp_path_factory.mktemp("on_call"), CONFIG, http=True) as daemon:
        keys = [{"service": f"svc{service}", "route": f"/api/r{route}"} for service in range(60) for route in range(20)]
        before = {"value": 0, "trials": 100, "time": time.time() - 1800}
        post(daemon, "errors", [key | before for key in keys])
        now = [key | {"value": 0, "trials": 60} for key in keys]
        now[7 * 20 + 13] |= {"value": 50, "trials": 50}
        post(
            daemon, "errors", [it | {"trials": 10} if it["service"] == "svc7" and not it["value"] else it for it in now]
        )
        yield daemon
    assert "Traceback" not in daemon.log, daemon.log


def visit(page, daemon, path):
    page.goto(f"{daemon.url}/#/{path}")
    return page.locator("main")


def test_an_empty_stream_shows_a_command_that_works_and_no_figure(page, daemon):
    main = visit(page, daemon, "streams/fresh")
    command = main.locator("code").inner_text()
    assert "%" not in main.inner_text()
    program("curl")
    subprocess.run(f"{command} --noproxy '*'", shell=True, check=True, capture_output=True)
    expect(main.locator(".figures")).to_contain_text("Users1")


def test_the_first_page_tells_of_mistyped_streams_and_failing_inputs(page, daemon):
    assert post(daemon, "erors", [{"value": 1}, {"value": 0}]).status == 404
    assert "did you mean" in daemon.command("send", "errrors", "1").stderr
    main = visit(page, daemon, "")
    expect(page.locator("#now")).to_contain_text("being rejected: unknown stream 'errrors'; did you mean 'errors'?")
    expect(page.locator("#list-rejections td.number").first).to_have_text("3")
    expect(page.locator("#now")).to_contain_text("The input nginx is failing")
    expect(main.locator("#list-inputs")).to_contain_text("Failing")


def test_a_notice_has_the_present_figure_and_the_one_at_which_it_fired(page, daemon):
    post(daemon, "rising", {"value": 620, "trials": 10_000})
    main = visit(page, daemon, "streams/rising")
    expect(main).to_contain_text("Now: It is above 5%, at about 6.2%")
    post(daemon, "rising", {"value": 5980, "trials": 10_000})
    expect(main).to_contain_text(re.compile(r"Now: It is above 5%, at about 33%.*When it fired: .* at about 6\.2%"))


def test_one_click_from_a_notice_shows_the_threshold_the_firing_and_the_key_that_moved(page, daemon):
    main = visit(page, daemon, "streams/errors?search=svc7+r13")
    expect(main.locator("tbody tr", has_text="/api/r13")).to_contain_text("high firing")
    page.get_by_role("link", name="high · service = svc7").press("Enter")
    expect(page.locator("#standing")).to_contain_text("at about 20.8%")  # 50 of 240
    assert not page.locator("#standing a").count()
    labels = figure(page, "threshold", "layout.shapes.map(it => it.label?.text)")
    assert labels[0] == "Fires above 5%" and "Fired" in labels
    expect(page.locator("#list-moved tbody td")).to_have_text(["svc7", "/api/r13", "0%", "100%", "50", "100.0%"])
    page.get_by_role("link", name="svc7", exact=True).press("Enter")
    expect(page.locator("#subject")).to_have_text("service = svc7, route = /api/r13")
    assert figure(page, "over time", "data[2].y") == pytest.approx([1 / 102, 51 / 52])


def test_an_error_budget_says_what_is_left(page, daemon):
    main = visit(page, daemon, "alerts/slo?search=svc7")
    expect(main.locator("tbody tr")).to_have_count(1)
    expect(main.locator("tbody tr")).to_contain_text("spent 2.23 times over")  # 50 failed, and 1% of 2,240 may
    main = visit(page, daemon, 'alerts/slo?key=["svc8"]')
    expect(main).to_contain_text("100.0% left")


def test_latency_shows_its_quantiles_and_its_alert_the_one_that_it_watches(page, daemon):
    post(daemon, "latency", [{"route": "/a", "value": value} for value in range(1, 1001)])
    main = visit(page, daemon, "streams/latency")
    expect(main.locator(".rates .label")).to_have_text(["p50", "p90", "p99"])
    quantiles = list(map(float, main.locator(".rates strong").all_inner_texts()))
    assert quantiles == pytest.approx([500, 900, 990], rel=0.025)  # within a bin
    page.get_by_role("link", name="slow", exact=True).click()
    assert figure(page, "threshold", "data[2].y") == pytest.approx([950], rel=0.025)


def test_every_figure_has_its_unit_and_none_is_rounded_to_nothing(page, daemon):
    post(daemon, "jobs", {"value": 300, "time": time.time() - 60})
    post(daemon, "waits", [{"value": 0.001}] * 40)
    post(daemon, "tiny", [{"value": 0.01}, {"value": 0.03}])
    shown = {
        "jobs": r"Rate\d\.\d+ per 1s.*Time\d+[sm].*Events300",
        "waits": r"Rate[\d,]+ per unit of time.*Waits40Time waited0\.04$",
        "tiny": r"Values2Sum0\.04$",
    }
    for stream, figures in shown.items():
        expect(visit(page, daemon, f"streams/{stream}").locator(".figures")).to_contain_text(re.compile(figures))


def test_words_match_across_labels_and_the_file_is_what_the_page_shows(page, daemon):
    main = visit(page, daemon, "streams/errors")
    page.get_by_role("searchbox").fill("svc7 /api/r1")
    expect(main.locator("tbody tr")).to_have_count(11)
    page.get_by_role("link", name="Rate", exact=True).click()
    routes = main.locator("tbody td:nth-child(2)")
    expect(routes.first).to_have_text("/api/r13")
    assert [row["route"] for row in downloaded_rows(page, "Keys")] == routes.all_inner_texts()


def test_the_focus_follows_its_row(page, daemon):
    post(daemon, "race", [{"name": name, "value": 0, "trials": size} for name, size in [("hare", 9), ("tortoise", 5)]])
    main = visit(page, daemon, "streams/race")
    page.get_by_role("link", name="tortoise").focus()
    post(daemon, "race", {"name": "tortoise", "value": 0, "trials": 50})
    expect(main.locator("tbody td").first).to_have_text("tortoise")
    expect(page.get_by_role("link", name="tortoise")).to_be_focused()


def test_a_narrow_peak_beside_a_wide_one_is_drawn_whole(page, daemon):
    post(daemon, "mixed", {"value": False})
    visit(page, daemon, "streams/mixed")
    assert figure(page, "densities", "layout.yaxis.range[1]") >= max(figure(page, "densities", "data.at(-1).y")) > 1000


def test_a_mangled_address_shows_no_internal_error(page, daemon):
    page.goto(f"{daemon.url}/#token=ab%zz")
    expect(page.locator("#rate")).to_be_visible()
    main = visit(page, daemon, "streams/errors?page=0&range=soon&until=-1")
    expect(main).to_contain_text("1 to 25 of 1,200")
    for path, text in [("streams/errors?key=[oops", "No such key"), ("alerts/high?key={}", "such a group")]:
        expect(visit(page, daemon, path)).to_contain_text(text)
    expect(visit(page, daemon, "experiments/none")).to_contain_text("unknown experiment 'none'")


def test_all_alerts_are_listed_newest_first_and_outlive_a_restart(page, daemon):
    def listed():
        return [it for it in daemon.ask("alerts") if it["stream"] == "hosts"]

    post(daemon, "hosts", [{"host": f"h{number}", "value": 50, "trials": 100} for number in range(11)])
    wait_for(lambda: len(listed()) == 22)
    post(daemon, "hosts", {"host": "newest", "value": 80, "trials": 1000})
    main = visit(page, daemon, "")
    expect(page.locator("#now .notice").first).to_contain_text("first · host = newest")
    expect(main.locator("article.firing", has_text="hosts")).to_contain_text("23 firing")
    page.get_by_role("link", name="more firing").click()
    rows = page.locator("#list-notices tbody tr")
    expect(rows.first).to_contain_text("host = newest")

    post(daemon, "hosts", {"host": "h3", "value": 0, "trials": 100_000})
    wait_for(lambda: len(listed()) == 21)
    daemon.kill()
    daemon.start()
    visit(page, daemon, "alerts?search=h3")
    expect(rows.locator(".badge")).to_have_text(["Resolved", "Resolved", "Fired", "Fired"])
    assert [row["status"] for row in downloaded_rows(page, "Notices")] == ["resolved", "resolved", "fired", "fired"]
    rows.first.get_by_role("link").click()
    expect(page).to_have_url(re.compile(re.escape(quote(json.dumps(["h3"])))))
    expect(page.locator("#standing .badge")).to_have_text("OK")


def test_the_past_outlives_reloads_and_a_range_of_it_is_part_of_the_link(page, daemon):
    minute = time.time() // 60 * 60
    events = [
        {"value": 400 if ago // 2 == 240 else 10, "trials": 1000, "time": minute - 60 * ago} for ago in range(600)
    ]
    post(daemon, "kept", events)
    post(daemon, "devices", [{"value": "phone", "time": minute - 600}] * 8)
    assert daemon.reload(CONFIG.replace('kept = { family = "bernoulli" }', "")) is None
    assert daemon.reload(CONFIG.replace('"desktop"]', '"desktop", "tablet"]')) is None
    visit(page, daemon, "streams/devices")
    assert figure(page, "over time", "data[2].y") == pytest.approx([9 / 11])

    visit(page, daemon, "streams/kept")
    page.get_by_label("Time shown").select_option("1 day")
    wait_for(lambda: max(figure(page, "over time", "data[2].y")) == pytest.approx(401 / 1002))
    assert figure(page, "over time", "layout.yaxis.range[1]") > 0.4

    box = page.locator(".chart[aria-label*='over time'] .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"range=7\d\d\d&until=\d+"))  # a fifth of ten hours
    page.reload()
    assert max(figure(page, "over time", "data[2].y")) == pytest.approx(401 / 1002)
    page.get_by_role("link", name="Back to now").press("Enter")
    wait_for(lambda: max(figure(page, "over time", "data[2].y")) < 0.02)
