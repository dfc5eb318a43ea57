"""A column is built a few thousand events at a time, and made compact while they are still in the processor's cache.

Keeping a whole round of events as Python objects until it is validated takes half as long again.
"""

import struct
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from updater.arrays.grouping import Numbering
from updater.arrays.types import Array
from updater.config.values import as_text
from updater.ingest.columns import Coded, Column, Compact, distinct
from updater.ingest.vocabulary import Numbered

PLAIN = {str, int, float, type(None)}


class Unhashable:
    """Stands for a list or a map where text was wanted, in the message that rejects it."""

    def __init__(self, value: object) -> None:
        self._words = "a list" if isinstance(value, list) else "a map" if isinstance(value, dict) else repr(value)[:60]

    def __repr__(self) -> str:
        return self._words


class NumberBuilder:
    """An array if all values are numbers or all are booleans, and otherwise the list as it came."""

    def __init__(self) -> None:
        self._parts: list[Array | list[Any]] = []

    def add(self, values: list[Any], kind: type | None) -> None:
        """`kind` is the type of every value, if that is known."""
        if kind is None:
            with suppress(msgspec.ValidationError):  # This checks the types with no Python for each value.
                likely = bool if type(values[0]) is bool else float
                values = msgspec.convert(values, list[bool] if likely is bool else list[float])
                kind = likely
        if kind is bool:
            self._parts.append(np.frombuffer(bytes(values), bool))
        elif kind is float:
            self._parts.append(_array(values, "d"))
        elif kind is int:
            self._parts.append(_array(values, "q").astype(float))
        else:
            self._parts.append(values)

    def column(self) -> Column | None:
        """None if no event has the field."""
        kinds = {None if isinstance(part, list) else part.dtype for part in self._parts}
        if len(kinds) == 1 and not isinstance(self._parts[0], list):
            return np.concatenate(self._parts)
        if all(isinstance(part, list) and part.count(None) == len(part) for part in self._parts):
            return None
        return list(chain.from_iterable(part if isinstance(part, list) else part.tolist() for part in self._parts))


class TextBuilder:
    """Codes, and the distinct values that they stand for."""

    def __init__(self, numbering: Numbering) -> None:
        self._numbering = numbering
        self._has_spare_values = bool(numbering.values())  # from earlier batches
        self._parts: list[Array] = []

    def add(self, values: list[Any], kind: type | None) -> None:
        """`kind` is the type of every value, if that is known."""
        if kind is not None and issubclass(kind, Numbered):
            self._parts.append(_array(values, "d"))
            return
        if kind not in PLAIN and not set(map(type, values)) <= PLAIN:  # A dict would take True for 1, and no list.
            values = [value if type(value) in PLAIN else as_text(value) or Unhashable(value) for value in values]
        self._parts.append(self._numbering.add(values))

    def column(self) -> Column | None:
        """None if no event has the field."""
        column = Coded(np.concatenate(self._parts, dtype=np.intp, casting="unsafe"), self._numbering.values())
        if self._has_spare_values:
            column = distinct(column)
        return None if column.values == [None] else Compact(*column)


def _array(values: list[Any], code: str) -> Array:
    """In half the time that numpy takes."""
    return np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code)
