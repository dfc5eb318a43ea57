"""Feeds an experiment with metrics, by joining exposures and events from several streams by user.

A user belongs to the arm and the period of their earliest exposure, whenever that arrives. Whatever changes a user
takes their terms out of the tally and puts the new ones in, so the work does not grow with the test.

Users are held as 64-bit hashes. Among 100 million, the chance that any two are taken for one is under 0.1%.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.grouping import number_integers, number_pairs
from updater.arrays.keys import KeyList
from updater.arrays.table import Table
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.config.settings import Where
from updater.ingest.batch import Batch
from updater.ingest.columns import Columns
from updater.ingest.delta import Rows, StreamDelta, TableSpec, UnitEvents
from updater.ingest.ids import NO_USER, unit_hashes
from updater.monitors.experiments.checks import Objection
from updater.monitors.experiments.feeds import Feed
from updater.monitors.experiments.metrics import Arrivals, Metric, Terms, exposure_times, where
from updater.monitors.experiments.roster import Roster
from updater.monitors.experiments.tally import SUMS, USERS, MeanTally, Tally

FILES_AWAITED_S = 3600.0


class JoinFeed(Feed):
    """A user's `origin` is a row of the table of origins, which has their arm and segments as its key."""

    tally: MeanTally
    saves = ("_users", "_origins", "_without_unit", "_left_out")

    def __init__(self, roster: Roster, tally: Tally) -> None:
        super().__init__(roster, tally)
        config = roster.config
        self._labels = sorted({config.arm, *config.segments, *config.where})
        self._without_unit = 0.0
        self._left_out = 0  # exposures
        self._silent = set(config.streams)  # those that have had no events
        self._start_empty()

    def _start_empty(self) -> None:
        self._users = Table(0, time=float, origin=np.int32, crossed=bool, undated=bool)
        self._origins = Table(len(self._labels), arm=np.uint64)
        self._metrics = {name: Metric(name, it, self._users) for name, it in self.roster.config.metrics.items()}
        self._users.seal()

    def tables(self) -> dict[str, TableSpec]:
        return {}

    def add(self, delta: StreamDelta, tables: Mapping[str, Rows], now: float) -> Ints:
        config = self.roster.config
        events = delta.units
        if events is None or self.roster.tests["closed"].all():
            return np.zeros(0, np.intp)
        assert config.unit
        users = events.users[config.unit]
        is_meant = np.zeros(len(users), bool)
        if delta.stream == config.stream:
            is_meant = self._picked(events, config.where, config.start) & (events.key >= 0)
            self._enrol(events, np.flatnonzero(is_meant & (users != NO_USER)), users, delta.undated)
        metrics = [metric for metric in self._metrics.values() if metric.config.stream == delta.stream]
        if metrics:
            picks = {metric: self._picked(events, metric.config.where) for metric in metrics}
            for is_picked in picks.values():
                is_meant |= is_picked
            times = np.full(len(users), math.nan) if delta.undated else events.time
            self._measure(events, picks, Arrivals.of(self._users, users, times), now)
        self._await_files(delta, now)
        self._without_unit += float(events.count[is_meant & (users == NO_USER)].sum())
        return np.zeros(int(is_meant.any()), np.intp)  # Without `each`, the only test is row 0.

    def _await_files(self, delta: StreamDelta, now: float) -> None:
        """Files may be loaded one by one. A test must not end on the orders just before the errors come."""
        self._silent.discard(delta.stream)
        if not self._silent:
            self.roster.tests["awaits_files"][:] = 0
        elif delta.more:
            self.roster.tests["awaits_files"][:] = now + FILES_AWAITED_S

    def close(self) -> None:
        self._start_empty()

    def objections(self, tests: Ints) -> Iterator[Objection]:
        return iter(())

    def counts(self, tests: Ints) -> dict[str, Floats]:
        return {
            "users_in_two_arms": self.roster.tests["crossed"][tests],
            "events_without_unit": np.full(len(tests), self._without_unit),
            "exposures_left_out": np.full(len(tests), self._left_out),
            "events_dropped": np.full(len(tests), sum(metric.waiting.dropped for metric in self._metrics.values())),
        }

    def _picked(self, events: UnitEvents, wanted: Where, start: float | None = None) -> Array:
        is_picked = (events.time >= (start or -math.inf)) & (events.time < (self.roster.config.end or math.inf))
        if wanted:
            group, _ = events.keys.project(events.labels, (), wanted)
            is_picked &= np.append(group, -1)[events.key] >= 0
        return is_picked

    def _with_room(self, picked: Ints, users: Array) -> Ints:
        """The exposures of known users, and of as many new ones as fit. They are taken in order, whatever the arm."""
        room = limits.JOINED_USERS - len(self._users)
        if len(picked) <= room:
            return picked
        own = users[picked]
        new = own[self._users.find(KeyList.of_words(own)) < 0]
        _, first = np.unique(new, return_index=True)
        is_left_out = np.isin(own, new[np.sort(first)[room:]])
        self._left_out += int(np.count_nonzero(is_left_out))
        return picked[~is_left_out]

    def _enrol(self, events: UnitEvents, picked: Ints, users: Array, undated: bool) -> None:
        picked = self._with_room(picked[np.argsort(events.time[picked], kind="stable")], users)
        if not len(picked):
            return
        table = self._users
        origin = self._origins_of(events, picked)
        users, own = np.unique(users[picked], return_inverse=True)  # `return_index` would take a far slower sort
        first = np.full(len(users), len(picked))
        np.minimum.at(first, own, np.arange(len(picked)))
        known = len(table)
        rows = table.add(KeyList.of_words(users))
        is_new = rows >= known
        table.put("time", rows[is_new], math.inf)
        table.put("origin", rows[is_new], origin[first[is_new]])

        arm = self._origins["arm"]
        if len(strayed := own[arm[origin] != arm[table["origin"][rows[own]]]]):
            crossed = np.unique(rows[strayed])
            self.roster.tests["crossed"][0] += np.count_nonzero(~table["crossed"][crossed])
            table.put("crossed", crossed, True)

        moves = np.flatnonzero(events.time[picked[first]] < table["time"][rows])
        self._count(rows[moves[~is_new[moves]]], sign=-1)
        rows = rows[moves]
        first = first[moves]
        earlier_times = exposure_times(table, rows)
        table.put("undated", rows, undated)
        table.put("time", rows, events.time[picked[first]])
        table.put("origin", rows, origin[first])
        covariates = {name: column[picked[first]] for name, column in events.covariates.items()}
        for metric in self._metrics.values():
            metric.expose(users[moves], rows, earlier_times, covariates)
        self._count(rows, sign=1)

    def _origins_of(self, events: UnitEvents, picked: Ints) -> Ints:
        key, used = number_integers(events.key[picked])
        group, keys = events.keys.take(used).project(events.labels, self._labels, {})
        rows = self._origins.add(keys)
        arm, arms = keys.project(self._labels, [self.roster.config.arm], {})
        self._origins["arm"][rows] = arms.hashes(seed=0)[arm]
        return rows[group[key]]

    def _measure(self, events: UnitEvents, picks: dict[Metric, Flags], arrivals: Arrivals, now: float) -> None:
        rows = np.sort(np.append(arrivals.rows, -1).astype(np.int32))  # Shorter integers sort in half the time.
        changed = rows[1:][rows[1:] != rows[:-1]].astype(np.intp)  # each once, and without -1
        is_named = arrivals.users != NO_USER
        changes = {}
        for metric, is_picked in picks.items():
            before = metric.terms(changed)
            metric.add(events, where(is_picked & is_named), arrivals, now)
            changes[metric.name] = {place: term - before[place] for place, term in metric.terms(changed).items()}
            if not is_named.all():
                unnamed = metric.amounts(events)[is_picked & ~is_named]
                self.tally.add_unnamed(metric.name, int(np.count_nonzero(unnamed)))
        if len(changed):
            self.tally.revise(*self._cells(changed, changes))

    def _count(self, rows: Ints, sign: int) -> None:
        """Put these users into the tally whole, or take them out."""
        if len(rows):
            terms = {name: metric.terms(rows) | {USERS: np.ones(len(rows))} for name, metric in self._metrics.items()}
            origins, labels, cells = self._cells(rows, terms)
            self.tally.add(origins, labels, Rows(cells.key, cells.time, sign * cells.stats))

    def _cells(self, rows: Ints, terms: dict[str, Terms]) -> tuple[KeyList, list[str], Rows]:
        """The terms of these users by origin and period, as the tally takes them."""
        period_s = self.roster.config.period_s
        period = np.floor(self._users["time"].take(rows) / period_s).astype(np.int64)
        earliest = period.min()
        cell, origin, period = number_pairs(self._users["origin"].take(rows), period - earliest, np.ptp(period) + 1)
        sums = np.zeros((len(origin), SUMS * len(self._metrics)))
        for name, own in terms.items():
            first = self.tally.first_sum(name)
            for place, values in own.items():
                sums[:, first + place] = np.bincount(cell, values)
        origin, origins = number_integers(origin)
        return self._origins.keys().take(origins), self._labels, Rows(origin, (earliest + period) * period_s, sums)

    def prune(self, now: float) -> None:
        for metric in self._metrics.values():
            metric.prune(now)

    def new_users(self, batch: Batch, columns: Columns) -> tuple[Array, Flags] | None:
        assert self.roster.config.unit
        if self.roster.tests["closed"].all():
            return None
        users = unit_hashes(batch, columns, self.roster.config.unit)
        return users, (self._users.find(KeyList.of_words(users)) < 0) & (users != NO_USER)

    def save(self) -> dict[str, Any]:
        waiting = {name: metric.waiting.save() for name, metric in self._metrics.items()}
        return super().save() | {"waiting": waiting, "silent": sorted(self._silent)}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        for name, metric in self._metrics.items():
            metric.waiting.restore(saved["waiting"][name])
        self._silent = set(saved["silent"])
