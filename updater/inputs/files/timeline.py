"""One stream's events from all files, in time order. Events of the same moment keep the order of the files."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from updater.arrays.types import Floats
from updater.ingest.columns import Coded, constant, numbers
from updater.ingest.ids import HASHED, ID, hashed
from updater.ingest.times import EARLIEST, seconds
from updater.inputs.files.columns import Values, as_coded
from updater.inputs.files.events import Events
from updater.state.uptime import outliers

# Made-up data may lie in the future. A time beyond this is a mistake, and would make all the rest ancient.
AHEAD_S = 10 * 365 * 86_400


def split_by_time(events: Events) -> tuple[Events, Events]:
    """The events that have a usable time, with their Unix seconds; and the others, for the core to reject."""
    times = seconds(events.columns["time"], events.plan.config.time_format)
    usable = (times >= EARLIEST) & (times <= time.time() + AHEAD_S)
    columns = {name: column for name, column in events.columns.items() if name != "time"}
    good = replace(events, columns=columns, seconds=times)
    bad = events.take(np.flatnonzero(~usable))
    return good.take(np.flatnonzero(usable)) if len(bad) else good, bad


def with_hashed_users(events: Events) -> Events:
    """Ids that need only be told apart are held as hashes, which are shorter, and quicker to make in bulk."""
    plan = events.plan
    names = set(plan.units) - {plan.config.unit, *plan.config.labels, *plan.covariates, *plan.family.optional, "value"}
    hashes = {name: hashed(it) for name, it in events.columns.items() if name in names or name.startswith(ID)}
    return replace(events, columns=events.columns | hashes)


class Timeline:
    """Sorts the events once, and hands them out in order. `done` counts those handed out."""

    def __init__(self, parts: Sequence[Events]) -> None:
        self._events = _joined(parts)
        times = np.concatenate([part.seconds for part in parts if part.seconds is not None])
        if (times[1:] < times[:-1]).any():  # Most files are in order already.
            order = np.argsort(times, kind="stable")
            self._events = self._events.take(order)
            times = times[order]
        self.times = times
        self.stream = self._events.stream
        self.done = 0

    @property
    def left(self) -> Floats:
        """The times still to come."""
        return self.times[self.done :]

    def plausible_start(self) -> float:
        """The first time, passing over a few that lie far before all the others."""
        lower, upper = np.quantile(self.times, [0.25, 0.75]).tolist()
        holes_s = np.diff(self.times)
        holes = np.flatnonzero(holes_s > upper - lower)  # No shorter one matters, and they would all be sorted.
        holes = holes[outliers(holes_s[holes], upper - lower) & (self.times[holes + 1] <= lower)]
        return float(self.times[holes.max(initial=-1) + 1])

    def time_of_trials(self, count: int) -> float:
        """When this many more trials or counted events will have come, or else the last time."""
        place = np.searchsorted(self._trials, (self._trials[self.done - 1] if self.done else 0) + count)
        return float(self.times[min(place, len(self.times) - 1)])

    @cached_property
    def _trials(self) -> Floats:
        size = np.ones(len(self.times))
        columns = self._events.columns
        family = self._events.plan.family
        for name in columns.keys() & (family.optional if family.bounded else ["value"]):
            size = np.fmax(size, np.minimum(numbers(columns[name]), 1e6))
        return np.cumsum(size)

    def take_before(self, end: float) -> Events:
        """The next events, with Unix seconds for their times."""
        rows = slice(self.done, int(np.searchsorted(self.times, end)))
        self.done = rows.stop
        return replace(self._events.take(rows), seconds=self.times[rows])


def _joined(parts: Sequence[Events]) -> Events:
    columns = {
        name: _concatenated([part.columns.get(name, constant(None, len(part))) for part in parts])
        for name in {name for part in parts for name in part.columns}
    }
    files = parts[0].files
    if any(part.files != files for part in parts):
        files = np.concatenate([np.full(len(part), part.files, np.int32) for part in parts])
    return Events(parts[0].plan, columns, np.concatenate([part.lines for part in parts]), files)


def _concatenated(columns: Sequence[Values]) -> Values:
    if any(isinstance(column, np.ndarray) and column.dtype == HASHED for column in columns):
        return np.concatenate(list(map(hashed, columns)))  # Some file may lack the column.
    if not any(isinstance(column, Coded) for column in columns):
        return np.concatenate(columns)
    codes = []
    values = list[object]()
    for column in map(as_coded, columns):
        codes.append(column.codes.astype(np.uint32) + len(values))
        values += column.values
    return Coded(np.concatenate(codes), values)
