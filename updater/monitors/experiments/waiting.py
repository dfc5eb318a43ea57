"""The events of one metric that an exposure which has yet to arrive could make count, or count differently.

They are kept in runs that are sorted by user. Neighbouring runs are merged until each is less than half as long as the
one before, so there are few to search and an event is moved only a few times. A run is never changed in place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from updater.arrays.types import Array, Flags, Ints

type Events = dict[str, Array]  # columns of equal length, among them `user`


def taken(events: Events, rows: Ints | slice) -> Events:
    return {name: column[rows] for name, column in events.items()}


class Waiting:
    """Finds events by the hash of their user."""

    def __init__(self) -> None:
        self._runs: list[Events] = []

    def __len__(self) -> int:
        return sum(len(run["user"]) for run in self._runs)

    def add(self, events: Events) -> None:
        if not len(events["user"]):
            return
        while self._runs and len(self._runs[-1]["user"]) <= 2 * len(events["user"]):
            last = self._runs.pop()
            events = {name: np.concatenate([last[name], column]) for name, column in events.items()}
        self._runs.append(taken(events, np.argsort(events["user"], kind="stable")))

    def of(self, users: Array) -> list[tuple[Ints, Events]]:
        """These users' events in a few parts, each with the position of every event's user among them."""
        parts: list[tuple[Ints, Events]] = []
        for run in self._runs:
            starts = run["user"].searchsorted(users)
            lengths = run["user"].searchsorted(users, side="right") - starts
            position = np.arange(len(users)).repeat(lengths)
            rows = np.arange(len(position)) + (starts + lengths - lengths.cumsum())[position]
            parts.append((position, taken(run, rows)))
        return parts

    def keep(self, is_kept: Callable[[Events], Flags]) -> None:
        runs = self._runs
        self._runs = []
        for run in runs:
            self.add(taken(run, np.flatnonzero(is_kept(run))))

    def save(self) -> dict[str, Any]:
        return {"runs": list(self._runs)}

    def restore(self, saved: dict[str, Any]) -> None:
        self._runs = saved["runs"]
