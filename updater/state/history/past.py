"""Every history of the state, and the past notices of its alerts."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from hashlib import blake2b
from typing import Any

import numpy as np

from updater.arrays.keys import KeyList
from updater.arrays.types import Ints
from updater.config.settings import DEFAULT_HISTORY_S, Where
from updater.inference.families.base import add_up
from updater.ingest.delta import StreamDelta, TableSpec
from updater.state.history.cells import Cells, fullest
from updater.state.history.history import History, Shape
from updater.state.history.tiers import FINEST_S
from updater.state.monitor import Monitor
from updater.state.notices import PastNotices
from updater.state.stream import Stream

# A history is named by one of these and the name of its stream or experiment.
STATISTICS = "statistics/"
SKETCHES = "sketches/"
LIFTS = "lifts/"  # an experiment's figures as they stood, since no sum of events gives them
CARRIED_KEYS = "carried keys/"  # a stream's statistics as they stood, from the charts of a state of format 2
CARRIED_TOTAL = "carried total/"
ACCEPTED = "accepted/"  # There is one of these, with a key for each stream.

LIFT = ("n", "mean", "lower", "upper", "safe_lower", "safe_upper")
SPECS = {STATISTICS: TableSpec(bucket_s=FINEST_S), SKETCHES: TableSpec(bucket_s=FINEST_S, bins=True)}


def tables(stream: Stream) -> dict[str, TableSpec]:
    """What a stream's histories need in each delta, by their kind."""
    kinds = [STATISTICS, SKETCHES] if stream.sketches else [STATISTICS]
    return {kind: SPECS[kind] for kind in kinds if stream.config.keeps_history}


class Past:
    """Its methods are called as records are applied."""

    def __init__(self) -> None:
        self.histories: dict[str, History] = {}
        self.notices = PastNotices()
        self.shapes: dict[str, Shape] = {}  # also of the carried histories, which few states have
        self.counts_accepted = True  # for the charts of a daemon's traffic

    def follow(
        self, streams: Mapping[str, Stream], experiments: Iterable[Monitor[Any]], token: str, now: float
    ) -> None:
        """Keep a history for each of these and no other. `token` is a secret, from which new ones take their seed."""
        self.shapes = dict(_shapes(streams, experiments))
        seed = int.from_bytes(blake2b(token.encode(), digest_size=7).digest())
        earlier = self.histories
        self.histories = {}
        for name, shape in self.shapes.items():
            kind, _, owner = name.partition("/")
            history = earlier.get(name)
            if history and history.shape.identity == shape.identity:
                history.shape = shape
            elif name.startswith((CARRIED_KEYS, CARRIED_TOTAL)):
                continue
            else:
                history = History(shape, seed)
                if f"{kind}/" in SPECS and streams[owner].accepted:
                    history.began = now
                    # The users that it has will convert in times of which the trials are not known.
                    history.kept_from = now if streams[owner].config.unit else -math.inf
            self.histories[name] = history

    def add(self, stream: Stream, delta: StreamDelta, now: float) -> None:
        for kind, spec in tables(stream).items() if delta.tables else ():
            rows = delta.tables[spec.name]
            self.histories[kind + delta.stream].add(Cells(delta.keys, rows.key, rows.time, rows.stats, rows.bin), now)

    def count(self, deltas: Iterable[StreamDelta], now: float) -> None:
        accepted = Counter[str]()
        for delta in deltas:
            accepted[delta.stream] += delta.accepted
        if accepted.total() and self.counts_accepted:
            counts = np.array([[count] for count in accepted.values()], float)
            self.note(ACCEPTED, KeyList.of([list(accepted)]), counts, now)

    def note(self, name: str, keys: KeyList, figures: Any, now: float) -> None:
        """One row for each key, dated now."""
        self.histories[name].add(Cells(keys, np.arange(len(keys)), np.full(len(keys), now), figures), now)

    def erase(self, stream: str, where: Where) -> None:
        for kind in (STATISTICS, SKETCHES, CARRIED_KEYS):
            if history := self.histories.get(kind + stream):
                history.erase(where)

    def widen(self, stream: str, moved: Ints) -> None:
        for kind in (STATISTICS, CARRIED_KEYS, CARRIED_TOTAL):
            if history := self.histories.get(kind + stream):
                history.widen(moved)

    def read_with(self, name: str) -> list[str]:
        """The histories that must cover the same time as this one, itself among them."""
        kind, _, owner = name.partition("/")
        return [it + owner for it in SPECS if it + owner in self.histories] if f"{kind}/" in SPECS else [name]

    def status(self, stream: str) -> dict[str, Any] | None:
        own = [self.histories[name] for name in self.read_with(STATISTICS + stream)]
        if not own:
            return None
        since = own[0].earliest()
        stored_bytes = sum(segment.stored_bytes for history in own for segment in history.segments)
        return {"since": since if math.isfinite(since) else None, "bytes": stored_bytes}

    def save(self) -> dict[str, Any]:
        return {"histories": {name: it.save() for name, it in self.histories.items()}, "notices": list(self.notices)}

    def restore(self, saved: dict[str, Any]) -> None:
        """Call `follow` first."""
        for name, own in saved["histories"].items():
            self.histories[name] = History(self.shapes[name], own["seed"])
            self.histories[name].restore(own)
        for notice in saved["notices"]:
            self.notices.append(notice)


def _shapes(streams: Mapping[str, Stream], experiments: Iterable[Monitor[Any]]) -> Iterator[tuple[str, Shape]]:
    yield ACCEPTED, Shape("", ("stream",), 1, add_up, DEFAULT_HISTORY_S)
    for name, stream in streams.items():
        config = stream.config
        shape = Shape(stream.data_id, config.labels, stream.family.width, stream.family.pool, config.history)
        carried = shape._replace(pool=fullest, length_s=config.history or DEFAULT_HISTORY_S)
        yield CARRIED_KEYS + name, carried
        yield CARRIED_TOTAL + name, carried._replace(labels=())
        if config.keeps_history:
            yield STATISTICS + name, shape
            if stream.sketches:
                yield SKETCHES + name, shape._replace(width=1, pool=add_up)
    for monitor in experiments:
        config = monitor.config
        settings = [getattr(config, name) for name in (*monitor.identity, "control")]
        identity = (monitor.stream.data_id, *settings)
        length_s = monitor.stream.config.history or DEFAULT_HISTORY_S
        yield LIFTS + config.name, Shape(identity, (*config.each, config.arm), len(LIFT), fullest, length_s)
