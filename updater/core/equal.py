"""Finds the equal rows of a table of integers, several times faster than sorting does."""

from typing import NamedTuple

import numpy as np

from updater.inference.arrays import Ints

_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio: the usual multiplier for hashing


class Groups(NamedTuple):
    group: Ints  # of each row, numbered from 0 with no gaps
    examples: Ints  # the first row of each group


def equal_words(words: Ints) -> Groups:
    """For rows of 64-bit words. Rows are compared in full, so the result does not rest on the hash.

    >>> equal_words(np.array([[7, 1], [10**15, 1], [7, 1]]))
    Groups(group=array([0, 1, 0]), examples=array([0, 1]))
    """
    twins, beaten = _contest(words, 0)
    while len(beaten):
        winners, again = _contest(words.take(beaten, axis=0), len(beaten))
        twins[beaten] = beaten[winners]
        beaten = beaten[again]
    examples = np.flatnonzero(twins == np.arange(len(words)))
    numbers = np.empty(len(words), np.intp)
    numbers[examples] = np.arange(len(examples))
    return Groups(numbers.take(twins), examples)


def _contest(words: Ints, salt: int) -> tuple[Ints, Ints]:
    """Rows compete for the slots of a hash table. The winner of each row's slot, and the rows that differ from it."""
    first, *others = words.view(np.uint64).T
    hashes = first ^ np.uint64(salt)
    for column in others:
        hashes *= _SPREAD
        hashes ^= hashes >> np.uint64(32)
        hashes ^= column
    hashes *= _SPREAD
    bits = max(len(words).bit_length() + 1, 16)  # only the slots in use cost anything
    hashes >>= np.uint64(64 - bits)
    slots = hashes.view(np.int64)
    table = np.empty(1 << bits, np.intp)
    table[slots[::-1]] = np.arange(len(words))[::-1]  # the earliest row is written last
    winners = table.take(slots)
    is_beaten = np.zeros(len(words), bool)
    is_beaten[(words.take(winners, axis=0) != words).ravel().nonzero()[0] // words.shape[1]] = True
    return winners, is_beaten.nonzero()[0]
