"""Running totals to increments.

The first reading is the baseline, and a drop is a reset: the counter has started again from zero. A reading dated
before the last is stale, and changes nothing; those that name no time are taken as they come.
Successes that run ahead of their trials are owed until those come.
A reading that leaps back to just where the counter was before its last leap belongs to a second counter under the same
key. It is rejected; were it taken, every switch between the two would count their whole difference.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from updater import limits
from updater.config import StreamConfig
from updater.core.batch import Batch
from updater.core.faults import Faults
from updater.core.grouping import number_pairs
from updater.core.keys import KeyList
from updater.core.recall import Recall
from updater.inference.arrays import Flags, Floats, Ints
from updater.inference.families import Family

LEAP = 1000  # smaller steps are never taken for a second counter
NEAR = 0.02  # of the leap
PIECE_S, PIECES_A_MEMORY, MOST_PIECES = 30.0, 8, 64
WILD_S = 300.0  # a reading dated further ahead than this cannot make one that is dated sanely look stale


@dataclass(slots=True)
class Counter:
    time: float
    stamp: float
    events: float
    trials: float
    owed: float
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
        self.events, self.trials = events, trials
        return more, span, reset


class Counters(Recall):
    def __init__(self, config: StreamConfig, family: Family) -> None:
        labels = len(config.labels) + bool(family.categories)
        super().__init__(
            config, labels, stamp=float, events=float, trials=float, owed=float, before_leap=float, known=bool
        )
        self._bounded, self._optional, self._categorical = family.bounded, family.optional[0], bool(family.categories)

    @property
    def lifetime_s(self) -> float:
        return self.config.expire or math.inf

    def increments(self, batch: Batch, faults: Faults, generation: int) -> Batch:
        counter, keys = self._counters(batch)
        rows, columns = self._read(keys)
        counters = [Counter(*state) for state in zip(*(column.tolist() for column in columns.values()), strict=True)]
        counted = self._optional if self._categorical else "value"
        has_trials = not self._categorical and self._optional in batch.events
        trials = batch.events[self._optional] if has_trials else np.zeros(len(batch))
        stamps = np.full(len(batch), np.nan) if batch.stamp is None else batch.stamp
        is_sortable = (stamps <= batch.now + WILD_S).all() or (stamps > batch.now + WILD_S).all()
        order = np.argsort(stamps, kind="stable") if is_sortable else np.arange(len(batch))
        order = order[self._have_room(batch, faults, counter, rows)[order]]
        readings = (
            column[order].tolist() for column in (counter, batch.times(), stamps, batch.events[counted], trials)
        )
        steps, mixed, stale, resets, lifetime_s = list[float](), [], 0, 0, self.lifetime_s
        for row, number, time, stamp, events, total in zip(order.tolist(), *readings, strict=True):
            state = counters[number]
            if not state.known or time - state.time > lifetime_s:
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
                owed = state.owed + more
                more = (min(owed, span) if self._bounded else owed * (span > 0)) if has_trials else owed
                steps += row, state.time, more, span if has_trials else 1.0
                state.time, state.stamp, state.owed = time, stamp, owed - more
        faults.reject("mixed_counters", batch.origins(np.array(mixed, np.intp)), lambda row: self._mixed(faults, row))

        kept, since, more, span = np.array(steps).reshape(-1, 4).T
        result = batch.take(kept.astype(np.intp))
        result.events[counted] = more
        if has_trials:
            result.events[self._optional] = np.where(span > 0, span, 1.0)
        result.weight = (span > 0).astype(float)  # a baseline makes its key appear, with no data
        columns = {
            name: np.array([getattr(state, name) for state in counters], columns[name].dtype) for name in columns
        }
        memory = self._remember(keys, rows, columns, np.flatnonzero(columns["known"]), batch.now)
        if self.config.per and len(result):
            memory_s = self.config.half_life or self.config.window or math.inf
            result = replace(_spread(result, since, min(PIECE_S, memory_s / PIECES_A_MEMORY)), since=since.min())
        return replace(result.trimmed(), memory=memory, notes={"resets": resets, "stale": stale})

    def _counters(self, batch: Batch) -> tuple[Ints, KeyList]:
        if batch.who is None:
            return batch.key, batch.keys
        counter, key, category = number_pairs(batch.key, batch.who.codes, max(1, len(batch.who.values)))
        return counter, KeyList.of([*batch.keys.take(key).columns(), [batch.who.values[i] for i in category]])

    def _have_room(self, batch: Batch, faults: Faults, counter: Ints, rows: Ints) -> Flags:
        """`max_keys` does not bound the categories that `other` takes in, and each of those is a counter."""
        most = self.config.max_keys * len(self.config.categories) + limits.CATEGORIES if self._categorical else math.inf
        return self._room_for(batch, faults, counter, rows, most, "max_keys", "counters; raise max_keys, or set expire")

    def _mixed(self, faults: Faults, row: int) -> str:
        reading = faults.columns.cell(self._optional if self._categorical else "value", row)
        return (
            f"the reading {reading} jumps back to an earlier level, so two counters seem to share one key; "
            "add a label that tells them apart, as the first jump between them was counted"
        )


def _spread(batch: Batch, since: Floats, piece_s: float) -> Batch:
    """Spread each increment over the time since the last reading, so that one after an outage is no spike."""
    elapsed = batch.times() - since
    pieces = np.where(elapsed > 2 * piece_s, np.minimum(np.ceil(elapsed / piece_s), MOST_PIECES), 0).astype(np.intp)
    if not pieces.any():
        return batch
    source = np.repeat(np.arange(len(batch)), pieces + 1)
    piece, of = np.arange(len(source)) - np.repeat(np.cumsum(pieces + 1) - pieces - 1, pieces + 1), pieces[source]
    result = batch.take(source)
    done, before = np.minimum(1, (piece + 0.5) / np.maximum(of, 1)), np.maximum(of, 1)
    whole = result.events["value"]
    share = np.floor(whole * np.minimum(piece + 1, of) / before) - np.floor(whole * piece / before)
    result.time = np.where(piece == of, result.times(), since[source] + done * elapsed[source])
    result.events["value"] = np.where(of > 0, share, whole)
    return result
