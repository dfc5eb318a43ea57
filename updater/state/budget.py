"""Keeps the state within its share of `max_memory`, by refusing new keys and users before they are committed.

Only admission asks the budget. A replay of the log does not, so whatever was committed opens under any budget.

Streams are weighed now and then, and in between are charged for what they admit. A batch that would fit even if all of
it were new costs a few multiplications. Only the others are looked up.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from updater.arrays.keys import KeyList
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.ingest.batch import Batch
from updater.ingest.delta import StreamDelta
from updater.ingest.faults import Faults
from updater.ingest.ids import user_events
from updater.jobs import Job, finish
from updater.memory import Allowance, size_text
from updater.state import thrift
from updater.state.footprint import Footprint, weigh
from updater.state.increments import UserTrials
from updater.state.stream import Stream

if TYPE_CHECKING:
    from updater.state.state import State

REASON = "max_memory"
NOTABLE_BYTES = 2**20  # Less is not worth weighing a stream for, or reading the size of the process.
WEIGHING_SHARE = 0.005  # of the time
LONGEST_REST_S = 10.0
WEIGHING_S = 0.02  # before a rest. Once half of the state's share is taken, it is so many times longer:
URGENCY = 10
EVENT_BYTES = 100  # the most that an event takes and is not charged for
OVERDRAFT = 1.25  # By this factor known keys and users may grow past the state's share.


@dataclass
class Account:
    """A stream's footprint as of a `layout` of the state and a `version` of the stream, and its charges since."""

    footprint: Footprint
    layout: int
    version: tuple[int, int]
    accepted: int
    weighed_at: float = field(default_factory=time.monotonic)
    charged: int = 0
    in_flight: int = 0  # the part of the charges that is for deltas not yet applied, which no weighing can see


class Budget:
    """Stands before `Stream.admit`."""

    def __init__(self, state: State, allowance: Allowance) -> None:
        self._state = state
        self.allowance = allowance
        self._accounts: dict[str, Account] = {}
        self._shared: dict[str, int] = {}  # what belongs to no one stream
        self._weigh_at = 0.0
        finish(self.weigh())

    def admit(self, stream: Stream, batch: Batch, faults: Faults) -> Batch:
        account = self._account(stream)
        footprint = account.footprint
        if not self._fits(_if_all_new(footprint, batch.keys) + footprint.user_price * len(batch)):
            batch = self._affordable(stream, batch, faults)
            account = self._account(stream)
        account.in_flight *= stream.has_deltas_in_flight
        known = len(stream.table)
        batch = stream.admit(batch, faults)
        new_share = (len(stream.table) - known) / max(1, len(batch.keys))
        self._charge(account, int(new_share * _if_all_new(footprint, batch.keys)) + footprint.user_price * len(batch))
        if footprint.folding * len(batch) > NOTABLE_BYTES:
            self.allowance.read()
            most = max(self.allowance.free, self.allowance.work // 4) // footprint.folding
            plan = self._state.plans[stream.config.name]
            batch = thrift.in_few_rows(batch, plan, most, stream.retention.start(batch.now))
        if (stream.sketches or footprint.user_price) and self._is_overdrawn:
            batch = thrift.frugal(batch, bool(stream.sketches))
        return batch

    def must_wait(self) -> bool:
        """Whether new work should wait for what is under way."""
        self.allowance.read()
        return self.allowance.is_tight

    def _fits(self, size: int) -> bool:
        if size > NOTABLE_BYTES:
            self.allowance.read()
        return size <= self.room

    @property
    def room(self) -> int:
        """For new keys and users. The real size of the process stands in for whatever is not weighed."""
        allowance = self.allowance
        return min(allowance.state - allowance.needed, allowance.limit - allowance.resident - allowance.copy)

    def _affordable(self, stream: Stream, batch: Batch, faults: Faults) -> Batch:
        """The events that need nothing new, and those of the others that come before the room is used up."""
        for name, own in self._state.streams.items():
            account = self._accounts.get(name)
            if account and account.charged - account.in_flight * own.has_deltas_in_flight > NOTABLE_BYTES:
                self._weigh(name)  # A charge is only an upper bound.
        footprint = self._account(stream).footprint
        new_keys = np.flatnonzero(stream.table.find(batch.keys) < 0)
        prices = np.zeros(len(batch.keys) + 1)  # The last is for events with no key.
        prices[new_keys] = _prices(footprint, batch.keys.take(new_keys), stream.config.labels)
        cost = np.zeros(len(batch))
        firsts = [_firsts(batch.key)]  # For each event, the one that would pay for its key, and for its user.
        cost[firsts[0]] = prices[batch.key]
        is_new = [prices[batch.key] > 0]
        for users, is_unknown in self._users(stream, batch, faults):
            firsts.append(_firsts(users))
            is_new.append(is_unknown)
            cost[np.unique(firsts[-1][is_unknown])] += footprint.user_price
        fitting = np.searchsorted(np.cumsum(cost), max(0, self.room), side="right")
        is_refused = np.any([new & (first >= fitting) for new, first in zip(is_new, firsts, strict=True)], axis=0)
        limit = size_text(self.allowance.limit)
        message = f"max_memory ({limit}) has no room for new keys or users; raise it, or set expire"
        return batch.without(is_refused, faults, REASON, message) if is_refused.any() else batch

    @property
    def _is_overdrawn(self) -> bool:
        """Sketches and waiting events grow with no new key, though hardly ever by more than was set aside."""
        allowance = self.allowance
        return allowance.needed - self._shared["history"] > OVERDRAFT * (allowance.state + allowance.excess)

    def _users(self, stream: Stream, batch: Batch, faults: Faults) -> list[tuple[Array, Flags]]:
        """For each table of users that these events reach: every event's user, and whether that is new to it."""
        found = []
        if isinstance(stream.increments, UserTrials) and len(batch):
            events = user_events(batch)
            found.append((events.user, stream.increments.users.is_new(events.ids)[events.user]))
        for monitor in self._state.followers(stream.config.name):
            if len(batch) and (users := monitor.new_users(batch, faults.columns)):
                found.append(users)
        return found

    def reserve(self, parts: Sequence[tuple[Stream, StreamDelta]]) -> bool:
        """In place of `admit`, for deltas that were folded elsewhere: all of them, or none unless they surely fit."""
        sizes = []
        for stream, delta in parts:
            footprint = self._account(stream).footprint
            new_keys = delta.keys.take(np.flatnonzero(stream.table.find(delta.keys) < 0))
            users = len(delta.units.key) if delta.units else 0
            sizes.append(_if_all_new(footprint, new_keys) + footprint.user_price * users)
        if self._is_overdrawn or (any(sizes) and not self._fits(sum(sizes))):
            return False
        for (stream, delta), size in zip(parts, sizes, strict=True):
            account = self._account(stream)
            account.in_flight *= stream.has_deltas_in_flight
            stream.reserve(delta.keys)
            self._charge(account, size)
        return True

    def _charge(self, account: Account, size: int) -> None:
        account.charged += size
        account.in_flight += size
        self.allowance.needed += size

    def _account(self, stream: Stream) -> Account:
        account = self._accounts.get(stream.config.name)
        return account if account and account.layout == self._state.layout else self._weigh(stream.config.name)

    def _weigh(self, name: str) -> Account:
        state = self._state
        old = self._close(name)
        stream = state.streams.get(name) or state.retired[name]
        retired = [monitor for monitor in state.retired_experiments.values() if monitor.stream is stream]
        monitors = [*(state.followers(name) if name in state.streams else ()), *retired]
        footprint = Footprint(stream, state.plans.get(name), monitors)
        account = Account(footprint, state.layout, _version(stream), stream.accepted)
        self._accounts[name] = account
        self.allowance.needed += account.footprint.needs
        self.allowance.copy += account.footprint.copy
        if old and stream.has_deltas_in_flight:
            self._charge(account, old.in_flight)
        return account

    def _close(self, name: str) -> Account | None:
        account = self._accounts.pop(name, None)
        if account:
            self.allowance.needed -= account.footprint.needs + account.charged
            self.allowance.copy -= account.footprint.copy
        return account

    @property
    def is_weighing_due(self) -> bool:
        return time.monotonic() >= self._weigh_at

    def weigh(self) -> Job[None]:
        """Bring up to date the accounts that may be furthest off, for as long as weighing may take."""
        state = self._state
        streams = state.retired | state.streams
        for name in self._accounts.keys() - streams.keys():
            self._close(name)
        moment = time.monotonic()
        doubts = dict.fromkeys(streams.keys() - self._accounts.keys(), math.inf)
        for name, account in self._accounts.items():
            if _is_stale(account, streams[name], state.layout):
                doubts[name] = _doubt(account, streams[name], moment)
        urgency = URGENCY if 2 * self.room < self.allowance.state else 1
        spent_s = 0.0
        for name in sorted(doubts, key=doubts.__getitem__, reverse=True):
            if spent_s > WEIGHING_S * urgency and name in self._accounts:
                break
            if name in state.streams or name in state.retired:
                began = time.thread_time()
                self._weigh(name)
                spent_s += time.thread_time() - began
                yield
        began = time.thread_time()
        histories = state.past.histories.values()
        shared = {
            "history": weigh([it for it in histories if it.recent or it.segments]).held,
            "senders": weigh(state.senders).held,
            "notices": weigh([state.outbox, state.past.notices]).held,
        }
        self.allowance.needed += sum(shared.values()) - sum(self._shared.values())
        self._shared = shared
        spent_s += time.thread_time() - began
        self._weigh_at = time.monotonic() + min(LONGEST_REST_S, spent_s / (WEIGHING_SHARE * urgency))

    def status(self) -> dict[str, Any]:
        allowance = self.allowance
        parts = [it for account in self._accounts.values() for it in account.footprint.held.items()]
        parts += [((kind, ""), size) for kind, size in self._shared.items()]
        return {
            "limit": allowance.limit,
            "resident": allowance.read(),
            "shares": allowance.shares,
            "needed": allowance.needed,
            "room": max(0, self.room),
            "parts": [
                {"kind": kind, "name": name, "bytes": size}
                for (kind, name), size in sorted(parts, key=lambda part: -part[1])
            ],
        }


def _version(stream: Stream) -> tuple[int, int]:
    return stream.version, stream.size


def _is_stale(account: Account, stream: Stream, layout: int) -> bool:
    """A review may free or fill a monitor with no change to its stream, which matters only in a large one."""
    is_large = account.footprint.needs > NOTABLE_BYTES
    return is_large or bool(account.charged) or (account.layout, account.version) != (layout, _version(stream))


def _doubt(account: Account, stream: Stream, moment: float) -> float:
    """How far it may be off, times for how long, so that every stream has its turn."""
    unseen = account.charged + EVENT_BYTES * abs(stream.accepted - account.accepted) + account.footprint.needs / 100
    return unseen * (moment - account.weighed_at)


def _if_all_new(footprint: Footprint, keys: KeyList) -> int:
    return sum(price.row * len(keys) + price.texts * keys.words.nbytes for price in footprint.prices)


def _prices(footprint: Footprint, keys: KeyList, labels: tuple[str, ...]) -> Floats:
    """Of new keys. The first of each group pays for the group, though that may be known already."""
    total = np.zeros(len(keys))
    text_bytes = 8 * np.diff(keys.offsets)
    for price in footprint.prices:
        group, _ = keys.project(labels, price.by, {})
        total += (_firsts(group) == np.arange(len(keys))) * (price.row + price.texts * text_bytes)
    return total


def _firsts(values: Array) -> Ints:
    """For each value, where it first occurs."""
    _, first, own = np.unique(values, return_index=True, return_inverse=True)
    return first[own]
