"""Between a stream and the roster: a delta's rows become arms' totals, and those become matchups and posteriors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from updater.arrays.grouping import number_integers
from updater.arrays.keys import KeyList
from updater.arrays.types import Flags, Floats, Ints
from updater.config import ExperimentConfig
from updater.inference.detection.thresholds import pick
from updater.inference.experiments import cells
from updater.inference.experiments.cells import EVENTS, MOMENTS, TRIALS
from updater.inference.experiments.matchups import Matchups, MeanMatchups
from updater.inference.families import Family
from updater.inference.families.base import widened
from updater.inference.numerics import TINY
from updater.inference.priors import Posterior
from updater.ingest.delta import Rows
from updater.monitors.experiments.periods import Periods
from updater.monitors.experiments.roster import Roster, shares_of
from updater.query.units import units_of
from updater.state.monitor import family_for, prior_for
from updater.state.stream import Stream

SUMS = 7  # for each metric: n, Σy, Σy², Σx, Σx² and Σxy, and the number of users whose y is not zero
USERS, Y, YY, X, XX, XY, AFFECTED = range(SUMS)


class Tally(ABC):
    """Adds rows of statistics to the arms and their periods.

    Each label in `segments` has a tally of its own, of the same rows, in which every value of that label is a test.
    """

    has_moments = False  # whether its rows end with the columns of `TableSpec.moments`
    _totals: str  # the arms' column that this kind of tally keeps beside the cells
    unit: str  # what `n` counts

    def __init__(self, roster: Roster, stream: Stream, periods: Periods) -> None:
        self.roster = roster
        self.stream = stream
        self.periods = periods
        config = roster.config
        self.segments = {label: make_tally(_of_segments(config, label), stream) for label in config.segments}

    @property
    def family(self) -> Family:
        return family_for(self.roster.config, self.stream)

    @property
    def checks_split(self) -> bool:
        return self.roster.config.split != "any"

    def add(self, keys: KeyList, labels: Sequence[str], rows: Rows, times: Floats | None = None) -> Ints:
        """Returns the test of each row that counted.

        `rows.key` indexes `keys`, whose columns are `labels`. With `per`, `times` are the events' own, in order.
        """
        for part in self.segments.values():
            part.add(keys, labels, rows, times)
        table = self.roster.arms
        arms, rows = self._counted(keys, labels, rows)
        table["seen"][arms] = True
        backdated = arms[rows.time < table["earliest"][arms]]
        np.minimum.at(table["earliest"], arms, rows.time)
        np.maximum.at(table["latest"], arms, rows.time)
        self._credit(arms, rows)
        tests: Ints = table["test"][arms]
        if self.periods.timed and len(backdated):
            self.periods.expose_all(np.unique(table["test"][backdated]))
        if times is not None and len(times):
            first = np.minimum(times.searchsorted(np.floor(rows.time)), len(times) - 1)
            np.minimum.at(self.roster.tests["began"], tests, times[first])
        return tests

    def _counted(self, keys: KeyList, labels: Sequence[str], rows: Rows) -> tuple[Ints, Rows]:
        """The arm of each row that counts, and those rows."""
        config = self.roster.config
        group, keys = keys.project(labels, [*config.each, config.arm], config.where)
        used = np.zeros(len(keys) + 1, bool)  # the spare last entry takes the keys that `where` leaves out
        used[group[rows.key]] = True
        found = np.full(len(used), -1)
        found[np.flatnonzero(used[:-1])] = self.roster.admit(
            keys if used[:-1].all() else keys.take(used[:-1].nonzero()[0])
        )
        arms = found[group[rows.key]]
        counted = np.flatnonzero(arms >= 0)
        counted = counted[~self.roster.tests["closed"][self.roster.arms["test"][arms[counted]]]]
        return (arms, rows) if len(counted) == len(arms) else (arms[counted], rows.take(counted))

    @abstractmethod
    def _credit(self, arms: Ints, rows: Rows) -> None: ...

    @abstractmethod
    def matchups(self, tests: Ints, arms: Ints, metric: str | None) -> Matchups | MeanMatchups:
        """For tests whose arms have these rows, shaped (tests, arms)."""

    def _concurrent(self, arms: Ints) -> Flags:
        earliest, latest = (self.roster.arms[end][arms] for end in ("earliest", "latest"))
        began_before_end: Flags = earliest[:, :, None] <= latest[:, None, :]
        return began_before_end & began_before_end.mT

    def parents(self, label: str) -> Ints:
        """For each segment by this label, the row of the test that it is part of, or -1."""
        each = self.roster.config.each
        group, tests = self.segments[label].roster.tests.keys().project([*each, label], each, {})
        return self.roster.tests.find(tests)[group]

    def clear(self, tests: Ints) -> None:
        """Empty the arms of these tests, so that their totals can be added anew."""
        tests = tests[~self.roster.tests["closed"][tests]]
        _, arms = self.roster.arms_of(tests)
        for name in ("counted", "cells", self._totals):
            self.roster.arms[name][arms] = 0
        for label, part in self.segments.items():
            part.clear(np.flatnonzero(np.isin(self.parents(label), tests)))

    def keep(self, is_kept: Flags) -> None:
        """Free all other tests."""
        self.roster.keep(is_kept, is_kept[self.roster.arms["test"]])
        self.roster.overfull = False
        for label, part in self.segments.items():
            part.keep(self.parents(label) >= 0)

    def redeclare(self, config: ExperimentConfig, moved: Ints | None) -> None:
        old, arms = self.roster.config, self.roster.arms
        if (shares_of(old), old.split == "any") != (shares_of(config), config.split == "any"):
            arms["counted"][:] = arms["short"][:] = 0
        if old.control != config.control:
            cells.drop_corrections(arms["cells"])
        self.roster.redeclare(config)
        for label, part in self.segments.items():
            part.redeclare(_of_segments(config, label), moved)

    def save(self) -> dict[str, Any]:
        segments = {label: part.roster.save() for label, part in self.segments.items()}
        return {"roster": self.roster.save(), "segments": segments}

    def restore(self, saved: dict[str, Any]) -> None:
        self.roster.restore(saved["roster"])
        for label, part in self.segments.items():
            part.roster.restore(saved["segments"][label])


class MeanTally(Tally):
    """For metrics, and for the values of a `normal` stream. The cells hold only the number of units.

    With metrics, a row has the sums of each metric, in the order of the metrics' names.
    """

    _totals = "sums"

    def __init__(self, config: ExperimentConfig, stream: Stream) -> None:
        roster = Roster(config, cells.BOUNDED_COLUMNS, sums=(float, (SUMS * max(1, len(config.metrics)), 1)))
        super().__init__(roster, stream, Periods(roster, timed=False, has_sums=True))
        self.unit = "users" if config.metrics else "values"
        for name in config.metrics:
            roster.tests.declare(f"unnamed {name}", float)

    def _credit(self, arms: Ints, rows: Rows) -> None:
        units = rows.stats[:, 0]
        sums = rows.stats
        if not self.roster.config.metrics:
            _, mean, _, squares = rows.stats.T
            sums = np.zeros((len(units), SUMS))
            sums[:, :3] = np.column_stack([units, units * mean, squares + units * mean**2])
        counted = self.roster.arms["counted"]
        np.add.at(counted, arms, units)
        np.maximum(counted, 0, out=counted)  # A user who leaves an arm may have come before the count began.
        self.periods.add(arms, rows.time, {TRIALS: units})
        self.periods.add_sums(arms, rows.time, sums)

    def matchups(self, tests: Ints, arms: Ints, metric: str | None) -> MeanMatchups:
        metrics = self.roster.config.metrics
        own = metrics[metric] if metric else None
        first = self.first_sum(metric)
        joins = self.periods.sparse_joins(tests, self.periods.cells(tests))
        sums = self.roster.arms["sums"][:, first : first + AFFECTED, : joins.shape[1]][arms]
        is_ratio = own is not None and own.measure == "mean"
        has_covariate = own is not None and bool(own.before or own.covariate)
        return MeanMatchups(cells.pooled(sums, joins), self._concurrent(arms), is_ratio, has_covariate, bool(metrics))

    def revise(self, keys: KeyList, labels: Sequence[str], rows: Rows) -> None:
        """As `add`, for rows that only change the sums of users who have been added."""
        for part in self.segments.values():
            assert isinstance(part, MeanTally)
            part.revise(keys, labels, rows)
        arms, rows = self._counted(keys, labels, rows)
        self.periods.add_sums(arms, rows.time, rows.stats)

    def add_unnamed(self, metric: str, events: int) -> None:
        """These events of the metric were not zero, and named no user. Any of them may be of any arm."""
        self.roster.tests[f"unnamed {metric}"][:] += events

    def reach(self, arms: Ints, metric: str) -> tuple[Floats, Floats, Floats]:
        """For each arm: its users whose figure is not zero, the unnamed events, and the users that it has measured."""
        first = self.first_sum(metric)
        sums = self.roster.arms["sums"][:, first : first + SUMS][arms].sum(axis=-1)
        users = sums[..., USERS]
        if self.roster.config.metrics[metric].measure == "mean":  # Users without events say nothing about a mean.
            users = np.minimum(users, sums[..., X])
        return sums[..., AFFECTED], self.roster.tests[f"unnamed {metric}"][self.roster.arms["test"][arms]], users

    def first_sum(self, metric: str | None) -> int:
        return SUMS * sorted(self.roster.config.metrics).index(metric) if metric else 0


class RateTally(Tally):
    """For events in trials or in an exposure, which are kept as the statistics of the stream's family."""

    _totals = "stats"

    def __init__(self, config: ExperimentConfig, stream: Stream) -> None:
        family = family_for(config, stream)
        columns = cells.BOUNDED_COLUMNS if family.bounded else cells.COUNT_COLUMNS
        roster = Roster(config, columns, stats=(float, (family.width,)))
        super().__init__(roster, stream, Periods(roster, timed=bool(stream.config.per)))
        self.has_moments = not family.bounded and not stream.config.per
        self.unit = units_of(stream.config).n

    @property
    def checks_split(self) -> bool:
        """Records of counts need not be units of traffic, unless a written `split` says so. With `per` they are not."""
        split = self.roster.config.split
        return split != "any" and (self.family.bounded or (self.has_moments and split is not None))

    def _credit(self, arms: Ints, rows: Rows) -> None:
        family, table = self.family, self.roster.arms
        stats = rows.stats[:, : family.width]
        group, own = number_integers(arms)
        table["stats"][own] = family.merge(table["stats"][own], family.pool(stats, group, len(own)))
        trials, events = self.counts(stats)
        columns = {EVENTS: events} if self.stream.config.per else {EVENTS: events, TRIALS: trials}
        if self.has_moments:
            columns |= dict(enumerate(rows.stats[:, family.width :].T, MOMENTS.start))
        np.add.at(table["counted"], arms, columns[MOMENTS.start] if self.has_moments else trials)
        self.periods.add(arms, rows.time, columns)

    def matchups(self, tests: Ints, arms: Ints, metric: str | None) -> Matchups:
        own = self.periods.cells(tests)
        return Matchups(cells.pooled(own, self.periods.sparse_joins(tests, own)), self._concurrent(arms))

    def redeclare(self, config: ExperimentConfig, moved: Ints | None) -> None:
        if moved is not None:
            self.roster.arms["stats"] = widened(self.roster.arms["stats"], moved, self.stream.family.width)
        super().redeclare(config, moved)

    def statistics(self, arms: Ints, now: float) -> Floats:
        """The family's statistics of each arm, over all its periods."""
        stats: Floats = self.roster.arms["stats"][arms]
        if self.stream.config.per:
            return self.family.with_exposure(stats, self._elapsed(arms, now) / self.stream.config.per)
        return stats

    def counts(self, stats: Floats) -> tuple[Floats, Floats]:
        """The trials and events of the compared parameter, from statistics along the last axis."""
        trials, events = self.family.counts(stats.reshape(-1, stats.shape[-1]))
        events = pick(events, self._category())
        return trials.reshape(stats.shape[:-1]), events.reshape(stats.shape[:-1])

    def restated(self, stats: Floats, events: Floats, trials: Floats) -> Floats:
        """Statistics like these, but with other counts. The categories that are not compared keep their proportions."""
        category = self._category()
        if category is None:
            return self.family.from_counts(events.ravel(), trials.ravel()).reshape(stats.shape)
        others = stats + TINY
        others[..., category] = 0
        restated: Floats = others / others.sum(axis=-1, keepdims=True) * np.maximum(trials - events, 0)[..., None]
        restated[..., category] = events
        return restated

    def posterior(self, stats: Floats) -> Posterior:
        """Of the compared parameter, with a row for each set of statistics along the last axis."""
        posterior = prior_for(self.roster.config, self.stream).posterior(stats.reshape(-1, stats.shape[-1]))
        return posterior.share(self._category())

    def _elapsed(self, arms: Ints, now: float) -> Floats:
        """Watched seconds since each arm began, times its mean intended share if `split` is written out."""
        assert self.stream.uptime
        table = self.roster.arms
        began = np.maximum(table["earliest"][arms], self.roster.tests["began"][table["test"][arms]])
        share = table["cells"][arms, TRIALS].sum(axis=1) / np.maximum(table["strata"][arms], 1)
        return self.stream.uptime.exposure(np.minimum(began, now), now) * share

    def _category(self) -> int | None:
        category = self.roster.config.category
        return None if category is None else self.family.categories.index(category)


def make_tally(config: ExperimentConfig, stream: Stream) -> Tally:
    return (RateTally if family_for(config, stream).counts_events and not config.metrics else MeanTally)(config, stream)


def _of_segments(config: ExperimentConfig, label: str) -> ExperimentConfig:
    """A segment has no plan of its own, and shows the primary metric with no regard to guardrails."""
    metrics = {name: replace(metric, guardrail=None) for name, metric in config.metrics.items()}
    return replace(config, each=(*config.each, label), segments=(), effect=None, metrics=metrics)
