"""What a stream has learned of its keys, and which prior that gives to a key or to a pool of keys.

A cohort is the keys that share their values of `learned_by`, and is known by a hash of those. A pool of keys belongs to
a cohort if all its keys do. Anything that is in no cohort with a fit has the default prior.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from msgspec import Struct, convert, to_builtins

from updater.arrays.keys import KeyList
from updater.arrays.types import Flags, Ints
from updater.config import StreamConfig
from updater.inference.fit import as_law
from updater.inference.priors import Prior
from updater.inference.priors.learned import ByRow, Fitted

NONE = 0  # the cohort of a pool whose keys are of several
ALL = 1  # the one cohort of a stream that has no `learned_by`


class Lesson(Struct, frozen=True, kw_only=True):
    """The fitted prior of one cohort."""

    values: list[str]  # of `learned_by`
    keys: int  # how many had data
    parameters: list[list[float]]  # of the fitted component, then of the weak one


class Lessons(Struct, frozen=True, kw_only=True):
    """The outcome of one round of fitting, and how much the stream held when it began."""

    time: float | None = None
    accepted: int = 0
    size: int = 0
    cohorts: list[Lesson] = []  # the largest first


class Cohorts:
    """Holds the lessons in force. A stream whose prior is not learned has none, and so always gets its own prior."""

    def __init__(self, config: StreamConfig) -> None:
        self.config = config
        self.by = config.learned_by
        self.version = 0  # rises whenever a prior changes
        self.lessons = Lessons()
        self.fitted: Fitted | None = None
        self.report: dict[str, Any] | None = None  # for `status`, which makes it when it is first wanted
        self._known: Ints = np.zeros(0, np.int64)
        if self.by is not None:
            import_module("scipy.optimize")  # Or the first fit would hold up ingest for it.

    def learn(self, lessons: Lessons) -> None:
        def priors(of: Lessons) -> list[object]:
            return [(lesson.values, lesson.parameters) for lesson in of.cohorts]

        self.version += priors(lessons) != priors(self.lessons)
        self.lessons = lessons
        self.fitted = self.report = None
        if lessons.cohorts:
            family = self.config.make_family()
            parameters = np.array([lesson.parameters for lesson in lessons.cohorts]).swapaxes(0, 1)
            self.fitted = Fitted(family, as_law(family, parameters), sums=bool(self.config.per))
            values = list(zip(*(lesson.values for lesson in lessons.cohorts), strict=True))
            self._known = self.of(KeyList.of(values), self.by)

    def redeclared(self, config: StreamConfig) -> Cohorts:
        """Under new settings. The lessons stay if they still mean the same, and are otherwise learned again."""
        cohorts = Cohorts(config)
        if all(getattr(config, name) == getattr(self.config, name) for name in ("learned_by", "categories", "per")):
            cohorts.learn(self.lessons)
        cohorts.version = self.version
        return cohorts

    def save(self) -> dict[str, Any]:
        return to_builtins(self.lessons) if self.by is not None else {}

    def restore(self, saved: dict[str, Any]) -> None:
        self.learn(convert(saved, Lessons))

    def of(self, keys: KeyList, labels: Sequence[str] | None = None) -> Ints:
        """The cohort of each key. Keys are the stream's own unless they have other `labels`."""
        labels = self.config.labels if labels is None else labels
        if not self.by:
            return np.full(len(keys), ALL, np.int64)
        if keys.labels != len(labels) or not set(self.by) <= set(labels):
            return np.full(len(keys), NONE, np.int64)
        group, distinct = keys.project(labels, self.by, {})
        return distinct.hashes(0).view(np.int64)[group]

    def named(self, keys: KeyList, labels: Sequence[str], where: Mapping[str, Sequence[str]]) -> Ints:
        """The same for groups that are known only by their `labels` and by a `where` that picked their keys."""
        pinned = {label: wanted[0] for label, wanted in where.items() if len(set(wanted)) == 1 and label not in labels}
        if not (self.by and pinned) or "\0" in "".join(pinned.values()):
            return self.of(keys, labels)
        columns = keys.columns() + [[value] * len(keys) for value in pinned.values()]
        return self.of(KeyList.of(columns), [*labels, *pinned])

    def prior(self, default: Prior, cohorts: Ints) -> Prior:
        """The prior of rows that are of these cohorts."""
        if self.fitted is None:
            return default
        return ByRow(default, self.fitted, self.place(cohorts))

    def place(self, cohorts: Ints) -> Ints:
        """Where each cohort is among the lessons, or -1."""
        if self.fitted is None:
            return np.full(len(cohorts), -1)
        order = np.argsort(self._known)
        places = order[np.searchsorted(self._known[order], cohorts) % len(order)]
        return np.where(self._known[places] == cohorts, places, -1)


def shared(cohorts: Ints, group: Ints, before: Ints, is_new: Flags) -> Ints:
    """The cohort of each pool once keys of these cohorts have joined it: the one that all its keys share, or NONE."""
    pooled = np.empty_like(before)
    pooled[group] = cohorts
    pooled = np.where(is_new, pooled, before)
    pooled[group[cohorts != pooled[group]]] = NONE
    return pooled
