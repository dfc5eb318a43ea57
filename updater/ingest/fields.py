"""Which fields of an event are decoded, and how a path leads to a value. Messages and JSON files share both."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from types import NoneType
from typing import Annotated, Any

import msgspec

from updater.ingest.columns import FieldPath

INT64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class EventFields:
    """`struct` is the type to decode events into. It has only the fields that these paths begin with."""

    def __init__(self, paths: Iterable[FieldPath]) -> None:
        tops = {route[0] for path in paths for route in (path, _nested(path))}
        self._slots = {top: f"f{number}" for number, top in enumerate(sorted(tops))}
        self.struct = self.typed({})

    def typed(self, kinds: Mapping[FieldPath, type]) -> Any:
        """A type like `struct`, which refuses an event unless these plain fields are of these kinds."""
        return _struct(*[(slot, top, kinds.get((top,), Any)) for top, slot in self._slots.items()])

    def values(self, events: list[Any], path: FieldPath) -> list[Any]:
        """A name with dots stands for a field of that name or, in an event that has none, for a nested one."""
        values = self._follow(events, path)
        if _nested(path) != path and None in values:
            nested = self._follow(events, _nested(path))
            values = [inner if whole is None else whole for whole, inner in zip(values, nested, strict=True)]
        return values

    def _follow(self, events: list[Any], path: FieldPath) -> list[Any]:
        column = _getter(self._slots[path[0]])(events)
        for step in path[1:]:
            column = [value.get(step) if type(value) is dict else None for value in column]
        return column


@lru_cache(maxsize=16)  # Many streams often read the same fields, and a type takes as long as a thousand events.
def _struct(*slots: tuple[str, str, Any]) -> Any:
    """Each slot comes with its field's name and kind."""
    fields: list[Any] = []
    for slot, _, kind in slots:
        if kind in (Any, NoneType):
            fields.append((slot, kind, None))
        else:
            fields.append((slot, INT64 if kind is int else kind))
    names = {slot: name for slot, name, _ in slots}
    return msgspec.defstruct("Event", fields, rename=names, kw_only=True, gc=False)


@cache
def _getter(slot: str) -> Callable[[list[Any]], list[Any]]:
    """A comprehension over a fixed slot is twice as fast as attrgetter. No text of the user's is in the source."""
    return eval(f"lambda events: [event.{slot} for event in events]")


def explained(error: Exception) -> str:
    """Why an event could not be decoded."""
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:100]


def is_plain(path: FieldPath) -> bool:
    """Whether it can only mean a field at the top of an event."""
    return len(_nested(path)) == 1


def _nested(path: FieldPath) -> FieldPath:
    return tuple(path[0].split(".")) if len(path) == 1 else path
