"""The readings whose cost grows with the number of keys, shared between pages and metrics."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.inference.priors import Posterior
from updater.inference.sketch import FIGURES
from updater.jobs import Job
from updater.protocol.dispatch import Dispatcher
from updater.query.selection import Selection, Slice, cohorts_in, pool_one
from updater.query.summary import quantile_figures
from updater.state.labels import as_key_list
from updater.state.monitor import Monitor
from updater.state.stream import Stream
from updater.web.memo import Background, Memo
from updater_client.errors import named

Key = tuple[str, ...]
Result = dict[str, Any]
BLOCK = 1000  # keys are put in order this many at a time
ESTIMATES = ("mean", "lower", "upper")


class Order(NamedTuple):
    """Some of a stream's keys, as they were sorted at one time."""

    keys: list[Key]
    matched: int
    time: float
    version: object

    def age_s(self, stream: Stream, now: float) -> float:
        """For how long it may have been out of date."""
        return 0.0 if self.version and self.version == _version(stream) else now - self.time


class Reader:
    """Lives on the thread that owns the state."""

    def __init__(self, dispatcher: Dispatcher, clock: Callable[[], float], background: Background) -> None:
        self.dispatcher = dispatcher
        self.state = dispatcher.node.state
        self.clock = clock
        self.memo = Memo(self.state, background)

    def ask(self, op: str, **fields: Any) -> Job[Any]:
        return self.dispatcher.answer({"op": op, **fields}, self.clock(), "read")

    def pooled(self, stream: Stream) -> Job[tuple[Floats, Ints]]:
        """One row of statistics for all the keys (see `parted`), and the cohort that decides its prior."""
        name = ("total", stream.config.name)
        return self.memo.get(name, lambda: self._total(stream), _version(stream))

    def _total(self, stream: Stream) -> Job[tuple[Floats, Ints]]:
        data = yield from pool_one(stream, {}, self.clock(), with_sketches=True)
        return joined(stream, data), cohorts_in(stream, data)

    def order(self, stream: Stream, offset: int = 0, limit: int = BLOCK, **choice: Any) -> Job[Order]:
        """`choice` holds a summary's `search`, `sort` and `category`. By default the busiest keys come first."""
        request = {"stream": stream.config.name, "sort": busiest_first(stream), "offset": offset, "limit": limit}
        request |= {name: value for name, value in choice.items() if value}
        return self.memo.get(("order", *request.items()), lambda: self._order(stream, request), _version(stream))

    def _order(self, stream: Stream, request: dict[str, Any]) -> Job[Order]:
        began = self.clock(), _version(stream)
        page = yield from self.ask("summary", **request, fields=[])
        order = Order(list(zip(*page["labels"].values(), strict=True)), page["matched"], *began)
        while page["next"]:
            yield
            page = yield from self.ask("page", **page["next"])
            order.keys.extend(zip(*page["labels"].values(), strict=True))
        return order

    def statistics(self, stream: Stream, keys: Sequence[Key]) -> tuple[list[Key], Floats]:
        """Those of the keys that still exist, and their statistics as of now. See `parted`."""
        if not keys:
            return [], np.zeros((0, row_width(stream)))
        rows = stream.rows_of(as_key_list(keys))
        present = np.flatnonzero(rows >= 0)
        stats = joined(stream, Selection.of(stream, rows[present]).read(slice(None), self.clock()))
        return [keys[place] for place in present.tolist()], stats

    def results(self, name: str) -> Job[list[Result]]:
        """An experiment's results as of its last review, the busiest test first."""
        monitor = named("experiment", name, self.state.of_kind("experiment"))
        if not monitor.config.each:
            return monitor.results(self.clock())
        return self.memo.get(("results", name), lambda: self._tests(monitor))

    def _tests(self, monitor: Monitor[Any]) -> Job[list[Result]]:
        results = yield from monitor.results(self.clock())
        yield
        return sorted(results, key=total_n, reverse=True)


def cohorts_of(stream: Stream, keys: Sequence[Key]) -> Ints:
    return stream.cohorts.of(as_key_list(keys))


def row_width(stream: Stream) -> int:
    return stream.family.width + len(FIGURES) * len(stream.config.shown_quantiles)


def joined(stream: Stream, data: Slice) -> Floats:
    if not stream.sketches:
        return data.stats
    figures = quantile_figures(stream, data)
    figures[stream.exposure.is_forgotten(data.stats)] = np.nan
    return np.column_stack([data.stats, figures.reshape(len(figures), row_width(stream) - stream.family.width)])


def parted(stream: Stream, rows: Floats) -> tuple[Floats, Floats]:
    """The family's statistics in a reader's rows, and a histogram's quantiles, shaped (rows, quantiles, FIGURES).

    A sketch is no row of numbers, so its figures stand in for it, after the statistics.
    """
    stats, figures = np.split(rows, [stream.family.width], axis=1)
    return stats, figures.reshape(len(rows), len(stream.config.shown_quantiles), len(FIGURES))


def estimates(stream: Stream, posterior: Posterior) -> dict[str, Floats]:
    """The figures of ESTIMATES. A key whose data has faded has none: its prior would pass for a measurement."""
    figures = posterior.figures(ESTIMATES, stream.config.level)
    for column in figures.values():
        column[stream.exposure.is_forgotten(posterior.stats)] = np.nan
    return figures


def key_of(result: Result) -> Key:
    """What tells a test from the others of its experiment, or a group from the others of its alert."""
    return tuple(result["labels"].values())


def total_n(result: Result) -> float:
    return sum(arm["n"] or 0 for arm in result["arms"].values())


def busiest_first(stream: Stream) -> str:
    return "-total" if stream.config.per else "-n"  # with `per`, all keys have the same exposure


def fair_shares(wants: Mapping[Any, int], room: int) -> dict[Any, int]:
    """Equal parts of the room, where what one does not want goes to the others.

    >>> fair_shares({"few": 2, "many": 500, "more": 900}, 100)
    {'few': 2, 'many': 49, 'more': 49}
    """
    shares = {}
    for place, name in enumerate(sorted(wants, key=wants.__getitem__)):
        shares[name] = min(wants[name], room // (len(wants) - place))
        room -= shares[name]
    return shares


def _version(stream: Stream) -> object:
    """None if the figures change with time alone."""
    return None if stream.drifts else (stream.accepted, stream.size, stream.cohorts.version)
