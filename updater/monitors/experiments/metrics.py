"""One metric's figure for each user: which of their events count, and what those add up to."""

import math
from typing import NamedTuple

import numpy as np

from updater.arrays.keys import KeyList
from updater.arrays.table import Table
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.config import MetricConfig
from updater.ingest.delta import UnitEvents
from updater.monitors.experiments.tally import AFFECTED, XX, XY, YY, X, Y
from updater.monitors.experiments.waiting import Events, Waiting, taken
from updater.state.users import CLOCK_SKEW_S, SHORTEST_WAIT_S

type Terms = dict[int, Floats]  # by their place among a metric's sums, a value for each user


class Arrivals(NamedTuple):
    """What all metrics need to know about each of some events."""

    users: Array
    times: Floats  # NaN if they are from a file with none
    rows: Ints  # of their users, or -1 for one who has had no exposure
    delays: Floats  # after the exposure

    @classmethod
    def of(cls, table: Table, users: Array, times: Floats) -> Arrivals:
        rows = table.find(KeyList.of_words(users))
        return cls(users, times, rows, _delay(times, exposure_times(table, rows)))


class Metric:
    """Keeps its columns in the experiment's table of users, whose `time` is that of each one's exposure.

    A file with no times says nothing about what came first. So an event counts if it or the exposure is from one.

    `y` is a user's total before any cap. `x` is the denominator of a mean, or else the covariate.
    """

    def __init__(self, name: str, config: MetricConfig, users: Table) -> None:
        self.name = name
        self.config = config
        self._users = users
        self._y = f"y {name}"
        self._x = f"x {name}" if config.measure == "mean" or config.before or config.covariate else None
        for column in filter(None, [self._y, self._x]):
            users.declare(column, float)
        self._cap = 1.0 if config.measure == "any" else config.cap
        self.waiting = Waiting()

    def terms(self, rows: Ints) -> Terms:
        """What these users add to the metric's sums in the tally, but for their number."""
        y = self._capped(self._y, rows)
        terms = {Y: y, YY: y * y, AFFECTED: (y != 0).astype(float)}
        if self._x:
            x = self._capped(self._x, rows) if self.config.before else self._users[self._x].take(rows)
            terms |= {X: x, XX: x * x, XY: x * y}
        return terms

    def _capped(self, column: str, rows: Ints) -> Floats:
        totals: Floats = self._users[column].take(rows)
        return totals if self._cap is None else np.minimum(totals, self._cap)

    def add(self, events: UnitEvents, picked: Ints | slice, arrivals: Arrivals, now: float) -> None:
        """Take the `picked` events."""
        own = {"user": arrivals.users[picked], "time": arrivals.times[picked], "y": self.amounts(events)[picked]}
        if self.config.measure == "mean":
            own["x"] = events.size[picked]
        rows = arrivals.rows[picked]
        delay = arrivals.delays[picked]
        known = where(rows >= 0)
        self._move(taken(own, known), rows[known], np.array([-math.inf]), delay[known])
        if events.may_wait and len(waits := np.flatnonzero(~self._is_settled(delay))):
            self.waiting.add(taken(own, waits), now)

    def expose(self, users: Array, rows: Ints, earlier_times: Floats, covariates: dict[str, Floats]) -> None:
        """These users have a new time of exposure. `earlier_times` are what `exposure_times` gave before."""
        if self._x and self.config.covariate:
            self._users.put(self._x, rows, covariates[self.config.covariate])
        for position, events in self.waiting.of(users):
            old = _delay(events["time"], earlier_times[position])
            new = _delay(events["time"], exposure_times(self._users, rows[position]))
            self._move(events, rows[position], old, new)

    def prune(self, now: float) -> None:
        self.waiting.expire(now - max(SHORTEST_WAIT_S, (self.config.before or 0) + CLOCK_SKEW_S))

    def amounts(self, events: UnitEvents) -> Floats:
        total = events.total
        count = events.count
        if self.config.above is not None:  # A row stands for `count` equal values.
            total = count = count * (total > count * self.config.above)
        if self.config.measure == "any":
            return (total > 0).astype(float)
        return count if self.config.measure == "count" else total

    def _move(self, events: Events, rows: Ints, old: Floats, new: Floats) -> None:
        """Count the events by their `new` delays after the exposure, where they were counted by the `old`."""
        change = self._counts(new).astype(float) - self._counts(old)
        self._increase(self._y, rows, change * events["y"])
        if self._x and "x" in events:
            self._increase(self._x, rows, change * events["x"])
        if self._x and self.config.before:
            change = self._precedes(new).astype(float) - self._precedes(old)
            self._increase(self._x, rows, change * events["y"])

    def _increase(self, column: str, rows: Ints, amounts: Floats) -> None:
        with self._users.writing(column, rows) as totals:
            np.add.at(totals, rows, amounts)

    def _counts(self, delay: Floats) -> Flags:
        return (delay >= -CLOCK_SKEW_S) & (delay <= (self.config.within or math.inf))

    def _precedes(self, delay: Floats) -> Flags:
        return (delay < -CLOCK_SKEW_S) & (delay >= -(self.config.before or 0))

    def _is_settled(self, delay: Floats) -> Flags:
        """Whether the event would count just as it does if an earlier exposure arrived."""
        return delay > self.config.within if self.config.within else delay >= -CLOCK_SKEW_S


def where(is_picked: Flags) -> Ints | slice:
    """An index that copies nothing if all are picked, as they mostly are."""
    return slice(None) if is_picked.all() else np.flatnonzero(is_picked)


def exposure_times(users: Table, rows: Ints) -> Floats:
    """Infinite for a user who has had no exposure, or has the row -1. NaN for an exposure from a file with no times."""
    if not len(users):
        return np.full(len(rows), math.inf)
    times: Floats = users["time"].take(rows)
    times[users["undated"].take(rows)] = math.nan
    times[rows < 0] = math.inf
    return times


def _delay(times: Floats, exposed: Floats) -> Floats:
    delay = times - exposed
    delay[np.isnan(delay)] = 0
    delay[exposed == math.inf] = -math.inf
    return delay
