"""Debian's Firefox, driven by WebDriver BiDi. Playwright needs commands that the ESR lacks."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager
from itertools import count

import aiohttp

from tests.support import PATIENCE_S, free_port, wait_for
from tests.web.browser import program

QUIET = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.auto": False,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
}


class Tab:
    """`faults` are the errors that its scripts have thrown or logged."""

    def __init__(self, socket):
        self._socket, self._ids, self.faults = socket, count(1), []

    async def call(self, method, **params):
        await self._socket.send_json({"id": next(self._ids), "method": method, "params": params})
        while (message := await self._socket.receive_json(timeout=PATIENCE_S))["type"] == "event":
            if message["params"]["level"] == "error":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    async def open(self, url):
        await self.call("session.new", capabilities={})
        await self.call("session.subscribe", events=["log.entryAdded"])
        self._context = (await self.call("browsingContext.create", type="tab"))["context"]
        await self.call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    async def until(self, script):
        """Waits for the expression to be true."""
        asked = {"expression": f"Boolean({script})", "target": {"context": self._context}, "awaitPromise": False}
        async with asyncio.timeout(PATIENCE_S):
            while not (await self.call("script.evaluate", **asked))["result"]["value"]:
                await asyncio.sleep(0.1)

    async def shows(self, text):
        await self.until(f"document.querySelector('main').textContent.includes({json.dumps(text)})")

    async def follow(self, text):
        link = f"[...document.links].find(link => link.textContent === {json.dumps(text)})"
        await self.until(f"(link => link && !link.click())({link})")


@asynccontextmanager
async def firefox(profile):
    (profile / "user.js").write_text("".join(f'user_pref("{name}", {json.dumps(it)});\n' for name, it in QUIET.items()))
    port = free_port()
    options = ["--headless", "--no-remote", "--profile", profile, f"--remote-debugging-port={port}"]
    with subprocess.Popen([program("firefox-esr", "firefox"), *options]) as process:
        try:
            wait_for((profile / "WebDriverBiDiServer.json").exists)
            async with aiohttp.ClientSession() as http, http.ws_connect(f"ws://127.0.0.1:{port}/session") as socket:
                yield Tab(socket)
        finally:
            process.terminate()
