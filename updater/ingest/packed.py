"""Columns as the protocol spells them: lists, constants, typed arrays, or codes with their values."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from updater.ingest.columns import Coded, Column, Columns, constant
from updater.ingest.ids import ID

DTYPES = {"|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8", "<M8[us]"}


def read_columns(given: Mapping[str, Any], size: int, wanted: Collection[str], arrived: float) -> Columns:
    """Raises ValueError unless each wanted one has `size` rows."""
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
