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
from updater.inference.arrays import Array, Flags, Ints

SLACK = 1.25  # rows are freed in one go, once the oldest has outlived its use by this factor


class Recall(ABC):
    def __init__(self, config: StreamConfig, labels: int, **columns: DTypeLike) -> None:
        self.config = config
        self.table = Table(labels, time=float, written=float, **columns)  # `written` is when `time` was last set
        self._names = ["time", *columns]
        self._oldest = math.inf

    @property
    @abstractmethod
    def lifetime_s(self) -> float: ...

    @abstractmethod
    def increments(self, batch: Batch, faults: Faults, generation: int) -> Batch: ...

    def replay(self, memory: Memory, keys: KeyList, now: float) -> None:
        self._write(self.table.add(memory.keys), memory.columns, now)

    def forget(self, keys: KeyList, generation: int) -> None:  # noqa: B027
        """These keys have left the stream."""

    def prune(self, now: float) -> bool:
        """Free what is past its lifetime. That runs from its arrival, or history would be forgotten as it is loaded."""
        if now - self._oldest <= SLACK * self.lifetime_s:
            return False
        self.table.keep(np.flatnonzero(self.table["written"] >= now - self.lifetime_s))
        self._oldest = now - self.lifetime_s
        return True

    def _room_for(
        self, batch: Batch, faults: Faults, own: Ints, rows: Ints, most: float, reason: str, words: str
    ) -> Flags:
        """Which events fit in a memory of `most` rows, where event i has the row `rows[own[i]]`. Rejects the others."""
        fits: Flags = ~((rows < 0) & (np.cumsum(rows < 0) > most - len(self.table)))[own]
        faults.reject(reason, batch.origins(np.flatnonzero(~fits)), lambda _: f"the stream has {most:,} {words}")
        return fits

    def _read(self, keys: KeyList) -> tuple[Ints, dict[str, Array]]:
        """The row of each key or -1, and a copy of its columns, zeros if it has none."""
        rows = self.table.find(keys)
        known = np.flatnonzero(rows >= 0)
        columns = {name: np.zeros(len(rows), self.table[name].dtype) for name in self._names}
        for name, column in columns.items():
            column[known] = self.table[name][rows[known]]
        return rows, columns

    def _remember(self, keys: KeyList, rows: Ints, columns: dict[str, Array], changed: Ints, now: float) -> Memory:
        new = changed[rows[changed] < 0]
        rows[new] = self.table.append(keys.take(new))
        memory = Memory(keys.take(changed), {name: column[changed] for name, column in columns.items()})
        self._write(rows[changed], memory.columns, now)
        return memory

    def _write(self, rows: Ints, columns: dict[str, Array], now: float) -> None:
        is_new = (self.table["time"][rows] != columns["time"]) | (self.table["written"][rows] == 0)
        self.table["written"][rows[is_new]] = now
        self._oldest = min(self._oldest, now)
        for name, column in columns.items():
            self.table[name][rows] = column

    def save(self) -> dict[str, Any]:
        return {"table": self.table.save(), "oldest": self._oldest}

    def restore(self, saved: dict[str, Any]) -> None:
        self.table.restore(saved["table"])
        self._oldest = saved["oldest"]
