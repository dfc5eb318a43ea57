"""What a stream must remember to turn its events into increments: the last reading of a counter, or who was seen.

Admitting writes here at once, so that the next batch sees it before the commit. No query reads it. The same rows
travel in the delta, and are written again only when the log is replayed.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from updater.config import StreamConfig
from updater.core.batch import Batch
from updater.core.faults import Faults
from updater.core.keys import KeyList
from updater.core.records import Memory
from updater.core.table import Table
from updater.inference.arrays import Array, Ints

SLACK = 1.25  # rows are freed in one go, once the oldest has outlived its use by this factor


class Recall(ABC):
    def __init__(self, config: StreamConfig, labels: int, **columns: DTypeLike) -> None:
        self.config = config
        self.table = Table(labels, time=float, **columns)
        self._names = ["time", *columns]
        self._oldest, self._newest = math.inf, -math.inf

    @property
    @abstractmethod
    def lifetime_s(self) -> float: ...

    @abstractmethod
    def increments(self, batch: Batch, faults: Faults, generation: int) -> Batch: ...

    def replay(self, memory: Memory, keys: KeyList) -> None:
        self._write(self.table.add(memory.keys), memory.columns)

    def forget(self, keys: KeyList, generation: int) -> None:  # noqa: B027
        """These keys have left the stream."""

    def prune(self) -> bool:
        """Free what is past its lifetime, by the events' own times."""
        if self._newest - self._oldest <= SLACK * self.lifetime_s:
            return False
        self.table.keep(np.flatnonzero(self.table["time"] >= self._newest - self.lifetime_s))
        self._oldest = self._newest - self.lifetime_s
        return True

    def _read(self, keys: KeyList) -> tuple[Ints, dict[str, Array]]:
        """The row of each key or -1, and a copy of its columns, zeros if it has none."""
        rows = self.table.find(keys)
        known = np.flatnonzero(rows >= 0)
        columns = {name: np.zeros(len(rows), self.table[name].dtype) for name in self._names}
        for name, column in columns.items():
            column[known] = self.table[name][rows[known]]
        return rows, columns

    def _remember(self, keys: KeyList, rows: Ints, columns: dict[str, Array], changed: Ints) -> Memory:
        new = changed[rows[changed] < 0]
        rows[new] = self.table.append(keys.take(new))
        memory = Memory(keys.take(changed), {name: column[changed] for name, column in columns.items()})
        self._write(rows[changed], memory.columns)
        return memory

    def _write(self, rows: Ints, columns: dict[str, Array]) -> None:
        for name, column in columns.items():
            self.table[name][rows] = column
        self._oldest = float(columns["time"].min(initial=self._oldest))
        self._newest = float(columns["time"].max(initial=self._newest))

    def save(self) -> dict[str, Any]:
        return {"table": self.table.save(), "oldest": self._oldest, "newest": self._newest}

    def restore(self, saved: dict[str, Any]) -> None:
        self.table.restore(saved["table"])
        self._oldest, self._newest = saved["oldest"], saved["newest"]
