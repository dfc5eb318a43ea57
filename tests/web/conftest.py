import re

import pytest
from playwright.sync_api import expect

from tests.support import PATIENCE_S
from tests.web.browser import chromium

expect.set_options(timeout=1000 * PATIENCE_S)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, the policy is broken, a label runs, or anything is fetched from elsewhere."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda it: it.type == "error" and "Failed to load" not in it.text and faults.append(it.text))
    page.on("request", lambda it: re.match(r"http(?!://127\.0\.0\.1:)", it.url) and faults.append(it.url))
    yield page
    assert not page.evaluate("window.ran") and not page.locator("main img, main b").count()
    assert not page.locator("main", has_text=re.compile(r"\b(NaN|undefined|null)\b")).count()
    page.close()
    assert not faults
