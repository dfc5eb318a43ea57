"""A hash index from keys to row numbers, held in arrays and probed a batch at a time.

Keys are only ever appended, so a view of them stays true. Every hit is confirmed against the stored key. Probing is
linear and never wraps: the slots have a tail, which costs no memory until it is touched.
"""

import secrets
from typing import Any

import numpy as np

from updater.arrays.keys import KeyList
from updater.arrays.types import Array, Ints

FEWEST_BITS = 13
WORTH_SAVING = 2**14  # keys; the slots of fewer are laid out again in no time


def grown(array: Array, size: int) -> Array:
    """The array with room for `size` rows. New rows are zeros, which take no memory until they are written."""
    if size <= len(array):
        return array
    larger = np.zeros((max(size, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class Index:
    """Gives each key a row number, in order of arrival."""

    ROW_BYTES = 28  # an offset, a hash, and up to four slots

    def __init__(
        self, keys: KeyList, hashes: Array | None = None, seed: int | None = None, slots: Array | None = None
    ) -> None:
        self._labels, self._words, self._offsets = keys.labels, keys.words, keys.offsets
        self._seed = secrets.randbits(62) if seed is None else seed  # so that no sender can aim at one slot
        self._hashes = self._hash(keys) if hashes is None else hashes
        self.size = len(keys)
        self._use(self._laid_out() if slots is None else slots)

    def keys(self) -> KeyList:
        return KeyList(self._labels, self._words[: self._offsets[self.size]], self._offsets[: self.size + 1])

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
        stored = self.keys()
        slot = (hashes >> self._shift).astype(np.intp)
        rows = np.full(len(keys), -1)
        unsure = np.arange(len(keys) if self.size else 0)
        while len(unsure):
            looking = unsure
            while len(looking):
                rows[looking] = found = self._slots.take(slot.take(looking)) - 1
                looking = looking[(found >= 0) & (self._hashes.take(found) != hashes.take(looking))]
                slot[looking] += 1
            unsure = unsure[rows[unsure] >= 0]
            asked = keys if len(unsure) == len(keys) else keys.take(unsure)
            unsure = unsure[~stored.take(rows[unsure]).equals(asked)]
            slot[unsure] += 1
        return rows

    def _append(self, keys: KeyList, hashes: Array) -> Ints:
        first = self.size
        used = int(self._offsets[self.size])
        self.size += len(keys)
        self._words = grown(self._words, used + len(keys.words))
        self._words[used : used + len(keys.words)] = keys.words
        self._offsets = grown(self._offsets, self.size + 1)
        self._offsets[first + 1 : self.size + 1] = keys.offsets[1:] + used
        self._hashes = grown(self._hashes, self.size)
        self._hashes[first : self.size] = hashes
        rows = np.arange(first, self.size)
        if self.size > self._room:
            self._use(self._laid_out())
            return rows
        slot = (hashes >> self._shift).astype(np.intp)
        waiting = rows + 1
        while len(slot):
            free = self._slots[slot] == 0
            self._slots[slot[free]] = waiting[free]
            lost = self._slots[slot] != waiting
            slot = slot[lost] + 1
            waiting = waiting[lost]
        return rows

    def keeping(self, rows: Ints) -> Index:
        return Index(self.keys().take(rows), self._hashes[rows], self._seed)

    def save(self) -> dict[str, Any]:
        """The slots are not copied, and so may gain later keys. No earlier key's probe passes through those."""
        keys = self.keys()
        return {
            "keys": keys,
            "hashes": self._hashes[: self.size],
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
        self._room = 2 ** (bits - 1)

    def _laid_out(self) -> Array:
        """Slots for every key at once: in order of hash, each takes its own slot or the one after its neighbour's."""
        bits = max(FEWEST_BITS, (2 * self.size).bit_length())
        count = np.arange(self.size)
        order = self._hashes[: self.size].astype(np.uint64) << 32
        order |= count.view(np.uint64)
        order.sort()
        slot = (order >> (64 - bits)).view(np.int64)
        slot -= count
        np.maximum.accumulate(slot, out=slot)
        slot += count
        slots = np.zeros(2**bits + 2 ** (bits - 1) + 1, np.int32)  # row + 1, or 0 when free
        slots[slot] = order.astype(np.int32) + 1
        return slots
