"""Records and saved state as msgpack, with arrays as an extension type."""

from typing import Any

import msgspec
import numpy as np

from updater.core.records import AnyRecord
from updater.inference.arrays import Array

ARRAY = 1


def describe(array: Array) -> bytes:
    return msgspec.msgpack.encode([array.dtype.str, array.shape])


def array_from(description: bytes | memoryview, data: Any) -> Array:
    dtype, shape = msgspec.msgpack.decode(description)
    return np.frombuffer(data, dtype).reshape(shape)


def encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    description = describe(value)
    return msgspec.msgpack.Ext(ARRAY, b"".join((bytes([len(description)]), description, value.tobytes())))


def decode_array(code: int, data: memoryview) -> Array:
    return array_from(data[1 : 1 + data[0]], data[1 + data[0] :]).copy()


def _as_it_is(kind: type, value: Any) -> Any:
    return value


encode = msgspec.msgpack.Encoder(enc_hook=encode_array).encode
decode = msgspec.msgpack.Decoder(ext_hook=decode_array).decode
decode_records = msgspec.msgpack.Decoder(list[AnyRecord], ext_hook=decode_array, dec_hook=_as_it_is).decode
