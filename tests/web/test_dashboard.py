import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.support import Daemon, updater, wait_for
from tests.web.calls import MARKUP, bearer, post, token_file

CONFIG = """
[streams.shop]
family = "bernoulli"
labels = ["variant", "page"]
[streams.pages]
family = "bernoulli"
labels = ["page"]
[streams.bursts]
family = "poisson"
[experiments.button]
stream = "shop"
arm = "variant"
control = "A"
goal = "higher"
[experiments.each]
stream = "shop"
arm = "variant"
control = "A"
goal = "lower"
each = ["page"]
[alerts.high]
stream = "shop"
above = 0.3
half_life = "1h"
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, browser):
    with Daemon(tmp_path_factory.mktemp("dashboard"), CONFIG, http=True) as daemon:
        post(daemon, "pages", [{"page": f"p{number}", "value": 1, "trials": number} for number in range(1, 1201)])
        counts = {"A": 100, MARKUP: 500}
        post(daemon, "shop", [{"variant": it, "page": MARKUP, "value": counts[it], "trials": 1000} for it in counts])
        post(daemon, "bursts", [{"value": value} for value in [0] * 30 + [100, MARKUP]])
        yield daemon
    assert "Traceback" not in daemon.log, daemon.log


def test_search_sort_and_pages_by_keyboard_live_in_the_address(page, daemon):
    page.goto(f"{daemon.url}/#/streams/pages")
    first = page.locator("tbody tr:first-child td:first-child")
    expect(first).to_have_text("p1200")
    page.get_by_role("link", name="Next").press("Enter")
    expect(first).to_have_text("p1175")
    expect(page.get_by_role("link", name="Next")).to_be_focused()
    page.keyboard.type("/P11")
    expect(page.get_by_role("navigation", name="Pages")).to_contain_text("1 to 25 of 111")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.get_by_role("link", name="Rate").press("Enter")
    expect(first).to_have_text("p11")
    first.get_by_role("link").press("Enter")
    expect(page.locator("#subject")).to_have_text("page = p11")
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("P11")
    expect(page.locator(".figures")).to_contain_text("15.4%")  # 2 / 13
    expect(page.locator(".chart .scatterlayer .trace")).to_have_count(2 + 3)
    page.goto(f"{daemon.url}/#/streams/pages?page=48")
    expect(first).to_have_text("p25")


def test_markup_stays_text_and_every_view_fits_a_phone(page, daemon):
    page.set_viewport_size({"width": 360, "height": 700})
    views = {
        "": [f"{MARKUP} wins", "high is firing", "not_a_number"],
        "streams/shop": [MARKUP, "high is firing"],
        "streams/bursts": ["These counts are overdispersed"],
        "alerts": ["high is firing", MARKUP],
        "alerts/high": ["It is above 30%", MARKUP],
        f"alerts/high?key={quote(json.dumps([MARKUP, MARKUP]))}": ["Which keys moved", MARKUP],
        "streams/none": ["unknown stream 'none'"],
        "experiments/each": ["A wins", f"page = {MARKUP}"],
        "experiments/button": [f"{MARKUP} beats A", "500 of 1,000", "No sign of a fault"],
    }
    for path, texts in views.items():
        page.goto(f"{daemon.url}/#/{path}")
        title = {"": "", "streams/none": "Not found · ", "alerts": "Alerts · "}
        title = title.get(path, f"{path.partition('/')[2].partition('?')[0]} · ")
        expect(page).to_have_title(f"{title}updater")  # the view before may have had the same texts
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path

    def hovered():
        """The next update of the page may take the label away again."""
        page.locator(".chart .nsewdrag").last.hover(force=True)
        page.locator(".chart").last.evaluate("chart => Plotly.Fx.hover(chart, [{curveNumber: 2, pointNumber: 0}])")
        return page.locator(".hoverlayer").last.text_content()

    wait_for(lambda: MARKUP[:12] in hovered())


def test_the_theme_follows_the_system_until_it_is_switched(page, daemon):
    page.emulate_media(color_scheme="dark")
    page.goto(daemon.url)
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    page.locator("#theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 248)")


def test_it_is_live_says_when_it_is_stale_and_comes_back(page, start):
    daemon = start(CONFIG, http=True)
    page.goto(daemon.url)
    button = page.locator("article", has_text="button")
    expect(button).to_contain_text("Collecting")
    post(daemon, "shop", [{"variant": v, "page": "p", "value": y, "trials": 200} for v, y in [("A", 20), ("B", 33)]])
    expect(button).to_contain_text("33 of 200")
    assert "--good" not in button.inner_html()  # B leads by far, but has not won
    daemon.kill()
    expect(page.get_by_role("status")).to_have_text("Stale")
    expect(page.locator("#stale")).to_be_visible()
    daemon.start()
    post(daemon, "shop", [{"variant": v, "page": "p", "value": y, "trials": 800} for v, y in [("A", 80), ("B", 200)]])
    expect(button).to_contain_text("B wins")
    expect(page.get_by_role("status")).to_have_text("Live")
    assert "--good" in button.inner_html()


def test_a_test_is_shown_from_its_first_arm_to_a_withdrawn_verdict(page, start):
    daemon = start(CONFIG, http=True)
    address, main = f"{daemon.url}/#/", page.locator("main")
    post(daemon, "shop", {"variant": "B", "page": "p", "value": 200, "trials": 1000})
    for view in ("", "experiments/button"):
        page.goto(address + view)
        expect(main).to_contain_text("There is no control yet")
        expect(main).not_to_contain_text(re.compile("50.0%|99.9%|NaN|undefined|null"))
    assert "%" not in daemon.command("show", "button").stdout.split("safe lift")[1]
    post(daemon, "shop", {"variant": "A", "page": "p", "value": 100, "trials": 1000})
    expect(main).to_contain_text("B beats A")
    post(
        daemon, "shop", [{"variant": it, "page": "p", "value": y, "trials": 1000} for it, y in [("A", 200), ("B", 100)]]
    )
    expect(main).to_contain_text(re.compile("Withdrawn .*: B wins"))
    assert "withdrawn at" in daemon.command("show", "button").stdout


def test_a_token_is_asked_for_and_never_put_in_an_address(page, start, tmp_path):
    token, line = token_file(tmp_path, "write")
    daemon, addresses = start(f"[access.tokens]\n{line}{CONFIG}", http=True), []
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(f"{daemon.url}/#/streams/bursts")
    page.get_by_label("Token").fill(token)
    post(daemon, "bursts", {"value": 1}, bearer(token))
    page.keyboard.press("Enter")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert download.value.path().read_text("utf-8-sig").startswith('"n","total"')
    page.evaluate("localStorage.clear()")
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto(f"{daemon.url}/#token={token}")
    expect(page.locator("#rate")).to_be_visible()
    assert token not in "".join([page.url, *addresses, daemon.log])


def test_a_page_from_elsewhere_cannot_post(browser, daemon, tmp_path):
    (tmp_path / "other.html").write_text("<p>Another site</p>")
    other, before = browser.new_page(), daemon.accepted("bursts")
    other.goto((tmp_path / "other.html").as_uri())
    send = (
        "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{\"value\": 1}'}).catch(() => null).then(() => 0)"
    )
    other.evaluate(send, f"{daemon.url}/api/streams/bursts/events")
    other.close()
    assert daemon.accepted("bursts") == before


def test_the_report_of_a_replay_stands_alone(page, tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG)
    label = MARKUP.replace('"', '""')
    rows = [f'{1.7e9 + 3600 * hour},{v},"{label}",{y},100' for hour in range(10) for v, y in [("A", 10), ("B", 50)]]
    (tmp_path / "rows.csv").write_text("\n".join(["time,variant,page,value,trials", *rows]))
    done = updater("replay", "c.toml", "rows.csv", "--stream", "shop", "--html", "out.html", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    page.goto((tmp_path / "out.html").as_uri())
    for text in ("Replay of rows.csv", "B beats A", "500 of 1,000", "high is firing", MARKUP):
        expect(page.locator("main")).to_contain_text(text)
    lift = page.get_by_role("img", name="The lift over time").first
    expect(lift.locator(".scatterlayer .trace")).to_have_count(3)
    assert lift.evaluate("chart => chart.data[2].y.length") == 10
    plain = updater("replay", "c.toml", "rows.csv", "--stream", "shop", cwd=tmp_path)
    assert plain.stdout == done.stdout
    assert "left as it is" in updater("replay", "c.toml", "--html", "rows.csv", "rows.csv", cwd=tmp_path).stderr
    assert not page.locator("main a:not([href^='#/?'], [href='#/'])").count()
