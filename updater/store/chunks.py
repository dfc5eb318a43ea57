"""A saved state as chunks: first an outline in msgpack, then each large array, a piece at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from updater.arrays.growing import zeros
from updater.arrays.types import Array
from updater.jobs import Job, slices
from updater.state import codec

CHUNK_BYTES = 2**20
LARGE_BYTES = 2**16
APART = 2  # the extension type that stands for a large array in the outline
MAP, LIST = b"\xdf", b"\xdd"  # msgpack's marks, which a length of four bytes follows
PIECE_DEPTH = 3  # of the outline, at which each stream, monitor and history is a piece


def split(saved: dict[str, Any]) -> Job[tuple[int, Iterator[bytes]]]:
    """How many chunks the outline takes, and all the chunks. Each of the arrays' is made when it is asked for."""
    arrays: list[Array] = []

    def apart(value: Any) -> Any:
        if value.nbytes < LARGE_BYTES:
            return codec.encode_array(value)
        arrays.append(value)
        return msgspec.msgpack.Ext(APART, codec.encode([value.dtype.str, value.shape]))

    outline = bytearray()
    for piece in _pieces(saved, msgspec.msgpack.Encoder(enc_hook=apart).encode, PIECE_DEPTH):
        outline += piece
        if len(piece) > len(outline) % LARGE_BYTES:  # It has passed another multiple.
            yield
    parts = list(slices(len(outline), CHUNK_BYTES))

    def chunks() -> Iterator[bytes]:
        yield from (bytes(outline[part]) for part in parts)
        for array in arrays:
            # A field of a table's records cannot be flattened without a copy, so that is done a few rows at a time.
            for rows in slices(len(array), max(1, CHUNK_BYTES * len(array) // array.nbytes)):
                flat = array[rows].reshape(-1)
                yield from (codec.array_bytes(flat[part]) for part in slices(len(flat), CHUNK_BYTES // flat.itemsize))

    return len(parts), chunks()


def _pieces(value: Any, encode: Callable[[Any], bytes], depth: int) -> Iterator[bytes]:
    """The msgpack of a value. The small arrays of a thousand streams take too long to encode at once."""
    if depth and isinstance(value, dict):
        yield MAP + len(value).to_bytes(4)
        for name, item in value.items():
            yield encode(name)
            yield from _pieces(item, encode, depth - 1)
    elif depth and isinstance(value, list):
        yield LIST + len(value).to_bytes(4)
        for item in value:
            yield from _pieces(item, encode, depth - 1)
    else:
        yield encode(value)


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
