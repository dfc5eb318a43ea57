"""Events that were not counted: raised once by `flush`, and logged in case nobody calls it."""

import logging
import time

from updater_client.errors import InDoubt, Rejected

log = logging.getLogger("updater_client")
LOG_EVERY_S = 10.0


class Losses:
    def __init__(self) -> None:
        self._unraised: dict[str, int] = {}
        self._unlogged: dict[str, int] = {}
        self._examples: dict[str, str] = {}
        self._logged_at = float("-inf")

    def add(self, reason: str, count: int, example: str) -> None:
        self._examples[reason] = example
        for counts in (self._unraised, self._unlogged):
            counts[reason] = counts.get(reason, 0) + count

    def raise_once(self) -> None:
        counts = self._unraised
        self._unraised = {}
        self._unlogged = {}
        if counts:
            raise self._error(counts)

    def log(self, at_once: bool = False) -> None:
        if self._unlogged and (at_once or time.monotonic() - self._logged_at > LOG_EVERY_S):
            counts = self._unlogged
            self._unlogged = {}
            self._logged_at = time.monotonic()
            log.warning("%s", self._error(counts))

    def _error(self, counts: dict[str, int]) -> Rejected:
        kind = InDoubt if "in_doubt" in counts else Rejected
        return kind(counts, {reason: self._examples[reason] for reason in counts})
