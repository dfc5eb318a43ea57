"""One stream's state: the statistics of each key, and the counts of what came in.

A row is `admitted` from when a delta for it is on its way to the disk, which is what `max_keys` counts. It is `alive`
from when that delta is applied, which is all that queries see. A removed key keeps its row until enough are empty.
"""

import math
from collections import Counter, deque
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from updater import limits
from updater.config import StreamConfig
from updater.core.batch import Batch
from updater.core.counters import Counters
from updater.core.faults import Faults
from updater.core.fold import fold
from updater.core.ids import user_events
from updater.core.jobs import Job
from updater.core.keys import KeyList
from updater.core.records import Rejected, Rejections, Rows, StreamDelta, TableSpec, add_rejections, decay
from updater.core.table import Table
from updater.core.uptime import Uptime
from updater.core.users import Users
from updater.core.window import Run, Window
from updater.inference.arrays import Flags, Floats, Ints
from updater.inference.priors import Prior
from updater.inference.priors.summed import KEYS, Summed

LOAD_PATIENCE_S = 60.0  # a load that has sent nothing for this long is taken to have died
LONGEST_REPRIEVE_S = 3600.0  # of a key whose events are old when they arrive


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
        self.uptime = Uptime(of_counters=bool(config.cumulative)) if config.per else None
        self.counters = Counters(config, self.family) if config.cumulative else None
        self.users = Users(config.labels, config.convert_within, renews=True) if config.unit else None
        self._declare_expiry()
        self._loading_until = -math.inf
        self.size = self.accepted = self.ignored = 0
        self.rejected: Rejections = {}
        self.notes: Counter[str] = Counter()
        self.oldest = math.inf  # no key has been idle since before this
        self._admitted = 0
        self._in_flight: deque[Ints] = deque()  # the rows of each delta that is admitted and not yet applied

    def _declare_expiry(self) -> None:
        if self.config.expire and "spared_until" not in self.table:
            self.table["spared_until"] = np.zeros(len(self.table))

    def is_loading(self, now: float) -> bool:
        """In the middle of a load the data is incomplete in ways that say nothing, so nothing is decided or expired."""
        return now < self._loading_until

    @cached_property
    def prior(self) -> Prior:
        prior = self.config.make_prior()
        return Summed(prior) if self.config.per else prior

    @property
    def max_keys(self) -> int:
        return min(self.config.max_keys, limits.CELLS // self.family.width)

    def tables(self) -> list[TableSpec]:
        totals = TableSpec(half_life_s=self.config.half_life)
        return [totals, TableSpec(bucket_s=self.window.bucket_s)] if self.window else [totals]

    def admit(self, batch: Batch, faults: Faults) -> Batch:
        """Enforce `max_keys`, and turn readings into increments. The delta must then be applied."""
        refused = self.beyond_limit(batch.keys)
        if refused.any():
            bad = np.append(refused, False)[batch.key]
            message = f"the stream is at its limit of {self.max_keys:,} keys; raise max_keys, or set expire"
            faults.reject("max_keys", batch.origins(np.flatnonzero(bad)), lambda row: message)
            batch = batch.take(np.flatnonzero(~bad)).trimmed()
        if self.counters and len(batch):
            batch = self.counters.increments(batch, faults, self.uptime)
        if self.users is not None and len(self.users) + len(batch) > limits.USERS:
            batch = self._known_users_only(batch, faults)
        self.reserve(batch.keys)
        return batch

    def _known_users_only(self, batch: Batch, faults: Faults) -> Batch:
        assert self.users is not None
        events = user_events(batch)
        is_new = self.users.table.find(KeyList.of_words(events.ids)) < 0
        is_refused = (is_new & (np.cumsum(is_new) > limits.USERS - len(self.users)))[events.user]
        message = f"the stream has {limits.USERS:,} users; shorten convert_within"
        faults.reject("too_many_users", batch.origins(np.flatnonzero(is_refused)), lambda _: message)
        return batch.take(np.flatnonzero(~is_refused)).trimmed()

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

    def apply(self, delta: StreamDelta, specs: Mapping[str, TableSpec], now: float) -> StreamDelta:
        """Returns the delta for the monitors, in which users' events have been folded into these tables."""
        if not self._in_flight:  # the log is being replayed
            self.reserve(delta.keys)
            if self.counters and delta.memory:
                self.counters.replay(delta.memory, now)
        rows = self._in_flight.popleft()
        if delta.users:
            delta = self._enrol(delta, specs, now)
            self._admitted -= int(np.count_nonzero(self.table["admitted"][rows] & ~self.table["alive"][rows]))
            self.table["admitted"][rows] = self.table["alive"][rows]  # a returning user's second key stays empty
            self.reserve(delta.keys)
            rows = self._in_flight.pop()
        if delta.tables:
            totals, *buckets = (delta.tables[spec.name] for spec in self.tables())
            self._add(rows[totals.key], totals, now)
            if self.window:
                self.window.add(rows, buckets[0], now)
        if delta.backfill:
            self._spare(rows, now)
        if self.uptime and delta.times is not None and delta.events_at is not None:
            self.uptime.cover(delta.times, delta.events_at)
        if self.counters and not self._in_flight:
            self.counters.prune(now)
        if delta.more is not None:
            self._loading_until = now + LOAD_PATIENCE_S if delta.more else -math.inf
        if delta.more is False and "spared_until" in self.table:
            self.table["spared_until"][:] = 0
        self.accepted += delta.accepted
        self.ignored += delta.ignored
        self.notes.update(delta.notes)
        add_rejections(self.rejected, delta.rejected)
        return delta

    def _enrol(self, delta: StreamDelta, specs: Mapping[str, TableSpec], now: float) -> StreamDelta:
        assert self.users is not None
        assert delta.users
        batch, crossed, _, generations = self.users.enrol(delta.users, self.generation, now)
        users = replace(delta.users, generation=generations)
        if users.counted:
            return replace(delta, users=users)
        totals = zip(self.config.labels, crossed.sum(axis=0).tolist(), strict=True)
        return replace(
            delta,
            keys=batch.keys,
            tables={name: fold(batch, self.family, spec) for name, spec in specs.items()},
            notes={f"users seen under a second {label}": int(total) for label, total in totals if total},
            users=users,
            crossed=Rows(np.arange(len(crossed)), np.full(len(crossed), now), crossed),
        )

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

    def _spare(self, rows: Ints, now: float) -> None:
        """A key that is due to expire on old events alone waits a while, since its later ones may be on their way."""
        assert self.config.expire
        until = now + min(self.config.expire / 2, LONGEST_REPRIEVE_S)
        self.table["spared_until"][rows[self.table["updated"][rows] + self.config.expire < until]] = until

    def rows_of(self, keys: KeyList) -> Ints:
        """The row of each key, or -1 if it is not alive."""
        rows = self.table.find(keys)
        found = np.flatnonzero(rows >= 0)
        rows[found[~self.table["alive"][rows[found]]]] = -1
        return rows

    def read(self, rows: Ints, now: float) -> Floats:
        """The statistics of these rows as of now. With `per`, pool them as needed and then call `exposed`."""
        stats = self.window.read(rows, now) if self.window else self.table["stats"].take(rows, axis=0)
        if half_life := self.config.half_life:
            stats = self.family.scale(stats, decay(now - self.table["updated"][rows], half_life))
        if self.uptime:
            stats[:, KEYS] = 1
        return stats

    def exposed(self, stats: Floats, now: float) -> Floats:
        """With `per`, the same events over the time that has been watched and not forgotten. All keys share it."""
        if not (self.uptime and self.config.per):
            return stats
        seconds = self.uptime.exposure(self.window.start(now) if self.window else -math.inf, now, self.config.half_life)
        exposed = self.family.with_exposure(stats, float(seconds) / self.config.per)
        exposed[:, KEYS] = stats[:, KEYS]
        return exposed

    def is_forgotten(self, stats: Floats) -> Flags:
        """Which rows remember less than one trial or value, so that their estimate would be little but the prior."""
        if self.config.per or not (self.config.half_life or self.config.window):
            return np.zeros(len(stats), bool)
        return self.family.observations(stats) < 1

    def idle(self, now: float) -> Ints:
        """The rows that are due to expire."""
        if not self.config.expire or self.oldest > now - self.config.expire or self.is_loading(now):
            return np.zeros(0, np.intp)
        updated, alive = self.table["updated"], self.table["alive"]
        self.oldest = float(updated.min(where=alive, initial=math.inf))
        is_spared = (self.table["spared_until"] != 0) & (self.table["spared_until"] > now)
        return np.flatnonzero(alive & (updated <= now - self.config.expire) & ~is_spared)

    def remove(self, keys: KeyList) -> None:
        rows = self.rows_of(keys)
        rows = rows[rows >= 0]
        self.table.empty(rows)
        self.size = self._admitted = self.size - len(rows)
        if self.window:
            self.window.remove(rows)
        if self.counters:
            self.counters.forget(keys)
        if self.users is not None:
            self.generation += 1
            self.users.forget(keys, self.generation)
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
            self.counters = Counters(config, self.family) if config.cumulative else None
        if self.uptime:
            self.uptime.of_counters = bool(config.cumulative)
        if self.counters:
            self.counters.config = config
        if self.users is not None:
            self.users.set_window(config.convert_within)
        self._declare_expiry()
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

    def _parts(self) -> dict[str, Any]:
        names = ("table", "window", "uptime", "counters", "users")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def make_room(self) -> Job[None]:
        for part in (self, self.counters, self.users):
            if part is not None:
                yield from part.table.make_room()

    def save(self) -> dict[str, Any]:
        return {name: part.save() for name, part in self._parts().items()} | {
            "generation": self.generation,
            "accepted": self.accepted,
            "ignored": self.ignored,
            "rejected": dict(self.rejected),
            "notes": dict(self.notes),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.restore(saved[name])
        self.generation = saved["generation"]
        self.accepted = saved["accepted"]
        self.ignored = saved["ignored"]
        self.rejected = {reason: Rejected(**it) for reason, it in saved["rejected"].items()}
        self.notes = Counter(saved["notes"])
        self.size = self._admitted = int(np.count_nonzero(self.table["alive"]))
        self.oldest = -math.inf
