"""The demo's traffic: a test that B wins, a service whose errors jump and recover, and a shifting mix of devices."""

import math
import threading

import numpy as np

from updater.daemon import Daemon
from updater_client import Client

STEP_S = 0.1
COUNTRIES = {"DE": 0.11, "FR": 0.09, "JP": 0.12, "US": 0.10}  # each one's rate under A
SERVICES = {"search": 0.004, "cart": 0.008, "payments": 0.01, "login": 0.002}
PLANS = {"free": 12.0, "team": 3.0, "enterprise": 0.4}


class Traffic:
    def start(self, daemon: Daemon) -> None:
        self._stopped = threading.Event()
        threading.Thread(target=self._run, args=(daemon.addresses["serve"],), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, serve: str) -> None:
        client, random, elapsed = Client(serve, timeout=0.2, when_full="drop"), np.random.default_rng(1), 0.0
        while not self._stopped.wait(STEP_S):
            elapsed += STEP_S
            _step(client, random, elapsed)


def _step(client: Client, random: np.random.Generator, elapsed: float) -> None:
    for country, rate in COUNTRIES.items():
        for variant in random.choice(["A", "B"], 20):
            client.observe(
                "checkout", random.random() < rate * (1.15 if variant == "B" else 1), variant=variant, country=country
            )
    for service, rate in SERVICES.items():
        is_failing = service == "payments" and 15 <= elapsed % 75 < 30
        client.observe("errors", random.binomial(50, 0.12 if is_failing else rate), trials=50, service=service)
    for plan, rate in PLANS.items():
        client.observe("signups", random.poisson(rate * STEP_S), plan=plan)
    phones = 0.5 + 0.25 * math.sin(elapsed / 20)
    client.observe_many("devices", random.choice(["phone", "desktop", "tablet"], 20, p=[phones, 0.9 - phones, 0.1]))
