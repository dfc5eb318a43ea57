"""`follow` on a combined log, beside the loop that a Python user would write, by CPU time."""

import re
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from prometheus_client import CollectorRegistry, Counter

from benchmarks import loads
from benchmarks.harness import Row, side_by_side
from tests.support import wait_for

COUNT = 1_000_000
ITEMS = 700  # as in the workload of requests
PAGES = ("/", "/search", "/cart", "/login", "/healthz")
FOLDERS = ("/api/v1/items/", "/users/", "/static/")
AGENTS = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "curl/8.5.0",
)
CONFIG = f"""
[inputs.requests]
follow = "%s"
format = "combined"

[streams.errors]
family = "bernoulli"
topic = "requests"
labels = ["route", "method"]
half_life = "1h"
success = {{ at_least = 500 }}
fields.value = "status"
fields.route = {{ from = "path", patterns = {[*PAGES, *(folder + "*" for folder in FOLDERS)]}, default = "other" }}
"""


def write_log(path: Path, items: int) -> int:
    """Four paths in five end in one of so many ids, which follow Zipf's law. Returns how many requests failed."""
    random = np.random.default_rng(0)
    stamps = [time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(time.time() - 100 + it)) for it in range(100)]
    ids = np.exp(random.uniform(0, np.log(items), COUNT)).astype(int).tolist()
    statuses = np.where(random.random(COUNT) < 0.01, 503, 200).tolist()
    with path.open("w") as log:
        for row, (id, status, dice) in enumerate(
            zip(ids, statuses, random.integers(2**30, size=COUNT).tolist(), strict=True)
        ):
            target = f"{FOLDERS[dice % 3]}{id}" if dice % 5 else f"{PAGES[id % 5]}?q={dice}"
            request = f"{'GET' if dice % 7 else 'POST'} {target} HTTP/1.1"
            start = f"10.{dice % 251}.{dice % 241}.{dice % 239} - - [{stamps[row * 100 // COUNT]}]"
            log.write(f'{start} "{request}" {status} {dice % 9973} "https://example.com/" "{AGENTS[dice % 11 % 3]}"\n')
    return statuses.count(503)


def ours(log: Path, failures: int) -> float:
    followed = log.with_name("access.log")
    followed.unlink(missing_ok=True)
    with loads.daemon(CONFIG % followed) as daemon, daemon.client() as client:
        before = loads.cpu_seconds(daemon.process.pid)
        followed.hardlink_to(log)
        wait_for(lambda: loads.taken(client.status()) == COUNT, pause=0.2)
        spent = loads.cpu_seconds(daemon.process.pid) - before
        assert client.status()["streams"]["errors"]["accepted"] == COUNT
        assert 0.9 * failures < client.summary("errors", by=[])[0]["total"] < failures  # less what has decayed
        return COUNT / spent / 1e6


def loop(log: Path, failures: int, is_tuned: bool) -> float:
    """One expression finds the route too, and no time is read. When tuned, it keeps what `labels` returns."""
    routes = "|".join([*(f"{page}(?=[ ?])" for page in PAGES), *FOLDERS])
    match = re.compile(rf'[^ ]+ [^ ]+ [^ ]+ \[[^]]+\] "([A-Z]+) ({routes}|)[^"]*" (\d\d\d) ').match
    requests = Counter("requests", "Requests", ["method", "route", "status"], registry=CollectorRegistry())
    children = {}
    start = time.process_time()
    with log.open() as lines:
        if is_tuned:
            for line in lines:
                if found := match(line):
                    labels = found.groups()
                    if labels not in children:
                        children[labels] = requests.labels(*labels)
                    children[labels].inc()
        else:
            for line in lines:
                if found := match(line):
                    requests.labels(*found.groups()).inc()
    spent = time.process_time() - start
    samples = [it for it in requests.collect()[0].samples if it.name == "requests_total"]
    assert sum(it.value for it in samples if it.labels["status"] == "503") == failures
    return COUNT / spent / 1e6


def _rows(work: str, items: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "lines"
        failures = write_log(log, items)
        measures = [partial(loop, log, failures, is_tuned) for is_tuned in (False, True)]
        rate, plain, tuned = side_by_side(partial(ours, log, failures), *measures, rounds=3)
    yield Row(work, rate, "M lines/s", "loop of `re` and prometheus_client", plain, 2)
    yield Row("The same", rate, "M lines/s", "that loop, keeping each label's counter", tuned, 2)


def run() -> Iterator[Row]:
    yield from _rows("`follow` on a combined log", ITEMS)
    yield from _rows("With a million ids in its paths", 1_000_000)
