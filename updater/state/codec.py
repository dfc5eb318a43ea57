"""Records and saved state as msgpack, with arrays as an extension type.

An array is the length of its description, that description (dtype, shape, dtype as stored), and its bytes. Most hold
small counts, or one value throughout, so they are stored in the fewest bytes that lose nothing. That halves the log.
"""

from typing import Any

import msgspec
import numpy as np

from updater.arrays.types import Array
from updater.state.records import AnyRecord

ARRAY = 1
WORTH_NARROWING = 256  # values


def encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return msgspec.msgpack.Ext(ARRAY, array_bytes(value))


def decode_array(code: int, data: memoryview) -> Array:
    dtype, shape, values = array_parts(data)
    array: Array = np.empty(shape, dtype)
    array.reshape(-1)[:] = values
    return array


def array_bytes(array: Array) -> bytes:
    stored = _shortest(array) if array.size >= WORTH_NARROWING and array.dtype.kind in "if" else array
    description = msgspec.msgpack.encode([array.dtype.str, array.shape, stored.dtype.str])
    return b"".join((bytes([len(description)]), description, stored.tobytes()))


def array_parts(data: memoryview) -> tuple[str, list[int], Array]:
    """The dtype, the shape, and the values as they are stored: flat, and only one if all are the same."""
    dtype, shape, stored = msgspec.msgpack.decode(data[1 : 1 + data[0]])
    return dtype, shape, np.frombuffer(data[1 + data[0] :], stored)


def _shortest(array: Array) -> Array:
    low, high = array.min(), array.max()
    return np.array([low]) if low == high else narrowed(array, low, high)


def narrowed(array: Array, low: float, high: float) -> Array:
    """In the smallest type that loses nothing. Its values are from `low` to `high`."""
    if low >= 0 and high < 2**32:
        whole = array.astype(np.min_scalar_type(int(high)))
        if array.dtype.kind == "i" or np.array_equal(whole, array):
            return whole
    return array


def as_it_is(kind: type, value: Any) -> Any:
    return value


encode = msgspec.msgpack.Encoder(enc_hook=encode_array).encode
decode = msgspec.msgpack.Decoder(ext_hook=decode_array).decode
decode_records = msgspec.msgpack.Decoder(list[AnyRecord], ext_hook=decode_array, dec_hook=as_it_is).decode
