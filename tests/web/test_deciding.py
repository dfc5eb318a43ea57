"""The dashboard as whoever runs a test uses it, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import Daemon, updater
from tests.web.browser import downloaded_rows, figure
from tests.web.calls import post

ON_ARMS = 'arm = "arm", control = "A", goal = "higher"'
CONFIG = f"""
[streams]
shop = {{ family = "bernoulli", labels = ["test", "arm"] }}
trials = {{ family = "bernoulli", labels = ["case", "arm"] }}
ramped = {{ family = "bernoulli", labels = ["arm"] }}
counts = {{ family = "poisson", labels = ["arm"] }}
users = {{ family = "bernoulli", labels = ["arm"], unit = "user" }}
[experiments]
many = {{ stream = "shop", each = ["test"], {ON_ARMS} }}
cases = {{ stream = "trials", each = ["case"], {ON_ARMS} }}
ramp = {{ stream = "ramped", split = {{ A = 9, B = 1 }}, {ON_ARMS} }}
clicks = {{ stream = "counts", split = "equal", {ON_ARMS} }}
people = {{ stream = "users", {ON_ARMS} }}
"""
WINNERS = [f"t{number}" for number in range(488, 500)]  # They have the least traffic, and the last names.
MANY = [
    {"test": f"t{number:03}", "arm": arm, "value": 200 if number > 487 and arm == "B" else 100, "trials": 1500 - number}
    for number in range(500)
    for arm in "AB"
]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, browser):
    with Daemon(tmp_path_factory.mktemp("deciding"), CONFIG, http=True) as daemon:
        post(daemon, "shop", MANY)
        yield daemon
    assert "Traceback" not in daemon.log, daemon.log


def send(daemon, stream, arms, **labels):
    post(daemon, stream, [labels | {"arm": arm, "value": y, "trials": n} for arm, (y, n) in arms.items()])


def case(page, daemon, name, **arms):
    send(daemon, "trials", arms, case=name)
    page.goto(f'{daemon.url}/#/experiments/cases?key=["{name}"]')
    return page.locator("#test-cases")


def test_a_winner_that_turns_worse_is_green_no_longer(page, daemon):
    test = case(page, daemon, "turns", A=(100, 1000), B=(170, 1000))
    expect(test.locator(".ship .advice")).to_have_text("Ship B.")
    assert "--good" in test.inner_html()
    send(daemon, "trials", {"A": (108, 1000), "B": (92, 1000)}, case="turns")
    expect(test.locator(".check .advice")).to_contain_text("Look again before you ship B")
    expect(test.locator(".verdict .badge")).to_have_text("B won, in doubt")
    assert "--good" not in test.inner_html()
    send(daemon, "trials", {"A": (400, 2000), "B": (150, 2000)}, case="turns")
    expect(test.locator(".stop .advice")).to_have_text("Stop the test, and keep A.")
    expect(test.locator(".withdrawn")).to_contain_text("B wins")


def test_nothing_is_better_in_a_test_whose_split_is_broken(page, daemon):
    test = case(page, daemon, "broken", A=(1000, 10_000), B=(3000, 15_000))
    expect(test.locator(".advice")).to_contain_text("the split")
    expect(test.locator(".check-of-split")).to_contain_text("A:40.0%, meant 50.0%")
    assert daemon.command("stop", "cases", "--where", "case=broken").returncode == 0
    expect(test.locator(".fix .advice")).to_contain_text("Fix the split")
    expect(test).not_to_contain_text(re.compile("better|> 99.9%"))
    assert "--good" not in test.inner_html()


def test_the_split_card_has_the_shares_that_the_check_used(page, daemon):
    card = page.locator(".check-of-split")
    case(page, daemon, "stray", A=(100, 1000), B=(100, 1000), b=(0, 1))
    expect(card).to_contain_text(re.compile("No sign of a fault.*A:50.0%, meant 50.0%.*b:0.05%, meant 0.05%"))
    case(page, daemon, "empty", B=(100, 1000), C=(100, 1000))
    expect(card).to_contain_text(re.compile("No sign of a fault.*A:0.0%, meant 0.0%B:50.0%, meant 50.0%"))

    exposures = {"A": 1, "B": 3}  # The check counts records, and not their exposure.
    post(daemon, "counts", [{"arm": arm, "value": 2, "exposure": size} for arm, size in exposures.items()] * 50)
    page.goto(f"{daemon.url}/#/experiments/clicks")
    expect(page.locator("main")).to_contain_text("100 events in 150 units of exposure")
    expect(card).to_contain_text(re.compile("No sign of a fault.*A:50.0%, meant 50.0%"))

    send(daemon, "ramped", {"A": (900, 9000), "B": (100, 1000)})
    assert daemon.reload(CONFIG.replace("A = 9", "A = 1")) is None
    send(daemon, "ramped", {"A": (100, 1000), "B": (100, 1000)})
    page.goto(f"{daemon.url}/#/experiments/ramp")
    expect(page.locator("main")).to_contain_text("1,000 of 10,000 trials")
    expect(card).to_contain_text(re.compile("No sign of a fault.*A:50.0%, meant 50.0%"))


def test_a_verdict_says_what_to_do_in_plain_words(page, daemon):
    test = case(page, daemon, "level", A=(70, 700), B=(70, 700))
    expect(test.locator(".verdict")).to_contain_text(re.compile("^Wait, or stop.*the present lift of 0% is too small"))
    users = [
        {"arm": arm, "user": f"{arm}{it}", "value": it < y} for arm, y in [("A", 100), ("B", 125)] for it in range(1000)
    ]
    post(daemon, "users", users)
    page.goto(f"{daemon.url}/#/experiments/people")
    expect(page.locator(".advice")).to_have_text("Wait for about 5,300 more users.")
    expect(page.locator("main")).to_contain_text("125 of 1,000 users")


def test_a_phone_shows_the_status_the_bounds_and_the_whole_of_wins(page, daemon):
    page.set_viewport_size({"width": 360, "height": 700})
    test = case(page, daemon, "long", A=(100, 1000), **{"very_long_name_" * 8: (200, 1000)})
    expect(test.locator(".verdict .kept")).to_be_in_viewport(ratio=1)
    arms = page.locator("#list-cases-arms")
    expect(arms).to_contain_text(re.compile(r"better.*\+\d+\.\d% to \+\d+\.\d%", re.S), use_inner_text=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.goto(f"{daemon.url}/#/streams/shop")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(r"\d% to \d"), use_inner_text=True)


def test_an_early_unbounded_lift_does_not_set_the_axis(page, daemon):
    test = case(page, daemon, "early", A=(0, 400), B=(2, 20))
    expect(test).to_contain_text("0 of 400")
    assert figure(page, "lift over time", "data[2].y.at(-1)") > 30
    case(page, daemon, "earlier", A=(0, 60), B=(2, 4))
    expect(test).to_contain_text("0 of 60")
    assert figure(page, "lift over time", "layout.yaxis.range[1]") <= 3


def assert_the_winners_are_found(page):
    tests = page.locator("#list-many")
    names = tests.locator("tbody td:first-child")
    expect(names).to_have_text([*WINNERS, *(f"t{number:03}" for number in range(13))])
    page.get_by_role("button", name="12 to ship").press("Enter")
    expect(names).to_have_text(WINNERS)
    tests.get_by_role("link", name="Trials").press("Enter")
    tests.get_by_role("link", name="Trials").and_(page.locator("[aria-sort=descending] a")).press("Enter")
    expect(names).to_have_text(WINNERS[::-1])
    assert [row["test"] for row in downloaded_rows(page, "Tests")] == WINNERS[::-1]
    tests.get_by_role("link", name="t495").press("Enter")
    expect(page.locator("#test-many .verdict")).to_contain_text("Ship B.test = t495")
    tests.get_by_role("link", name="All 500").press("Enter")
    expect(names).to_have_count(25)
    assert len(downloaded_rows(page, "Tests")) == 500


def test_twelve_winners_are_found_among_500_tests(page, daemon):
    page.goto(f"{daemon.url}/#/experiments/many")
    assert_the_winners_are_found(page)


def test_they_are_found_in_a_replay_and_its_report_too(page, tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG)
    lines = [",".join(map(str, row)) for row in [MANY[0], *(it.values() for it in MANY)]]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    shown = updater("replay", "c.toml", "rows.csv", "--stream", "shop", "--html", "out.html", cwd=tmp_path).stdout
    assert "many: ship 12, wait 488" in shown
    assert re.findall(r"test=(\w+): winner.*\nShip B\.", shown) == WINNERS
    page.goto((tmp_path / "out.html").as_uri())
    assert_the_winners_are_found(page)
