"""The dashboard among other programs: behind nginx, in Firefox, and its files in LibreOffice."""

import asyncio
import os
import shutil
import socket
import subprocess
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.support import PATIENCE_S, Daemon, free_port, wait_for
from tests.web.browser import chromium, downloaded, downloaded_rows, figure, program
from tests.web.calls import bearer, post, token_file
from tests.web.firefox import firefox

CONFIG = """
[streams]
shop = { family = "bernoulli", labels = ["page", "arm"] }
fresh = { family = "bernoulli" }
[experiments]
button = { stream = "shop", each = ["page"], arm = "arm", control = "A", goal = "higher" }
[alerts]
high = { stream = "shop", by = ["arm"], above = 0.15, window = "1h" }
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    server {
        listen 127.0.0.1:PORT;
        location /tools/updater/ {
            proxy_pass DAEMON/;
            proxy_set_header Host $http_host;
        }
    }
}
"""
OFFLINE_OFFICE = """<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Office.Jobs/Jobs/org.openoffice.Office.Jobs:Job['UpdateCheck']/Arguments">
<prop oor:name="AutoCheckEnabled" oor:op="fuse"><value>false</value></prop></item>
<item oor:path="/org.openoffice.Office.Common/Misc">
<prop oor:name="CrashReport" oor:op="fuse"><value>false</value></prop></item>
</oor:items>"""
LABELS = ["=1+1", "+1+1", "-1+1", "@SUM(1;1)", 'a";=1+1', "007", "Zürich"]


@pytest.fixture
def browser():
    """Not shared, since Playwright's event loop would stand in the way of the one that drives Firefox."""
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surroundings")
    token, line = token_file(folder, "write")
    with Daemon(folder, f"[access.tokens]\n{line}{CONFIG}", http=True) as daemon:
        daemon.token = token
        arms = [{"arm": "A", "value": 100, "trials": 1000}, {"arm": "B", "value": 200, "trials": 1000}]
        post(daemon, "shop", [arm | {"page": page} for page in LABELS for arm in arms], bearer(token))
        yield daemon


@pytest.fixture
def proxied(daemon, tmp_path):
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.replace("PORT", str(port)).replace("DAEMON", daemon.url))
    command = [program("nginx", "/usr/sbin/nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command) as nginx:
        try:
            wait_for(is_listening)
            yield f"http://127.0.0.1:{port}/tools/updater/"
        finally:
            nginx.terminate()


def test_it_is_live_behind_nginx_under_a_prefix_with_a_token(page, daemon, proxied):
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(f'{proxied}#/alerts/high?key=["B"]')
    page.get_by_label("Token").fill(daemon.token)
    page.keyboard.press("Enter")
    assert figure(page, "threshold", "layout.shapes[0].y0") == 0.15
    assert len(downloaded_rows(page, "Which keys moved")) == len(LABELS)

    page.get_by_role("link", name="Overview").click()
    card = page.locator("article", has_text="fresh")
    command = card.locator("code").inner_text()
    assert proxied in command and daemon.token not in command
    program("curl")
    environment = os.environ | {"TOKEN": daemon.token}
    subprocess.run(f"{command} --noproxy '*'", shell=True, check=True, capture_output=True, env=environment)
    expect(card).to_contain_text("66.7%")
    assert all(address.startswith((proxied, "blob:")) for address in addresses)


def test_libreoffice_keeps_the_labels_of_every_download_as_text(page, daemon, tmp_path):
    lists = {"streams/shop": "Keys", "experiments/button": "Tests", 'alerts/high?key=["B"]': "Which keys moved"}
    page.goto(f"{daemon.url}/#token={daemon.token}")
    for number, (path, title) in enumerate(lists.items()):
        page.goto(f"{daemon.url}/#/{path}")
        shutil.copy(downloaded(page, title), tmp_path / f"{number}.csv")
    (tmp_path / "unguarded.csv").write_text("page\n=1+1\n")
    (tmp_path / "profile/user").mkdir(parents=True)
    (tmp_path / "profile/user/registrymodifications.xcu").write_text(OFFLINE_OFFICE)
    options = [f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless", "--convert-to", "fods"]
    options.append("--infilter=CSV:44,34,76,1,,0,true,false,false,false,false,-1,true")  # UTF-8, and run formulas
    command = [program("soffice"), *options, *tmp_path.glob("*.csv")]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=6 * PATIENCE_S)

    assert "table:formula" in (tmp_path / "unguarded.fods").read_text()
    for number in range(len(lists)):
        sheet = tmp_path / f"{number}.fods"
        assert "table:formula" not in sheet.read_text()
        texts = {"".join(cell.itertext()) for cell in ElementTree.parse(sheet).iterfind(".//{*}table-cell/{*}p")}
        assert set(LABELS) <= {text.removeprefix("'") for text in texts}


def test_firefox_shows_every_page_and_keeps_it_live(daemon, tmp_path):
    async def browse():
        async with firefox(tmp_path) as tab:
            await tab.open(f"{daemon.url}/#token={daemon.token}")
            await tab.follow("high · arm = B")
            await tab.shows("Fires above 15%")  # on the chart
            await tab.follow("All its groups")
            await tab.shows("It is not above 15%")
            await tab.follow("Alerts")
            await tab.shows("Rules")
            await tab.follow("Overview")
            await tab.follow("button")
            await tab.shows("Ship B.")
            await tab.until("document.querySelectorAll('.scatterlayer .trace').length === 2 + 3")
            await tab.follow("Stream shop")
            await tab.shows("Trials14,000")
            post(daemon, "shop", {"page": "007", "arm": "A", "value": 0}, bearer(daemon.token))
            await tab.shows("Trials14,001")
            return tab.faults

    assert asyncio.run(browse()) == []
