"""Which fields of an event are decoded, and how a path leads to a value. Messages and JSON files share both."""

from collections.abc import Iterable
from typing import Any

import msgspec

from updater.ingest.columns import FieldPath


class EventFields:
    """`struct` is the type to decode events into. It has only the fields that these paths begin with."""

    def __init__(self, paths: Iterable[FieldPath]) -> None:
        tops = {route[0] for path in paths for route in (path, _nested(path))}
        slots = {top: f"f{number}" for number, top in enumerate(sorted(tops))}
        fields = [(slot, Any, None) for slot in slots.values()]
        names = {slot: top for top, slot in slots.items()}
        self.struct: Any = msgspec.defstruct("Event", fields, rename=names, gc=False)
        # A comprehension over a fixed slot is twice as fast as attrgetter. No text of the user's is in the source.
        self._getters = {top: eval(f"lambda events: [event.{slot} for event in events]") for top, slot in slots.items()}

    def values(self, events: list[Any], path: FieldPath) -> list[Any]:
        """A name with dots stands for a field of that name or, in an event that has none, for a nested one."""
        values = self._follow(events, path)
        if _nested(path) != path and None in values:
            nested = self._follow(events, _nested(path))
            values = [inner if whole is None else whole for whole, inner in zip(values, nested, strict=True)]
        return values

    def _follow(self, events: list[Any], path: FieldPath) -> list[Any]:
        column = self._getters[path[0]](events)
        for step in path[1:]:
            column = [value.get(step) if type(value) is dict else None for value in column]
        return column


def explained(error: Exception) -> str:
    """Why an event could not be decoded."""
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:100]


def _nested(path: FieldPath) -> FieldPath:
    return tuple(path[0].split(".")) if len(path) == 1 else path
