"""Rows of a file as columns. Cells that repeat are coded, so that work is done once for each distinct cell."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updater.arrays.types import Array, Floats, Ints
from updater.ingest.columns import Coded, FieldPath, distinct

SAMPLE_ROWS = 2048


type Cells = Coded | pa.Array  # as the file has them; only a column of numbers, times or ids may be an Arrow array
type Values = Coded | Array  # a column that has been read for its role; an array holds floats, or ids as bytes


@dataclass
class Chunk:
    """Consecutive rows of one file. Every row is either in the columns or among the faults."""

    columns: dict[FieldPath, Cells]  # an empty cell is None
    lines: Ints  # where each row starts, from 1; for Parquet and JSON arrays, the row's number
    faults: list[tuple[int, str]] = field(default_factory=list)  # line and reason of what is no whole row
    share: float = 1.0  # how much of the file has been read


def is_varied(cells: Cells) -> bool:
    """Whether the cells repeat too little to be worth reading one distinct cell at a time, as measurements do."""
    if isinstance(cells, Coded):
        return len(cells.values) > SAMPLE_ROWS // 2
    # The sample is spread out, since times in order repeat among their neighbours and nowhere else.
    rows = np.arange(0, len(cells), max(1, len(cells) // SAMPLE_ROWS), dtype=np.int64)
    sample = cells.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))
    return len(pc.unique(sample)) > SAMPLE_ROWS // 2


def coded(cells: Cells) -> Coded:
    if isinstance(cells, Coded):
        return cells
    if pa.types.is_temporal(cells.type):
        return _time_texts(cells)
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    return Coded(as_numpy(encoded.indices), encoded.dictionary.to_pylist())


def _time_texts(times: pa.Array) -> Coded:
    """In ISO 8601, with no needless fraction of a second. A time with a zone is given in UTC."""
    zone = "+00" if getattr(times.type, "tz", None) else ""
    texts = coded((times.cast(pa.timestamp(times.type.unit)) if zone else times).cast(pa.string()))
    return mapped(texts, lambda text: text and (text.rstrip("0").removesuffix(".") if "." in text else text) + zone)


def as_numpy(numbers: pa.Array) -> Any:
    """For an array with no nulls. Arrow's own `to_numpy` spends half a second on importing pandas, if that is there."""
    return np.from_dlpack(numbers)


def as_arrow(cells: list[Any]) -> pa.Array | None:
    """If all are ASCII text. `pa.array` too would import pandas."""
    try:
        data = "".join(cells).encode("ascii")
    except TypeError, UnicodeError:
        return None
    offsets = np.cumulative_sum(np.fromiter(map(len, cells), np.int32), dtype=np.int32, include_initial=True)
    return pa.Array.from_buffers(pa.string(), len(cells), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def mapped(column: Coded, change: Callable[[Any], Any]) -> Coded:
    return Coded(column.codes, list(map(change, column.values)))


def taken(column: Coded, rows: Ints | slice) -> Coded:
    """These rows, with only the values that they use."""
    return distinct(column.take(rows))


def as_coded(column: Values) -> Coded:
    if isinstance(column, Coded):
        return column
    if column.dtype.kind == "S":
        return Coded(np.arange(len(column)), [text or None for text in column.astype(str).tolist()])
    return Coded(np.arange(len(column)), column.tolist())


def cast_all(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """None unless every cell can be read as that kind."""
    if not cells.null_count and len(cells):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            cells[:1].cast(kind)  # Arrow goes on after a cell that it cannot read, and slowly.
            return cells.cast(kind)
    return None


def as_floats(cells: pa.Array) -> Floats | None:
    converted = cast_all(cells, pa.float64())
    return None if converted is None else as_numpy(converted)
