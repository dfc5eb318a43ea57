"""The events of one metric that an exposure which has yet to arrive could make count, or count differently.

They are kept in runs, the oldest first, and each run is sorted by user. Neighbouring runs are merged until each is less
than half as long as the one before, so there are few to search and an event is moved only a few times. Merging stops
at a length that takes no noticeable time. A run is never changed in place.
"""

import math
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.types import Array, Ints

LONGEST_RUN = 2**18
LINGER_S = 86_400.0  # beyond their time, so that events are freed a day's worth at once

type Events = dict[str, Array]  # columns of equal length, among them `user` and `arrived`


def taken(events: Events, rows: Ints | slice) -> Events:
    return {name: column[rows] for name, column in events.items()}


class Run:
    """Events in order of user. Most users have none in it, which one bit tells sooner than a search would."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self._users = events["user"]
        bits = len(self._users).bit_length() + 4  # so that at most one bit in 16 is set
        self._shift = 64 - bits
        is_used = np.zeros(2**bits, bool)
        is_used[(self._users >> self._shift).view(np.int64)] = True
        self._used = np.packbits(is_used, bitorder="little")

    def __len__(self) -> int:
        return len(self._users)

    def of(self, users: Array) -> tuple[Ints, Events]:
        """These users' events, with the position of each one's user among them."""
        bit = (users >> self._shift).view(np.int64)
        likely = np.flatnonzero((self._used[bit >> 3] >> (bit & 7)) & 1)
        starts = self._users.searchsorted(users[likely])
        lengths = self._users.searchsorted(users[likely], side="right") - starts
        rows = np.arange(lengths.sum()) + (starts + lengths - lengths.cumsum()).repeat(lengths)
        return likely.repeat(lengths), taken(self.events, rows)


class Waiting:
    """Finds events by the hash of their user. `dropped` counts those that had to make room for later ones."""

    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._first_arrival = math.inf
        self.dropped = 0

    def add(self, events: Events, now: float) -> None:
        size = len(events["user"])
        parts = [events | {"arrived": np.full(size, now)}]
        while self._runs and len(self._runs[-1]) <= min(2 * size, LONGEST_RUN - size):
            size += len(self._runs[-1])
            parts.insert(0, self._runs.pop().events)
        events = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self._runs.append(Run(taken(events, np.argsort(events["user"], kind="stable"))))
        self._first_arrival = min(self._first_arrival, now)
        while sum(map(len, self._runs)) > limits.WAITING_EVENTS:
            self.dropped += len(self._runs.pop(0))

    def of(self, users: Array) -> list[tuple[Ints, Events]]:
        """As `Run.of`, for each run that has any of their events."""
        parts = (run.of(users) for run in self._runs)
        return [(position, events) for position, events in parts if len(position)]

    def expire(self, oldest: float) -> None:
        """Free the events that arrived earlier. Only the run that spans that moment is copied."""
        if self._first_arrival >= oldest - LINGER_S:
            return
        runs = []
        for run in self._runs:
            is_kept = run.events["arrived"] >= oldest
            if is_kept.any():
                runs.append(run if is_kept.all() else Run(taken(run.events, np.flatnonzero(is_kept))))
        self._runs = runs
        self._first_arrival = oldest if runs else math.inf

    def save(self) -> dict[str, Any]:
        runs = [run.events for run in self._runs]
        return {"runs": runs, "first_arrival": self._first_arrival, "dropped": self.dropped}

    def restore(self, saved: dict[str, Any]) -> None:
        self._runs = list(map(Run, saved["runs"]))
        self._first_arrival = saved["first_arrival"]
        self.dropped = saved["dropped"]
