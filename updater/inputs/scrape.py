"""The `scrape` input: a Prometheus endpoint. The topic of a series is its metric's name, and its labels are fields.

Fetching and parsing happen on another thread, which hands back columns and the position that goes with them.
"""

import logging
import math
import time
from collections import defaultdict
from concurrent.futures import Future
from typing import Any, NamedTuple

import msgspec
import numpy as np

from updater import limits
from updater.arrays.grouping import number_values
from updater.arrays.types import Floats, Ints
from updater.config import Config
from updater.config.inputs import ScrapeConfig
from updater.ingest.columns import Coded, Column, Columns, constant
from updater.ingest.delta import Delta
from updater.ingest.pipeline import Parsed
from updater.inputs.base import Arrivals, Host, Input
from updater.inputs.exposition import ACCEPT, ExpositionError, Series, read_exposition
from updater.inputs.rises import Position, Rises, advance, spread
from updater.inputs.topics import Streams, Topics
from updater.sockets.http import TIMEOUT_S, Connection, HttpError, host_of, in_background
from updater.state.notices import fingerprint

log = logging.getLogger("updater")

SHORTEST_TIMEOUT_S = 2.0
MISSED = 1.5  # times `every`: a longer time between two scrapes is a gap
# So long a failure may be a restart, or a fault on the way. After that the target is taken for dead, and so for silent.
DOUBT_S = 120.0
DOUBT_SCRAPES = 3


class Scraped(NamedTuple):
    """What one scrape gave."""

    position: Position
    series: int
    parsed: list[Parsed]


class Scrape(Input):
    """One scrape is under way at a time."""

    def __init__(self, settings: ScrapeConfig, host: Host) -> None:
        self._settings = settings
        self._host = host
        self._target = str(fingerprint(settings.scrape))
        self._own_labels = {"job": settings.name, "instance": host_of(settings.scrape)}
        self._config = Config()
        self._topics = Topics(())
        self._fields: set[str] = set()  # that any stream reads
        self._position: Position | None = None
        self._scraping: Future[Scraped] | None = None
        self._scrape_at = 0.0
        self._error: str | None = None
        self._failing_since = 0.0
        self._scrapes = self._failures = self._series = 0
        self.is_blind = True

    def configure(self, config: Config) -> None:
        self._config = config
        self._topics = Topics(config.streams.values())
        self._fields = self._host.state.pipeline.fields_read(list(config.streams))
        self._scraping = None  # It was made for other streams. The counters will still be there.
        self._scrape_at = 0.0
        saved = self._host.state.senders.positions.get(self._settings.name)
        is_own = isinstance(saved, dict) and saved.get("target") == self._target
        self._position = msgspec.convert(saved, Position) if is_own else None

    def streams(self) -> set[str]:
        names = self._position.taken if self._position else ()
        return {stream for name in names for stream in self._topics.streams(name.encode())}

    def wakes_at(self) -> float:
        return math.inf if self._scraping else self._scrape_at

    def read(self, now: float, at_once: bool) -> Arrivals | None:
        if self._scraping is None and time.monotonic() >= self._scrape_at:
            self._begin(now)
        if not (self._scraping and self._scraping.done()):
            return None
        finished, self._scraping = self._scraping, None
        self._scrapes += 1
        try:
            self._position, self._series, parsed = finished.result()
        except (HttpError, ExpositionError) as error:
            self._failures += 1
            self._note(str(error))
            return Arrivals([], Delta(time=now), self._up(0, now))
        self._note(None)
        delta = Delta(time=now, positions={self._settings.name: msgspec.structs.asdict(self._position)})
        return Arrivals([], delta, parsed + self._up(1, now))

    def _begin(self, now: float) -> None:
        """Scrapes keep clear of round times, where jitter would give one step of an alert two and the next none."""
        every = self._settings.every
        wait_s = every - (now - min(every, 1) / 2) % every
        self._scrape_at = time.monotonic() + (wait_s if wait_s > every / 4 else wait_s + every)
        self._scraping = in_background(self._scrape(self._config, self._fields, self._position, now))
        self._scraping.add_done_callback(lambda _: self._host.wake())

    def _note(self, error: str | None) -> None:
        if error and not self._error:
            self._failing_since = time.monotonic()
            log.warning("the scrape of %s failed: %s", self._settings.name, error)
        elif self._error and not error:
            log.info("the scrape of %s works again", self._settings.name)
        self._error = error
        doubt_s = max(DOUBT_S, DOUBT_SCRAPES * self._settings.every)
        self.is_blind = bool(error) and time.monotonic() - self._failing_since < doubt_s

    def _up(self, value: int, now: float) -> list[Parsed]:
        """As in Prometheus, so that an alert can say that the target is down."""
        fields: dict[str, Column] = {name: constant(text, 1) for name, text in self._own_labels.items()}
        return [Parsed(self._topics.streams(b"up"), Columns(1, fields | {"value": [value]}, now))]

    async def _scrape(self, config: Config, fields: set[str], last: Position | None, now: float) -> Scraped:
        """Runs on another thread, and so uses nothing that changes."""
        settings = self._settings
        async with Connection(settings.scrape, min(max(settings.every, SHORTEST_TIMEOUT_S), TIMEOUT_S)) as connection:
            body = await connection.get(ACCEPT, limits.SCRAPED_BYTES)
        topics = Topics(config.streams.values())
        found = read_exposition(body, lambda name: bool(topics.streams(name.encode())))
        position, rises = advance(last, self._target, found, now)

        takers: defaultdict[tuple[Streams, bool], list[int]] = defaultdict(list)
        for row, series in enumerate(found.series):
            takers[topics.streams(series.name.encode()), series.is_counter].append(row)
        parsed = []
        for (streams, are_counters), rows in takers.items():
            own = [found.series[row] for row in rows]
            labels = self._labels(own, fields)
            # A `cumulative` stream works out the rises by itself.
            of_rises = tuple(name for name in streams if are_counters and not config.streams[name].cumulative)
            if of_values := tuple(name for name in streams if name not in of_rises):
                values = np.array([it.value for it in own])
                parsed.append(Parsed(of_values, Columns(len(own), labels | {"value": values}, now), settings.name))
            if of_rises and rises.events[rows].any():
                pieces = spread(Rises(rises.events[rows], rises.since[rows]), now, MISSED * settings.every)
                parsed.append(Parsed(of_rises, _events(labels, *pieces), settings.name))
        return Scraped(position, len(found.series), parsed)

    def _labels(self, series: list[Series], fields: set[str]) -> dict[str, Coded]:
        """A label that the target sets itself stands."""
        names = {name for it in series for name in it.labels}.union(self._own_labels) & fields
        columns = {name: [it.labels.get(name, self._own_labels.get(name)) for it in series] for name in names}
        columns.setdefault("metric", [it.name for it in series])
        return {name: Coded(*number_values(column)) for name, column in columns.items()}

    def status(self) -> dict[str, Any]:
        return {
            "error": self._error,
            "address": self._own_labels["instance"],
            "reached": self._position and self._position.time,
            "scrapes": self._scrapes,
            "failures": self._failures,
            "series": self._series,
        }


def _events(labels: dict[str, Coded], series: Ints, counts: Ints, times: Floats) -> Columns:
    fields: dict[str, Column] = {name: it.take(series) for name, it in labels.items()}
    return Columns(len(series), fields | {"value": np.ones(len(series))}, times, counts)
