"""Running totals to increments.

The first reading is the baseline, and a drop is a reset: the counter has started again from zero. A reading dated
before the last is stale, and changes nothing; those that name no time are taken as they come.
Successes that run ahead of their trials wait until those come.
A reading that leaps back to just where the counter was before its last leap belongs to a second counter under the same
key. It is rejected; were it taken, every switch between the two would count their whole difference.

With `cumulative = "latest"` none of that applies but staleness: a reading is the whole total, and replaces the last.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.grouping import number_pairs, ranks
from updater.arrays.index import Index
from updater.arrays.keys import KeyList
from updater.arrays.table import Table
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.config import StreamConfig
from updater.inference.families import Family
from updater.ingest.batch import Batch
from updater.ingest.delta import Memory, StreamDelta
from updater.ingest.faults import Faults
from updater.state.increments import Increments
from updater.state.uptime import Uptime

LEAP = 1000  # smaller steps are never taken for a second counter
NEAR = 0.02  # of the leap
SLACK = 1.25  # rows are freed in one go, once the oldest has outlived its use by this factor
PIECE_S = 30.0  # of a long increment that is spread over its time; less if the stream forgets quickly
PIECES_A_MEMORY = 8
EVEN_PIECES = 32  # They cover four half-lives, beyond which little weight is left.
GROWTH = 1.25
# With `per`, a reading that is further from the last than both of these is a new baseline: the last had a wrong date.
YEAR_S = 365 * 86_400.0
LONGEST_GAP_PERS = 100
WILD_S = 300.0  # a reading dated further ahead than this cannot make one that is dated sanely look stale


@dataclass(slots=True)
class Counter:
    """A last reading. `stamp` is the time that it gave, or NaN, and `before_leap` where it stood before a leap."""

    time: float
    stamp: float
    events: float
    trials: float
    waiting: float
    before_leap: float
    known: bool

    def is_later_than(self, time: float, stamp: float) -> bool:
        return stamp < self.stamp and (stamp > time + WILD_S or self.stamp <= self.time + WILD_S)

    def is_another(self, events: float) -> bool:
        if not 0 <= events - self.before_leap <= NEAR * self.before_leap:  # the quick half of the test
            return False
        leap = min(abs(self.events - self.before_leap), self.events, self.before_leap)
        return leap >= LEAP and events - self.before_leap <= NEAR * leap

    def advance(self, events: float, trials: float) -> tuple[float, float, bool]:
        """The new events and trials, and whether the counter was reset."""
        reset = events < self.events or trials < self.trials
        if abs(events - self.events) > NEAR * abs(self.events - self.before_leap):
            self.before_leap = self.events
        more, span = (events, trials) if reset else (events - self.events, trials - self.trials)
        self.events = events
        self.trials = trials
        return more, span, reset


class Counters(Increments):
    """The last reading of each counter.

    Admitting writes here at once, so that the next batch sees it before the commit. The same rows travel in the delta,
    and are written again only when the log is replayed.
    """

    saves = ("table", "_oldest")

    def __init__(self, config: StreamConfig, family: Family) -> None:
        super().__init__(config, family)
        labels = len(config.labels) + bool(family.categories)
        columns = {field.name: field.type for field in fields(Counter)}
        self.table = Table(labels, written=float, **columns)  # `written` is when `time` was last set
        self._oldest = math.inf
        self._optional = family.optional[0]
        self._categorical = bool(family.categories)

    @property
    def _lifetime_s(self) -> float:
        return self.config.expire or math.inf

    def admit(self, batch: Batch, faults: Faults, uptime: Uptime | None) -> Batch:
        counter, keys = self._counters(batch)
        rows, columns = self._read(keys)
        stamps = np.full(len(batch), np.nan) if batch.stamp is None else batch.stamp
        is_sortable = (stamps <= batch.now + WILD_S).all() or (stamps > batch.now + WILD_S).all()
        order = np.argsort(stamps, kind="stable") if is_sortable else np.arange(len(batch))
        order = order[self._have_room(batch, faults, counter, rows)[order]]
        counters = list(map(Counter, *(column.tolist() for column in columns.values()), strict=True))
        take = self._replacements if self.config.cumulative == "latest" else self._differences
        result, since = take(batch, faults, counters, order, counter, stamps)
        if uptime and len(result):
            memory_s = self.config.half_life or self.config.window or math.inf
            result = _spread(*_split_at_downtime(result, since, uptime), min(PIECE_S, memory_s / PIECES_A_MEMORY))
            result.since = since.min()

        columns = {
            name: np.array([getattr(state, name) for state in counters], columns[name].dtype) for name in columns
        }
        known = np.flatnonzero(columns["known"])
        new = known[rows[known] < 0]
        rows[new] = self.table.append(keys.take(new))
        memory = Memory(keys.take(known), {name: column[known] for name, column in columns.items()})
        self._write(rows[known], memory.columns, batch.now)
        return replace(result.trimmed(), memory=memory)

    def _readings(self, batch: Batch, order: Ints, counter: Ints, stamps: Floats) -> Iterator[tuple[Any, ...]]:
        """Each reading's row, counter, time, stamp, events and trials."""
        trials = batch.events[self._optional] if self._has_trials(batch) else np.zeros(len(batch))
        events = batch.events.get(self._counted, np.ones(len(batch)))
        columns = (column[order].tolist() for column in (counter, batch.times(), stamps, events, trials))
        return zip(order.tolist(), *columns, strict=True)

    @property
    def _counted(self) -> str:
        return self._optional if self._categorical else "value"

    def _has_trials(self, batch: Batch) -> bool:
        return not self._categorical and self._optional in batch.events

    def _differences(
        self, batch: Batch, faults: Faults, counters: list[Counter], order: Ints, counter: Ints, stamps: Floats
    ) -> tuple[Batch, Floats]:
        has_trials = self._has_trials(batch)
        per = self.config.per
        longest_s = min(self._lifetime_s, max(YEAR_S, LONGEST_GAP_PERS * per) if per else math.inf)
        steps: list[float] = []
        mixed: list[int] = []
        stale = resets = 0
        for row, number, time, stamp, events, total in self._readings(batch, order, counter, stamps):
            state = counters[number]
            if not state.known or time - state.time > longest_s:
                counters[number] = Counter(time, stamp, events, total, 0, events, True)
                steps += row, time, 0.0, 0.0
            elif state.is_later_than(time, stamp):
                stale += 1
            elif state.is_another(events):
                state.before_leap = events
                mixed.append(row)
            else:
                more, span, reset = state.advance(events, total)
                resets += reset
                waiting = more = state.waiting + more
                if not has_trials:
                    span = 1.0
                elif self.family.bounded or not span:
                    more = min(waiting, span)
                steps += row, state.time, more, span
                state.time = time
                state.stamp = stamp
                state.waiting = waiting - more
        faults.reject("mixed_counters", batch.origins(np.array(mixed, np.intp)), lambda row: self._mixed(faults, row))

        kept, since, more, span = np.array(steps).reshape(-1, 4).T
        result = batch.take(kept.astype(np.intp))
        result.events[self._counted] = more
        if has_trials:
            result.events[self._optional] = np.where(span > 0, span, 1.0)
        result.weight = (span > 0).astype(float)  # a baseline makes its key appear, with no data
        return replace(result, notes={"resets": resets, "stale": stale}), since

    def _replacements(
        self, batch: Batch, faults: Faults, counters: list[Counter], order: Ints, counter: Ints, stamps: Floats
    ) -> tuple[Batch, Floats]:
        """Each total counts with a weight of 1, and the one that it replaces again with a weight of −1.

        Measurements are not subtracted. Each key's last row goes on alone, and the stream keeps only that.
        """
        last_rows: dict[int, int] = {}
        steps: list[float] = []
        stale = 0
        for row, number, time, stamp, events, total in self._readings(batch, order, counter, stamps):
            state = counters[number]
            if state.known and state.is_later_than(time, stamp):
                stale += 1
                continue
            total = total if self._has_trials(batch) else 1.0
            if state.known:
                steps += row, state.events, state.trials, -1.0
            steps += row, events, total, 1.0
            last_rows[number] = row
            counters[number] = Counter(time, stamp, events, total, 0, events, True)
        if not self.family.counts_events:
            result = batch.take(np.array(list(last_rows.values()), np.intp))
            return replace(result, weight=None, notes={"stale": stale}), result.times()
        kept, events, trials, weight = np.array(steps).reshape(-1, 4).T
        result = batch.take(kept.astype(np.intp))
        result.events |= {self._optional: trials, self._counted: events}
        return replace(result, weight=weight, notes={"stale": stale}), result.times()

    def waiting(self) -> tuple[KeyList, Floats]:
        """The counters with successes that wait for their trials, and how many."""
        rows = np.flatnonzero(self.table["waiting"])
        return self.table.keys().take(rows), self.table["waiting"][rows]

    def _counters(self, batch: Batch) -> tuple[Ints, KeyList]:
        if batch.who is None:
            return batch.key, batch.keys
        counter, key, category = number_pairs(batch.key, batch.who.codes, max(1, len(batch.who.values)))
        return counter, KeyList.of([*batch.keys.take(key).columns(), [batch.who.values[i] for i in category]])

    def _have_room(self, batch: Batch, faults: Faults, counter: Ints, rows: Ints) -> Flags:
        """`max_keys` does not bound the categories that `other` takes in, and each of those is a counter."""
        most = self.config.max_keys * len(self.config.categories) + limits.CATEGORIES if self._categorical else math.inf
        is_refused = ((rows < 0) & (np.cumsum(rows < 0) > most - len(self.table)))[counter]
        message = f"the stream has {most:,} counters; raise max_keys, or set expire"
        faults.reject("max_keys", batch.origins(np.flatnonzero(is_refused)), lambda _: message)
        return ~is_refused

    def _mixed(self, faults: Faults, row: int) -> str:
        reading = faults.columns.cell(self._counted, row)
        return (
            f"the reading {reading} jumps back to an earlier level, so two counters seem to share one key; "
            "add a label that tells them apart, as the first jump between them was counted"
        )

    def _read(self, keys: KeyList) -> tuple[Ints, dict[str, Array]]:
        """The row of each key or -1, and a copy of its columns, zeros if it has none."""
        rows = self.table.find(keys)
        known = np.flatnonzero(rows >= 0)
        columns = {field.name: np.zeros(len(rows), self.table[field.name].dtype) for field in fields(Counter)}
        for name, column in columns.items():
            column[known] = self.table[name][rows[known]]
        return rows, columns

    def _write(self, rows: Ints, columns: dict[str, Array], now: float) -> None:
        is_new = (self.table["time"][rows] != columns["time"]) | (self.table["written"][rows] == 0)
        self.table["written"][rows[is_new]] = now
        self._oldest = min(self._oldest, now)
        for name, column in columns.items():
            self.table[name][rows] = column

    def readmit(self, delta: StreamDelta, now: float) -> None:
        if delta.memory:
            self._write(self.table.add(delta.memory.keys), delta.memory.columns, now)

    def forget(self, keys: KeyList, generation: int) -> None:
        """These keys have left the stream. A total that is gone must not be taken back by the next one."""
        if self.config.cumulative == "latest":
            labels = [*self.config.labels, *(["value"] if self._categorical else [])]
            key, own = self.table.keys().project(labels, self.config.labels, {})
            self.table.keep(np.flatnonzero(Index(keys).find(own)[key] < 0))

    def prune(self, now: float) -> None:
        """Free what is past its lifetime. That runs from its arrival, or history would be forgotten as it is loaded."""
        if self.config.cumulative is True and now - self._oldest > SLACK * self._lifetime_s:
            self.table.keep(np.flatnonzero(self.table["written"] >= now - self._lifetime_s))
            self._oldest = now - self._lifetime_s


def _spread(batch: Batch, since: Floats, piece_s: float) -> Batch:
    """Spread each increment over the time since the last reading, so that one after an outage is no spike.

    The newest pieces are all `piece_s` long. Older ones matter less and less, so each is longer than the next.
    """
    elapsed = batch.times() - since
    if elapsed.max() <= 2 * piece_s:
        return batch
    even_s = EVEN_PIECES * piece_s
    longer = math.ceil(math.log(max(elapsed.max() / even_s, 1), GROWTH)) + 1
    ages = np.concatenate([np.arange(EVEN_PIECES) * piece_s, even_s * GROWTH ** np.arange(longer + 1)])
    pieces = np.where(elapsed > 2 * piece_s, np.searchsorted(ages, elapsed), 0)

    # Each reading stays as a row, so that the key is dated as it was. It keeps its events if it has no pieces.
    source = np.repeat(np.arange(len(batch)), pieces + 1)
    place = ranks(source) - 1
    whole_s = np.maximum(elapsed[source], piece_s)
    newest = ages[np.maximum(place, 0)]
    oldest = np.minimum(ages[place + 1], whole_s)
    result = batch.take(source)
    whole = result.events["value"]
    share = np.floor(whole * (oldest / whole_s)) - np.floor(whole * (newest / whole_s))
    result.time = result.times() - np.where(place >= 0, (newest + oldest) / 2, 0)
    result.events["value"] = np.where(pieces[source] > 0, share, whole)
    return result


def _split_at_downtime(batch: Batch, since: Floats, uptime: Uptime) -> tuple[Batch, Floats]:
    """An increment that spans a downtime becomes two, each with its own `since`.

    The live part is an ordinary reading, as if the downtime had not been. Alerts see only that.
    """
    times = batch.times()
    down_s = uptime.downtime(since, times)
    broken = np.flatnonzero(down_s > 0)
    if not len(broken):
        return batch, since
    live_s = (times - since - down_s)[broken]
    result = batch.take(np.concatenate([np.arange(len(batch)), broken]))
    events = result.events["value"]
    events[broken] = np.round(events[broken] * live_s / (live_s + down_s[broken]))
    events[len(batch) :] -= events[broken]
    result.is_live = np.arange(len(result)) < len(batch)
    result.is_live[broken] = live_s > 0
    result.time = np.concatenate([times, times[broken] - live_s])
    since = np.concatenate([since, since[broken]])
    since[broken] = times[broken] - live_s
    return result, since
