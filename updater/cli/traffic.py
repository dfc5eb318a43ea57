"""The demo's traffic: tests that are won on conversions and on revenue, one that nobody wins, a service that fails for
a while, and a shifting mix."""

import logging
import math
import threading
import time

import numpy as np

from updater.daemon import Daemon, Service
from updater_client import Client

STEP_S = 0.1
COUNTRIES = {"DE": 0.11, "FR": 0.09, "JP": 0.12, "US": 0.10}  # each one's rate under A
SERVICES = {"search": 0.004, "cart": 0.008, "payments": 0.012, "login": 0.002}
REGIONS = {"europe": 120.0, "americas": 165.0, "asia": 210.0}
PLANS = {"free": 12.0, "team": 5.0, "enterprise": 0.8}
ARTICLES = 2000
REQUESTS_A_SECOND = 500  # to each service
SHOPPERS = 80  # in each step


class Traffic(Service):
    def start(self, daemon: Daemon) -> None:
        self._stopped = threading.Event()
        threading.Thread(target=self._run, args=(daemon.addresses["serve"],), daemon=True).start()

    def stop(self) -> None:
        logging.getLogger("updater_client").setLevel(logging.ERROR)  # the last few events have nowhere to go
        self._stopped.set()

    def _run(self, serve: str) -> None:
        """The story goes by the clock, as the alert's memory does, however few steps a busy machine allows."""
        world = World(Client(serve, timeout=0.2, when_full="drop"))
        began = time.monotonic()
        while not self._stopped.wait(STEP_S):
            world.step(time.monotonic() - began)


class World:
    """Seeded, so that the story is the same each time."""

    def __init__(self, client: Client) -> None:
        self._client, self._random = client, np.random.default_rng(1)
        self._appeal = self._random.beta(2, 38, ARTICLES)
        self._shoppers_random = np.random.default_rng(2)
        self._shoppers_seen = 0
        self._elapsed = 0.0

    def step(self, elapsed: float) -> None:
        self._visitors(elapsed)
        self._services(elapsed)
        self._shoppers()
        self._elapsed = elapsed

    def _visitors(self, elapsed: float) -> None:
        client, random = self._client, self._random
        crowd = 1 + 0.3 * math.sin(elapsed / 7)
        for country, rate in COUNTRIES.items():
            variants = random.choice(["A", "B"], random.poisson(14 * crowd))
            buys = random.random(len(variants)) < np.where(variants == "B", 1.15 * rate, rate)
            client.observe_many("checkout", buys, variant=variants, country=country)
        read = (ARTICLES ** random.random(random.poisson(60 * crowd))).astype(int)  # a few get most of the readers
        layouts = random.choice(["list", "cards", "magazine"], len(read))
        names = [f"/story/{number}" for number in read]
        client.observe_many("articles", random.random(len(read)) < self._appeal[read], article=names, layout=layouts)
        for plan, rate in PLANS.items():
            client.observe("signups", random.poisson(rate * crowd * STEP_S), plan=plan)
        phones = 0.48 + 0.25 * math.sin(elapsed / 10)
        client.observe_many("devices", random.choice(["phone", "desktop", "tablet"], 20, p=[phones, 0.9 - phones, 0.1]))

    def _shoppers(self) -> None:
        """Free shipping makes more of them buy, and causes no more errors."""
        client, random = self._client, self._shoppers_random
        users = self._shoppers_seen + np.arange(SHOPPERS)
        self._shoppers_seen += SHOPPERS
        offers = random.choice(["paid", "free"], SHOPPERS)
        client.observe_many("seen", user=users, offer=offers, country=random.choice(list(COUNTRIES), SHOPPERS))
        buyers = users[random.random(SHOPPERS) < np.where(offers == "free", 0.23, 0.2)]
        client.observe_many("orders", random.lognormal(3.5, 0.7, len(buyers)).round(2), user=buyers)
        requests = 1 + random.poisson(8, SHOPPERS)
        client.observe_many("failed_requests", random.binomial(requests, 0.02), trials=requests, user=users)

    def _services(self, elapsed: float) -> None:
        client, random, is_failing = self._client, self._random, 14 <= elapsed % 75 < 28
        requests = round(REQUESTS_A_SECOND * (elapsed - self._elapsed))
        for service, rate in SERVICES.items():
            errors = random.binomial(requests, 0.1 if is_failing and service == "payments" else rate)
            client.observe("errors", errors, trials=requests, service=service)
        for region, usual in REGIONS.items():
            times = usual * (1.4 if is_failing else 1) * random.lognormal(0, 0.4, 20)
            client.observe_many("latency_ms", times, region=region)
