"""How each kind of stream feeds an experiment, and what can be wrong with its data."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from updater.arrays.grouping import latest
from updater.arrays.keys import KeyList
from updater.arrays.saving import Saved
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.ingest.batch import Batch
from updater.ingest.columns import Columns
from updater.ingest.delta import Rows, StreamDelta, TableSpec, UserEvents
from updater.ingest.fold import fold, moments
from updater.ingest.ids import user_events
from updater.monitors.experiments import sentences
from updater.monitors.experiments.checks import Objection
from updater.monitors.experiments.repeats import Repeats
from updater.monitors.experiments.roster import Roster
from updater.monitors.experiments.tally import RateTally, Tally
from updater.state.counters import Counters
from updater.state.users import Users

WAITING_SHARE = 0.01  # of a test's successes may wait for their trials, since counters are not read at one instant
FEWEST_WAITING = 10  # to make a test invalid; fewer only hold its verdict up


class Feed(Saved):
    """Events that are trials as they stand. Their ids, if they have any, may show that they are not independent."""

    saves: ClassVar[tuple[str, ...]] = ("_repeats",)

    def __init__(self, roster: Roster, tally: Tally) -> None:
        self.roster = roster
        self.tally = tally
        self.stream = tally.stream
        self._repeats = Repeats(roster.config)

    @property
    def spec(self) -> TableSpec:
        config = self.roster.config
        return TableSpec(
            config.period_s, start=config.start, end=config.end, moments=self.tally.has_moments, above=config.cut
        )

    def tables(self) -> dict[str, TableSpec]:
        return {"periods": self.spec}

    def add(self, delta: StreamDelta, tables: Mapping[str, Rows], now: float) -> Ints:
        """Returns the tests that changed."""
        if delta.ids:
            self._repeats.add(delta.ids, delta.keys, self.stream.config.labels)
        return self.tally.add(delta.keys, self.stream.config.labels, tables["periods"], delta.times)

    def forget(self) -> None:
        """Some tests have left the roster."""
        self._repeats.keep(self.roster.tests)

    def prune(self, now: float) -> None:
        """Free what has waited too long for other events."""

    def close(self) -> None:
        """A test has ended for good, so what was kept only for its later events may be freed."""

    def new_users(self, batch: Batch, columns: Columns) -> tuple[Array, Flags] | None:
        return None

    def objections(self, tests: Ints) -> Iterator[Objection]:
        if not self.roster.config.independent and len(harmed := self._repeats.harmed()):
            is_harmed = np.isin(tests, self.roster.tests.find(harmed))
            can_have_unit = self.stream.family.takes_booleans
            yield Objection(is_harmed, invalidates=True, sentence=lambda _: sentences.repeating_ids(can_have_unit))

    def counts(self, tests: Ints) -> dict[str, Floats]:
        """What a result gives beside its arms, by the name of the field. `sentences.COUNTS` words them."""
        return {}

    def tests_of(self, keys: KeyList, labels: tuple[str, ...]) -> Ints:
        """The row of each key's test, or -1."""
        config = self.roster.config
        group, tests = keys.project(labels, config.each, config.where)
        return np.append(self.roster.tests.find(tests), -1)[group]


class UserFeed(Feed):
    """With `unit`. The stream takes a user for new after `convert_within`, but a test enrols each only once."""

    saves = ("_users", "_generation")

    def __init__(self, roster: Roster, tally: Tally) -> None:
        super().__init__(roster, tally)
        config = self.stream.config
        self._users = Users(config.labels, config.convert_within, renews=False, each=roster.config.each)
        self._generation = self.stream.generation  # Users whom the stream enrolled in an earlier one take no part.

    def add(self, delta: StreamDelta, tables: Mapping[str, Rows], now: float) -> Ints:
        labels = self.stream.config.labels
        if not delta.users:
            return np.zeros(0, np.intp)
        self._users.set_window(self.stream.config.convert_within)
        batch, crossed, early, _ = self._users.enrol(self._own(delta.users), self.stream.generation, now)
        if delta.users.counted:
            changed = self.tally.add(delta.keys, labels, tables["periods"])
            keys = delta.keys.take(delta.crossed.key if delta.crossed else np.zeros(0, np.intp))
            crossed = delta.crossed.stats if delta.crossed else crossed[:0]
            early = np.zeros(len(keys))
        else:
            changed = self.tally.add(batch.keys, labels, fold(batch, self.stream.family, self.spec))
            keys = batch.keys
        tests = self.tests_of(keys, labels)
        known = tests >= 0
        np.add.at(self.roster.tests["crossed"], tests[known], crossed[known, labels.index(self.roster.config.arm)])
        np.add.at(self.roster.tests["converted_early"], tests[known], early[known])
        return np.concatenate([changed, tests[known]])

    def _own(self, events: UserEvents) -> UserEvents:
        """Only as conversions do these count: events that `where` leaves out, and those of users enrolled before."""
        assert events.generation is not None
        is_exposure = self._is_picked(events) & (events.generation >= self._generation)
        return replace(events, key=np.where(is_exposure, events.key, -1))

    def _is_picked(self, events: UserEvents) -> Flags:
        group, _ = events.keys.project(self.stream.config.labels, (), self.roster.config.where)
        return np.append(group, -1)[events.key] >= 0

    def new_users(self, batch: Batch, columns: Columns) -> tuple[Array, Flags] | None:
        """With `each`, a user whom the stream knows takes a row in every further test."""
        if not self.roster.config.each:
            return None
        events = user_events(batch)
        enrolments, is_new = self._users.enrolments_of(events)
        return enrolments, is_new & self._is_picked(events)

    def forget(self) -> None:
        keys = self._users.keys()
        gone = np.flatnonzero(self.tests_of(keys, self.stream.config.labels) < 0)
        self._users.forget(keys.take(gone), self.stream.generation)

    def counts(self, tests: Ints) -> dict[str, Floats]:
        table = self.roster.tests
        return {"users_in_two_arms": table["crossed"][tests], "early_conversions": table["converted_early"][tests]}


class CounterFeed(Feed):
    """With `cumulative = true`. Successes that wait for their trials are missing from the totals."""

    def objections(self, tests: Ints) -> Iterator[Objection]:
        assert isinstance(self.tally, RateTally)
        waiting = self._waiting(tests)
        position, arms = self.roster.arms_of(tests)
        successes = np.bincount(position, self.tally.counts(self.roster.arms["stats"][arms])[1], len(tests))
        matters = waiting > WAITING_SHARE * successes
        for applies, invalidates in (matters & (waiting >= FEWEST_WAITING), True), (matters, False):
            yield Objection(applies, invalidates, lambda row: sentences.waiting_successes(round(waiting[row])))

    def counts(self, tests: Ints) -> dict[str, Floats]:
        return {"waiting_successes": self._waiting(tests)}

    def _waiting(self, tests: Ints) -> Floats:
        assert isinstance(self.stream.increments, Counters)
        keys, successes = self.stream.increments.waiting()
        if not len(keys):
            return np.zeros(len(tests))
        own = self.tests_of(keys, self.stream.config.labels)
        return np.bincount(own[own >= 0], successes[own >= 0], len(self.roster.tests))[tests]


class TotalsFeed(Feed):
    """With `cumulative = "latest"`. A test takes the stream's totals whenever all its arms have the same time's."""

    def add(self, delta: StreamDelta, tables: Mapping[str, Rows], now: float) -> Ints:
        keys, stats, tests, is_in_step = self._totals()
        taken = np.flatnonzero(is_in_step)
        stats = stats[taken]
        if isinstance(self.tally, RateTally) and self.tally.has_moments:  # Each key's total is one record.
            trials, events = self.tally.counts(stats)
            stats = np.column_stack([stats, *moments(events, trials)])
        self.tally.clear(np.unique(tests[taken][tests[taken] >= 0]))
        changed = self.tally.add(keys, self.stream.config.labels, Rows(taken, np.zeros(len(taken)), stats))
        return np.concatenate([changed, tests[tests >= 0]])

    def _totals(self) -> tuple[KeyList, Floats, Ints, Flags]:
        """The stream's keys, and for each its statistics, its test, and whether that test's arms are in step."""
        config = self.roster.config
        stream = self.stream
        rows = np.flatnonzero(stream.table["alive"] & (stream.table["updated"] >= (config.start or -np.inf)))
        arm_labels = [*config.each, config.arm]
        arm, arms = stream.table.keys().take(rows).project(stream.config.labels, arm_labels, config.where)
        rows = rows[arm >= 0]
        arm = arm[arm >= 0]
        test, tests = arms.project(arm_labels, config.each, {})
        dated = latest(stream.table["updated"][rows], arm, len(arms))
        is_behind = latest(dated, test, len(tests))[test] - dated > config.period_s / 2
        is_in_step = np.bincount(test, is_behind, len(tests)) == 0
        keys = stream.table.keys().take(rows)
        return keys, stream.read(rows, 0), self.roster.tests.find(tests)[test[arm]], is_in_step[test[arm]]

    def objections(self, tests: Ints) -> Iterator[Objection]:
        _, _, own, is_in_step = self._totals()
        yield Objection(np.isin(tests, own[~is_in_step]), invalidates=False, sentence=lambda _: sentences.OUT_OF_STEP)
