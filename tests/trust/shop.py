"""A shop that feeds the daemon by a log, by posts on topics and by a scraped counter, and knows what it has sent."""

import json
from collections import Counter

from pytest import approx

CONFIG = """
[inputs.log]
follow = "FOLDER/shop.log"
format = "json"
from_start = true
[inputs.api]
scrape = "http://TARGET/metrics"
[inputs.udp]
statsd = "UDP"
[streams.logged]
family = "bernoulli"
topic = "log"
labels = ["route"]
fields = { value = "failed" }
prior = "learned"
[streams.waited]
family = "histogram"
topic = "log"
labels = ["route"]
fields = { value = "ms" }
[streams.scraped]
family = "poisson"
topic = "sold_total"
[streams.pinged]
family = "poisson"
[streams.seen]
family = "poisson"
labels = ["arm"]
[streams.orders]
family = "normal"
[experiments.price]
stream = "seen"
unit = "user"
arm = "arm"
control = "A"
metrics.revenue = { stream = "orders", goal = "higher" }
"""
WITH_HISTORY = ("logged", "waited", "scraped", "pinged", "seen", "orders")


class Shop:
    def __init__(self, folder, chance, target="127.0.0.1:9", udp="127.0.0.1:0"):
        self.chance, self.log = chance, folder / "shop.log"
        self.config = CONFIG.replace("FOLDER", str(folder)).replace("TARGET", target).replace("UDP", udp)
        self.lines, self.failed, self.waited = Counter(), Counter(), Counter()  # by route
        self.users, self.revenue = Counter(), Counter()  # by arm
        self.sold = self.pings = 0
        self.log.touch()

    def write_log(self, now):
        """Some lines are late by days, and so reach into the history's coarser tiers."""
        with self.log.open("a") as file:
            for _ in range(20):
                route, failed, ms = (
                    str(self.chance.randrange(30)),
                    self.chance.random() < 0.2,
                    self.chance.randint(1, 99),
                )
                time = now - self.chance.choice([0, 0, 0, 2000, 200_000]) * self.chance.random()
                print(json.dumps({"route": route, "failed": failed, "ms": ms, "time": time}), file=file)
                self.lines[route] += 1
                self.failed[route] += failed
                self.waited[route] += ms

    def visit(self, now):
        """A new user's exposure and order, as topics and bodies in either order."""
        user, arm, amount = f"u{self.users.total()}", self.chance.choice("AB"), self.chance.randint(1, 50)
        self.users[arm] += 1
        self.revenue[arm] += amount
        events = {"seen": {"arm": arm, "value": 1, "time": now - 1}, "orders": {"value": amount, "time": now}}
        posts = [(topic, json.dumps([event | {"user": user}]).encode()) for topic, event in events.items()]
        return self.chance.sample(posts, 2)

    def exposition(self):
        return f"# TYPE sold_total counter\nsold_total {self.sold}\n".encode()

    def ping(self):
        self.pings += 1
        return b"pinged:1|c"

    def check(self, verbs):
        """`verbs` is a client or an engine. Every way in but UDP counts exactly once."""

        def column(stream, name):
            return Counter({row["labels"]["route"]: row[name] for row in verbs.summary(stream)})

        def total(stream):
            return sum(row["total"] for row in verbs.summary(stream))

        assert column("logged", "n") == column("waited", "n") == self.lines, "a line did not count once"
        assert column("logged", "total") == self.failed
        assert dict(column("waited", "total")) == approx(dict(self.waited))
        assert total("scraped") == self.sold, "a counter's rise did not count once"
        assert total("pinged") <= self.pings
        assert total("seen") == self.users.total(), "a post did not count once"
        arms = [it for result in verbs.experiment("price") for it in result["arms"].items() if it[1]["n"]]
        assert {arm: it["n"] for arm, it in arms} == self.users, "a user did not count once"
        assert {arm: it["total"] for arm, it in arms} == approx(dict(self.revenue)), "an order did not count once"
        for stream in WITH_HISTORY:
            whole, ranged = figures(verbs.summary(stream)), figures(verbs.summary(stream, since=0))
            assert ranged == approx(whole), f"the history of {stream} does not add up to the stream"


def figures(rows):
    found = {}
    for row in rows:
        medians = {quantile: it["median"] for quantile, it in row.get("quantiles", {}).items()}
        for name, value in (medians | {"n": row["n"], "total": row["total"]}).items() if row["n"] else ():
            found[*row["labels"].values(), name] = value
    return found
