"""A real Chromium that talks to nothing but loopback."""

import csv
import os
import shutil
from contextlib import contextmanager

import pytest

from tests.support import wait_for

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def program(*names):
    """Skips the test for want of it, or fails if UPDATER_TEST_EVERYTHING is set."""
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("UPDATER_TEST_EVERYTHING") else pytest.skip)(f"{names[0]} is not on PATH")
    return path


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


def downloaded(page, title):
    """The path of the CSV of the list with this title."""
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Download CSV: {title}").first.click()
    return download.value.path()


def downloaded_rows(page, title):
    with downloaded(page, title).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def figure(page, name, part):
    """Something of the plotly chart whose label holds `name`, such as "layout.shapes", once it is drawn."""
    chart = page.locator(f".chart[aria-label*='{name}']").first
    chart.locator(".scatterlayer .trace").first.wait_for(state="attached")
    # The page may replace the chart at any moment, so it is checked and read in one step.
    return wait_for(lambda: chart.evaluate(f"chart => chart.data && [chart.{part}]"))[0]
