"""The daemon's core with the client's verbs, inside one process. Its state is in memory."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import msgspec

from updater.clock import Clock
from updater.config import Config, load_config, parse_config
from updater.ingest.delta import Span
from updater.ingest.pipeline import Message
from updater.jobs import finish
from updater.monitors import make_monitor
from updater.protocol.dispatch import Dispatcher
from updater.state.node import Node
from updater.state.state import State
from updater_client.encoding import Body, column_bodies, event_bodies, pack
from updater_client.losses import Losses
from updater_client.verbs import Verbs

HELD_EVENTS = 16_384
HELD_A_STREAM = 512  # taking in has a fixed cost for each stream
SAME_MOMENT_S = 0.005
REVIEW_S = 0.25
HELD_S = 5.0  # An alert would take events that were held for longer as late.


class Engine(Verbs):
    """Events are taken in by the thousand, and always before a question is answered.

    >>> engine = Engine.from_toml('''
    ... [streams.coin]
    ... family = "bernoulli"
    ... ''')
    >>> engine.observe("coin", 15, trials=35)
    >>> engine.summary("coin")[0]["posterior"]
    {'alpha': 16.0, 'beta': 21.0}
    """

    def __init__(self, config: Config, clock: Callable[[], float] | None = None) -> None:
        self.clock = clock or Clock()
        self.node = Node(State(make_monitor))
        self.dispatcher = Dispatcher(self.node)
        self._started = self._holding_since = self._observed = self._reviewed = self.clock()
        self.node.configure(config, self._started)
        self._lock = threading.RLock()
        self._queues: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)  # all of about the same moment
        self._messages: list[Message] = []
        self._span = Span("", 0, 0)
        self._held = 0
        self._losses = Losses()
        weakref.finalize(self, self._losses.log, at_once=True)

    @classmethod
    def from_config(cls, path: str | Path, clock: Callable[[], float] | None = None) -> Self:
        return cls(load_config(path), clock)

    @classmethod
    def from_toml(cls, text: str, clock: Callable[[], float] | None = None) -> Self:
        return cls(parse_config(text), clock)

    def observe(self, stream: str, value: Any = None, /, **fields: Any) -> None:
        if value is not None:
            fields["value"] = value
        now = self.clock()
        with self._lock:
            if not 0 <= now - self._observed <= SAME_MOMENT_S or not self._queues:
                self._turn_to(now)
                self._observed = now
            if not self._held:
                self._holding_since = now
            self._queues[stream].append(fields)
            self._held += 1
            if self._held >= HELD_EVENTS and self._held >= HELD_A_STREAM * len(self.node.state.streams):
                self._take_in(now)

    def observe_many(self, stream: str, values: Any = None, /, **fields: Any) -> None:
        with self._lock:
            self._turn_to(now := self.clock())
            for body in column_bodies(fields if values is None else fields | {"value": values}):
                self._hold(stream, body, now)
                self._take_in(now)

    def flush(self, timeout: float | None = None) -> None:
        """Take in all that was observed, and let experiments and alerts look. Raises Rejected, once."""
        with self._lock:
            self._catch_up()
            self._losses.raise_once()

    def request(self, request: dict[str, Any]) -> Any:
        if request["op"] != "ingest":  # arguments are read as the daemon would get them, numpy's values among them
            request = msgspec.msgpack.decode(pack(request))
        with self._lock:
            now = self._catch_up(review=request["op"] not in ("ingest", "page"))
            self._losses.log()
            return finish(self.dispatcher.answer(request, now))

    def reload(self, config: Config) -> None:
        """Take another config and keep the data. Raises ConfigError, having changed nothing, if that cannot be done."""
        with self._lock:
            self.node.configure(config, self._catch_up())

    def close(self) -> None:
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is None:
            self.flush()

    def _turn_to(self, now: float) -> None:
        """Before more events come. A key that has been idle for too long goes first, as it would have in a daemon."""
        self._seal()
        self._release(now)
        if now - self._reviewed >= REVIEW_S and any(it.config.expire for it in self.node.state.streams.values()):
            self._take_in(now, review=True)

    @property
    def _has_alerts(self) -> bool:
        return any(kind == "alert" for kind, _ in self.node.state.monitors)

    def _release(self, now: float) -> None:
        """Take in what has been held for a while, as of when it was observed."""
        if self._held and now - self._holding_since >= HELD_S and self._has_alerts:
            self._take_in(self._observed)

    def _seal(self) -> None:
        for stream, events in self._queues.items():
            for body in event_bodies(events):
                self._hold(stream, body, self._observed)
        self._queues.clear()

    def _hold(self, stream: str, body: Body, observed: float) -> None:
        if body.data:
            self._messages.append(Message(stream, body.data, body.is_columns, body.events, observed, self._span))
        else:
            self._losses.add("unsendable", body.events, body.fault)

    def _take_in(self, now: float, review: bool = False) -> None:
        self._seal()
        messages, span = self._messages, self._span
        self._messages = []
        self._span = Span("", 0, 0)
        self._held = 0
        self.node.tick(self._started, now)
        if messages:
            self.node.take(messages, [], now)
            self.node.commit()
        for reason, rejected in span.rejected.items():
            self._losses.add(reason, rejected.count, rejected.example)
        if review or (messages and abs(now - self._reviewed) >= REVIEW_S):
            self._reviewed = now
            # Between two questions only an alert has any use for a learned prior.
            finish(self.node.maintain(now, learns=review or self._has_alerts))
        else:  # A clock may stand still, and the recent history must not grow meanwhile.
            finish(self.node.archive.write(now))

    def _catch_up(self, review: bool = True) -> float:
        now = self.clock()
        self._release(now)
        self._take_in(now, review)
        return now
