"""Events that were not counted: raised once by `flush`, and logged in case nobody calls it."""

import logging
import time
from collections import Counter

from updater_client.errors import InDoubt, Rejected

log = logging.getLogger("updater_client")
LOG_EVERY_S = 10.0


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        log.warning("%s", warning)


class Losses:
    """Counts by reason. `take` and the methods that add need the owner's lock; writing to the log does not."""

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self.waiters = 0  # callers in `flush`, who will raise what would otherwise be logged
        self._notes: list[str] = []
        self._unraised: dict[str, int] = {}
        self._unlogged: dict[str, int] = {}
        self._examples: dict[str, str] = {}
        self._logged_at = float("-inf")

    def add(self, reason: str, count: int, example: str) -> None:
        self._examples[reason] = example
        for counts in (self.totals, self._unraised, self._unlogged):
            counts[reason] = counts.get(reason, 0) + count

    def note(self, warning: str) -> None:
        """For the log, at the next chance."""
        self._notes.append(warning)

    def change_hands(self) -> None:
        """What was lost so far is none of the next owner's business, but is still logged."""
        self.totals = Counter()
        self._unraised = {}

    def raise_once(self) -> None:
        counts = self._unraised
        self._unraised = {}
        self._unlogged = {}
        if counts:
            raise self._error(counts)

    def log(self, at_once: bool = False) -> None:
        warn(self.take(at_once))

    def take(self, at_once: bool = False) -> list[str]:
        """The warnings that are due."""
        warnings = self._notes
        self._notes = []
        if self._unlogged and (at_once or (not self.waiters and time.monotonic() - self._logged_at > LOG_EVERY_S)):
            counts = self._unlogged
            self._unlogged = {}
            self._logged_at = time.monotonic()
            warnings.append(str(self._error(counts)))
        return warnings

    def _error(self, counts: dict[str, int]) -> Rejected:
        kind = InDoubt if "in_doubt" in counts else Rejected
        return kind(counts, {reason: self._examples[reason] for reason in counts})
