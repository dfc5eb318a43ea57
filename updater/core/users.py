"""Users' events to trials and successes.

A user is one trial, in the key and at the time of their first event with labels, and one success if they convert
within `convert_within` of that. The success is dated and keyed as the trial was. A conversion without labels waits for
its exposure. After `convert_within` the user is new again, however the events fall into batches.

Users are held as 128-bit digests, so an id of any length takes the same room and none is stored.
"""

from hashlib import blake2s
from typing import Any

import numpy as np

from updater import limits
from updater.config import StreamConfig
from updater.core.batch import Batch
from updater.core.columns import distinct
from updater.core.faults import Faults
from updater.core.grouping import latest, number_integers
from updater.core.keys import KeyList
from updater.core.recall import Recall
from updater.core.records import Memory, Rows
from updater.core.table import Table
from updater.inference.arrays import Array, Flags, Floats, Ints


class Users(Recall):
    """`origin` is 1 + a row of `origins`, or 0 before the exposure. `crossed` has a bit for each label."""

    def __init__(self, config: StreamConfig) -> None:
        super().__init__(config, 0, origin=np.int32, generation=np.uint32, converted=bool, crossed=np.uint16)
        self._origins = Table(len(config.labels), emptied=np.uint32)  # the generation that began when the key left

    @property
    def lifetime_s(self) -> float:
        return self.config.convert_within

    def increments(self, batch: Batch, faults: Faults, generation: int) -> Batch:
        assert batch.who is not None
        user, names = distinct(batch.who)
        digests = np.frombuffer(b"".join(map(blake2s.digest, map(blake2s, map(str.encode, names)))), "<u8")
        ids = KeyList(0, digests.reshape(-1, 4)[:, :2].ravel(), np.arange(0, 2 * len(names) + 1, 2))
        rows, users = self._read(ids)
        before = {name: column.copy() for name, column in users.items()}
        known = (rows >= 0) & (users["generation"] >= self._emptied(users["origin"]))
        fits = self._room_for(
            batch, faults, user, rows, limits.USERS, "too_many_users", "users; shorten convert_within"
        )

        origin = np.append(self._origins.add(batch.keys) + 1, 0)[batch.key]
        time, converts = batch.times(), batch.events["value"] == 1
        counted: list[Floats] = [np.zeros((5, 0))]
        crossings: list[Ints] = [np.zeros((2, 0), np.intp)]
        left = np.flatnonzero(fits)
        left = left[np.argsort(time[left], kind="stable")]
        while len(left):  # once, unless the batch spans more than a lifetime
            events = user[left], time[left], origin[left], converts[left]
            current, increments = self._one_lifetime(users, known, generation, *events)
            counted.append(increments)
            crossings.append(self._crossings(users, user[left[current]], origin[left[current]]))
            left = left[~current]

        changed = np.flatnonzero(known & ((rows < 0) | np.any([users[n] != before[n] for n in users], axis=0)))
        memory = self._remember(ids, rows, users, changed, batch.now)
        return self._batch(np.hstack(counted), np.hstack(crossings), memory, batch.now)

    def _one_lifetime(
        self,
        users: dict[str, Array],
        known: Flags,
        generation: int,
        user: Ints,
        time: Floats,
        origin: Ints,
        converts: Flags,
    ) -> tuple[Flags, Floats]:
        """Which of these events, in time order, fall in their user's present lifetime, and what they add."""
        within, first, size = self.lifetime_s, users["time"], len(known)
        earliest = -latest(-time, user, size)
        fresh = np.isfinite(earliest) & (~known | (earliest > first + within))
        for column in users.values():
            column[fresh] = 0
        first[fresh], known[fresh] = earliest[fresh], True
        credited = users["converted"] & (users["origin"] > 0)

        exposures = np.flatnonzero((origin > 0) & (users["origin"][user] == 0) & (time <= first[user] + within))
        exposed, firsts = np.unique(user[exposures], return_index=True)
        exposures = exposures[firsts]
        users["converted"][exposed] &= first[exposed] <= time[exposures] + within
        first[exposed], users["origin"][exposed] = time[exposures], origin[exposures]
        users["generation"][exposed] = generation

        current = time <= first[user] + within
        users["converted"][user[current & converts & (time >= first[user] - within)]] = True
        won = users["converted"] & (users["origin"] > 0) & ~credited
        tried = np.zeros(size, bool)
        tried[exposed] = True
        return current, np.stack([users["origin"], first, users["generation"], won, tried])[:, won | tried]

    def _crossings(self, users: dict[str, Array], user: Ints, origin: Ints) -> Ints:
        """The first origin and the label, for each user newly seen under another value of that label."""
        strayed = np.flatnonzero((origin > 0) & (origin != users["origin"][user]))
        user, keys = user[strayed], self._origins.keys()
        here, there = (keys.take(rows - 1).columns() for rows in (origin[strayed], users["origin"][user]))
        found = [np.zeros((2, 0), np.intp)]
        for label, values in enumerate(zip(here, there, strict=True)):
            differ = np.unique(user[np.fromiter(map(str.__ne__, *values, strict=True), bool, len(user))])
            differ = differ[users["crossed"][differ] >> label & 1 == 0]
            users["crossed"][differ] |= 1 << label
            found.append(np.stack([users["origin"][differ], np.full(len(differ), label)]))
        return np.hstack(found)

    def _batch(self, counted: Floats, crossings: Ints, memory: Memory, now: float) -> Batch:
        """Renumber the origins as keys of the delta, since a record never holds a row number of the state."""
        origin, time, generation, won, tried = counted
        parts = [np.zeros(1, np.intp), origin.astype(np.intp), crossings[0], memory.columns["origin"]]
        numbers, used = number_integers(np.concatenate(parts))
        _, key, crossed_key, own = np.split(numbers, np.cumsum([len(part) for part in parts[:-1]]))
        memory.columns["origin"] = own.astype(np.int32)
        batch = Batch(self._origins.keys().take(used[1:] - 1), key - 1, {"value": won, "trials": tried}, time, now)
        batch.generation, batch.memory = generation.astype(np.intp), memory
        if len(crossed_key):
            group, keys = number_integers(crossed_key - 1)
            counts = np.zeros((len(keys), len(self.config.labels)))
            np.add.at(counts, (group, crossings[1]), 1)
            batch.crossed = Rows(keys, np.full(len(keys), now), counts)
            totals = zip(self.config.labels, counts.sum(axis=0).tolist(), strict=True)
            batch.notes = {f"users seen under a second {label}": int(total) for label, total in totals if total}
        return batch

    def _emptied(self, origin: Ints) -> Ints:
        emptied = np.zeros(len(origin), np.uint32)
        emptied[origin > 0] = self._origins["emptied"][origin[origin > 0] - 1]
        return emptied

    def replay(self, memory: Memory, keys: KeyList, now: float) -> None:
        origin = np.append(0, self._origins.add(keys) + 1)[memory.columns["origin"]]
        super().replay(Memory(memory.keys, memory.columns | {"origin": origin}), keys, now)

    def forget(self, keys: KeyList, generation: int) -> None:
        """A user whose trial is gone is new again: their conversion would be a success without one."""
        rows = self._origins.find(keys)
        self._origins["emptied"][rows[rows >= 0]] = generation

    def prune(self, now: float) -> bool:
        if pruned := super().prune(now):
            numbers, used = number_integers(np.insert(self.table["origin"], 0, 0))
            self.table["origin"][:] = numbers[1:]
            self._origins.keep(used[1:] - 1)
        return pruned

    def save(self) -> dict[str, Any]:
        return super().save() | {"origins": self._origins.save()}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._origins.restore(saved["origins"])
