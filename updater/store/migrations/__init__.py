"""Reads a state that an earlier release wrote, through a chain of steps that each raise the format by one.

A step converts plain data: maps, lists and arrays, as they were stored. That needs no class of the present state, so
it stays right however those change. It writes nothing: `Store` puts the result on disk in one transaction.
"""

from collections.abc import Callable
from typing import Any, Protocol

from updater.state.state import State
from updater.store.migrations import format2

FORMAT = 3


class Step(Protocol):
    """Is given the checkpoint first, if there is one, and then each record of the log in order."""

    def checkpoint(self, saved: dict[str, Any]) -> dict[str, Any]: ...

    def record(self, record: dict[str, Any]) -> dict[str, Any]: ...

    def notes(self, read: Callable[[str], Any], state: State) -> None:
        """Last, take over what was kept beside the state. Which of that still applies, only the whole state tells."""


STEPS: dict[int, Callable[[], Step]] = {2: format2.Upgrade}  # by the format that each one reads


def steps_from(stored_format: int) -> list[Step]:
    return [STEPS[number]() for number in range(stored_format, FORMAT)]
