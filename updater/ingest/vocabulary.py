"""Lets the decoder number a label's usual texts, which saves making, hashing and freeing a string for each event.

msgspec decodes a text into the member of an enum that has it as its value. Here each member is also that text's number.
"""

from collections.abc import Callable
from enum import Enum
from typing import Any, ClassVar, Self
from weakref import WeakSet

from updater.arrays.grouping import Numbering
from updater.ingest.columns import Coded

MOST_TEXTS = 2048  # A member takes 10 µs to make, and 300 bytes.
LONGEST_TEXT = 256
MOST_LEARNED = 32  # fields in the whole process
EVENTS_A_TEXT = 25  # in a batch that is worth learning from
RESTING_EVENTS_A_TEXT = 1000  # between two learnings, so that changing texts cost little
PATIENCE = 1000  # unknown texts in a row. Each costs as much as thirty known ones save.
EVENTS_AN_UNKNOWN = 100


class Numbered(float, Enum):
    """A float, since msgspec would expect numbers in the message for an enum of integers."""

    number_unknown: ClassVar[Callable[[str], int | None]]

    def __new__(cls, text: str, number: int) -> Self:
        member = float.__new__(cls, number)
        member._value_ = text
        return member

    @classmethod
    def _missing_(cls, value: Any) -> Self | None:
        number = cls.number_unknown(value)
        return None if number is None else float.__new__(cls, number)


class Vocabulary:
    """One field's usual texts. `kind` is the type to decode the field as: `str`, until they are learned."""

    _learned: ClassVar[WeakSet[Vocabulary]] = WeakSet()

    def __init__(self) -> None:
        self.kind: type = str
        self._numbering = Numbering()
        self._patience = 0
        self._resting_events = 0

    def numbering(self) -> Numbering:
        """For the next batch. It agrees with the numbers of `kind`."""
        return Numbering() if self.kind is str else self._numbering

    def review(self, column: Coded) -> None:
        """After each batch: learn texts that repeat, and forget them once too many others come."""
        events = len(column.codes)
        self._resting_events -= events
        if self.kind is str:
            if self._resting_events <= 0 and self._is_worth_learning(column):
                self._learn(column.values)
        elif self._patience <= 0 or len(self._numbering.values()) > 2 * MOST_TEXTS or not _are_short(column.values):
            self.kind = str
            self._learned.discard(self)
            self._numbering = Numbering()
        else:
            self._patience = min(PATIENCE, self._patience + events // EVENTS_AN_UNKNOWN)

    def _is_worth_learning(self, column: Coded) -> bool:
        most = min(MOST_TEXTS, (len(column.codes) - PATIENCE) // EVENTS_A_TEXT)
        return len(column.values) <= most and len(self._learned) < MOST_LEARNED and _are_short(column.values)

    def _learn(self, texts: list[str]) -> None:
        numbers = self._numbering.add(texts).tolist()
        members = {f"number_{number}": (text, number) for text, number in zip(texts, numbers, strict=True)}
        kind: Any = Numbered("Known", members)  # type: ignore[arg-type]
        kind.number_unknown = self._number_unknown
        self.kind = kind
        self._learned.add(self)
        self._patience = PATIENCE
        self._resting_events = RESTING_EVENTS_A_TEXT * len(texts)

    def _number_unknown(self, text: str) -> int | None:
        """None makes the decoder give up, and the events are then decoded with no types."""
        self._patience -= 1
        return int(self._numbering.add([text])[0]) if self._patience > 0 else None


def _are_short(values: list[Any]) -> bool:
    return set(map(type, values)) == {str} and max(map(len, values)) <= LONGEST_TEXT
