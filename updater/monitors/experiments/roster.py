"""The tests of one experiment, and the arms of each.

A test lists its arms' rows with the control first. The control and the arms that `split` names are there from the
start, with or without data. What would pass a limit is left out, and counted.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.grouping import ranks
from updater.arrays.keys import KeyList
from updater.arrays.saving import Saved
from updater.arrays.table import Table
from updater.arrays.types import Flags, Ints
from updater.config import ExperimentConfig
from updater.jobs import slices
from updater.state.labels import as_key_list, as_tuples

TEST_COLUMNS: dict[str, Any] = {
    "size": np.int32,
    "arms": (np.int32, (limits.ARMS,)),
    "periods": np.int32,
    "first": (float, (1,)),  # of each period, the start of its first stratum
    "last": (float, (1,)),  # and of its last, which is the same until periods are merged
    "began": float,  # with `per`
    "overfull": bool,  # an arm was left out
    "crossed": float,  # users seen in two arms
    "converted_early": float,  # users who converted before their exposure
    "decided": bool,  # a decision stands
    "arrived": float,  # when its first event did
    "dated": bool,  # its events have times
    "awaits_files": float,  # until when, for the metrics that have had no events although exposures were loaded
    "mature": bool,  # `min_runtime` was over at the last review
    "over": bool,  # at the last review its `end` had come, or it was being stopped
    "ended": bool,  # it has a final result
    "closed": bool,  # and takes no more events
    "invalid": bool,
    "watched": bool,  # its split looks wrong, so time alone may change its verdict
    "unreviewed": bool,
    "unpublished": bool,  # changed since subscribers were told
    "reported": bool,  # its result is up to date
}
ARM_COLUMNS: dict[str, Any] = {
    "test": np.int32,
    "seen": bool,
    "earliest": float,
    "latest": float,
    "share": float,  # as `split` has it written, or 0
    "counted": float,  # units since `split` last changed
    "strata": float,  # with `per`: how many it has been exposed in
    "short": bool,  # of traffic, while the split check fails
    "short_since": float,
    "finding": np.int8,  # what the standing decision says about it
}


def shares_of(config: ExperimentConfig) -> dict[str, float]:
    written = config.split if isinstance(config.split, dict) else {}
    return {name: weight / sum(written.values()) for name, weight in written.items()}


class Roster(Saved):
    """Two tables, `tests` and `arms`, whose rows refer to each other."""

    saves = ("tests", "arms", "overfull")

    def __init__(self, config: ExperimentConfig, cell_columns: int, **totals: Any) -> None:
        """`totals` are further columns of the arms."""
        self.config = config
        self.tests = Table(len(config.each), **TEST_COLUMNS)
        own: dict[str, Any] = {"cells": (float, (cell_columns, 1))} | totals
        self.arms = Table(len(config.each) + 1, **ARM_COLUMNS, **own)
        self.overfull = False  # a whole test was left out
        if not config.each:
            self._open(KeyList.of([]))

    def admit(self, keys: KeyList) -> Ints:
        """The row of each of these distinct arms, or -1 for those past a limit."""
        rows = self.arms.find(keys)
        new = np.flatnonzero(rows < 0)
        if not len(new):
            return rows
        keys = keys.take(new)
        group, owners = keys.project([*self.config.each, self.config.arm], self.config.each, {})
        unknown = np.flatnonzero(self.tests.find(owners) < 0)
        room = max(0, limits.EXPERIMENT_ARMS - len(self.arms)) // max(2, len(self._declared()))
        self.overfull |= len(unknown) > room
        self._open(owners.take(unknown[:room]))
        tests = self.tests.find(owners)[group]
        wanted = np.flatnonzero((tests >= 0) & (self.arms.find(keys) < 0))
        self._add_arms(keys.take(wanted), tests[wanted])
        rows[new] = self.arms.find(keys)
        return rows

    def redeclare(self, config: ExperimentConfig) -> None:
        """Arms that never had data go with the settings that named them."""
        self.config = config
        self.keep(np.ones(len(self.tests), bool), self.arms["seen"].copy())

    def keep(self, tests: Flags, arms: Flags) -> None:
        """Free all other rows, and list the arms afresh."""
        self.tests.keep(np.flatnonzero(tests))
        self.arms.keep(np.flatnonzero(arms))
        self.arms["test"][:] = (np.cumsum(tests) - 1)[self.arms["test"]]
        self.tests["size"][:] = 0
        self._list(np.arange(len(self.arms)))
        self._add_declared(np.arange(len(self.tests)))
        control = np.array([name == self.config.control for name in self.names(np.arange(len(self.arms)))], bool)
        self.tests["size"][:] = 0
        self._list(np.argsort(~control, kind="stable"))

    def names(self, arms: Ints) -> list[str]:
        return self.arms.keys().take(arms).columns()[-1]

    def labels(self, tests: Ints) -> list[tuple[str, ...]]:
        return as_tuples(self.tests.keys().take(tests))

    def arms_of(self, tests: Ints) -> tuple[Ints, Ints]:
        """Every arm of these tests: the position of its test among them, and its row."""
        position, place = np.nonzero(np.arange(limits.ARMS) < self.tests["size"][tests, None])
        return position, self.tests["arms"][tests[position], place]

    def batches(self, tests: Ints, arms_at_once: int) -> Iterator[Ints]:
        """Tests with the same number of arms, a few at a time."""
        if len(tests) == 1:
            yield tests
            return
        sizes = self.tests["size"][tests]
        for size in sorted(set(sizes.tolist())):
            alike = tests[sizes == size]
            yield from (alike[part] for part in slices(len(alike), max(1, arms_at_once // max(size, 1))))

    def arm_rows(self, tests: Ints) -> Ints:
        """The arms' rows, shaped (tests, arms), for tests with the same number of them."""
        return self.tests["arms"][tests, : self.tests["size"][tests[0]]]

    def _declared(self) -> list[str]:
        control = [] if self.config.control is None else [self.config.control]
        return list(dict.fromkeys([*control, *shares_of(self.config)]))

    def _open(self, keys: KeyList) -> None:
        if len(keys):
            tests = self.tests.append(keys)
            self.tests["began"][tests] = np.inf
            self.tests["unreviewed"][tests] = self.tests["unpublished"][tests] = True
            self._add_declared(tests)

    def _add_declared(self, tests: Ints) -> None:
        declared = self._declared()
        if declared and len(tests):
            keys = as_key_list([(*labels, name) for labels in self.labels(tests) for name in declared])
            absent = np.flatnonzero(self.arms.find(keys) < 0)
            self._add_arms(keys.take(absent), tests.repeat(len(declared))[absent])

    def _add_arms(self, keys: KeyList, tests: Ints) -> None:
        fits = self.tests["size"][tests] + ranks(tests) < limits.ARMS
        fits &= np.cumsum(fits) <= limits.EXPERIMENT_ARMS - len(self.arms)
        for flag in ("overfull", "unreviewed", "unpublished"):
            self.tests[flag][tests[~fits]] = True
        arms = self.arms.append(keys.take(np.flatnonzero(fits)))
        self.arms["test"][arms] = tests[fits]
        self.arms["earliest"][arms] = np.inf
        self.arms["latest"][arms] = -np.inf
        self._list(arms)

    def _list(self, arms: Ints) -> None:
        tests = self.arms["test"][arms]
        shares = shares_of(self.config)
        self.tests["arms"][tests, self.tests["size"][tests] + ranks(tests)] = arms
        np.add.at(self.tests["size"], tests, 1)
        self.arms["share"][arms] = [shares.get(name, 0) for name in self.names(arms)]
