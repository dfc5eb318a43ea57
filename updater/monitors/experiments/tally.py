"""Between a stream and the roster: a delta's rows become arms' totals, and those become posteriors."""

from collections.abc import Sequence

import numpy as np

from updater.arrays.keys import KeyList
from updater.arrays.types import Floats, Ints
from updater.inference.experiments.cells import EVENTS, MOMENTS, TRIALS
from updater.inference.numerics import TINY
from updater.inference.priors import Posterior
from updater.ingest.delta import Rows
from updater.monitors.experiments.periods import Periods
from updater.monitors.experiments.roster import Roster
from updater.state.stream import Stream


class Tally:
    """Adds rows of statistics to the arms and their periods, and reads the arms' totals back."""

    def __init__(self, roster: Roster, stream: Stream) -> None:
        self._roster, self.stream = roster, stream
        self.periods = Periods(roster, timed=bool(stream.config.per))

    @property
    def has_moments(self) -> bool:
        return not self.stream.family.bounded and not self.stream.config.per

    @property
    def checks_split(self) -> bool:
        """Records of counts need not be units of traffic, unless a written `split` says so. With `per` they are not."""
        split = self._roster.config.split
        return split != "any" and (self.stream.family.bounded or (self.has_moments and split is not None))

    @property
    def unit(self) -> str:
        return "trials" if self.stream.family.bounded else "units of exposure"

    def add(self, keys: KeyList, labels: Sequence[str], rows: Rows, times: Floats | None = None) -> Ints:
        """Returns the test of each row that counted.

        `rows.key` indexes `keys`, whose columns are `labels`. With `per`, `times` are the events' own, in order.
        """
        config, family, table = self._roster.config, self.stream.family, self._roster.arms
        group, keys = keys.project(labels, [*config.each, config.arm], config.where)
        used = np.zeros(len(keys) + 1, bool)  # the spare last entry takes the keys that `where` leaves out
        used[group[rows.key]] = True
        found = np.full(len(used), -1)
        found[np.flatnonzero(used[:-1])] = self._roster.admit(
            keys if used[:-1].all() else keys.take(used[:-1].nonzero()[0])
        )
        group = group[rows.key]
        counted = np.flatnonzero(found[group] >= 0)
        rows, group = rows.take(counted), group[counted]
        arms = found[group]
        stats = rows.stats[:, : family.width]
        admitted = np.flatnonzero(found >= 0)

        more = family.pool(stats, group, len(found))[admitted]
        table["stats"][found[admitted]] = family.merge(table["stats"][found[admitted]], more)
        table["seen"][arms] = True
        backdated = arms[rows.time < table["earliest"][arms]]
        np.minimum.at(table["earliest"], arms, rows.time)
        np.maximum.at(table["latest"], arms, rows.time)
        trials, events = self.counts(stats)
        columns = {EVENTS: events} if self.stream.config.per else {EVENTS: events, TRIALS: trials}
        if self.has_moments:
            columns |= dict(enumerate(rows.stats[:, family.width :].T, MOMENTS.start))
        np.add.at(table["counted"], arms, columns[MOMENTS.start] if self.has_moments else trials)
        self.periods.add(arms, rows.time, columns)
        tests: Ints = table["test"][arms]
        if self.stream.config.per and len(backdated):
            self.periods.expose_all(np.unique(table["test"][backdated]))
        if times is not None and len(times):
            first = np.minimum(times.searchsorted(np.floor(rows.time)), len(times) - 1)
            np.minimum.at(self._roster.tests["began"], tests, times[first])
        return tests

    def clear(self, tests: Ints) -> None:
        """Empty the arms of these tests, so that their totals can be added anew."""
        _, arms = self._roster.arms_of(tests)
        for name in ("stats", "cells", "counted"):
            self._roster.arms[name][arms] = 0

    def statistics(self, arms: Ints, now: float) -> Floats:
        """The family's statistics of each arm, over all its periods."""
        stats: Floats = self._roster.arms["stats"][arms]
        if self.stream.config.per:
            return self.stream.family.with_exposure(stats, self._elapsed(arms, now) / self.stream.config.per)
        return stats

    def counts(self, stats: Floats) -> tuple[Floats, Floats]:
        """The trials and events of the compared parameter, from statistics along the last axis."""
        trials, events = self.stream.family.counts(stats.reshape(-1, stats.shape[-1]))
        category = self._category()
        if category is not None:
            events = events[:, category]
        return trials.reshape(stats.shape[:-1]), events.reshape(stats.shape[:-1])

    def restated(self, stats: Floats, events: Floats, trials: Floats) -> Floats:
        """Statistics like these, but with other counts. The categories that are not compared keep their proportions."""
        category = self._category()
        if category is None:
            return self.stream.family.from_counts(events.ravel(), trials.ravel()).reshape(stats.shape)
        others = stats + TINY
        others[..., category] = 0
        restated: Floats = others / others.sum(axis=-1, keepdims=True) * np.maximum(trials - events, 0)[..., None]
        restated[..., category] = events
        return restated

    def posterior(self, stats: Floats) -> Posterior:
        """Of the compared parameter, with a row for each set of statistics along the last axis."""
        posterior = self.stream.prior.posterior(stats.reshape(-1, stats.shape[-1]))
        category = self._category()
        return posterior if category is None else posterior.share(category)

    def _elapsed(self, arms: Ints, now: float) -> Floats:
        """Watched seconds since each arm began, times its mean intended share if `split` is written out."""
        assert self.stream.uptime
        table = self._roster.arms
        began = np.maximum(table["earliest"][arms], self._roster.tests["began"][table["test"][arms]])
        share = table["cells"][arms, TRIALS].sum(axis=1) / np.maximum(table["strata"][arms], 1)
        elapsed: Floats = self.stream.uptime.exposure(np.minimum(began, now), now) * share
        return elapsed

    def _category(self) -> int | None:
        category = self._roster.config.category
        return None if category is None else self.stream.family.categories.index(category)
