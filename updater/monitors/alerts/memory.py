"""The recent statistics of each group of a threshold alert, readable as of a different time for each group."""

import math
from abc import ABC, abstractmethod

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.config import AlertConfig
from updater.inference.detection.budgets import burns
from updater.inference.families import Family
from updater.inference.numerics import clipped, floats
from updater.ingest.delta import Rows, decay
from updater.ingest.fold import merge_decayed
from updater.monitors.alerts.groups import Columns, Groups
from updater.monitors.alerts.wording import span
from updater.state.monitor import family_for
from updater.state.stream import Stream
from updater.state.uptime import Uptime

PARTS = 10  # Time is resolved to this part of a half-life or window.


class Memory(ABC):
    """How data is forgotten. Each group has a few slots of `stats`, and the time that each slot is `dated` at."""

    slots: int

    def __init__(self, length_s: float, stream: Stream, prefix: str = "", family: Family | None = None) -> None:
        self.stats = f"{prefix}stats"  # The prefix tells apart the columns of several memories.
        self.dated = f"{prefix}dated"
        self.length_s = length_s
        self.part_s = length_s / PARTS
        self.stream = stream
        self.family = family or stream.family

    def columns(self) -> Columns:
        return {
            self.stats: ((float, (self.slots, self.family.width)), 0),
            self.dated: ((float, (self.slots,)), -math.inf),
        }

    @property
    def uptime(self) -> Uptime:
        """When the stream was being watched. Only a stream with `per` keeps a record; for others all time counts."""
        if self.stream.uptime:
            return self.stream.uptime
        always = Uptime()
        always.watch(-math.inf, math.inf)
        return always

    @abstractmethod
    def step_s(self, longest_s: float) -> float:
        """The length of a step, which is at most a part."""

    @abstractmethod
    def add(self, groups: Groups, rows: Rows) -> None:
        """Add data of one moment to each of some groups."""

    @abstractmethod
    def spread(self, groups: Groups, rows: Rows, span_s: Floats) -> None:
        """Add data that came evenly over a span before each row's time. What falls in downtime is left out."""

    @abstractmethod
    def read(self, groups: Groups, rows: Ints, at: Floats) -> Floats:
        """The statistics that these groups remember at these times."""

    @abstractmethod
    def seconds(self, start: Floats, at: Floats) -> Floats:
        """The watched time from each start, forgotten just as the data is."""


class Fading(Memory):
    """A half-life: the weight of data halves in each `length_s`."""

    slots = 1

    def __str__(self) -> str:
        return f"under a half-life of {span(self.length_s)}"

    def step_s(self, longest_s: float) -> float:
        return _divided(longest_s, self.part_s)

    def add(self, groups: Groups, rows: Rows) -> None:
        stats, dated = self._stored(groups, rows.key)
        groups.put(self.stats, rows.key, merge_decayed(self.family, stats, dated, rows, self.length_s)[:, None])
        groups[self.dated][:, 0][rows.key] = np.maximum(dated, rows.time)

    def _stored(self, groups: Groups, rows: Ints) -> tuple[Floats, Floats]:
        return groups[self.stats].take(rows, axis=0)[:, 0], groups[self.dated].take(rows)

    def spread(self, groups: Groups, rows: Rows, span_s: Floats) -> None:
        share = self.seconds(rows.time - span_s, rows.time) / span_s
        self.add(groups, Rows(rows.key, rows.time, self.family.scale(rows.stats, share)))

    def read(self, groups: Groups, rows: Ints, at: Floats) -> Floats:
        stats, dated = self._stored(groups, rows)
        return self.family.scale(stats, decay(at - dated, self.length_s))

    def seconds(self, start: Floats, at: Floats) -> Floats:
        return self.uptime.seconds(np.minimum(start, at), at, self.length_s)


class Windowed(Memory):
    """A window: a ring of its parts, and one more for the part that is being filled.

    The oldest part counts by the share of it that is still in the window. Otherwise the window would be up to a tenth
    too long, and an alert with a window of an hour would be minutes late.
    """

    slots = PARTS + 1

    def __str__(self) -> str:
        return f"over the last {span(self.length_s)}"

    def step_s(self, longest_s: float) -> float:
        return _divided(self.part_s, longest_s)

    def add(self, groups: Groups, rows: Rows) -> None:
        part = np.floor(rows.time / self.part_s)
        start = part * self.part_s
        slot = (rows.key, (part % self.slots).astype(np.intp))
        # A slot belongs to the latest part that has fallen on it. Data of any earlier part gets no weight.
        dated = np.maximum(groups[self.dated][slot], start)
        old = self.family.scale(groups[self.stats][slot], floats(groups[self.dated][slot] == dated))
        new = self.family.scale(rows.stats, floats(start == dated))
        with groups.writing(self.stats, rows.key) as stats:
            stats[slot] = self.family.merge(old, new)
        groups[self.dated][slot] = dated

    def spread(self, groups: Groups, rows: Rows, span_s: Floats) -> None:
        end = rows.time[:, None]
        parts = (np.floor(end / self.part_s) - np.arange(self.slots)) * self.part_s
        opens, closes = (clipped(edge, end - span_s[:, None], end) for edge in (parts, parts + self.part_s))
        share = self.uptime.seconds(opens, closes) / span_s[:, None]
        row, part = np.nonzero(share)
        middle = parts[row, part] + self.part_s / 2
        self.add(groups, Rows(rows.key[row], middle, self.family.scale(rows.stats[row], share[row, part])))

    def read(self, groups: Groups, rows: Ints, at: Floats) -> Floats:
        weight = self._weight(groups[self.dated][rows], at[:, None])
        row, slot = np.nonzero(weight)
        return self.family.pool(
            self.family.scale(groups[self.stats][rows[row], slot], weight[row, slot]), row, len(rows)
        )

    def seconds(self, start: Floats, at: Floats) -> Floats:
        oldest = np.floor((at - self.length_s) / self.part_s) * self.part_s
        edges = np.minimum(np.maximum([oldest, oldest + self.part_s, at], start), at)
        in_oldest, in_others = self.uptime.seconds(edges[:-1], edges[1:])
        return floats(in_oldest * self._weight(oldest, at) + in_others)

    def _weight(self, part_start: Floats, at: Floats) -> Floats:
        inside_s = part_start + self.part_s - (at - self.length_s)
        return clipped(inside_s / self.part_s, 0.0, 1.0)


def make_memory(config: AlertConfig, stream: Stream) -> Memory:
    """The alert's own memory if it names one, and otherwise the stream's. An error budget's is its longest window."""
    if config.objective:
        return Windowed(max(burn.long_s for burn in burns(config.period_s)), stream)
    settings = config if config.half_life or config.window else stream.config
    if settings.half_life:
        return Fading(settings.half_life, stream, family=family_for(config, stream))
    assert settings.window
    return Windowed(settings.window, stream, family=family_for(config, stream))


def _divided(whole: float, longest: float) -> float:
    """The longest equal piece of `whole` that is no longer than `longest`."""
    return whole / math.ceil(whole / longest - 1e-9)
