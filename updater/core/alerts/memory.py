"""The recent statistics of each group of a threshold alert, readable as of a different time for each group."""

import math
from abc import ABC, abstractmethod

import numpy as np

from updater.core.alerts.groups import Columns, Groups
from updater.core.records import Rows, decay
from updater.inference.arrays import Floats, Ints
from updater.inference.families import Family
from updater.inference.numerics import floats

PARTS = 10  # time is resolved to this part of a half-life or window


class Memory(ABC):
    """The columns are `stats`, with a few slots for each group, and the time that each slot is `dated` at."""

    slots: int
    half_life_s: float | None = None

    def __init__(self, length_s: float) -> None:
        self.length_s, self.part_s = length_s, length_s / PARTS

    def columns(self, width: int) -> Columns:
        return {"stats": ((float, (self.slots, width)), 0), "dated": ((float, (self.slots,)), -math.inf)}

    @abstractmethod
    def step_s(self, longest_s: float) -> float:
        """The length of a step, which is at most a part."""

    @abstractmethod
    def add(self, groups: Groups, family: Family, rows: Rows) -> None: ...

    @abstractmethod
    def read(self, groups: Groups, family: Family, rows: Ints, at: Floats) -> Floats: ...

    @abstractmethod
    def start(self, at: Floats) -> Floats:
        """The earliest time that is remembered."""


class Fading(Memory):
    slots = 1

    def __init__(self, length_s: float) -> None:
        super().__init__(length_s)
        self.half_life_s = length_s

    def step_s(self, longest_s: float) -> float:
        return _divided(longest_s, self.part_s)

    def add(self, groups: Groups, family: Family, rows: Rows) -> None:
        dated = np.maximum(groups["dated"][rows.key, 0], rows.time)
        new = family.scale(rows.stats, decay(dated - rows.time, self.length_s))
        groups["stats"][rows.key, 0] = family.merge(self.read(groups, family, rows.key, dated), new)
        groups["dated"][rows.key, 0] = dated

    def read(self, groups: Groups, family: Family, rows: Ints, at: Floats) -> Floats:
        return family.scale(groups["stats"][rows, 0], decay(at - groups["dated"][rows, 0], self.length_s))

    def start(self, at: Floats) -> Floats:
        return np.full(len(at), -math.inf)


class Windowed(Memory):
    """A ring of the window's parts, and one more for the part that is being filled."""

    slots = PARTS + 1

    def step_s(self, longest_s: float) -> float:
        return _divided(self.part_s, longest_s)

    def add(self, groups: Groups, family: Family, rows: Rows) -> None:
        part = np.floor(rows.time / self.part_s)
        slot, start = (rows.key, (part % self.slots).astype(np.intp)), part * self.part_s
        dated = np.maximum(groups["dated"][slot], start)
        old = family.scale(groups["stats"][slot], 1.0 * (groups["dated"][slot] == dated))
        groups["stats"][slot] = family.merge(old, family.scale(rows.stats, 1.0 * (start == dated)))
        groups["dated"][slot] = dated

    def read(self, groups: Groups, family: Family, rows: Ints, at: Floats) -> Floats:
        row, slot = np.nonzero(groups["dated"][rows] >= self.start(at)[:, None])
        return family.pool(groups["stats"][rows[row], slot], row, len(rows))

    def start(self, at: Floats) -> Floats:
        return floats((np.floor(at / self.part_s) - PARTS) * self.part_s)


def _divided(whole: float, longest: float) -> float:
    return whole / math.ceil(whole / longest - 1e-9)
