"""The valid events of one stream, as arrays."""

from dataclasses import dataclass, field, replace

import numpy as np

from updater.arrays.grouping import number_integers
from updater.arrays.keys import KeyList
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.ingest.columns import Coded
from updater.ingest.delta import Memory
from updater.ingest.faults import Faults


@dataclass
class Batch:
    """A row for each event, or for each set of equal ones."""

    keys: KeyList  # distinct
    key: Ints  # -1 for a user's conversion that came without labels
    events: dict[str, Array]  # `value` and the optional fields that were given; a category is its index
    time: Floats | float  # never after `now`
    now: float
    stamp: Floats | None = None  # the time that the event itself gave, or NaN
    weight: Floats | None = None  # how many events a row stands for
    sample_rate: float = 1.0  # the lowest among the events
    rows: Ints | None = None  # where each stood in the columns, if any were left out
    who: Coded | None = None  # the user or, for running totals of categories, the category as it was written

    # Set when readings or users' events have been turned into increments:
    generation: Ints | None = None
    memory: Memory | None = None
    is_live: Flags | None = None  # false for what a counter gained while the daemon was down
    since: float | None = None  # when the earliest of these increments began to build up
    notes: dict[str, int] = field(default_factory=dict)

    # Set last, when memory is short:
    is_frugal: bool = False  # The events count, but nothing more is kept of them: no bins, and no waiting for others.
    filed_at: Floats | None = None  # in place of their times, for the tables that have buckets

    def __len__(self) -> int:
        return len(self.key)

    def times(self) -> Floats:
        return np.broadcast_to(self.time, len(self))

    def origins(self, rows: Ints) -> Ints:
        """Where these rows stood in the columns."""
        return rows if self.rows is None else self.rows[rows]

    def take(self, rows: Ints) -> Batch:
        """These rows, still pointing into the same keys."""
        return replace(
            self,
            key=self.key[rows],
            events={name: column[rows] for name, column in self.events.items()},
            time=self.time[rows] if isinstance(self.time, np.ndarray) else self.time,
            weight=None if self.weight is None else self.weight[rows],
            stamp=None if self.stamp is None else self.stamp[rows],
            rows=self.origins(rows),
            who=self.who and self.who.take(rows),
            is_live=None if self.is_live is None else self.is_live[rows],
            generation=None if self.generation is None else self.generation[rows],
        )

    def without(self, is_refused: Flags, faults: Faults, reason: str, message: str) -> Batch:
        """Reject these rows, and give the others."""
        faults.reject(reason, self.origins(np.flatnonzero(is_refused)), lambda _: message)
        return self.take(np.flatnonzero(~is_refused)).trimmed()

    def trimmed(self) -> Batch:
        """Without the keys that no row has."""
        key, used = number_integers(self.key)
        if len(used) and used[0] < 0:
            key = key - 1
            used = used[1:]
        return replace(self, key=key, keys=self.keys.take(used))
