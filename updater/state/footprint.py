"""What a stream and its monitors take in memory, and what one more key or user would add.

Parts are weighed by walking their attributes, so a new kind of state is counted without having to say so.
"""

import sys
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from updater.arrays.table import Table
from updater.config import AlertConfig
from updater.ingest.plan import Plan
from updater.state.buckets import BUCKETS
from updater.state.monitor import Monitor
from updater.state.stream import Stream

SAMPLED = 64  # items of a long collection stand for all
WALKED = ("updater.state", "updater.monitors", "updater.arrays", "updater.ingest.delta")  # The rest is settings.
COPIES = 2  # of a table, while a checkpoint is written
FOLDED_COPIES = 4  # of a delta's table, between the fold, the log and the merge
NARROW_BYTES = 256  # The share for work has this much for folding each key of the largest message.
SKETCH_BYTES = 2000  # of a key whose values are well spread
WINDOW_SKETCH_BYTES = 36_000  # of one that has some 100 bins in each bucket
NOTICE_BYTES = 1000  # of a group that fires, as all of them may in an outage


@dataclass
class Weight:
    """Bytes that are held. A table has either labels or, like one of users, digests as its keys."""

    labelled: float = 0
    digested: float = 0
    loose: float = 0  # in no table, and so not copied by a checkpoint
    labelled_row: int = 0  # of all those tables together, without the labels' text
    digested_row: int = 0
    labelled_tables: int = 0
    rows: dict[int, int] = field(default_factory=dict)  # of the shortest table, by the number of its labels

    @property
    def held(self) -> int:
        return int(self.labelled + self.digested + self.loose)


def weigh(part: object) -> Weight:
    """Without the streams and monitors that it only refers to."""
    weight = Weight()
    seen = set()
    waiting: list[tuple[Any, float]] = [(part, 1.0)]  # each with the number of others that it stands for
    while waiting:
        item, times = waiting.pop()
        if id(item) in seen or (isinstance(item, (Stream, Monitor)) and item is not part):
            continue
        seen.add(id(item))
        if isinstance(item, np.ndarray):
            weight.loose += times * item.nbytes
        elif isinstance(item, Table) and item.labels:
            weight.labelled += times * item.nbytes
            weight.labelled_row += item.row_bytes
            weight.labelled_tables += 1
            weight.rows[item.labels] = min(len(item), weight.rows.get(item.labels, len(item)))
        elif isinstance(item, Table):
            weight.digested += times * item.nbytes
            weight.digested_row += item.row_bytes + 16
        else:
            weight.loose += times * sys.getsizeof(item)
            inner = _inside(item)
            step = max(1, len(inner) // SAMPLED) if isinstance(item, (dict, list, set, deque)) else 1
            waiting += [(it, times * step) for it in islice(inner, step // 2, None, step)]
    return weight


def _inside(item: Any) -> Collection[Any]:
    if isinstance(item, dict):
        return item.values()
    if isinstance(item, (list, tuple, set, deque)):
        return item
    if not type(item).__module__.startswith(WALKED):
        return ()
    return astuple(item) if isinstance(item, Struct) else getattr(item, "__dict__", {}).values()


class Price(NamedTuple):
    """Of each new value of the labels `by`."""

    by: tuple[str, ...]
    row: int
    texts: int  # how many times its text is kept


class Footprint:
    """Of one stream with its monitors. It `needs` more than it holds: a key is given all that it may come to take."""

    def __init__(self, stream: Stream, plan: Plan | None, monitors: Sequence[Monitor[Any]]) -> None:
        """A retired stream has no plan. `monitors` are all that follow it, also those that belong to another stream."""
        self.held: dict[tuple[str, str], int] = {}  # by kind and name
        self.needs = self.copy = 0
        self.prices: list[Price] = []
        self.user_price = 0
        config = stream.config
        # Rows as wide as those of many categories take far more while they are folded than once they are stored.
        tables = len(plan.specs) if plan else 0
        self.folding = max(0, FOLDED_COPIES * tables * 8 * stream.family.width - NARROW_BYTES)
        own = weigh(stream)
        self._add(("stream", config.name), own, config.labels, _promised(stream) + self.folding)
        if config.unit:
            self.user_price = COPIES * own.digested_row
        for monitor in monitors:
            weight = weigh(monitor)
            settings = monitor.config
            if isinstance(settings, AlertConfig):
                by = config.labels if settings.by is None else settings.by
                self._add(("alert", settings.name), weight, by, NOTICE_BYTES)
                if by != config.labels or settings.where:  # It also remembers the group of each key.
                    self.prices.append(Price(config.labels, COPIES * stream.table.index.ROW_BYTES, COPIES))
                continue
            if monitor.stream is stream:
                by = (*settings.each, settings.arm) if settings.each else ()  # One test has only a few arms.
                self._add(("experiment", settings.name), weight, by, 0)
            if config.unit or settings.unit:
                self.user_price += COPIES * weight.digested_row

    def _add(self, name: tuple[str, str], weight: Weight, by: tuple[str, ...], promised: int) -> None:
        self.held[name] = weight.held
        rest = max(COPIES * weight.digested + weight.loose, promised * weight.rows.get(len(by), 0))
        self.needs += int(COPIES * weight.labelled + rest)
        self.copy += int(weight.labelled + weight.digested)
        if by:
            self.prices.append(Price(by, COPIES * weight.labelled_row + promised, COPIES * weight.labelled_tables))


def _promised(stream: Stream) -> int:
    """What a key may come to take outside its row."""
    window = (BUCKETS + 1) * (8 * stream.family.width + 4) if stream.config.window else 0
    sketch = WINDOW_SKETCH_BYTES if stream.config.window else COPIES * SKETCH_BYTES
    return window + (sketch if stream.sketches else 0)
