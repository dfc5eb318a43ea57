"""What a family must state, and what it gets in return.

A family states the features of an event, whose sums are its statistics, and how those update a conjugate law. The law
brings the log normaliser. Evidence, mixtures, grids, hypotheses, summaries and questions all follow from these.

Statistics are a float64 array with a row for each key. A row of zeros is "no data" in every family.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from updater import limits
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.inference.laws import Law, ScalarLaw
from updater.inference.numerics import finite, floats, quietly, ratio

type Statistics = Floats
type Events = Mapping[str, Array]  # "value" and the optional fields that were given: finite, of any numeric type
type Fault = tuple[str, str, Flags]  # a stable reason, a plain message, and the rows at fault

NARROW = 8  # statistics in a row. More are slow to add up column by column.


class Family(ABC):
    """A kind of observation, with its sufficient statistics. docs/families.md shows how to add one."""

    name: str
    statistics: tuple[str, ...]  # the names of the columns; by default the first two are a summary's total and n
    law: ClassVar[type[Law]]
    optional: ClassVar[tuple[str, ...]] = ()  # numeric fields besides `value`, each 1 by default
    defaults: ClassVar[Mapping[str, float]] = {}  # for the optional fields whose default is not 1
    takes_booleans: ClassVar[bool] = False
    takes_categories: ClassVar[bool] = False
    counts_events: ClassVar[bool] = False  # the data are y events in t trials or exposure
    bounded: ClassVar[bool] = False  # y is at most t
    whole_outcomes: ClassVar[bool] = False  # predictions are whole numbers
    has_sketch: ClassVar[bool] = False  # the stream also counts its values by bin, for their quantiles
    least: ClassVar[float] = -np.inf  # An interval is cut off here, if the law knows of no such bound.

    def __init__(self, categories: Sequence[str] = ()) -> None:
        if categories and not self.takes_categories:
            raise ValueError("only a categorical stream has categories")
        self.categories = tuple(categories)

    @abstractmethod
    def features(self, events: Events) -> Sequence[Array | float]:
        """What each event adds to each statistic."""

    @abstractmethod
    def update(self, prior: Any, stats: Statistics) -> Law:
        """The posterior for each row of `stats`."""

    @abstractmethod
    def named_priors(self) -> Mapping[str, Law]:
        """The priors that a config can name. The first is the default."""

    def checks(self, events: Events) -> Iterator[Fault]:
        """Each way in which an event can be wrong."""
        return iter(())

    def worth(self, prior: Any) -> str | None:
        """The data that a conjugate prior stands for, in words."""
        return None

    @property
    def width(self) -> int:
        return len(self.statistics)

    def faults(self, events: Events) -> Iterator[Fault]:
        return (fault for fault in self.checks(events) if fault[2].any())

    def fold(self, events: Events, group: Ints, groups: int, weight: Floats | None = None) -> Statistics:
        """The statistics of each group of events."""
        stats = np.empty((groups, self.width))
        sizes = None
        for column, feature in zip(stats.T, self.features(events), strict=True):
            if isinstance(feature, np.ndarray):
                column[:] = np.bincount(group, feature if weight is None else feature * weight, groups)
            else:
                sizes = np.bincount(group, weight, groups) if sizes is None else sizes
                column[:] = feature * sizes
        return stats

    def pool(self, stats: Statistics, group: Ints, groups: int) -> Statistics:
        """Merge the rows that share a group."""
        return add_up(stats, group, groups)

    def merge(self, a: Statistics, b: Statistics) -> Statistics:
        return a + b

    def scale(self, stats: Statistics, factor: Floats | float) -> Statistics:
        """The statistics with the weight of each row's events multiplied by its factor."""
        return stats * floats(factor)[..., None]

    def counts(self, stats: Statistics) -> tuple[Floats, Floats]:
        """A summary's n and total."""
        total, n, *_ = stats.T
        return n, total

    def observations(self, stats: Statistics) -> Floats:
        """How many trials or values each row holds."""
        return self.counts(stats)[0]

    def from_counts(self, total: Floats, n: Floats | float) -> Statistics:
        """Statistics that hold only these counts."""
        stats = np.zeros((len(total), self.width))
        stats[:, 0], stats[:, 1] = total, n
        return stats

    def with_exposure(self, stats: Statistics, exposure: Floats | float) -> Statistics:
        """The same events over another exposure."""
        return self.from_counts(self.counts(stats)[1], exposure)

    def likelihood(self, stats: Statistics) -> Law:
        """The law whose kernel is the likelihood of each row."""
        return self.update(self.law.flat(len(self.categories)), stats)

    @quietly
    def mle(self, stats: Statistics) -> Floats:
        if self.counts_events:
            n, total = self.counts(stats)
            return ratio(total.T, n).T
        return finite(self.likelihood(stats).mode())

    def extras(self, stats: Statistics) -> dict[str, Floats]:
        """Further fields of a summary."""
        return {}

    # Predictions are of the total of the next n values. A family without these methods answers every other question.

    def outcome_mean(self, point: Floats, n: float) -> Floats:
        """The mean of the total, were the parameter known."""
        raise NotImplementedError

    def outcome_cdf(self, total: Floats, point: Floats, n: float) -> Floats:
        """The chance of at most this total, were the parameter known."""
        raise NotImplementedError

    def log_ways(self, total: Floats, n: float) -> Floats:
        """For whole outcomes: the factor of a total's chance that the likelihood leaves out."""
        raise NotImplementedError

    def predictive(self, law: Any, n: float) -> ScalarLaw | None:
        """The law of the total in closed form. Needed only if the parameter is more than one number."""
        return None


def add_up(stats: Statistics, group: Ints, groups: int) -> Statistics:
    if (width := stats.shape[1]) > NARROW:
        cells = group.astype(np.intp)[:, None] * width + np.arange(width)
        return floats(np.bincount(cells.ravel(), stats.ravel(), groups * width)).reshape(groups, width)
    return floats(np.stack([np.bincount(group, column, groups) for column in stats.T], axis=1))


def widened(stats: Statistics, moved: Ints | list[int], width: int) -> Statistics:
    """Statistics whose last axis is some categories, with each `moved` to its place among `width` of them."""
    wider = np.zeros((*stats.shape[:-1], width))
    wider[..., moved] = stats
    return wider


def amount(count: float, noun: str) -> str:
    text = f"{count:.6g}"
    return f"{text} {noun}" if text == "1" else f"{text} {noun}{'es' if noun.endswith('s') else 's'}"


def count_checks(field: str, values: Array, whole: bool = True) -> Iterator[Fault]:
    """The ways in which a count can be wrong, leaving out those that its type rules out."""
    if values.dtype.kind in "if":
        yield "negative", f"{field} must not be negative", values < 0
    if values.dtype.kind == "f" and whole:
        yield "not_whole", f"{field} must be a whole number", values != np.floor(values)
    if values.dtype.itemsize >= 8 or values.dtype.kind == "f":
        yield "too_large", f"{field} must be at most 2^53", values > np.int64(limits.LARGEST_COUNT)
