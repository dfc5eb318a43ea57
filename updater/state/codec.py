"""Records and saved state as msgpack, with arrays as an extension type.

An array is the length of its description, that description (dtype, shape, dtype as stored), and its bytes. Most hold
small counts, one value throughout or an even progression, so they are stored in the fewest bytes that lose nothing.
"""

from typing import Any

import msgspec
import numpy as np

from updater.arrays.types import Array
from updater.state.records import AnyRecord

ARRAY = 1
WORTH_NARROWING = 256  # values
PROGRESSION = "progression"  # in place of a stored type: the bytes are only its first two values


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
    is_worth_narrowing = array.size >= WORTH_NARROWING and array.dtype.kind in "if"
    if is_worth_narrowing and _is_progression(array):
        stored, kind = array[:2], PROGRESSION
    else:
        stored = _shortest(array) if is_worth_narrowing else array
        kind = stored.dtype.str
    description = msgspec.msgpack.encode([array.dtype.str, array.shape, kind])
    return b"".join((bytes([len(description)]), description, stored.tobytes()))


def array_parts(data: memoryview) -> tuple[str, list[int], Array]:
    """The dtype, the shape, and the values as they are stored: flat, and only one if all are the same."""
    dtype, shape, stored = msgspec.msgpack.decode(data[1 : 1 + data[0]])
    if stored == PROGRESSION:
        first, second = np.frombuffer(data[1 + data[0] :], dtype).tolist()
        return dtype, shape, _progression(first, second - first, shape[0])
    return dtype, shape, np.frombuffer(data[1 + data[0] :], stored)


def _progression(first: int, step: int, size: int) -> Array:
    return np.arange(first, first + step * size, step)


def _is_progression(array: Array) -> bool:
    """As are the rows of distinct keys, and the offsets of keys of one length. No compression would find that."""
    if array.ndim != 1 or array.dtype.kind != "i":
        return False
    first, step = int(array[0]), int(array[1]) - int(array[0])
    if step <= 0 or not 0 <= first < int(array[-1]) == first + step * (len(array) - 1) < 2**40:
        return False
    return np.array_equal(array, _progression(first, step, len(array)))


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
