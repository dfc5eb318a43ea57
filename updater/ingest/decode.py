"""Bytes to columns. Only the fields that some stream reads are decoded, and their types are checked later."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import NoneType
from typing import Any, NamedTuple

import msgspec
import numpy as np

from updater import limits
from updater.arrays.types import Floats, Ints
from updater.ingest import rescue
from updater.ingest.builders import NumberBuilder, TextBuilder
from updater.ingest.bulk import TooManyValuesError, check_values
from updater.ingest.collapse import collapse, declared_events
from updater.ingest.columns import Coded, Column, Columns, FieldPath
from updater.ingest.fields import EventFields, explained, is_plain
from updater.ingest.ids import ID
from updater.ingest.plan import Plan
from updater.ingest.vocabulary import Vocabulary

UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError, TypeError, OverflowError)
PIECE_BYTES = 2**19  # decoded at a time
TRIAL_BYTES = 2**19  # in which equal events are counted, to see whether that pays
FEWEST_COUNTED_BYTES = 2**17  # In a smaller batch, too few events have an equal.
REST_ROUNDS = 32  # batches to decode plainly after one in which events hardly repeated


class Reader(NamedTuple):
    """Decodes a body, unless one of its events has a field that is not of the kind given here."""

    kinds: dict[FieldPath, type]
    decode: Callable[[bytes], Any]


class Decoder:
    """For bodies that hold one event, a list of them, or JSON Lines. It reads all that these streams need."""

    def __init__(self, plans: Iterable[Plan], outside: bool, format: str) -> None:
        self._format = format
        self._resting = 0
        named = [(plan, name, path) for plan in plans for name, path in plan.sources(outside).items()]
        self._paths = {path for _, _, path in named}
        self._needed = {path for _, name, path in named if not name.startswith(ID)}
        self._texts = {path for plan, name, path in named if plan.is_text(name, outside)}
        self._vocabularies = {path: Vocabulary() for path in self._texts}
        self._expected: dict[FieldPath, type] = {}
        self._has_guessed_wrong = False
        self._fields = EventFields(self._paths)
        self._event = self._fields.struct
        self._decoder: Any = msgspec.json.Decoder if format == "json" else msgspec.msgpack.Decoder
        self._one: Callable[[Any], Any] = self._decoder(self._event).decode
        self._untyped = self._reader({})
        self._typed = self._untyped  # for events like the last ones

    def _reader(self, kinds: dict[FieldPath, type]) -> Reader:
        event = self._fields.typed(kinds)
        return Reader(kinds, self._decoder(event | list[event]).decode)  # type: ignore[valid-type]

    def decode(self, bodies: list[bytes], arrived: Floats | float) -> tuple[Columns, Ints]:
        """The events in order, with a column for each path; and how many each body held. One beyond saving is one.

        A source's events mostly have the same types. The decoder checks those for free, so it is told what to expect.
        """
        builders: dict[FieldPath, TextBuilder | NumberBuilder] = {}
        paths: list[FieldPath] = []
        malformed: dict[int, str] = {}
        sizes: list[int] = []
        size = 0
        reader = self._typed
        for piece in _pieces(bodies, PIECE_BYTES):
            decoded = _all_decoded(reader, piece)
            if decoded is None and reader is not self._untyped:
                self._has_guessed_wrong = True
                reader = self._untyped
                decoded = _all_decoded(reader, piece)
            events = self._events(piece, decoded, size, sizes, malformed)
            if events and not size:
                if reader is self._untyped:
                    self._expect(events[0])
                paths = [path for path in self._paths if path in self._needed or self._has_id(events, path, reader)]
            for path in paths if events else ():
                kind = reader.kinds.get(path)
                if kind is NoneType:  # Then no earlier event had it either.
                    continue
                if path not in builders:
                    builders[path] = self._builder(path)
                    if size:
                        builders[path].add([None] * size, NoneType)
                builders[path].add(self._fields.values(events, path), kind)
            size += len(events)
            del events, decoded  # The next piece then gets the same memory, which is still in the cache.
        if isinstance(arrived, np.ndarray):
            arrived = np.repeat(arrived, sizes)
        fields = {path: column for path, builder in builders.items() if (column := builder.column()) is not None}
        self._prepare_for_more(fields)
        return Columns(size, fields, arrived, malformed=malformed), np.array(sizes, np.intp)

    def _builder(self, path: FieldPath) -> TextBuilder | NumberBuilder:
        return TextBuilder(self._vocabularies[path].numbering()) if path in self._texts else NumberBuilder()

    def _has_id(self, events: list[Any], path: FieldPath, reader: Reader) -> bool:
        """Few sources have any one of the usual ids, so each is followed only if the first events have it."""
        return reader.kinds.get(path) is not NoneType and any(self._fields.values(events, path))

    def _expect(self, event: Any) -> None:
        """Take the types of this event's plain fields as those of the events to come."""
        for path in filter(is_plain, self._paths):
            self._expected[path] = type(self._fields.values([event], path)[0])

    def _prepare_for_more(self, fields: dict[FieldPath, Column]) -> None:
        kinds = {path: kind for path, kind in self._expected.items() if kind in (str, int, float, bool, NoneType)}
        if self._has_guessed_wrong:  # A float takes whole numbers too, though more slowly.
            kinds |= {path: float for path, kind in kinds.items() if kind is int and path not in self._texts}
        for path, column in fields.items():
            if isinstance(column, Coded) and path in self._needed:
                self._vocabularies[path].review(column)
                if kinds.get(path) is str:
                    kinds[path] = self._vocabularies[path].kind
        if kinds != self._typed.kinds:
            self._typed = self._reader(kinds)

    def decode_unordered(self, bodies: list[bytes], arrived: float) -> Columns:
        """The same events in any order, with equal ones as a single row where that is quicker."""
        self._resting -= 1
        if self._resting <= 0 and sum(map(len, bodies)) >= FEWEST_COUNTED_BYTES:
            trial = next(_pieces(bodies, TRIAL_BYTES))
            distinct, counts = collapse(trial, cut_lists=self._format == "msgpack")
            if len(distinct) > sum(counts) // 3:
                self._resting = REST_ROUNDS
            else:
                rest, more = collapse(bodies[len(trial) :], cut_lists=self._format == "msgpack")
                columns, sizes = self.decode(distinct + rest, arrived)
                if not columns.malformed:
                    columns.repeats = np.repeat(counts + more, sizes)
                    return columns
        return self.decode(bodies, arrived)[0]

    def _events(
        self,
        bodies: list[bytes],
        decoded: list[Any] | None,
        first_row: int,
        sizes: list[int],
        malformed: dict[int, str],
    ) -> list[Any]:
        """Also adds each body's number of events to `sizes`."""
        if decoded is not None and list not in set(map(type, decoded)):
            sizes += [1] * len(decoded)
            return decoded
        events: list[Any] = []
        for body, found in zip(bodies, decoded or _each_decoded(self._untyped, bodies), strict=True):
            if found is None:
                found = self._with_care(body, first_row + len(events), malformed)
            found = found if isinstance(found, list) else [found]
            events += found
            sizes.append(len(found))
        return events

    def _with_care(self, body: bytes, first_row: int, malformed: dict[int, str]) -> Any:
        """The body's event or events, with an empty one in place of each that is malformed."""
        body = body.removeprefix(BOM_UTF8) if self._format == "json" else body
        too_many = TooManyValuesError(f"{limits.MESSAGE_EVENTS:,} events")
        try:
            if self._format == "msgpack" and declared_events(body) > limits.MESSAGE_EVENTS:
                raise too_many
            check_values(body, self._format)
            found = self._untyped.decode(body)
            if isinstance(found, list) and len(found) > limits.MESSAGE_EVENTS:
                raise too_many
            return found
        except UNDECODABLE as error:
            items = None if isinstance(error, TooManyValuesError) else rescue.items(body, self._format)
            if items is None or len(items) > limits.MESSAGE_EVENTS:
                is_json = self._format == "msgpack" and body.startswith((b"{", b"["))
                advice = '; it looks like JSON, so give the stream format = "json"' if is_json else ""
                malformed[first_row] = self._explain(error) + advice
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


def _all_decoded(reader: Reader, bodies: list[bytes]) -> list[Any] | None:
    """Each body's event or events, or None if any needs a closer look."""
    if max(map(len, bodies)) <= limits.MESSAGE_EVENTS:  # Then none can hold too many.
        with suppress(*UNDECODABLE):
            return list(map(reader.decode, bodies))
    return None


def _each_decoded(reader: Reader, bodies: list[bytes]) -> list[Any]:
    """The same, with None for only those that need it. One bad line in a log would else slow thousands."""
    decoded: list[Any] = []
    rest = (body if len(body) <= limits.MESSAGE_EVENTS else b"" for body in bodies)
    while len(decoded) < len(bodies):
        try:
            decoded += map(reader.decode, rest)  # It keeps what came before an error.
        except UNDECODABLE:
            decoded.append(None)
    return decoded


def _pieces(bodies: list[bytes], size: int) -> Iterator[list[bytes]]:
    """Runs of bodies that have about so many bytes, going by their average."""
    step = 1 + size * len(bodies) // (1 + sum(map(len, bodies)))
    return (bodies[start : start + step] for start in range(0, len(bodies), step))
