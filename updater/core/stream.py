"""One stream's state: the statistics of each key, and the counts of what came in.

A row is `admitted` from when a delta for it is on its way to the disk, which is what `max_keys` counts. It is `alive`
from when that delta is applied, which is all that queries see. A removed key keeps its row until enough are empty.
"""

import math
from collections import Counter, deque
from functools import cached_property
from typing import Any

import numpy as np

from updater import limits
from updater.config import StreamConfig
from updater.core.batch import Batch
from updater.core.counters import Counters
from updater.core.faults import Faults
from updater.core.keys import KeyList
from updater.core.recall import Recall
from updater.core.records import Rejected, Rejections, Rows, StreamDelta, TableSpec, add_rejections, decay
from updater.core.table import Table
from updater.core.uptime import Uptime
from updater.core.users import Users
from updater.core.window import Run, Window
from updater.inference.arrays import Flags, Floats, Ints
from updater.inference.priors import Prior


class Stream:
    def __init__(self, config: StreamConfig, mark: str, born: float) -> None:
        self.config, self.family = config, config.make_family()
        self.generation = 0  # rises whenever users seen so far must be told apart from those to come
        self.clear(mark, born)

    def clear(self, mark: str, born: float) -> None:
        config = self.config
        self.mark, self.born = mark, born  # which data this is, and since when it has been asked for
        self.table = Table(len(config.labels), admitted=bool, alive=bool, changed=bool, updated=float)
        if not config.window:
            self.table["stats"] = np.zeros((0, self.family.width))
        self.window = Window(config.window, self.family) if config.window else None
        self.uptime = Uptime() if config.per else None
        self.recall = self._new_recall()
        self.size = self.accepted = self.ignored = 0
        self.rejected: Rejections = {}
        self.notes: Counter[str] = Counter()
        self.oldest = math.inf  # no key has been idle since before this
        self._admitted = 0
        self._in_flight: deque[Ints] = deque()  # the rows of each delta that is admitted and not yet applied

    def _new_recall(self) -> Recall | None:
        if self.config.unit:
            return Users(self.config)
        return Counters(self.config, self.family) if self.config.cumulative else None

    @cached_property
    def prior(self) -> Prior:
        return self.config.make_prior()

    @property
    def max_keys(self) -> int:
        return min(self.config.max_keys, limits.CELLS // self.family.width)

    def tables(self) -> list[TableSpec]:
        totals = TableSpec(half_life_s=self.config.half_life)
        return [totals, TableSpec(bucket_s=self.window.bucket_s)] if self.window else [totals]

    def admit(self, batch: Batch, faults: Faults) -> Batch:
        """Enforce `max_keys`, and turn readings and users' events into increments. The delta must then be applied."""
        refused = self.beyond_limit(batch.keys)
        if refused.any():
            bad = np.append(refused, False)[batch.key]
            message = f"the stream is at its limit of {self.max_keys:,} keys; raise max_keys, or set expire"
            faults.reject("max_keys", batch.origins(np.flatnonzero(bad)), lambda row: message)
            batch = batch.take(np.flatnonzero(~bad)).trimmed()
        if self.recall and len(batch):
            batch = self.recall.increments(batch, faults, self.generation)
        self.reserve(batch.keys)
        return batch

    def beyond_limit(self, keys: KeyList) -> Flags:
        if self._admitted + len(keys) <= self.max_keys:
            return np.zeros(len(keys), bool)
        rows = self.table.find(keys)
        new = rows < 0
        new[~new] = ~self.table["admitted"][rows[~new]]
        return new & (np.cumsum(new) > self.max_keys - self._admitted)

    def reserve(self, keys: KeyList) -> None:
        rows = self.table.add(keys)
        self._admitted += len(rows) - int(np.count_nonzero(self.table["admitted"][rows]))
        self.table["admitted"][rows] = True
        self._in_flight.append(rows)

    def apply(self, delta: StreamDelta, now: float) -> None:
        if not self._in_flight:  # the log is being replayed
            self.reserve(delta.keys)
            if self.recall and delta.memory:
                self.recall.replay(delta.memory, delta.keys, now)
        rows = self._in_flight.popleft()
        totals, *buckets = (delta.tables[spec.name] for spec in self.tables())
        self._add(rows[totals.key], totals, now)
        if self.window:
            self.window.add(rows, buckets[0], now)
        if self.uptime and delta.times is not None:
            self.uptime.cover(delta.times, is_unbroken=self.config.cumulative)
        if self.recall and not self._in_flight:
            self.recall.prune(now)
        self.accepted += delta.accepted
        self.ignored += delta.ignored
        self.notes.update(delta.notes)
        add_rejections(self.rejected, delta.rejected)

    def _add(self, rows: Ints, new: Rows, now: float) -> None:
        table, family, half_life = self.table, self.family, self.config.half_life
        alive = table["alive"][rows]
        before = np.where(alive, np.minimum(table["updated"][rows], now), new.time)
        after = np.maximum(before, new.time)
        if not self.window:
            old, more = table["stats"].take(rows, axis=0), new.stats
            if half_life:
                old = family.scale(old, decay(after - before, half_life))
                more = family.scale(more, decay(after - new.time, half_life))
            merged = np.ascontiguousarray(family.merge(old, more))
            row_type = f"V{merged.itemsize * family.width}"  # rows as single items are scattered several times faster
            table["stats"].view(row_type)[rows, 0] = merged.view(row_type)[:, 0]
        table["updated"][rows] = after
        table["alive"][rows] = table["changed"][rows] = True
        self.size += len(rows) - int(np.count_nonzero(alive))
        self.oldest = float(after.min(initial=self.oldest))

    def rows_of(self, keys: KeyList) -> Ints:
        """The row of each key, or -1 if it is not alive."""
        rows = self.table.find(keys)
        found = np.flatnonzero(rows >= 0)
        rows[found[~self.table["alive"][rows[found]]]] = -1
        return rows

    def read(self, rows: Ints, now: float) -> Floats:
        """The statistics of these rows as of now. With `per`, pool them as needed and then call `exposed`."""
        if self.window:
            return self.window.read(rows, now)
        stats = self.table["stats"].take(rows, axis=0)
        half_life = self.config.half_life
        return self.family.scale(stats, decay(now - self.table["updated"][rows], half_life)) if half_life else stats

    def exposed(self, stats: Floats, now: float) -> Floats:
        """With `per`, the same events over the time that has been watched and not forgotten. All keys share it."""
        if not (self.uptime and self.config.per):
            return stats
        seconds = self.uptime.seconds(self.window.start(now) if self.window else -math.inf, now, self.config.half_life)
        return self.family.with_exposure(stats, float(seconds) / self.config.per)

    def idle(self, now: float) -> Ints:
        """The rows that are due to expire."""
        if not self.config.expire or self.oldest > now - self.config.expire:
            return np.zeros(0, np.intp)
        updated, alive = self.table["updated"], self.table["alive"]
        self.oldest = float(updated.min(where=alive, initial=math.inf))
        return np.flatnonzero(alive & (updated <= now - self.config.expire))

    def remove(self, keys: KeyList) -> None:
        rows = self.rows_of(keys)
        rows = rows[rows >= 0]
        self.table.empty(rows)
        self.size = self._admitted = self.size - len(rows)
        if self.window:
            self.window.remove(rows)
        if self.recall:
            self.generation += 1
            self.recall.forget(keys, self.generation)
        if len(self.table) > 1.5 * self.size:
            renumbered = (np.cumsum(self.table["alive"]) - 1).astype(np.int32)
            self.table.keep(np.flatnonzero(self.table["alive"]))
            if self.window:
                self.window.rewrite(lambda run: Run(renumbered[run.rows], run.stats))

    def redeclare(self, config: StreamConfig) -> Ints | None:
        """Take settings under which the data keeps its meaning. Returns where each category went, if any moved."""
        old, self.config, self.family = self.config, config, config.make_family()
        self.__dict__.pop("prior", None)
        if config.cumulative != old.cumulative:
            self.recall = self._new_recall()
        if self.recall:
            self.recall.config = config
        if self.window:
            self.window.family = self.family
        if config.categories == old.categories:
            return None
        places = {category: place for place, category in enumerate(config.categories)}
        moved = np.array([places[category] for category in old.categories])
        if self.window:
            self.window.rewrite(lambda run: Run(run.rows, self.widened(run.stats, moved)))
        else:
            self.table["stats"] = self.widened(self.table["stats"], moved)
        return moved

    def widened(self, stats: Floats, moved: Ints) -> Floats:
        """Statistics whose last axis is the earlier categories, under the present ones."""
        wider = np.zeros((*stats.shape[:-1], self.family.width))
        wider[..., moved] = stats
        return wider

    def save(self) -> dict[str, Any]:
        parts = {"window": self.window, "uptime": self.uptime, "recall": self.recall, "table": self.table}
        counts = {"generation": self.generation, "accepted": self.accepted, "ignored": self.ignored}
        counts |= {"rejected": dict(self.rejected), "notes": dict(self.notes)}  # type: ignore
        return {name: part.save() for name, part in parts.items() if part is not None} | {"counts": counts}

    def restore(self, saved: dict[str, Any]) -> None:
        for name in saved.keys() - {"counts"}:
            getattr(self, name).restore(saved[name])
        self.generation, self.accepted, self.ignored, rejected, notes = saved["counts"].values()
        self.rejected, self.notes = {reason: Rejected(**it) for reason, it in rejected.items()}, Counter(notes)
        self.size = self._admitted = int(np.count_nonzero(self.table["alive"]))
        self.oldest = -math.inf
