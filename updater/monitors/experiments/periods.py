"""Each test's totals by arm and period, in bounded memory.

A test's periods are in order of time. Each starts as one stratum. When there are many, sparse ones are pooled and then
old neighbours merged, those first whose arms' shares agree: an event that comes late for a merged period can only be
compared with all of it.
"""

import numpy as np

from updater import limits
from updater.arrays.grouping import number_pairs, ranks
from updater.arrays.types import Flags, Floats, Ints
from updater.inference.experiments import cells as sums
from updater.inference.experiments.cells import EVENTS, MOMENTS, TRIALS
from updater.inference.numerics import TINY
from updater.monitors.experiments.roster import Roster

RECENT = limits.PERIODS // 8  # the newest periods, which are left as they are
CROWDED = limits.PERIODS - RECENT
ROOM = limits.PERIODS // 4
KEPT = CROWDED - ROOM
ARMS_AT_ONCE = 256  # merged in one delta, unless more have no room left
POOLED_S = 3600
AGREEMENT = 1e-3  # squared differences of shares below this matter less than the length of the merged period


class Periods:
    """Keeps the roster's `cells`, and the times at which each test's periods begin and end.

    With `has_sums` the arms also have `sums` by period, which are simply added up when periods are joined.
    """

    def __init__(self, roster: Roster, timed: bool, has_sums: bool = False) -> None:
        self._roster = roster
        self._tests = roster.tests
        self._arms = roster.arms
        self.timed = timed  # the exposure is elapsed time
        self._has_sums = has_sums
        self._by_period = ("cells", "sums") if has_sums else ("cells",)

    def add(self, arms: Ints, times: Floats, columns: dict[int, Floats]) -> None:
        """Add rows, each dated at the start of its stratum, to the columns of their cells."""
        tests = self._arms["test"][arms]
        places = self._locate(tests, times)
        known = np.flatnonzero(places >= 0)
        self._credit(arms[known], places[known], {column: values[known] for column, values in columns.items()})
        if len(known) < len(arms):
            for rows in self._rounds(tests, times, np.flatnonzero(places < 0)):
                self._open(tests[rows], times[rows])
                places = self._locate(tests[rows], times[rows])
                self._credit(arms[rows], places, {column: values[rows] for column, values in columns.items()})
        crowded = np.flatnonzero(self._tests["periods"] > CROWDED)
        if len(crowded):
            self._shorten(next(self._roster.batches(crowded, ARMS_AT_ONCE)))

    def add_sums(self, arms: Ints, times: Floats, sums: Floats) -> None:
        """For rows that `add` has been given, and that therefore have a period."""
        places = self._locate(self._arms["test"][arms], times)
        _, height, width = self._arms["sums"].shape
        columns = np.flatnonzero(sums.any(axis=0))
        flat = (arms.astype(np.intp) * height * width + places)[:, None] + columns * width
        np.add.at(self._arms["sums"].reshape(-1), flat.ravel(), sums[:, columns].ravel())  # far quicker in one axis

    def cells(self, tests: Ints, width: int | None = None) -> Floats:
        """A copy, for tests with the same number of arms, cut to the periods in use."""
        width = width or max(1, self._tests["periods"][tests].max())
        cells: Floats = self._arms["cells"][:, :, :width][self._roster.arm_rows(tests)]
        if self.timed:  # an arm's total for a stratum is one record
            y, t = cells[:, :, EVENTS], cells[:, :, TRIALS]
            single = (self._tests["first"][tests, :width] == self._tests["last"][tests, :width])[:, None, None]
            np.copyto(cells[:, :, MOMENTS], np.stack([t > 0, y * y, y * t, t * t], axis=2), where=single)
        return cells

    def sparse_joins(self, tests: Ints, cells: Floats) -> Flags:
        """Elapsed time passes for every arm, so with `per` no period lacks one.

        Where the split may change, pooling over a long time would let it fake a lift together with the base rate.
        """
        config = self._roster.config
        width = cells.shape[3]
        joins = np.zeros((len(cells), width), bool) if self.timed else sums.sparse_joins(cells)
        if config.split == "any":
            first, last = (self._tests[end][tests, :width] // (config.stratum or POOLED_S) for end in ("first", "last"))
            joins[:, 1:] &= last[:, 1:] == first[:, :-1]
        return joins

    def expose_all(self, tests: Ints) -> None:
        """With `per`, for tests in which an arm began earlier than was known: its silence since then counts too."""
        position, places = np.nonzero(np.arange(limits.PERIODS) < self._tests["periods"][tests, None])
        self._expose(tests[position], places)

    def _credit(self, arms: Ints, places: Ints, columns: dict[int, Floats]) -> None:
        cells = self._arms["cells"]
        _, height, width = cells.shape
        for column, values in columns.items():
            np.add.at(cells.reshape(-1), (arms.astype(np.intp) * height + column) * width + places, values)
        if self.timed and len(arms):
            _, tests, places = number_pairs(self._arms["test"][arms], places, width)
            self._expose(tests, places)

    def _expose(self, tests: Ints, places: Ints) -> None:
        """Every arm that has begun is exposed, in proportion to its intended share, even if it was silent."""
        position, arms = self._roster.arms_of(tests)
        tests = tests[position]
        places = places[position]
        begun = self._arms["earliest"][arms] <= self._tests["last"][tests, places]
        due = begun & (self._arms["cells"][arms, TRIALS, places] == 0)
        tests = tests[due]
        places = places[due]
        arms = arms[due]
        first = np.maximum(self._tests["first"][tests, places], self._arms["earliest"][arms])
        strata = 1 + (self._tests["last"][tests, places] - first) / self._roster.config.period_s
        share = self._arms["share"][arms]
        self._arms["cells"][arms, TRIALS, places] = strata * np.where(share > 0, share, 1)
        np.add.at(self._arms["strata"], arms, strata)

    def _locate(self, tests: Ints, times: Floats) -> Ints:
        """The period that holds each time, or -1."""
        first, last = self._tests["first"], self._tests["last"]
        places = self._tests["periods"][tests].astype(np.intp) - 1
        earlier = np.flatnonzero((places >= 0) & (times < first[tests, places]))
        if len(earlier) and len(self._tests) == 1:
            places[earlier] = first[0, : places[0] + 1].searchsorted(times[earlier], side="right") - 1
        elif len(earlier):
            own = tests[earlier]
            time = times[earlier]
            beyond = places[earlier]
            low = np.full(len(earlier), -1)
            for bit in reversed(range(int(beyond.max()).bit_length())):
                probe = np.minimum(low + 2**bit, beyond)
                low = np.where(first[own, probe] <= time, probe, low)
            places[earlier] = low
        return np.where(times <= last[tests, places], places, -1)

    def _rounds(self, tests: Ints, times: Floats, rows: Ints) -> list[Ints]:
        """The rows in order of time, in parts that bring no test more new periods than shortening makes room for."""
        if len(rows) <= ROOM:
            return [rows]
        number, owners, _ = _distinct(tests[rows], times[rows])
        turn = (ranks(owners) // ROOM)[number]
        order = np.argsort(turn, kind="stable")
        return np.split(rows[order], np.flatnonzero(np.diff(turn[order])) + 1)

    def _open(self, tests: Ints, times: Floats) -> None:
        _, tests, times = _distinct(tests, times)
        full = np.unique(tests[self._tests["periods"][tests] + ranks(tests) >= limits.PERIODS])
        for batch in self._roster.batches(full, ARMS_AT_ONCE):
            self._shorten(batch)
        uncovered = self._locate(tests, times) < 0
        tests = tests[uncovered]
        times = times[uncovered]
        places = self._tests["periods"][tests] + ranks(tests)
        self._widen(int(places.max(initial=0)) + 1)
        self._tests["first"][tests, places] = self._tests["last"][tests, places] = times
        np.add.at(self._tests["periods"], tests, 1)
        late = (places > 0) & (times < self._tests["first"][tests, places - 1])
        if late.any():
            self._sort(np.unique(tests[late]))

    def _widen(self, periods: int) -> None:
        width = self._tests["first"].shape[1]
        if periods > width:
            more = min(max(periods, 2 * width), limits.PERIODS) - width
            ends = [(self._tests, "first"), (self._tests, "last")]
            for table, name in ends + [(self._arms, name) for name in self._by_period]:
                table[name] = np.pad(table[name], [(0, 0)] * (table[name].ndim - 1) + [(0, more)])

    def _sort(self, tests: Ints) -> None:
        first = self._tests["first"][tests]
        order = np.where(np.arange(first.shape[1]) < self._tests["periods"][tests, None], first, np.inf).argsort(axis=1)
        for name in ("first", "last"):
            self._tests[name][tests] = np.take_along_axis(self._tests[name][tests], order, axis=1)
        position, arms = self._roster.arms_of(tests)
        for name in self._by_period:
            self._arms[name][arms] = np.take_along_axis(self._arms[name][arms], order[position, None], axis=2)

    def _shorten(self, tests: Ints) -> None:
        """Leave these tests, which have the same number of arms, with at most KEPT periods."""
        cells = self.cells(tests, self._tests["first"].shape[1])
        joins = self.sparse_joins(tests, cells) & self._old(tests)
        cells = sums.pooled(cells, joins)
        self._join(tests, joins)
        joins = self._cheapest_joins(tests, cells)
        self._arms["cells"][self._roster.arm_rows(tests)] = sums.merged(cells, joins)
        self._join(tests, joins)

    def _old(self, tests: Ints) -> Flags:
        return np.arange(self._tests["first"].shape[1]) < self._tests["periods"][tests, None] - RECENT

    def _cheapest_joins(self, tests: Ints, cells: Floats) -> Flags:
        """Odd periods may join the even one before them, so that no choice rules out another."""
        trials = cells[:, :, TRIALS]
        shares = trials / np.maximum(trials.sum(axis=1, keepdims=True), TINY)
        difference = ((shares[:, :, 1::2] - shares[:, :, :-1:2]) ** 2).sum(axis=1)
        length = self._tests["last"][tests, 1::2] - self._tests["first"][tests, :-1:2]
        cost = np.where(self._old(tests)[:, 1::2], length * (AGREEMENT + difference), np.inf)
        joins = np.zeros(trials[:, 0].shape, bool)
        joins[:, 1::2] = (
            cost.argsort(axis=1, kind="stable").argsort(axis=1) < self._tests["periods"][tests, None] - KEPT
        )
        return joins

    def _join(self, tests: Ints, joins: Flags) -> None:
        if self._has_sums:
            arms = self._roster.arm_rows(tests)
            self._arms["sums"][arms] = sums.pooled(self._arms["sums"][arms], joins)
        places = sums.places(joins)
        ends = np.roll(~joins, -1, axis=1)
        for name, kept in ("first", ~joins), ("last", ends):
            self._tests[name][tests[np.nonzero(kept)[0]], places[kept]] = self._tests[name][tests][kept]
        self._tests["periods"][tests] -= joins.sum(axis=1, dtype=np.int32)


def _distinct(tests: Ints, times: Floats) -> tuple[Ints, Ints, Floats]:
    """Each row's number among the distinct pairs, and both halves of those, in order of test and then time."""
    moments, moment = np.unique(times, return_inverse=True)
    number, owners, own = number_pairs(tests, moment, len(moments))
    return number, owners, moments[own]
