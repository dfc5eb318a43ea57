"""Answers that many readers share, worked out again only as often as their cost allows.

An answer's cost is the CPU time of its last job, less that of any answers inside it. It stays good for long enough that
it takes a small share of the thread together with all the answers in use, each counted at no more than its own cost: so
cheap answers stay fresh beside costly ones. Those are renewed in the background, while readers get the old answer.
"""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from updater.jobs import Job
from updater.state.state import State
from updater_client.errors import RequestError

Background = Callable[[Callable[[], Job[None]]], object]

SHARE = 0.015
GREATER_SHARE = 0.06  # for what people would see lag
COSTLY_S = 0.025
IN_USE_S = 4.0
KEPT_S = 120.0
ENTRIES = 512


@dataclass
class Entry:
    """One cached answer. Moments are those of time.monotonic."""

    value: Any = None
    version: object = None
    cost_s: float = 0.0
    made: float | None = None
    used: float = 0.0
    is_busy: bool = False


class Memo:
    """A cache of answers, which is emptied by a reload or a reset."""

    def __init__(self, state: State, background: Background) -> None:
        self._state = state
        self._layout = state.layout
        self._background = background
        self._entries: dict[Hashable, Entry] = {}  # the least recently used first
        self._charged_s = 0.0

    def get[T](
        self, name: Hashable, make: Callable[[], Job[T]], version: object = None, share: float = SHARE
    ) -> Job[T]:
        """An answer whose `version` is given, and has not changed, stays good for ever."""
        while (entry := self._entry(name)).is_busy and entry.made is None:
            yield
        if entry.made is None or (not entry.is_busy and self._is_due(entry, entry.made, version, share)):
            entry.is_busy = True
            if entry.made is not None and entry.cost_s > COSTLY_S:
                self._background(lambda: self._renew(name, entry, make, version))
            else:
                yield from self._fill(name, entry, make, version)
        return entry.value

    def _entry(self, name: Hashable) -> Entry:
        if self._layout != self._state.layout:
            self._layout = self._state.layout
            self._entries = {}
        entry = self._entries[name] = self._entries.pop(name, Entry())
        entry.used = time.monotonic()
        while True:
            oldest, its_entry = next(iter(self._entries.items()))
            if len(self._entries) <= ENTRIES and entry.used - its_entry.used < KEPT_S:
                return entry
            del self._entries[oldest]

    def _is_due(self, entry: Entry, made: float, version: object, share: float) -> bool:
        if version is not None and version == entry.version:
            return False
        in_use = (other for other in self._entries.values() if entry.used - other.used < IN_USE_S)
        return entry.used - made >= sum(min(other.cost_s, entry.cost_s) for other in in_use) / share

    def _renew(self, name: Hashable, entry: Entry, make: Callable[[], Job[Any]], version: object) -> Job[None]:
        with suppress(RequestError):  # the entry is gone, so the next reader is told
            yield from self._fill(name, entry, make, version)

    def _fill(self, name: Hashable, entry: Entry, make: Callable[[], Job[Any]], version: object) -> Job[None]:
        try:
            entry.value, entry.cost_s = yield from self._measured(self._state.unbroken(make()))
            entry.made = time.monotonic()
            entry.version = version
        except BaseException:
            self._entries.pop(name, None)
            raise
        finally:
            entry.is_busy = False

    def _measured[T](self, job: Job[T]) -> Job[tuple[T, float]]:
        cost_s = 0.0
        ended = None
        while ended is None:
            start = time.thread_time() - self._charged_s
            try:
                next(job)
            except StopIteration as stop:
                ended = stop
            own_s = time.thread_time() - self._charged_s - start
            cost_s = cost_s + own_s
            self._charged_s = self._charged_s + own_s
            if ended is None:
                yield
        return ended.value, cost_s
