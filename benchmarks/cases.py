"""The survey's cases: each feature, and shapes of input unlike those that were tuned to."""

import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks import loads

BERNOULLI = '[streams.s]\nfamily = "bernoulli"\n'
FADING = loads.STREAM + 'half_life = "5m"\n'
TEST = '[experiments.e]\nstream = "s"\narm = "key"\ncontrol = "0"\ngoal = "higher"\n'
ALERTS = '[alerts.a]\nstream = "s"\nabove = 0.5\n[alerts.b]\nstream = "s"\nchange = true\n'
EVERYTHING = f"""{BERNOULLI}labels = ["key", "route"]
half_life = "5m"
{TEST}{ALERTS}[alerts.c]
stream = "s"
absent = "2m"
by = ["route"]
"""
VIEWS = ("overview", "alerts", "streams/s", "experiments/e", "alerts/a")
SPOILERS = ({"value": "yes please"}, {"key": None}, {"trials": -1}, {"value": 7})

type Events = list[dict[str, Any]]


class Case(NamedTuple):
    name: str
    config: str
    events: Events
    views: tuple[str, ...] = ()  # of the dashboard, which are open meanwhile
    streams: tuple[str, ...] = ("s",)  # They take the events in turn.


def spoiled(events: Events, share: float) -> Events:
    """Each bad event is wrong in one of four ways."""
    draws = np.random.default_rng(2).random(len(events)) / share
    return [it | SPOILERS[int(4 * draw)] if draw < 1 else it for it, draw in zip(events, draws.tolist(), strict=True)]


def cases(count: int) -> Iterator[Case]:
    """The first is the plain one, with which the others are compared."""
    random = np.random.default_rng(1)
    plain = loads.events(count, seed=1)
    rows = np.arange(count)
    times = time.time() - np.linspace(600, 0, count)

    def changed(**columns: Any) -> Events:
        cells = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        return [event | dict(zip(columns, row, strict=True)) for event, row in zip(plain, cells, strict=True)]

    def some(kinds: int) -> Any:
        return random.integers(kinds, size=count)

    def family(name: str) -> str:
        return loads.STREAM.replace("bernoulli", name)

    yield Case("plain", loads.STREAM, plain)
    yield Case("skewed keys", loads.STREAM, changed(key=random.zipf(1.2, count).astype(str)))
    yield Case("every key new", loads.STREAM, changed(key=rows.astype(str)))
    yield Case("long, non-ASCII labels", loads.STREAM, changed(key=[f"/東京/{'x' * 80}/{it}" for it in some(1000)]))
    labels = {"key": some(20).astype(str), "a": some(5).astype(str), "b": some(5), "c": some(2) == 1}
    labels |= {name: some(2).astype(str) for name in "def"}
    yield Case("seven labels", BERNOULLI + f"labels = {json.dumps(list(labels))}", changed(**labels))
    wide = changed(id=rows, **{f"field{number}": some(100).astype(str) for number in range(7)})
    shuffled = [dict(sorted(it.items(), key=lambda cell, at=at: hash((at, cell[0])))) for at, it in enumerate(wide)]
    yield Case("eight unread fields, in any order", loads.STREAM, shuffled)
    yield Case("0.1% bad events", loads.STREAM, spoiled(plain, 0.001))
    yield Case("10% bad events", loads.STREAM, spoiled(plain, 0.1))
    categories = f'[streams.s]\nfamily = "categorical"\ncategories = {json.dumps(list(range(1000)))}'
    yield Case("1,000 categories", categories, changed(value=some(1000)))
    yield Case("normal values", family("normal"), changed(value=random.normal(size=count)))
    yield Case("a histogram", family("histogram") + 'window = "5m"', changed(value=random.lognormal(3, 2, count)))
    yield Case("Unix times, `half_life`", FADING, changed(time=times))
    yield Case("ISO times, `half_life`", FADING, changed(time=(times * 1e3).astype("M8[ms]").astype(str)))
    yield Case("shuffled times, `window`", loads.STREAM + 'window = "1h"', changed(time=random.permutation(times)))
    yield Case("a learned prior", loads.STREAM + 'prior = "learned"', plain)
    yield Case("`unit`, in a test", loads.STREAM + 'unit = "user"\n' + TEST, changed(key=rows % 2, user=rows // 4 * 2))
    yield Case("`cumulative`", family("poisson") + "cumulative = true", changed(value=rows))
    routed = changed(key=some(3).astype(str), route=random.zipf(1.5, count) % 500, time=times / 10 + 0.9 * times[-1])
    yield Case("alerts, a test, history and a dashboard", EVERYTHING, routed, VIEWS)
    names = tuple(f"s{number}" for number in range(100))
    yield Case("100 streams", "".join(loads.STREAM.replace(".s]", f".{it}]") for it in names), plain, streams=names)
