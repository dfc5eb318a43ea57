"""What the core asks of whatever keeps its records."""

from collections.abc import Sequence
from typing import Protocol

from updater.state.history.shelf import Shelf
from updater.state.records import AnyRecord


class WriteError(Exception):
    """The log could not take a commit."""


class Log(Shelf, Protocol):
    def append(self, records: Sequence[AnyRecord]) -> None:
        """Return only once the records are safe, all of them or none."""
