"""Finds out from the events' ids whether a test without `unit` is counting the same users again and again.

Trials of one user are alike. If that user also keeps to one arm, the arms differ by more than their number of trials
explains, and false winners follow. A user whose requests are dealt to the arms one by one does no such harm.

Two things must both hold before a test is given up:

- The repeats matter. With mᵢ trials for user i, Kish's design effect is at most 1 + Σ mᵢ(mᵢ − 1) / Σ mᵢ.
- They keep to their arm. Were each trial dealt anew, a repeat would leave an arm of share p with the chance 1 − p.

Memory is bounded by adaptive sampling (Flajolet, 1990, "On adaptive sampling"): when the table of ids is full, only
those whose hash begins with one more zero bit stay, and count double. The busiest ids stay too, so a bot is never lost.
"""

import numpy as np

from updater.arrays.keys import KeyList
from updater.arrays.saving import Saved
from updater.arrays.table import Table
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.config import ExperimentConfig
from updater.ingest.delta import IdEvents

MOST_IDS = 2**17
BUSIEST_IDS = MOST_IDS // 16
HARMFUL_EXCESS = 0.1  # of the design effect over 1. At this much, false winners are still under `alpha`.
FEWEST_EXPECTED_MOVES = 20
KEPT_TO_ARM = 0.25  # Users keep to their arm if they leave it less than this share as often as chance would have it.
MIXED = -1  # in place of the arm of an id that has been seen in two


class Repeats(Saved):
    """Has rows for ids and for arms, and adds the arms up by test when asked."""

    saves = ("_ids", "_arms", "_zero_bits")

    def __init__(self, config: ExperimentConfig) -> None:
        self._each = config.each
        self._labels = [*config.each, config.arm]
        self._where = config.where
        self._ids = Table(0, arm=np.int32, trials=float, pairs=float)
        self._arms = Table(len(self._labels), trials=float, pairs=float, moves=float, expected_moves=float)
        self._zero_bits = 0
        self._harmed: KeyList | None = None

    def add(self, events: IdEvents, keys: KeyList, labels: tuple[str, ...]) -> None:
        group, arm_keys = keys.project(labels, self._labels, self._where)
        counted = np.flatnonzero(group[events.key] >= 0)
        if not len(counted):
            return
        self._harmed = None
        arms, ids = self._arms, self._ids
        test, tests = arm_keys.project(self._labels, self._each, {})
        group = group[events.key[counted]]
        arm = arms.add(arm_keys)[group]
        trials = events.trials[counted]
        np.add.at(arms["trials"], arm, trials)

        hashes = events.ids[counted] ^ tests.hashes(seed=0)[test[group]]
        hashes, first, own = np.unique(hashes, return_index=True, return_inverse=True)
        known = len(ids)
        rows = ids.add(KeyList.of_words(hashes))
        ids["arm"][rows[rows >= known]] = arm[first][rows >= known]
        home = ids["arm"][rows]
        has_moved = (np.bincount(own, arm != home[own]) > 0) & (home != MIXED)
        np.add.at(arms["moves"], home[has_moved], 1)
        np.subtract.at(arms["pairs"], home[has_moved], ids["pairs"][rows[has_moved]])
        ids["arm"][rows[has_moved]] = MIXED

        stays = np.flatnonzero(ids["arm"][rows] != MIXED)
        self._stay(rows[stays], np.bincount(own, trials)[stays], hashes[stays])
        if len(ids) > MOST_IDS:
            self._thin()

    def _stay(self, rows: Ints, trials: Floats, hashes: Array) -> None:
        """These ids have had more trials, all in their own arms."""
        arms, ids = self._arms, self._ids
        arm = ids["arm"][rows]
        before = ids["trials"][rows]
        after = before + trials
        weight = np.where(self._is_sampled(hashes), 2.0**self._zero_bits, 1)
        pairs = weight * (after * (after - 1) - before * (before - 1))
        repeats = np.maximum(after - np.maximum(before, 1), 0)
        test, _ = arms.keys().project(self._labels, self._each, {})
        share = arms["trials"] / np.maximum(np.bincount(test, arms["trials"])[test], 1)
        ids["trials"][rows] = after
        ids["pairs"][rows] += pairs
        np.add.at(arms["pairs"], arm, pairs)
        np.add.at(arms["expected_moves"], arm, repeats * (1 - share[arm]))

    def _is_sampled(self, hashes: Array) -> Flags:
        return hashes <= np.uint64((2**64 - 1) >> self._zero_bits)

    def _thin(self) -> None:
        hashes = self._ids.keys().words
        while np.count_nonzero(self._is_sampled(hashes)) > MOST_IDS // 2:
            self._zero_bits += 1
        is_kept = self._is_sampled(hashes)
        is_kept[np.argsort(self._ids["trials"], kind="stable")[-BUSIEST_IDS:]] = True
        self._ids.keep(np.flatnonzero(is_kept))

    def harmed(self) -> KeyList:
        """The tests whose trials are not independent. Every batch of a review asks, so the answer is kept."""
        if self._harmed is None:
            self._harmed = self._find_harmed()
        return self._harmed

    def _find_harmed(self) -> KeyList:
        test, tests = self._arms.keys().project(self._labels, self._each, {})
        trials, pairs, moves, expected = (
            np.bincount(test, self._arms[name], len(tests)) for name in ("trials", "pairs", "moves", "expected_moves")
        )
        keep_to_arm = (expected >= FEWEST_EXPECTED_MOVES) & (moves < KEPT_TO_ARM * expected)
        return tests.take(np.flatnonzero(keep_to_arm & (pairs > HARMFUL_EXCESS * trials)))

    def keep(self, tests: Table) -> None:
        """Forget every other test."""
        self._harmed = None
        test, own = self._arms.keys().project(self._labels, self._each, {})
        is_kept = (tests.find(own) >= 0)[test]
        self._arms.keep(np.flatnonzero(is_kept))
        self._ids.keep(np.flatnonzero(np.append(is_kept, True)[self._ids["arm"]]))
        self._ids["arm"][:] = np.append(np.cumsum(is_kept) - 1, MIXED)[self._ids["arm"]]
