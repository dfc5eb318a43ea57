"""Decides what the history follows, and takes its points.

Streams are followed as statistics, which cost next to nothing to take; their figures are worked out when a page reads
them. A track's name holds what its numbers mean, so after a reset it starts afresh.
"""

import math
import time
import zlib
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from updater import limits
from updater.ingest.delta import Delta
from updater.jobs import Job, slices
from updater.state import records
from updater.state.monitor import Monitor
from updater.state.stream import Stream
from updater.web.history import History, Name
from updater.web.memo import GREATER_SHARE
from updater.web.reader import Key, Reader, Result, fair_shares, key_of, row_width
from updater_client.errors import RequestError

EVERY_S = 1.0
VIEWED = limits.HISTORY_KEYS // 5  # tracks that are followed because someone looked at them
VARIANTS = 200  # of one experiment's busiest tests
NOTICES = 20
EVENTS: Name = ("events",)
LIFT = ("n", "mean", "lower", "upper", "safe_lower", "safe_upper")


def stream_track(kind: str, stream: Stream) -> Name:
    """`kind` is "accepted", "total", or "key", whose labels then follow."""
    config = stream.config
    columns = (config.shown_quantiles, config.level) if stream.sketches else config.categories
    return kind, config.name, f"{stream.data_id}/{zlib.crc32(repr(columns).encode())}"


def lift_track(monitor: Monitor[Any], result: Result, arm: str) -> Name:
    settings = repr([getattr(monitor.config, name) for name in (*monitor.identity, "control")])
    stamp = f"{monitor.stream.data_id}/{zlib.crc32(settings.encode())}"
    return "lift", monitor.config.name, stamp, *key_of(result), arm


def lifts(result: Result) -> dict[str, list[float]]:
    """The figures of LIFT for each variant."""
    found = {}
    for name, arm in result["arms"].items():
        if lift := arm.get("lift"):
            figures = arm["n"], lift["median"], lift["lower"], lift["upper"], *arm["safe_lift"].values()
            found[name] = [math.nan if figure is None else figure for figure in figures]
    return found


class Recorder:
    """Adds points to the history, and remembers the latest notices and rejections."""

    def __init__(self, reader: Reader, history: History) -> None:
        self.reader = reader
        self.history = history
        self._due = time.monotonic() + EVERY_S  # a daemon that has just started has callers waiting
        self.events = sum(history.track(EVENTS, 1).last)  # accepted in all streams; no reset lowers it
        self.notices: deque[dict[str, Any]] = deque(maxlen=NOTICES)  # of alerts, the latest last
        self.rejected_at: dict[tuple[str | None, str], float] = {}  # by stream and reason

    def hear(self, record: records.AnyRecord) -> None:
        match record:
            case Delta():
                self.rejected_at.update({(None, reason): record.time for reason in record.rejected})
                for part in record.streams:
                    self.events += part.accepted
                    self.rejected_at.update({(part.stream, reason): record.time for reason in part.rejected})
            case records.Decision(kind="alert") if record.notice:
                self.notices.append(record.notice)
            case records.Reset():
                self.history.drop([name for name in self.history.tracks if name[1:2] == (record.name,)])

    def attend(self, now: float) -> Job[None]:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + EVERY_S - 0.05  # so as not to miss an interval by a hair
            with suppress(RequestError):  # a reload came in between
                yield from self.reader.memo.get("history", self.take_points, share=GREATER_SHARE)
            yield
            self.history.save_some()

    def take_points(self, keys: int = limits.HISTORY_KEYS) -> Job[None]:
        reader = self.reader
        history = self.history
        began = self.reader.clock()
        looked_at = [name for name, track in history.tracks.items() if track.viewed]
        viewed = set(sorted(looked_at, key=lambda name: history.tracks[name].viewed)[-VIEWED:])
        wants = {stream: stream.size * _weight(stream) for stream in reader.state.streams.values()}
        history.add(EVENTS, began, [self.events])
        followed = {EVENTS}
        for stream, share in fair_shares(wants, keys).items():
            followed.update((yield from self._follow_stream(stream, share // _weight(stream), viewed)))
        for name in reader.names("experiment"):
            followed.update((yield from self._follow_experiment(name, viewed)))
        history.drop([name for name, it in history.tracks.items() if name not in followed and it.viewed < began])

    def _follow_stream(self, stream: Stream, most: int, viewed: Iterable[Name]) -> Job[list[Name]]:
        reader = self.reader
        history = self.history
        accepted, total, prefix = (stream_track(kind, stream) for kind in ("accepted", "total", "key"))
        history.add(accepted, reader.clock(), [stream.accepted])
        if not stream.size:
            return [accepted, total]
        stats = yield from reader.total(stream)
        history.add(total, reader.clock(), stats[0].tolist())
        busiest: list[Key] = (yield from reader.order(stream)).keys[:most] if stream.config.labels and most else []
        keys = list(dict.fromkeys([*busiest, *(name[3:] for name in viewed if name[:3] == prefix)]))
        followed = [accepted, total]
        for part in slices(len(keys), max(1, 250 // _weight(stream))):
            present, stats = reader.statistics(stream, keys[part])
            now = reader.clock()
            for key, figures in zip(present, stats.tolist(), strict=True):
                followed.append(prefix + key)
                history.add(followed[-1], now, figures)
            yield
        return followed

    def _follow_experiment(self, name: str, viewed: Iterable[Name]) -> Job[list[Name]]:
        results = yield from self.reader.results(name)
        monitor = self.reader.state.monitors["experiment", name]
        followed = list[Name]()
        wanted = {track[3:-1] for track in viewed if track[:2] == ("lift", name)}
        for place, result in enumerate(results if wanted else results[:VARIANTS], 1):
            if len(followed) < VARIANTS or key_of(result) in wanted:
                for arm, figures in lifts(result).items():
                    followed.append(lift_track(monitor, result, arm))
                    self.history.add(followed[-1], self.reader.clock(), figures)
            if place % 5000 == 0:
                yield
        return followed


def _weight(stream: Stream) -> int:
    """A key with many categories counts as several, and so does one whose sketch is slow to read."""
    return max(1, row_width(stream) // 8, 1024 // stream.sketches.slice_keys if stream.sketches else 0)
