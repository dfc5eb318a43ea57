"""The course of a test in time: when it is old enough for a winner, and when it is over.

A test that has `ended` has a final result. It is also `closed`, and takes no more events, unless its data is history
that began to arrive only after its `end`. Nobody can tell when all of that has come, so each part ends it anew.
"""

from typing import NamedTuple

import numpy as np

from updater.arrays import grouping
from updater.arrays.types import Flags, Floats, Ints
from updater.monitors.experiments.roster import Roster

DAY_S = 86_400.0
DEFAULT_RUNTIME_S = 7 * DAY_S  # for a test with metrics, so that every day of the week has its say


class Stage(NamedTuple):
    """Of some tests, as of their last review."""

    is_young: Flags  # too young for a winner, as when `min_runtime` is not over
    is_over: Flags  # its `end` has come, or it is being stopped
    awaits_files: Flags  # It is young for this reason.


class Life:
    """Keeps the columns of the roster's tests that go by the clock."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._tests = roster.tests

    def note_arrival(self, tests: Ints, is_dated: bool, now: float) -> None:
        """These tests have had events."""
        self._tests["dated"][tests] |= is_dated
        if len(new := tests[self._tests["arrived"][tests] == 0]):
            new = np.unique(new)
            self._tests["arrived"][new[np.isfinite(self._earliest(new))]] = now

    def advance(self, now: float, stopped: Flags | bool = False) -> Ints:
        """Bring the stages up to date. Returns the tests whose stage has changed."""
        config = self._roster.config
        table = self._tests
        tests = np.arange(len(table))
        is_mature = table["mature"].copy()
        is_over = np.zeros(len(table), bool) | stopped
        if config.min_runtime or config.metrics:
            is_mature = self._runtime(tests, self.end_time(now)) >= self.min_runtime(tests)
        if config.end is not None and now >= config.end:
            is_over |= np.isfinite(self._earliest(tests))  # A test with no data may be waiting for its history.
        has_waited = (table["awaits_files"] > 0) & ((table["awaits_files"] <= now) | is_over)
        changed = np.flatnonzero((is_mature != table["mature"]) | (is_over != table["over"]) | has_waited)
        table["awaits_files"][has_waited] = 0
        table["mature"][:] = is_mature
        table["over"][:] = is_over
        return changed

    def next_change(self, now: float) -> float:
        """No stage changes by the clock before this time."""
        config = self._roster.config
        table = self._tests
        if (table["over"] & ~table["ended"]).any():  # A stop that has not taken effect lasts only for its review.
            return now
        times = [table["awaits_files"][table["awaits_files"] > 0]]
        if config.end is not None and now < config.end:
            times.append(np.array([config.end]))
        if config.min_runtime or config.metrics:
            young = np.flatnonzero(~table["mature"])
            times.append(now + self.min_runtime(young) - self._runtime(young, self.end_time(now)))
        return float(np.concatenate(times).min(initial=np.inf))

    def stage(self, tests: Ints) -> Stage:
        is_young = (self.min_runtime(tests) > 0) & ~self._tests["mature"][tests]
        awaits_files = self._tests["awaits_files"][tests] > 0
        return Stage(is_young | awaits_files, self._tests["over"][tests], awaits_files)

    def min_runtime(self, tests: Ints) -> Floats:
        config = self._roster.config
        if config.min_runtime is not None:
            return np.full(len(tests), config.min_runtime)
        return np.where(self._tests["dated"][tests] & bool(config.metrics), DEFAULT_RUNTIME_S, 0)

    def end_time(self, now: float) -> float:
        return min(now, self._roster.config.end or now)

    def is_history(self, tests: Ints) -> Flags:
        return self._tests["arrived"][tests] >= (self._roster.config.end or np.inf)

    def days_left(self, tests: Ints, progress: Floats, now: float) -> Floats:
        """At the pace so far, or NaN while there is none to go by."""
        runtime = self._runtime(tests, now)
        is_known = (progress > 0) & (runtime > 0) & self._tests["dated"][tests]
        left = np.where(is_known, runtime / np.where(is_known, progress, 1) - runtime, np.nan)
        left = np.maximum(left, self.min_runtime(tests) - runtime)
        left = np.minimum(left, (self._roster.config.end or np.inf) - now)
        return np.maximum(left, 0) / DAY_S

    def _runtime(self, tests: Ints, now: float) -> Floats:
        """The first event is known only by its period, unless it also arrived in that period."""
        earliest = self._earliest(tests)
        arrived = self._tests["arrived"][tests]
        was_live = (earliest <= arrived) & (arrived < earliest + self._roster.config.period_s)
        return np.maximum(now - np.where(was_live, arrived, earliest), 0)

    def _earliest(self, tests: Ints) -> Floats:
        position, arms = self._roster.arms_of(tests)
        return grouping.earliest(self._roster.arms["earliest"][arms], position, len(tests))
