"""Events and columns to msgpack. numpy and pandas are used only on values that are theirs, and never required."""

import datetime
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from updater_client.protocol import MESSAGE_BYTES, MESSAGE_EVENTS

BODY_BYTES = MESSAGE_BYTES - 4096  # leaves room for the header
AIMED_BYTES = 2**20
LIST_ROWS = 16_384
LIST_HEADER = b"\xdd"  # of a msgpack list whose length follows in four bytes
UNPACKABLE = (msgspec.EncodeError, TypeError, ValueError, OverflowError, RecursionError)


class Body(NamedTuple):
    """Events ready to send or, with no data, events that cannot be sent and why."""

    events: int
    data: bytes
    is_columns: bool = False
    fault: str = ""


def _plain(value: Any) -> Any:
    """What to send for a value that msgspec does not know."""
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date):
        return value.isoformat()
    if kind.__name__ == "Timestamp":  # of the msgpack library
        return msgspec.msgpack.Ext(-1, value.to_bytes())
    if kind.__module__ == "numpy" and not value.ndim:
        if value.dtype.kind == "M":
            return None if (text := str(value.astype("datetime64[us]"))) == "NaT" else text
        return float(str(value)) if value.dtype.kind == "f" else value.item()  # a float32 of 0.1 is meant as 0.1
    if isinstance(value, str):  # Subclasses, whose own `__str__` may say anything.
        return str.__str__(value)
    if isinstance(value, int | float):
        return +value
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"cannot send a {kind.__name__}")


encode = msgspec.msgpack.Encoder(enc_hook=_plain, decimal_format="number").encode
unpack = msgspec.msgpack.Decoder().decode


def pack(value: Any) -> bytes:
    """As `encode`, but an integer of over 64 bits, such as a long id, goes as text."""
    try:
        return encode(value)
    except OverflowError:
        return encode(_with_long_integers_as_text(value))


def _with_long_integers_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_long_integers_as_text(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_long_integers_as_text, value))
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def event_bodies(events: list[Any]) -> Iterator[Body]:
    """Each event is a dict, or else what `encode` has made of one."""

    def packed(rows: slice) -> bytes:
        own = events[rows]
        if set(map(type, own)) == {bytes}:
            return LIST_HEADER + len(own).to_bytes(4) + b"".join(own)
        return pack([msgspec.Raw(event) if type(event) is bytes else event for event in own])

    return _bodies(packed, 0, len(events), is_columns=False)


def _bodies(packed: Callable[[slice], bytes], start: int, end: int, is_columns: bool) -> Iterator[Body]:
    """Halve the rows until each part can be sent, so that one that cannot costs no other."""
    try:
        data = packed(slice(start, end))
        fault = f"one event may have at most {BODY_BYTES:,} bytes"
    except UNPACKABLE as error:
        data = b""
        fault = str(error)
    if data and len(data) <= BODY_BYTES and end - start <= MESSAGE_EVENTS:
        yield Body(end - start, data, is_columns)
    elif end - start == 1:
        yield Body(1, b"", fault=fault)
    else:
        yield from _bodies(packed, start, (start + end) // 2, is_columns)
        yield from _bodies(packed, (start + end) // 2, end, is_columns)


class Coded(NamedTuple):
    """An array of codes into `values`; -1 is a missing value."""

    codes: Any
    values: list[Any]


def as_column(given: Any) -> Any:
    """A list, a numpy array of numbers, or Coded. Anything that is one value for all the events comes back as it is."""
    if isinstance(given, Coded | list | str | bytes | Mapping) or not hasattr(given, "__iter__"):
        return given
    if not hasattr(given, "dtype"):
        return list(given)
    if str(given.dtype) == "category":
        given = getattr(given, "array", given)
        return Coded(given.codes, given.categories.tolist())
    numpy = sys.modules["numpy"]
    if given.ndim != 1:
        if given.ndim:
            raise ValueError(f"a column must have one dimension, not the shape {given.shape}")
        return given[()]
    if getattr(given.dtype, "kind", "") == "M":
        return numpy.asarray(given, "<M8[us]")
    if isinstance(given.dtype, numpy.dtype) and given.dtype.kind in "biuf" and not hasattr(given, "recordmask"):
        array = numpy.asarray(given)
        return array.astype("<f8" if array.dtype.char in "eg" else array.dtype.newbyteorder("<"), copy=False)
    if hasattr(given, "factorize"):
        codes, values = given.factorize()
        if given.dtype != object or all(type(value) is str for value in values):  # it would take True for 1
            return Coded(codes.astype("<i4"), values.tolist())
    return given.tolist()


def _length(column: Any) -> int | None:
    if isinstance(column, Coded):
        return len(column.codes)
    return len(column) if isinstance(column, list) or getattr(column, "ndim", None) else None


def _most_values(column: Any, many: int) -> int:
    """How many distinct values its type allows, or more than `many`."""
    if isinstance(column, Coded):
        return len(column.values) + 1
    return 2 if getattr(column, "dtype", None) == "bool" else many + 1


def wire_column(column: Any, rows: slice = slice(None)) -> Any:
    """These rows of a column, as the protocol spells them."""
    if isinstance(column, Coded):
        codes = column.codes[rows]
        values = column.values
        if len(values) > len(codes) // 4:  # send only those in use
            used, codes = sys.modules["numpy"].unique(codes, return_inverse=True)
            codes = codes.astype("<i4")
            values = [values[code] if code >= 0 else None for code in used.tolist()]
        return wire_column(codes) | {"values": values}
    if _length(column) is None:
        return column
    return column[rows] if isinstance(column, list) else {"dtype": column.dtype.str, "data": column[rows].tobytes()}


def column_bodies(
    fields: Mapping[str, Any], most_events: int = MESSAGE_EVENTS, most_distinct: int = MESSAGE_EVENTS
) -> Iterator[Body]:
    """Raises ValueError at once if the columns differ in length."""
    columns = {name: as_column(given) for name, given in fields.items()}
    lengths = {name: length for name, column in columns.items() if (length := _length(column)) is not None}
    if len(set(lengths.values())) > 1:
        raise ValueError("the columns differ in length: " + ", ".join(f"{name} has {n}" for name, n in lengths.items()))
    arrays = [getattr(columns[name], "codes", columns[name]) for name in lengths]
    row_bytes = sum(AIMED_BYTES // LIST_ROWS if isinstance(array, list) else array.itemsize for array in arrays)
    size = max(lengths.values(), default=1)
    is_varied = any(isinstance(column, Coded) and len(column.values) > LIST_ROWS for column in columns.values())
    if math.prod(_most_values(columns[name], most_distinct) for name in lengths) > most_distinct:
        most_events = min(most_events, most_distinct)
    step = min(most_events, MESSAGE_EVENTS, LIST_ROWS if is_varied else max(4096, AIMED_BYTES // max(1, row_bytes)))

    def rows(part: slice) -> bytes:
        return pack({name: wire_column(column, part) for name, column in columns.items()})

    return (body for at in range(0, size, step) for body in _bodies(rows, at, min(size, at + step), is_columns=True))
