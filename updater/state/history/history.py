"""The past of one set of keys: the recent cells, and the list of segments that hold the rest."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, convert
from msgspec.structs import replace

from updater.arrays.keys import KeyList
from updater.arrays.saving import Saved
from updater.arrays.types import Floats, Ints
from updater.config.settings import Where
from updater.inference.families.base import widened
from updater.state.history import tiers
from updater.state.history.cells import Cells, Pool, joined, merged
from updater.state.history.segments import Segment


class Shape(NamedTuple):
    """What a history holds, under the settings in force. If `identity` changes, its cells no longer apply."""

    identity: object
    labels: tuple[str, ...]
    width: int
    pool: Pool
    length_s: float


class Part(Struct, frozen=True):
    """Recent cells, and the number of the last addition that is among them."""

    serial: int
    cells: Cells


class History(Saved):
    """It is whole from `kept_from` on. Its stream had events before `began`, if that is finite."""

    saves = ("seed", "began", "kept_from", "serial", "recent", "segments")

    def __init__(self, shape: Shape, seed: int) -> None:
        self.shape = shape
        self.seed = seed
        self.began = -math.inf
        self.kept_from = -math.inf
        self.serial = 0
        self.recent: list[Part] = []
        self.recent_size = 0
        self.segments: list[Segment] = []
        self.edits = 0  # rises when cells are changed, so that work on the earlier ones is dropped

    def horizon(self, now: float) -> float:
        """What is earlier is no longer wanted."""
        return float(tiers.slots(np.array([now - self.shape.length_s]), now)[0][0])

    def add(self, cells: Cells, now: float) -> None:
        if len(cells.key) and cells.time.min() < now - self.shape.length_s:
            horizon = self.horizon(now)
            if cells.time.min() < horizon:
                self.kept_from = max(self.kept_from, horizon)
                cells = cells.only(cells.time >= horizon)
        if len(cells.key):
            self.serial += 1
            self.recent.append(Part(self.serial, cells))
            self.recent_size += cells.size

    def merged(self, parts: Sequence[Cells], step_s: float = tiers.FINEST_S) -> Cells:
        return merged(joined(parts), self.shape.pool, self.seed, step_s)

    def set_recent(self, parts: list[Part]) -> None:
        self.recent = parts
        self.recent_size = sum(part.cells.size for part in parts)

    def shelve(self, added: list[Segment], dropped: Collection[int], through: int, kept_from: float) -> None:
        """New segments take the place of those `dropped`, and of the recent cells up to the addition `through`."""
        self.kept_from = max(self.kept_from, kept_from)
        self.set_recent([part for part in self.recent if part.serial > through])
        remaining = [segment for segment in self.segments if segment.id not in dropped]
        self.segments = [segment for segment in remaining + added if segment.end > self.kept_from]

    def erase(self, where: Where) -> None:
        self.edits += 1
        self.set_recent([replace(part, cells=self.without(part.cells, [where])) for part in self.recent])
        self.segments = [replace(segment, erased=[*segment.erased, where]) for segment in self.segments]

    def without(self, cells: Cells, erased: Sequence[Where]) -> Cells:
        for where in erased:
            group, _ = cells.keys.project(self.shape.labels, (), where)
            cells = cells.only(group[cells.key] < 0)
        return cells

    def widened(self, cells: Cells, moved: Ints | list[int]) -> Cells:
        return replace(cells, stats=widened(cells.stats, moved, self.shape.width))

    def widen(self, moved: Ints) -> None:
        """Categories have been added, and this is where each earlier one went."""
        self.edits += 1
        self.set_recent([replace(part, cells=self.widened(part.cells, moved)) for part in self.recent])
        self.segments = [
            replace(segment, columns=(moved if segment.columns is None else moved[segment.columns]).tolist())
            for segment in self.segments
        ]

    def earliest(self) -> float:
        """Of the time that it covers; infinite while it covers none."""
        recent = (float(part.cells.time.min(initial=math.inf)) for part in self.recent)
        began = self.began if math.isfinite(self.began) else math.inf
        return max(self.kept_from, min([began, *recent, *(segment.earliest for segment in self.segments)]))

    def steps_at(self, times: Floats, now: float) -> Floats:
        """The resolution at each time. A segment is coarser than its tier only if the clock has been put back."""
        steps = tiers.slots(times, now)[2]
        ends = np.array([(segment.start, segment.end, segment.step_s) for segment in self.segments]).reshape(-1, 3)
        for start, end, step_s in ends[ends[:, 2] > tiers.slots(ends[:, 0], now)[2]]:
            steps[(start <= times) & (times < end)] = step_s
        return steps

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self.segments = convert(saved["segments"], list[Segment])
        self.set_recent([Part(part["serial"], cells_from(part["cells"])) for part in saved["recent"]])


def cells_from(saved: dict[str, Any]) -> Cells:
    return replace(Cells(**saved), keys=KeyList(**saved["keys"]))
