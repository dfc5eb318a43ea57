"""Bytes to Columns. Only the fields that the stream reads are decoded, and their types are checked later."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from updater import limits
from updater.core import rescue
from updater.core.collapse import collapse, declared_events
from updater.core.columns import Coded, Column, Columns, constant
from updater.core.ids import ID
from updater.inference.arrays import Floats, Ints

UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError, TypeError, OverflowError)
DTYPES = {"|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8", "<M8[us]"}
ID_SAMPLE = 64  # events
REST_ROUNDS = 32  # batches to decode plainly after one in which events hardly repeated


class EventDecoder:
    """For bodies that hold one event or a list of them. `sources` is the path to each wanted column."""

    def __init__(self, sources: Mapping[str, tuple[str, ...]], format: str) -> None:
        self._sources, self._format, self._resting = sources, format, 0
        self._needed = {path[0] for name, path in sources.items() if not name.startswith(ID)}
        slots = {top: f"f{number}" for number, top in enumerate({path[0] for path in sources.values()})}
        fields = [(slot, Any, None) for slot in slots.values()]
        self._event = msgspec.defstruct("Event", fields, rename={slot: top for top, slot in slots.items()}, gc=False)
        # A comprehension over a fixed slot is twice as fast as attrgetter. No text of the user's is in the source.
        self._getters = {top: eval(f"lambda events: [event.{slot} for event in events]") for top, slot in slots.items()}
        decoder: Any = msgspec.json.Decoder if format == "json" else msgspec.msgpack.Decoder
        self._one: Callable[[Any], Any] = decoder(self._event).decode
        self._any: Callable[[bytes], Any] = decoder(self._event | list[self._event]).decode  # type: ignore[name-defined]

    def decode(self, bodies: list[bytes], arrived: Floats | float) -> tuple[Columns, Ints]:
        """The events in order, and how many each body held. One that is beyond saving counts as one."""
        malformed: dict[int, str] = {}
        decoded = None
        if max(map(len, bodies)) <= limits.MESSAGE_EVENTS:  # then none can hold too many
            with suppress(*UNDECODABLE):
                decoded = list(map(self._any, bodies))
        if decoded is not None and list not in set(map(type, decoded)):
            events, sizes = decoded, np.ones(len(decoded), np.intp)
        else:
            events, ends = [], [0]
            for number, body in enumerate(bodies):
                found = self._with_care(body, len(events), malformed) if decoded is None else decoded[number]
                events += found if isinstance(found, list) else [found]
                ends.append(len(events))
            sizes = np.diff(ends)
        arrived = np.repeat(arrived, sizes) if isinstance(arrived, np.ndarray) else arrived
        return Columns(len(events), self._columns(events), arrived, malformed=malformed), sizes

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

    def _columns(self, events: list[Any]) -> dict[str, Column]:
        # Few sources have any one of the usual ids, so those are looked for in a sample first.
        sample = events[:: max(1, len(events) // ID_SAMPLE)]
        tops = {
            top: getter(events) if top in self._needed or any(getter(sample)) else []
            for top, getter in self._getters.items()
        }
        fields: dict[str, Column] = {}
        for name, (top, *inner) in self._sources.items():
            column = tops[top]
            for step in inner:
                column = [value.get(step) if type(value) is dict else None for value in column]
            if column and (column[0] is not None or column.count(None) < len(column)):
                fields[name] = column
        return fields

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


def read_columns(given: Mapping[str, Any], size: int, wanted: Collection[str], arrived: float) -> Columns:
    """Columns as the protocol spells them. Raises ValueError unless each wanted one has `size` rows."""
    names = {name: name if name in given else name.removeprefix(ID) for name in wanted}
    fields = {name: read_column(own, given[own], size) for name, own in names.items() if own in given}
    return Columns(size, fields, arrived)


def read_column(name: str, given: Any, size: int) -> Column:
    if isinstance(given, Coded | np.ndarray):  # from inside the process
        return given
    if not isinstance(given, dict | list):
        return constant(given, size)
    column: Any = given
    if isinstance(given, dict):
        if not isinstance(given.get("data"), bytes) or str(given.get("dtype")) not in DTYPES:
            raise ValueError(f"column {name!r} needs `data` as bytes and a `dtype` among {', '.join(sorted(DTYPES))}")
        column = np.frombuffer(given["data"], given["dtype"])
        column = column.view(np.uint8) != 0 if column.dtype == bool else column
    if len(column) != size:
        raise ValueError(f"column {name!r} has {len(column)} rows, not {size}")
    if isinstance(given, list) or "values" not in given:
        return column
    values = given["values"]
    if not isinstance(values, list) or column.dtype.kind not in "iu":
        raise ValueError(f"column {name!r} needs integer codes and a list of `values`")
    if size and (column.min() < -1 or column.max() >= len(values)):
        raise ValueError(f"column {name!r} has a code that is not among its values")
    if size and column.min() < 0:
        return Coded(np.where(column < 0, len(values), column.astype(np.intp)), [*values, None])
    return Coded(column, values)
