"""Users' events to trials and successes. A stream with `unit` has one such table, and so has each of its experiments.

A user's first event with labels is their exposure. It enrols them: one trial, in that key and at that time. They are
one success, dated and keyed as the trial, if they have a conversion from a minute before the exposure until
`convert_within` after it. A conversion that fits no enrolment waits, since its exposure may be yet to arrive.

Users are held as 128-bit digests, so an id of any length takes the same room and none is stored.
"""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from updater.arrays.grouping import number_integers, number_pairs, ranks
from updater.arrays.keys import KeyList
from updater.arrays.saving import Saved
from updater.arrays.table import Table
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.ingest.batch import Batch
from updater.ingest.delta import UserEvents
from updater.jobs import SLICE_KEYS, Job, slices
from updater.state.conversions import Conversions

CLOCK_SKEW_S = 60.0  # a conversion may be dated this long before its exposure, since they come from different machines
SHORTEST_WAIT_S = 7 * 86_400.0  # of a conversion for its exposure
MOMENT_S = 0.001
SLACK = 1.25  # rows are freed in one go, once the oldest has outlived its use by this factor
FEW_ORIGINS = 100  # With so many users to each, unused ones are not worth a pass over all users.

COLUMNS: dict[str, Any] = {
    "origin": np.int32,  # the row of its key in the table of origins
    "time": float,  # of the exposure that was counted
    "lead": np.float32,  # how much sooner than usual its window for converting opens
    "arrived": float,
    "generation": np.uint32,  # the stream's, when the user was enrolled
    "converted": bool,
    "converted_early": bool,
    "crossed": np.uint16,  # a bit for each label under which the user was also seen with another value
}

type Enrolments = dict[str, Array]  # COLUMNS, with each one's `user` among the events' users


class Credits(NamedTuple):
    """What some events added. `crossed` and `early` have a row for each key of the batch."""

    batch: Batch
    crossed: Floats  # users newly seen under a second value; a column for each label
    early: Floats  # users newly found to have converted before their exposure
    generation: Ints  # for each event, that of the enrolment in which it is an exposure


class Users(Saved):
    """A user is enrolled once in each test, which is a value of the labels `each`.

    If `renews`, they are new again after `convert_within`. A user's first enrolment is stored under their digest and
    counts their `enrolments`; the others are stored under the digest with their `ordinal` mixed in.
    """

    saves = ("table", "_origins", "_waiting", "_pruned")

    def __init__(self, labels: Sequence[str], within_s: float, renews: bool, each: Sequence[str] = ()) -> None:
        self._labels = labels
        self._each = each
        self._renews = renews
        self._within_s = within_s
        self.table = Table(0, **COLUMNS, **({"ordinal": np.uint32, "enrolments": np.uint32} if each else {}))
        self.table.seal()
        self._origins = Table(len(labels), test=np.uint64, emptied=np.uint32)  # the generation in which the key left
        self._waiting = Conversions(max(within_s, CLOCK_SKEW_S))
        self._pruned = math.inf
        self._sweep: Job[None] | None = None

    def __len__(self) -> int:
        return len(self.table) + len(self._waiting)

    @property
    def _lifetime_s(self) -> float:
        return self._within_s if self._renews else math.inf

    def is_new(self, ids: Array) -> Flags:
        return self.table.find(KeyList.of_words(ids)) < 0

    def enrolments_of(self, events: UserEvents) -> tuple[Array, Flags]:
        """With `each`: a hash of each event's user and test, and whether the event would enrol them in it."""
        _, stored = self._read(events.ids)
        known = events.ids[stored["user"], 0] ^ self._origins["test"][stored["origin"]]
        test, tests = events.keys.project(self._labels, self._each, {})
        own = events.ids[events.user, 0] ^ np.append(tests.hashes(seed=0)[test], np.uint64(0))[events.key]
        return own, (events.key >= 0) & ~np.isin(own, known)

    def set_window(self, within_s: float) -> None:
        if within_s != self._within_s:
            self._within_s = within_s
            self._waiting.recut(max(within_s, CLOCK_SKEW_S))

    def enrol(self, events: UserEvents, generation: int, now: float) -> Credits:
        self._prune(now)
        self._sweep_on(len(events.user))
        origin = np.append(self._add_origins(events.keys), -1)[events.key]
        exposures = np.flatnonzero(origin >= 0)
        stored_rows, stored = self._read(events.ids)

        # A slot is one user in one test. It has one row, which holds its latest enrolment.
        test, tests = number_integers(self._origins["test"][np.concatenate([stored["origin"], origin[exposures]])])
        users = np.concatenate([stored["user"], events.user[exposures]])
        slots, slot_users, _ = number_pairs(users, test, max(1, len(tests)))
        stored_slots, slot = slots[: len(stored_rows)], slots[len(stored_rows) :]
        is_current = self._is_current(stored_rows)
        enrolled_until = np.full(len(slot_users), -math.inf)
        enrolled_until[stored_slots[is_current]] = stored["time"][is_current] + self._lifetime_s

        order = np.lexsort((events.time[exposures], slot))
        exposures = exposures[order]
        slot = slot[order]
        opens = _openings(slot, events.time[exposures], enrolled_until, self._lifetime_s)
        new = {name: np.zeros(np.count_nonzero(opens), column.dtype) for name, column in stored.items()}
        for name, column in ("user", events.user), ("time", events.time), ("origin", origin):
            new[name][:] = column[exposures[opens]]
        new["generation"][:] = generation
        new["arrived"][:] = now
        enrolments = {name: np.concatenate([stored[name], new[name]]) for name in stored}
        is_new = np.arange(len(enrolments["user"])) >= len(stored_rows)

        # Each exposure belongs to the last enrolment that was opened in its slot, or else to the stored one.
        own_slots = np.concatenate([stored_slots, slot[opens]])
        stored_in_slot = np.zeros(len(slot_users), np.intp)
        stored_in_slot[stored_slots] = np.arange(len(stored_rows))
        opened = len(stored_rows) + np.cumsum(opens) - 1
        own = np.where((opened >= len(stored_rows)) & (own_slots[opened] == slot), opened, stored_in_slot[slot])

        is_live = np.concatenate([is_current, np.ones(len(new["user"]), bool)])
        was_converted = enrolments["converted"].copy()
        was_early = enrolments["converted_early"].copy()
        if self._renews:
            self._follow_on(enrolments, own_slots, np.flatnonzero(is_live))
        is_backdated = self._backdate(enrolments, own, events.time[exposures])
        self._convert(enrolments, events, origin, is_live, is_new | is_backdated, now)
        crossed = self._cross(enrolments, own, origin[exposures])

        slot_rows = np.full(len(slot_users), -1)
        slot_rows[stored_slots] = stored_rows
        vacant = np.flatnonzero(slot_rows < 0)
        slot_rows[vacant] = self._append(events.ids, slot_users[vacant], stored["user"], stored_rows)
        for name in COLUMNS:  # where a slot has several, the last is written last
            self.table.put(name, slot_rows[own_slots], enrolments[name])

        generations = np.full(len(events.user), generation)
        generations[exposures] = enrolments["generation"][own]
        won = enrolments["converted"] & ~was_converted
        early = enrolments["converted_early"].astype(float) - was_early
        return self._credits(enrolments, is_new, won, crossed, early, generations, now)

    def _add_origins(self, keys: KeyList) -> Ints:
        rows = self._origins.add(keys)
        if self._each:
            test, tests = keys.project(self._labels, self._each, {})
            self._origins["test"][rows] = tests.hashes(seed=0)[test]
        return rows

    def _read(self, ids: Array) -> tuple[Ints, Enrolments]:
        """The rows and the columns of all these users' enrolments."""
        rows = self.table.find(KeyList.of_words(ids))
        user = np.flatnonzero(rows >= 0)
        rows = rows[user]
        if self._each:
            user = user.repeat(self.table["enrolments"][rows])
            rows = self.table.find(KeyList.of_words(_mixed(ids[user], ranks(user))))
        return rows, {name: self.table[name][rows] for name in COLUMNS} | {"user": user}

    def _append(self, ids: Array, user: Ints, stored_users: Ints, stored_rows: Ints) -> Ints:
        """A new row for each entry of `user`."""
        if not self._each:
            return self.table.append(KeyList.of_words(ids[user]))
        counts = np.bincount(stored_users, minlength=len(ids))
        ordinal = counts[user] + ranks(user)
        rows = self.table.append(KeyList.of_words(_mixed(ids[user], ordinal)))
        self.table.put("ordinal", rows, ordinal)
        counts += np.bincount(user, minlength=len(ids))
        self.table.put("enrolments", np.concatenate([stored_rows, rows]), counts[np.concatenate([stored_users, user])])
        return rows

    def _follow_on(self, enrolments: Enrolments, slots: Ints, live: Ints) -> None:
        """A renewed enrolment's window opens only when the last has closed, so that no conversion counts twice."""
        order = live[np.argsort(slots[live], kind="stable")]
        is_renewal = np.diff(slots[order]) == 0
        last, renewed = order[:-1][is_renewal], order[1:][is_renewal]
        since_closed = enrolments["time"][renewed] - enrolments["time"][last] - self._within_s
        enrolments["lead"][renewed] = np.minimum(since_closed - CLOCK_SKEW_S - MOMENT_S, 0)

    def _backdate(self, enrolments: Enrolments, own: Ints, times: Floats) -> Flags:
        """An earlier exposure that arrives late cannot move the trial, but the window for converting opens with it."""
        lead = enrolments["time"][own] - times
        known = enrolments["lead"][own]
        earlier = (known >= 0) & (lead > known) & (lead <= self._lifetime_s)
        np.maximum.at(enrolments["lead"], own[earlier], lead[earlier].astype(np.float32))
        is_backdated = np.zeros(len(enrolments["user"]), bool)
        is_backdated[own[earlier]] = True
        return is_backdated

    def _convert(
        self, enrolments: Enrolments, events: UserEvents, origin: Ints, is_live: Flags, has_moved: Flags, now: float
    ) -> None:
        """Match the new conversions with every enrolment, and those that wait with the windows that are new."""
        digests = events.ids[:, 0]
        starts = enrolments["time"] - enrolments["lead"] - CLOCK_SKEW_S
        ends = enrolments["time"] - np.maximum(enrolments["lead"], 0) + self._within_s
        enrolments["converted_early"][has_moved] = False

        def match(conversions: Conversions, asked: Flags) -> None:
            rows = np.flatnonzero(asked)
            anywhere = digests[enrolments["user"][rows]]
            in_its_test = anywhere ^ self._origins["test"][enrolments["origin"][rows]]
            for users in (anywhere, in_its_test) if self._each else (anywhere,):
                enrolments["converted"][rows] |= conversions.in_window(users, starts[rows], ends[rows])
                enrolments["converted_early"][rows] |= conversions.before(users, starts[rows])

        if len(self._waiting):
            match(self._waiting, has_moved)
        if not events.converted.any():
            return
        user = events.user[events.converted]
        times = events.time[events.converted]
        origin = origin[events.converted]
        users = digests[user]
        users[origin >= 0] ^= self._origins["test"][origin[origin >= 0]]  # one with labels is for its own test alone
        arrived = Conversions(self._waiting.cell_s)
        arrived.add(users, times, now)
        has_converted = np.bincount(user, minlength=len(digests)) > 0
        match(arrived, is_live & has_converted[enrolments["user"]])

        windows = np.full((2, len(digests)), np.nan)
        if not self._each:  # with `each`, the user's exposure to another test may be yet to arrive
            windows[:, enrolments["user"][is_live]] = starts[is_live], ends[is_live]
        waits = ~((windows[0, user] <= times) & (times <= windows[1, user]))
        if waits.any() and events.may_wait:
            self._waiting.add(users[waits], times[waits], now)

    def _cross(self, enrolments: Enrolments, own: Ints, origin: Ints) -> Flags:
        """For each enrolment and label, whether these exposures are the first under another value."""
        crossed = np.zeros((len(enrolments["user"]), len(self._labels)), bool)
        strayed = np.flatnonzero(origin != enrolments["origin"][own])
        own = own[strayed]
        seen, first = (self._origins.keys().take(it).columns() for it in (origin[strayed], enrolments["origin"][own]))
        for label, values in enumerate(zip(seen, first, strict=True)):
            rows = own[np.fromiter(map(str.__ne__, *values, strict=True), bool, len(own))]
            crossed[rows, label] = enrolments["crossed"][rows] & (1 << label) == 0
            enrolments["crossed"][rows] |= 1 << label
        return crossed

    def _credits(
        self,
        enrolments: Enrolments,
        is_new: Flags,
        won: Flags,
        crossed: Flags,
        early: Floats,
        generations: Ints,
        now: float,
    ) -> Credits:
        rows = np.flatnonzero(is_new | won | crossed.any(axis=1) | (early != 0))
        key, origins = number_integers(enrolments["origin"][rows])
        counts = {"value": won[rows].astype(float), "trials": is_new[rows].astype(float)}
        batch = Batch(self._origins.keys().take(origins), key, counts, enrolments["time"][rows], now)
        batch.generation = enrolments["generation"][rows]
        crossed_by_key = np.zeros((len(origins), len(self._labels)))
        crossings, labels = np.nonzero(crossed[rows])
        np.add.at(crossed_by_key, (key[crossings], labels), 1)
        early_by_key = np.bincount(key, early[rows], len(origins)).astype(float)
        counted = batch.take(np.flatnonzero((is_new | won)[rows]))
        return Credits(counted, crossed_by_key, early_by_key, generations)

    def keys(self) -> KeyList:
        """Those in which users have been enrolled."""
        return self._origins.keys()

    def forget(self, keys: KeyList, generation: int) -> None:
        """A user whose trial is gone is new again: their conversion would be a success without one."""
        rows = self._origins.find(keys)
        self._origins["emptied"][rows[rows >= 0]] = generation

    def _prune(self, now: float) -> None:
        """Free what is past its use. That is timed from its arrival, or history would be forgotten as it is loaded."""
        wait_s = max(self._within_s, SHORTEST_WAIT_S)
        self._pruned = min(self._pruned, now)
        if now - self._pruned < (SLACK - 1) * min(self._lifetime_s, wait_s):
            return
        self._pruned = now
        self._waiting.drop_arrived_before(now - wait_s)
        if self._each:
            self._keep_current()
        elif not self._sweep:
            self._sweep = self._swept()

    def _is_current(self, rows: Ints | slice) -> Flags:
        """The others count as gone, whether or not they have been freed yet."""
        table = self.table
        has_trial = table["generation"][rows] >= self._origins["emptied"][table["origin"][rows]]
        return has_trial & (table["arrived"][rows] >= self._pruned - self._lifetime_s)

    def _sweep_on(self, events: int) -> None:
        """A sweep passes several rows for each event, and so outruns new users."""
        steps = 1 + 2 * events // SLICE_KEYS
        if self._sweep and len(list(islice(self._sweep, steps))) < steps:
            self._sweep = None

    def _swept(self) -> Job[None]:
        for part in slices(len(self.table), 8 * SLICE_KEYS):
            if not self._is_current(part).all():
                yield from self.table.sweep(self._is_current)
                break
            yield
        if FEW_ORIGINS * len(self._origins) > len(self.table):
            self._free_origins()

    def _free_origins(self) -> None:
        origin, origins = number_integers(self.table["origin"])
        self.table["origin"] = origin.astype(np.int32)
        self._origins.keep(origins)

    def _keep_current(self) -> None:
        """With `each`, a user's rows are named by their ordinals, which must leave no gap."""
        table = self.table
        is_kept = self._is_current(slice(None))
        if is_kept.all():
            return
        table.keep(np.flatnonzero(is_kept))
        self._free_origins()
        ids = _mixed(table.keys().words.reshape(-1, 2), table["ordinal"])
        user, _ = number_integers(ids[:, 0])
        table["ordinal"] = ranks(user).astype(np.uint32)
        table["enrolments"] = np.bincount(user)[user].astype(np.uint32)
        table.rename(KeyList.of_words(_mixed(ids, table["ordinal"])))

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._add_origins(self._origins.keys())


def _mixed(ids: Array, ordinal: Ints) -> Array:
    """The digests with these ordinals mixed in. Doing it twice gives the digests back."""
    return np.column_stack([ids[:, 0], ids[:, 1] ^ ordinal.astype(np.uint64)])


def _openings(slot: Ints, time: Floats, enrolled_until: Floats, lifetime_s: float) -> Flags:
    """Which exposures, in order of slot and time, open an enrolment.

    Each round doubles the number that are known in every slot: pointer jumping, as in Wyllie (1979).
    """
    end = len(slot)  # a spare place, which follows the last opening of every slot
    opens = np.zeros(end + 1, bool)
    left = np.flatnonzero(time > enrolled_until[slot])
    first = left[np.diff(slot[left], prepend=-1) > 0]
    opens[first] = True
    last = np.searchsorted(slot, slot[first], side="right") - 1
    if (time[last] > time[first] + lifetime_s).any():
        # Complex numbers sort by their real part first.
        following = np.searchsorted(slot + 1j * time, slot + 1j * (time + lifetime_s), side="right")
        following = np.append(np.where(np.append(slot, -1)[following] == slot, following, end), end)
        while ((reached := following[opens]) < end).any():
            opens[reached] = True
            following = following[following]
    return opens[:end]
