"""A hash index from keys to row numbers, held in arrays and probed a batch at a time.

Keys are only ever appended, so a view of them stays true. Every hit is confirmed against the stored key. Probing is
linear and never wraps: the slots have a tail, which costs no memory until it is touched.

Once half of the slots are used, each addition moves a few more keys into a table of twice the size, which takes over
when it has them all. So no addition takes longer for the size of the index.
"""

import secrets
from typing import Any

import numpy as np

from updater.arrays.growing import Growing, taken
from updater.arrays.keys import KeyList
from updater.arrays.types import Array, Ints

FEWEST_BITS = 13
WORTH_SAVING = 2**14  # keys; the slots of fewer are laid out again in no time
SLOTS_A_KEY = 8  # moved for each new key, so that the move is over before five eighths of them are used
FEWEST_MOVED = 2**16
HEADROOM = 1.0  # A checkpoint views the keys for as long as it takes, and they may double meanwhile.


class Index:
    """Gives each key a row number, in order of arrival."""

    ROW_BYTES = 28  # an offset, a hash, and up to four slots
    _larger: Array | None  # the slots that are to replace the present ones
    _moved: int  # They have the keys of so many of those.

    def __init__(
        self, keys: KeyList, hashes: Array | None = None, seed: int | None = None, slots: Array | None = None
    ) -> None:
        self._labels = keys.labels
        self._words = Growing(keys.words, HEADROOM)
        self._offsets = Growing(keys.offsets, HEADROOM)
        self._seed = secrets.randbits(62) if seed is None else seed  # so that no sender can aim at one slot
        self._hashes = Growing(self._hash(keys) if hashes is None else hashes, HEADROOM)
        self.size = len(keys)
        self._use(self._laid_out() if slots is None else slots)

    def keys(self) -> KeyList:
        offsets = self._offsets.array[: self.size + 1]
        return KeyList(self._labels, self._words.array[: offsets[-1]], offsets)

    def find(self, keys: KeyList) -> Ints:
        """The row of each key, or -1."""
        return self._find(keys, self._hash(keys))

    def add(self, keys: KeyList) -> Ints:
        """The rows of distinct keys, made where there are none."""
        hashes = self._hash(keys)
        rows = self._find(keys, hashes)
        if len(new := np.flatnonzero(rows < 0)):
            rows[new] = self._append(keys.take(new), hashes[new])
        return rows

    def append(self, keys: KeyList) -> Ints:
        """Give rows to distinct keys that have none."""
        return self._append(keys, self._hash(keys))

    def _find(self, keys: KeyList, hashes: Array) -> Ints:
        if not self.size:
            return np.full(len(keys), -1)
        stored = self.keys()
        slot = (hashes >> self._shift).astype(np.intp)
        if stored.is_short and keys.is_short:  # One word is compared as quickly as its hash.
            return self._probe(slot, stored.words, keys.words)
        rows = self._probe(slot, self._hashes.array, hashes)
        unsure = np.flatnonzero(rows >= 0)
        while len(unsure):
            asked = keys if len(unsure) == len(keys) else keys.take(unsure)
            unsure = unsure[~stored.take(rows[unsure]).equals(asked)]
            if len(unsure):
                further = slot[unsure] + 1
                rows[unsure] = self._probe(further, self._hashes.array, hashes[unsure])
                slot[unsure] = further
                unsure = unsure[rows[unsure] >= 0]
        return rows

    def _probe(self, slot: Ints, stored: Array, wanted: Array) -> Ints:
        """Move each `slot` on until it is free, or its row has the wanted value in `stored`. Returns those rows."""
        rows = self._slots.take(slot).astype(np.intp) - 1
        looking = ((rows >= 0) & (stored.take(rows) != wanted)).nonzero()[0]
        while len(looking):
            slot[looking] = further = slot.take(looking) + 1
            rows[looking] = found = self._slots.take(further).astype(np.intp) - 1
            looking = looking.take(((found >= 0) & (stored.take(found) != wanted.take(looking))).nonzero()[0])
        return rows

    def _append(self, keys: KeyList, hashes: Array) -> Ints:
        first = self.size
        used = int(self._offsets.array[first])
        self.size += len(keys)
        _extend(self._words, used, keys.words)
        _extend(self._offsets, first + 1, keys.offsets[1:] + used)
        _extend(self._hashes, first, hashes)
        rows = np.arange(first, self.size)
        if 4 * self.size > 3 * self._capacity:  # Then these keys are a good part of all.
            self._use(self._laid_out())
            return rows
        entries = (rows + 1).astype(np.int32)
        slot = _insert(self._slots, hashes >> self._shift, entries)
        if 2 * self.size > self._capacity:
            self._move(entries[slot < self._moved], max(FEWEST_MOVED, SLOTS_A_KEY * len(keys)))
        return rows

    def _move(self, late: Array, count: int) -> None:
        """Move the keys of the next slots, and the `late` ones that have come into slots which were moved before."""
        if self._larger is None:
            self._larger = _free_slots(2 * self._capacity)
        end = self._moved + count if self._moved + count < self._capacity else len(self._slots)
        part = self._slots[self._moved : end]
        entries = np.concatenate([late, part.take(np.flatnonzero(part != 0))])
        _insert(self._larger, self._hashes.array.take(entries - 1) >> (self._shift - 1), entries)
        self._moved = end
        if end == len(self._slots):
            self._use(self._larger)

    def keeping(self, rows: Ints) -> Index:
        return Index(self.keys().keeping(rows), taken(self._hashes.array, rows), self._seed)

    def save(self) -> dict[str, Any]:
        """The slots are not copied, and so may gain later keys. No earlier key's probe passes through those."""
        keys = self.keys()
        return {
            "keys": keys,
            "hashes": self._hashes.array[: self.size],
            "seed": self._seed,
            "slots": self._slots if self.size >= WORTH_SAVING else None,
        }

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Index:
        keys = KeyList(**saved["keys"])
        slots = saved["slots"]
        if slots is not None and slots.max() > len(keys):
            slots[slots > len(keys)] = 0
        return cls(keys, saved["hashes"], saved["seed"], slots)

    def _hash(self, keys: KeyList) -> Array:
        hashes: Array = (keys.hashes(self._seed) >> 32).astype(np.uint32)
        return hashes

    def _use(self, slots: Array) -> None:
        bits = len(slots).bit_length() - 1
        self._slots = slots
        self._shift = 32 - bits
        self._capacity = 2**bits
        self._larger = None
        self._moved = 0

    def _laid_out(self) -> Array:
        """Slots for every key at once: in order of hash, each takes its own slot or the one after its neighbour's."""
        bits = max(FEWEST_BITS, (2 * self.size).bit_length())
        count = np.arange(self.size)
        order = self._hashes.array[: self.size].astype(np.uint64) << 32
        order |= count.view(np.uint64)
        order.sort()
        slot = (order >> (64 - bits)).view(np.int64)
        slot -= count
        np.maximum.accumulate(slot, out=slot)
        slot += count
        slots = _free_slots(2**bits)
        slots[slot] = order.astype(np.int32) + 1
        return slots


def _free_slots(capacity: int) -> Array:
    """Each holds a row + 1, or 0 when it is free."""
    return np.zeros(capacity + capacity // 2 + 1, np.int32)


def _insert(slots: Array, homes: Array, entries: Array) -> Ints:
    """Put each entry into the first free slot from its home on. Returns those slots."""
    found = slot = homes.astype(np.intp)
    waiting = np.arange(len(entries))
    while len(slot):
        free = np.flatnonzero(slots.take(slot) == 0)
        slots[slot.take(free)] = entries.take(free)
        lost = np.flatnonzero(slots.take(slot) != entries)
        slot = slot.take(lost) + 1
        entries = entries.take(lost)
        waiting = waiting.take(lost)
        found[waiting] = slot
    return found


def _extend(growing: Growing, used: int, values: Array) -> None:
    growing.reserve(used + len(values))
    growing.array[used : used + len(values)] = values
