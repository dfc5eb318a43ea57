"""A saved state as chunks: first an outline in msgpack, then each large array, a piece at a time."""

from collections.abc import Iterator
from typing import Any

import msgspec

from updater.arrays.growing import zeros
from updater.arrays.types import Array
from updater.jobs import slices
from updater.state import codec

CHUNK_BYTES = 2**20
LARGE_BYTES = 2**16
APART = 2  # the extension type that stands for a large array in the outline


def split(saved: dict[str, Any]) -> tuple[int, Iterator[bytes]]:
    """How many chunks the outline takes, and all the chunks. Each is made when it is asked for."""
    arrays: list[Array] = []

    def apart(value: Any) -> Any:
        if value.nbytes < LARGE_BYTES:
            return codec.encode_array(value)
        arrays.append(value)
        return msgspec.msgpack.Ext(APART, codec.encode([value.dtype.str, value.shape]))

    outline = msgspec.msgpack.encode(saved, enc_hook=apart)
    parts = list(slices(len(outline), CHUNK_BYTES))

    def chunks() -> Iterator[bytes]:
        yield from (outline[part] for part in parts)
        for array in arrays:
            # A field of a table's records cannot be flattened without a copy, so that is done a few rows at a time.
            for rows in slices(len(array), max(1, CHUNK_BYTES * len(array) // array.nbytes)):
                flat = array[rows].reshape(-1)
                yield from (codec.array_bytes(flat[part]) for part in slices(len(flat), CHUNK_BYTES // flat.itemsize))

    return len(parts), chunks()


def join(outline_chunks: int, chunks: Iterator[bytes]) -> Any:
    def array(code: int, data: memoryview) -> Array:
        if code != APART:
            return codec.decode_array(code, data)
        dtype, shape = codec.decode(data)
        found: Array = zeros(tuple(shape), dtype)
        rest = found.reshape(-1)
        while len(rest):
            _, (count,), values = codec.array_parts(memoryview(next(chunks)))
            if len(values) > 1 or any(values.tobytes()):  # zeros take no memory until they are written
                rest[:count] = values
            rest = rest[count:]
        return found

    return msgspec.msgpack.decode(b"".join([next(chunks) for _ in range(outline_chunks)]), ext_hook=array)
