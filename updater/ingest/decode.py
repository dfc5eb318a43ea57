"""Bytes to columns. Only the fields that some stream reads are decoded, and their types are checked later."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from updater import limits
from updater.arrays.types import Floats, Ints
from updater.ingest import rescue
from updater.ingest.builders import NumberBuilder, TextBuilder
from updater.ingest.collapse import collapse, declared_events
from updater.ingest.columns import Columns
from updater.ingest.fields import EventFields, explained
from updater.ingest.ids import ID
from updater.ingest.plan import Plan

UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError, TypeError, OverflowError)
PIECE_BYTES = 2**16  # decoded at a time
TRIAL_BYTES = 2**19  # in which equal events are counted, to see whether that pays
REST_ROUNDS = 32  # batches to decode plainly after one in which events hardly repeated


class Decoder:
    """For bodies that hold one event, a list of them, or JSON Lines. It reads all that these streams need."""

    def __init__(self, plans: Iterable[Plan], outside: bool, format: str) -> None:
        self._format = format
        self._resting = 0
        named = [(plan, name, path) for plan in plans for name, path in plan.sources(outside).items()]
        self._paths = {path for _, _, path in named}
        self._needed = {path for _, name, path in named if not name.startswith(ID)}
        self._texts = {path for plan, name, path in named if plan.is_text(name, outside)}
        fields = EventFields(self._paths)
        self._event = fields.struct
        self._values = fields.values
        decoder: Any = msgspec.json.Decoder if format == "json" else msgspec.msgpack.Decoder
        self._one: Callable[[Any], Any] = decoder(self._event).decode
        self._any: Callable[[bytes], Any] = decoder(self._event | list[self._event]).decode  # type: ignore[name-defined]

    def decode(self, bodies: list[bytes], arrived: Floats | float) -> tuple[Columns, Ints]:
        """The events in order, with a column for each path; and how many each body held. One beyond saving is one."""
        builders = {path: TextBuilder() if path in self._texts else NumberBuilder() for path in self._paths}
        malformed: dict[int, str] = {}
        sizes: list[int] = []
        size = 0
        for piece in _pieces(bodies, PIECE_BYTES):
            events = self._events(piece, size, sizes, malformed)
            if not size:  # Few sources have any one of the usual ids, so those are followed only if they are there.
                builders = {
                    path: builder
                    for path, builder in builders.items()
                    if path in self._needed or not events or any(self._values(events, path))
                }
            for path, builder in builders.items() if events else ():
                builder.add(self._values(events, path))
            size += len(events)
        if isinstance(arrived, np.ndarray):
            arrived = np.repeat(arrived, sizes)
        fields = {path: column for path, builder in builders.items() if (column := builder.column()) is not None}
        return Columns(size, fields, arrived, malformed=malformed), np.array(sizes, np.intp)

    def decode_unordered(self, bodies: list[bytes], arrived: float) -> Columns:
        """The same events in any order, with equal ones as a single row where that is quicker."""
        self._resting -= 1
        if self._resting <= 0:
            trial = next(_pieces(bodies, TRIAL_BYTES))
            distinct, counts = collapse(trial, cut_lists=self._format == "msgpack")
            if len(distinct) > max(2000, sum(counts) // 5):
                self._resting = REST_ROUNDS
            else:
                rest, more = collapse(bodies[len(trial) :], cut_lists=self._format == "msgpack")
                columns, sizes = self.decode(distinct + rest, arrived)
                if not columns.malformed:
                    columns.repeats = np.repeat(counts + more, sizes)
                    return columns
        return self.decode(bodies, arrived)[0]

    def _events(self, bodies: list[bytes], first_row: int, sizes: list[int], malformed: dict[int, str]) -> list[Any]:
        """Also adds each body's number of events to `sizes`."""
        decoded = None
        if max(map(len, bodies)) <= limits.MESSAGE_EVENTS:  # Then none can hold too many.
            with suppress(*UNDECODABLE):
                decoded = list(map(self._any, bodies))
        if decoded is not None and list not in set(map(type, decoded)):
            sizes += [1] * len(decoded)
            return decoded
        events: list[Any] = []
        for number, body in enumerate(bodies):
            found = self._with_care(body, first_row + len(events), malformed) if decoded is None else decoded[number]
            found = found if isinstance(found, list) else [found]
            events += found
            sizes.append(len(found))
        return events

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
        return f"not an event in {self._format}: {explained(error)}"


def _pieces(bodies: list[bytes], size: int) -> Iterator[list[bytes]]:
    """Runs of bodies that have about so many bytes, going by their average."""
    step = 1 + size * len(bodies) // (1 + sum(map(len, bodies)))
    return (bodies[start : start + step] for start in range(0, len(bodies), step))
