"""Keeps a learned prior up to date: when a fit is due, the sample of keys that it is made on, and the fit itself.

The sample is chosen by the keys' hashes. So the same data gives the same prior, in whatever order it came, and a prior
does not jump from one fit to the next merely because other keys were drawn.
"""

import math
from collections.abc import Iterator

import numpy as np

from updater import limits
from updater.arrays.keys import KeyList
from updater.arrays.table import Table
from updater.arrays.types import Floats, Ints
from updater.inference.fit import fit_robust
from updater.inference.priors.learned import FEWEST_KEYS
from updater.ingest.delta import decay
from updater.jobs import SLICE_KEYS, Job, slices
from updater.state.cohorts import Lesson, Lessons
from updater.state.stream import Stream

SAMPLE_CELLS = 4000  # keys times statistics, in one cohort's sample
SMALLEST_SAMPLE = 50
GROWTH = 0.25  # of the events or the keys, at which one cohort's fit is due at once. Many wait for more.

# Otherwise fits are so far apart that they take one or two percent of the time.
LEAST_WAIT_S = 7.0
WAIT_A_COHORT_S = 3.0
WAIT_A_KEY_S = 1e-4


def is_stale(stream: Stream) -> bool:
    """Whether a fit might give another prior than the present one."""
    lessons = stream.cohorts.lessons
    if stream.cohorts.by is None or (stream.size < FEWEST_KEYS and not lessons.cohorts):
        return False
    return stream.drifts or (stream.accepted, stream.size) != (lessons.accepted, lessons.size)


def is_due(stream: Stream, now: float) -> bool:
    if not is_stale(stream):
        return False
    lessons = stream.cohorts.lessons
    growth = 1 + GROWTH * math.sqrt(max(1, len(lessons.cohorts)))
    if lessons.time is None or stream.accepted > growth * lessons.accepted:
        return True
    if not lessons.size / growth <= stream.size <= lessons.size * growth:
        return True
    wait_s = LEAST_WAIT_S + WAIT_A_COHORT_S * len(lessons.cohorts) + WAIT_A_KEY_S * stream.size
    return abs(now - lessons.time) >= wait_s


def study(stream: Stream, now: float) -> Job[Lessons]:
    """Fit a prior to each of the largest cohorts."""
    accepted = stream.accepted
    size = stream.size
    survey = Survey(stream, now)
    yield from survey.count()
    largest = survey.largest()
    samples = yield from survey.sample(largest)
    columns = survey.cohorts.keys().take(largest).columns()
    lessons = []
    for place, (row, sample) in enumerate(zip(largest.tolist(), samples, strict=True)):
        if len(sample) >= FEWEST_KEYS:  # Keys may have expired since they were counted.
            parameters = yield from fit_robust(stream.family, sample)
            values = [column[place] for column in columns]
            lessons.append(Lesson(values=values, keys=int(survey.cohorts["keys"][row]), parameters=parameters.tolist()))
    return Lessons(time=now, accepted=accepted, size=size, cohorts=lessons)


class Survey:
    """Two passes over a stream's keys: one counts those with data in each cohort, and one draws the samples."""

    def __init__(self, stream: Stream, now: float) -> None:
        self._stream = stream
        self._now = now
        self._by = stream.cohorts.by or ()
        self._index = stream.table.index
        self._rows = np.flatnonzero(stream.table["alive"])
        self._cohort = np.full(len(self._rows), -1, np.int32)  # -1 for a key without data
        self.cohorts = Table(len(self._by), keys=np.int64)

    def _parts(self) -> Iterator[tuple[Ints, KeyList]]:
        for part in slices(len(self._rows), max(1, SLICE_KEYS // self._stream.family.width)):
            yield np.arange(part.start, part.stop), self._index.keys().take(self._rows[part])

    def _read(self, places: Ints, keys: KeyList) -> tuple[Ints, Floats]:
        """Which of these keys have data, and their statistics."""
        stream = self._stream
        rows = self._rows[places] if self._index is stream.table.index else stream.rows_of(keys)
        present = np.flatnonzero(rows >= 0)
        present = present[stream.table["alive"][rows[present]]]
        stats = stream.exposure.completed(stream.read(rows[present], self._now), self._now)
        has_data = (stream.family.counts(stats)[0] > 0) & ~stream.exposure.is_forgotten(stats)
        return present[has_data], self._effective(stats[has_data], rows[present[has_data]])

    def _effective(self, stats: Floats, rows: Ints) -> Floats:
        """Faded counts scatter less than whole ones, so that keys would look more alike than they are.

        Their effective size is Σw / Σw² times as great (Kish, 1965). For steady traffic that is 2 as of the last event.
        With `per` the silence since then is data too.
        """
        stream = self._stream
        if not stream.config.half_life:
            return stats
        idle_s = np.zeros(len(rows)) if stream.config.per else self._now - stream.table["updated"][rows]
        return stream.family.scale(stats, 2 / decay(idle_s, stream.config.half_life))

    def count(self) -> Job[None]:
        for places, keys in self._parts():
            kept, _ = self._read(places, keys)
            if len(kept):
                group, distinct = keys.take(kept).project(self._stream.config.labels, self._by, {})
                rows = self.cohorts.add(distinct)
                self.cohorts["keys"][rows] += np.bincount(group)
                self._cohort[places[kept]] = rows[group]
            yield

    def largest(self) -> Ints:
        """The rows of the cohorts that get a prior of their own."""
        rows = np.flatnonzero(self.cohorts["keys"] >= FEWEST_KEYS)
        order = np.lexsort([self.cohorts.keys().take(rows).hashes(0), -self.cohorts["keys"][rows]])
        return rows[order[: limits.LEARNED_PRIORS]]

    def sample(self, wanted: Ints) -> Job[list[Floats]]:
        """The statistics of a bounded sample of each of these cohorts."""
        if not len(wanted):
            return []
        size = max(SMALLEST_SAMPLE, SAMPLE_CELLS // self._stream.family.width)
        chance = np.zeros(len(self.cohorts) + 1)  # The last is for keys without data.
        chance[wanted] = size / self.cohorts["keys"][wanted]
        drawn: dict[int, list[Floats]] = {row: [np.zeros((0, self._stream.family.width))] for row in wanted.tolist()}
        for places, keys in self._parts():
            picked = np.flatnonzero(keys.hashes(0) / 2.0**64 < chance[self._cohort[places]])
            kept, stats = self._read(places[picked], keys.take(picked))
            cohort = self._cohort[places[picked[kept]]]
            for row in np.unique(cohort).tolist():
                drawn[row].append(stats[cohort == row])
            yield
        return [np.concatenate(parts) for parts in drawn.values()]
