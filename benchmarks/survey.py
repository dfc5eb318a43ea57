"""Each feature through each way in, on inputs unlike those that were tuned to, beside the plain path."""

import json
import logging
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks import loads
from benchmarks.harness import Row, median, seconds
from tests.support import COMMAND
from updater import Engine

COUNT = 400_000
Events = list[dict[str, Any]]
BERNOULLI = '[streams.s]\nfamily = "bernoulli"\n'


def _cases() -> Iterator[tuple[str, str, Events]]:
    random, plain, now = np.random.default_rng(1), loads.events(COUNT, seed=1), time.time()

    def changed(**columns: Any) -> Events:
        rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        return [event | dict(zip(columns, row, strict=True)) for event, row in zip(plain, rows, strict=True)]

    def some(count: int) -> Any:
        return random.integers(count, size=COUNT)

    times, fading = now - np.linspace(600, 0, COUNT), loads.STREAM + 'half_life = "5m"'
    yield "plain", loads.STREAM, plain
    yield "skewed keys", loads.STREAM, changed(key=random.zipf(1.2, COUNT).astype(str))
    yield "long, non-ASCII labels", loads.STREAM, changed(key=[f"/größe/東京/{'x' * 70}/{key}" for key in some(1000)])
    four = changed(key=some(50).astype(str), a=some(10).astype(str), b=some(5), c=some(2) == 1)
    yield "four labels", BERNOULLI + 'labels = ["key", "a", "b", "c"]', four
    yield "a unique field that is not read", loads.STREAM, changed(id=np.arange(COUNT))
    yield "one bad event in 1,000", loads.STREAM, changed(trials=np.where(some(1000), 1, -1))
    categories = f'[streams.s]\nfamily = "categorical"\ncategories = {json.dumps(list(range(1000)))}'
    yield "1,000 categories", categories, changed(value=some(1000))
    yield "normal values", loads.STREAM.replace("bernoulli", "normal"), changed(value=random.normal(size=COUNT))
    yield "Unix times, `half_life`", fading, changed(time=times)
    yield "ISO times, `half_life`", fading, changed(time=(times * 1e3).astype("M8[ms]").astype(str))
    yield "Unix times, `window`", loads.STREAM + 'window = "1h"', changed(time=times)
    test = '[experiments.e]\nstream = "s"\narm = "key"\ncontrol = "0"\ngoal = "higher"\n'
    yield "an experiment", loads.STREAM + test, changed(key=some(3).astype(str))
    yield (
        "`unit`",
        loads.STREAM + 'unit = "user"\n' + test,
        changed(key=np.arange(COUNT) % 2, user=np.arange(COUNT) % 300_000),
    )
    alerts = '\n[alerts.a]\nstream = "s"\nabove = 0.5\n[alerts.b]\nstream = "s"\nchange = true'
    yield "two alerts", fading + alerts, plain
    counters = loads.STREAM.replace("bernoulli", "poisson") + "cumulative = true"
    yield "`cumulative`", counters, changed(value=np.arange(COUNT))
    many = "".join(loads.STREAM.replace(".s]", f".s{number}]") for number in range(500))
    yield "500 streams", many, plain


def _streams(config: str) -> list[str]:
    return [line[9:-1] for line in config.splitlines() if line.startswith("[streams.")]


def _observed(verbs: Any, config: str, events: Events) -> float:
    names = _streams(config) * (len(events) // len(_streams(config)))

    def work() -> None:
        for name, event in zip(names, events, strict=True):
            verbs.observe(name, **event)
        while loads.taken(verbs.status()) < before + len(events):
            pass

    before = loads.taken(verbs.status())
    return seconds(work)


def _ways(config: str, events: Events) -> dict[str, Callable[[], float]]:
    names = _streams(config)
    messages = [
        (names[number % len(names)].encode(), body) for number, (_, body) in enumerate(loads.messages(events, 100))
    ]

    def published() -> float:
        with loads.daemon(config) as daemon:
            return loads.published(daemon, messages * 3, 3 * len(events))[0] / 3

    def client() -> float:
        with loads.daemon(config) as daemon:
            own = daemon.client()
            spent = _observed(own, config, events)
            own.__exit__(None, "rejections are expected", None)
            return spent

    return {
        "publisher": published,
        "`observe`": client,
        "`Engine`": lambda: _observed(Engine.from_toml(config), config, events),
    }


def _features() -> Iterator[Row]:
    plain: dict[str, float] = {}
    for name, config, events in _cases():
        for way, measure in _ways(config, events).items():
            rate = COUNT / median(measure, 3) / 1e6
            yield Row(f"{name}, by {way}", rate, "M events/s", "plain", plain.setdefault(way, rate))
    source = 'fields = { value = "status" }\nwhere = { method = "GET" }\nsuccess = { at_least = 500 }\nformat = "json"'
    events = [{"status": 200 + 300 * it["value"], "key": it["key"], "method": "GET"} for it in loads.events(3 * COUNT)]
    messages = [(b"s", json.dumps(events[start : start + 100]).encode()) for start in range(0, len(events), 100)]
    with loads.daemon(loads.STREAM + source) as daemon:
        rate = len(events) / median(lambda: loads.published(daemon, messages, len(events))[0], 3) / 1e6
    yield Row(
        "JSON with `fields`, `where` and `success`, by publisher", rate, "M events/s", "plain", plain["publisher"]
    )
    with loads.daemon() as daemon, ThreadPoolExecutor(200) as pool:
        clients, events = [daemon.client() for _ in range(200)], loads.events(2 * COUNT // 200)

        def work(client: Any) -> None:
            for event in events:
                client.observe("s", **event)
            client.flush()

        rate = 2 * COUNT / median(lambda: seconds(lambda: list(pool.map(work, clients))), 3) / 1e6
        assert daemon.accepted("s") == 6 * COUNT
        list(pool.map(lambda client: client.close(), clients))
    yield Row("200 clients in one process, by `observe`", rate, "M events/s", "plain", plain["`observe`"])


def _queries(keys: int) -> Iterator[Row]:
    config = BERNOULLI + f'labels = ["key", "group"]\nmax_keys = {keys}'
    with loads.daemon(config) as daemon, daemon.client(timeout=120) as client:
        trials = np.random.default_rng(0).integers(1, 1000, keys)
        spent = seconds(
            lambda: (
                client.observe_many("s", trials // 9, trials=trials, key=np.arange(keys), group=trials % 10),
                client.flush(),
            )
        )
        yield Row(f"{keys:,} new keys, by `observe_many`", spent * 1000, "ms")
        time.sleep(keys / 2e6)  # for the checkpoint
        asked = {
            "one key": lambda: client.summary("s", where={"key": 7, "group": trials[7] % 10}),
            "pooled by a label": lambda: client.summary("s", by=["group"]),
            "the 20 worst": lambda: client.summary("s", sort="-lower", limit=20),
        } | ({"every row": lambda: client.summary("s")} if keys <= 10**6 else {})
        for name, query in asked.items():
            yield Row(f"`summary` of {keys:,} keys, {name}", 1000 * median(lambda query=query: seconds(query), 3), "ms")


def _start_up() -> Iterator[Row]:
    with loads.daemon() as daemon:
        for arguments in (["--help"], ["send", "s", "true", "key=a", "--connect", daemon.serve]):
            command = [*COMMAND, *arguments]
            spent = median(lambda command=command: seconds(lambda: subprocess.check_output(command)), 11)
            yield Row(f"`updater {arguments[0]}`", spent, "s", target=0.15)


def run() -> Iterator[Row]:
    logging.getLogger("updater_client").setLevel(logging.ERROR)  # one case has rejections on purpose
    yield from _start_up()
    yield from _features()
    for keys in (1000, 10**6, 10**7):
        yield from _queries(keys)
