"""Bytes to columns. Only the fields that some stream reads are decoded, and their types are checked later."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from updater import limits
from updater.arrays.types import Floats, Ints
from updater.ingest import rescue
from updater.ingest.collapse import collapse, declared_events
from updater.ingest.columns import Column, Columns, FieldPath
from updater.ingest.ids import ID

UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError, TypeError, OverflowError)
SAMPLE = 64  # events, in which a field that is seldom there is looked for
REST_ROUNDS = 32  # batches to decode plainly after one in which events hardly repeated


class Decoder:
    """For bodies that hold one event, a list of them, or JSON Lines. It serves the `sources` of several streams."""

    def __init__(self, sources: Iterable[Mapping[str, FieldPath]], format: str) -> None:
        self._format = format
        self._resting = 0
        named = [(name, path) for own in sources for name, path in own.items()]
        self._paths = {path for _, path in named}
        self._needed = {path for name, path in named if not name.startswith(ID)}
        tops = {path[0] for path in self._paths} | {path[0].partition(".")[0] for path in self._paths}
        slots = {top: f"f{number}" for number, top in enumerate(sorted(tops))}
        fields = [(slot, Any, None) for slot in slots.values()]
        self._event = msgspec.defstruct("Event", fields, rename={slot: top for top, slot in slots.items()}, gc=False)
        # A comprehension over a fixed slot is twice as fast as attrgetter. No text of the user's is in the source.
        self._getters = {top: eval(f"lambda events: [event.{slot} for event in events]") for top, slot in slots.items()}
        decoder: Any = msgspec.json.Decoder if format == "json" else msgspec.msgpack.Decoder
        self._one: Callable[[Any], Any] = decoder(self._event).decode
        self._any: Callable[[bytes], Any] = decoder(self._event | list[self._event]).decode  # type: ignore[name-defined]

    def decode(self, bodies: list[bytes], arrived: Floats | float) -> tuple[Columns, Ints]:
        """The events in order, with a column for each path; and how many each body held. One beyond saving is one."""
        malformed: dict[int, str] = {}
        decoded = None
        if max(map(len, bodies)) <= limits.MESSAGE_EVENTS:  # Then none can hold too many.
            with suppress(*UNDECODABLE):
                decoded = list(map(self._any, bodies))
        if decoded is not None and list not in set(map(type, decoded)):
            events = decoded
            sizes = np.ones(len(decoded), np.intp)
        else:
            events = []
            ends = [0]
            for number, body in enumerate(bodies):
                found = self._with_care(body, len(events), malformed) if decoded is None else decoded[number]
                events += found if isinstance(found, list) else [found]
                ends.append(len(events))
            sizes = np.diff(ends)
        if isinstance(arrived, np.ndarray):
            arrived = np.repeat(arrived, sizes)
        fields = {path: column for path in self._paths if (column := self._column(events, path))}
        return Columns(len(events), fields, arrived, malformed=malformed), sizes

    def decode_unordered(self, bodies: list[bytes], arrived: float) -> Columns:
        """The same events in any order, with equal ones as a single row where that is quicker."""
        self._resting -= 1
        if self._resting <= 0:
            distinct, counts = collapse(bodies, cut_lists=self._format == "msgpack")
            if len(distinct) > max(2000, sum(counts) // 5):
                self._resting = REST_ROUNDS
            columns, sizes = self.decode(distinct, arrived)
            if not columns.malformed:
                columns.repeats = np.repeat(counts, sizes)
                return columns
        return self.decode(bodies, arrived)[0]

    def _column(self, events: list[Any], path: FieldPath) -> Column | None:
        """None if no event has the field. A dotted name is a path too, for events that lack that very name."""
        if path not in self._needed and not any(self._follow(events[:: len(events) // SAMPLE + 1], path)):
            return None
        column = self._follow(events, path)
        if len(path) == 1 and "." in path[0] and None in column:
            nested = self._follow(events, tuple(path[0].split(".")))
            column = [inner if whole is None else whole for whole, inner in zip(column, nested, strict=True)]
        return column if column and (column[0] is not None or column.count(None) < len(column)) else None

    def _follow(self, events: list[Any], path: FieldPath) -> list[Any]:
        column = self._getters[path[0]](events)
        for step in path[1:]:
            column = [value.get(step) if type(value) is dict else None for value in column]
        return column

    def _with_care(self, body: bytes, first_row: int, malformed: dict[int, str]) -> Any:
        """The body's event or events, with an empty one in place of each that is malformed."""
        too_many = ValueError(f"a message may hold at most {limits.MESSAGE_EVENTS:,} events")
        try:
            if self._format == "msgpack" and declared_events(body) > limits.MESSAGE_EVENTS:
                raise too_many
            found = self._any(body)
            if isinstance(found, list) and len(found) > limits.MESSAGE_EVENTS:
                raise too_many
            return found
        except UNDECODABLE as error:
            items = None if error is too_many else rescue.items(body, self._format)
            if items is None or len(items) > limits.MESSAGE_EVENTS:
                malformed[first_row] = self._explain(error)
                return self._event()
        events = []
        for row, item in enumerate(items, first_row):
            try:
                events.append(self._one(item))
            except UNDECODABLE as error:
                malformed[row] = self._explain(error)
                events.append(self._event())
        return events

    def _explain(self, error: Exception) -> str:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:100]
        return f"not an event in {self._format}: {cause}"
