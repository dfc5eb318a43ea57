"""Many keys in two arrays, since a Python object for each would triple the memory and slow every step.

A key is its labels in UTF-8, each ended by a zero byte, padded to whole 8-byte words with 0xFF, which UTF-8 never
uses. Equal keys therefore have equal words, and different keys never do.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from math import prod

import numpy as np
from msgspec import Struct

from updater.arrays.grouping import number_values
from updater.arrays.growing import taken, zeros
from updater.arrays.types import Array, Flags, Ints

LOOKED_UP = 1000
FEW_WORDS = 6  # Many keys of one length, up to this, are handled as a column for each word.
MANY_KEYS = 500
MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)
PADDING = np.array([0] + [2**64 - 2 ** (8 * used) for used in range(1, 8)], "<u8")


class KeyList(Struct, frozen=True):
    """Key i is words[offsets[i]:offsets[i + 1]].

    >>> keys = KeyList.of([["A", "B"], ["DE", "Österreich"]])
    >>> keys.take(np.array([1])).columns()
    [['B'], ['Österreich']]
    """

    labels: int
    words: Array
    offsets: Array

    @classmethod
    def of(cls, columns: Sequence[Sequence[str]], size: int = 1) -> KeyList:
        """From a column for each label. With no labels there are `size` empty keys."""
        size = len(columns[0]) if columns else size
        fields = max(1, len(columns))
        texts = [""] * (size * fields)
        for place, column in enumerate(columns):
            texts[place::fields] = column
        data = "\0".join(texts).encode() + bytes(8)
        ends = (np.frombuffer(data, np.uint8) == 0).nonzero()[0][fields - 1 :: fields][:size] + 1
        starts = np.zeros(len(ends), np.int64)
        starts[1:] = ends[:-1]
        return cls._of_spans(len(columns), data, starts, ends - starts)

    @classmethod
    def of_bytes(cls, texts: Array) -> KeyList:
        """With one label, from numpy's fixed-width bytes. Each must be shorter than the width."""
        lengths = np.strings.str_len(texts) + 1
        width = (texts.itemsize + 7) >> 3
        if lengths.min(initial=8 * width) > 8 * (width - 1):  # Ids mostly take the same number of words.
            words = texts.astype(f"S{8 * width}").view("<u8")
            words[width - 1 :: width] |= PADDING[lengths & 7]
            return cls(1, words, np.arange(0, len(words) + 1, width))
        starts = np.arange(len(texts)) * texts.itemsize
        return cls._of_spans(1, texts.tobytes() + bytes(8), starts, lengths)

    @classmethod
    def _of_spans(cls, labels: int, data: bytes, starts: Ints, lengths: Ints) -> KeyList:
        """`data` must go on for a word beyond its last key."""
        places, offsets = _runs(starts, (lengths + 7) >> 3, step=8)
        words = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))[places]
        words[offsets[1:] - 1] |= PADDING[lengths & 7]
        return cls(labels, words, offsets)

    @classmethod
    def of_words(cls, words: Array, labels: int = 0) -> KeyList:
        """A word, or a row of words, for each key. With no labels they are digests, and not text."""
        width = words.shape[1] if words.ndim > 1 else 1
        return cls(labels, words.ravel(), np.arange(0, words.size + 1, width))

    @classmethod
    def joined(cls, lists: Sequence[KeyList]) -> KeyList:
        """One after the other."""
        firsts = np.cumsum([0, *(len(keys.words) for keys in lists)])
        offsets = [keys.offsets[:-1] + first for keys, first in zip(lists, firsts, strict=False)]
        words = np.concatenate([keys.words for keys in lists])
        return cls(lists[0].labels, words, np.concatenate([*offsets, firsts[-1:]]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def is_short(self) -> bool:
        """Whether every key is one word, as digests and labels of up to 7 bytes are. Their offsets need no reading."""
        return len(self.words) == len(self)

    def take(self, rows: Ints) -> KeyList:
        if self.is_short:
            return KeyList(self.labels, self.words[rows], np.arange(len(rows) + 1))
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        if width := _common(lengths):
            words = np.stack([self.words[place:].take(starts) for place in range(width)], axis=1)
            return KeyList.of_words(words, self.labels)
        places, offsets = _runs(starts, lengths)
        return KeyList(self.labels, self.words[places], offsets)

    def keeping(self, rows: Ints) -> KeyList:
        """As `take`, for rows in rising order, into arrays that can grow in place."""
        lengths = np.diff(self.offsets)
        offsets = zeros((len(rows) + 1,), np.int64)
        lengths.take(rows).cumsum(out=offsets[1:])
        is_kept = np.zeros(len(self), bool)
        is_kept[rows] = True
        return KeyList(self.labels, taken(self.words, np.flatnonzero(is_kept.repeat(lengths))), offsets)

    def between(self, first: int, end: int) -> KeyList:
        offsets = self.offsets[first : end + 1]
        return KeyList(self.labels, self.words[offsets[0] : offsets[-1]], offsets - offsets[0])

    def columns(self) -> list[list[str]]:
        texts = self.words.tobytes().translate(None, b"\xff").decode().split("\0")
        return [texts[label : -1 : self.labels] for label in range(self.labels)]

    def hashes(self, seed: int) -> Array:
        """64 bits for each key, of which the high ones are the best mixed."""
        if self.is_short:
            return _mixed(self.words, np.array([seed]))
        starts, ends = self.offsets[:-1], self.offsets[1:]
        lengths = ends - starts
        if width := _common(lengths):
            return reduce(np.add, (_mixed(self.words[at::width], np.array([seed + at])) for at in range(width)))
        mixed = _mixed(self.words, np.arange(len(self.words)) + (seed - starts).repeat(lengths))
        sums = np.zeros(len(mixed) + 1, np.uint64)
        mixed.cumsum(out=sums[1:])
        hashes: Array = sums[ends] - sums[starts]
        return hashes

    def equals(self, other: KeyList) -> Flags:
        """Key by key."""
        if self.is_short and other.is_short:
            return np.asarray(self.words == other.words)
        if np.array_equal(self.offsets, other.offsets):
            same = np.ones(len(self), bool)
            same[self.offsets.searchsorted((self.words != other.words).nonzero()[0], side="right") - 1] = False
            return same
        same = np.diff(self.offsets) == np.diff(other.offsets)
        rows = np.flatnonzero(same)
        same[rows] = self.take(rows).equals(other.take(rows))
        return np.asarray(same)

    def project(
        self, labels: Sequence[str], by: Sequence[str], where: Mapping[str, Sequence[str]]
    ) -> tuple[Ints, KeyList]:
        """Each key's group among the distinct values of the `by` labels, or -1 where `where` leaves it out."""
        if tuple(by) == tuple(labels) and not where:
            return np.arange(len(self)), self
        if not by and not where:
            return np.zeros(len(self), np.intp), KeyList.of([], min(1, len(self)))
        columns = dict(zip(labels, self.columns(), strict=True))
        picked = np.flatnonzero(matches(columns, where, len(self)))
        group = np.full(len(self), -1)
        if not by:
            group[picked] = 0
            return group, KeyList.of([], min(1, len(picked)))
        texts = columns[by[0]] if len(by) == 1 else list(map("\0".join, zip(*(columns[b] for b in by), strict=True)))
        group[picked], distinct = number_values([texts[row] for row in picked.tolist()] if where else texts)
        fields = "\0".join(distinct).split("\0") if distinct else []
        return group, KeyList.of([fields[label :: len(by)] for label in range(len(by))])


def spelled_out(labels: Sequence[str], where: Mapping[str, Sequence[str]]) -> KeyList | None:
    """The keys that `where` picks, if it names a few whole ones, which can then be looked up."""
    if not labels or len(where) < len(labels) or prod(map(len, where.values())) > LOOKED_UP:
        return None
    whole = [key for key in product(*(set(where[label]) for label in labels)) if "\0" not in "".join(key)]
    return KeyList.of([[key[place] for key in whole] for place in range(len(labels))])


def matches(columns: Mapping[str, Sequence[str]], where: Mapping[str, Sequence[str]], size: int) -> Flags:
    """Which keys have one of the wanted values in every label that `where` names."""
    picked = np.ones(size, bool)
    for label, wanted in where.items():
        picked &= np.frombuffer(bytes(map(set(wanted).__contains__, columns[label])), bool)
    return picked


def _common(lengths: Ints) -> int:
    """The few words that each of many keys has, as ids often do; or 0."""
    if len(lengths) < MANY_KEYS or lengths[0] > FEW_WORDS or (lengths != lengths[0]).any():
        return 0
    return int(lengths[0])


def _mixed(words: Array, places: Array) -> Array:
    """Each word's part of its key's hash, given the seed plus its place in the key."""
    mixed: Array = words ^ (places.view(np.uint64) * MIXERS[0])
    for mixer in MIXERS[1:]:
        mixed ^= mixed >> 31
        mixed *= mixer
    return mixed


def _runs(starts: Ints, lengths: Ints, step: int = 1) -> tuple[Ints, Ints]:
    """Runs of `lengths` places from `starts`, laid end to end, and where each begins."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return (starts - step * offsets[:-1]).repeat(lengths) + np.arange(0, step * offsets[-1], step), offsets
