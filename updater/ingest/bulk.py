"""Counts the values of a large message before it is decoded, since one byte may become an object of seventy."""

from contextlib import suppress
from typing import Any

import msgpack

from updater import limits

HARMLESS_BYTES = limits.MESSAGE_VALUES // 3  # An empty map in a list is one byte, and counts three times.
FEW_FIELDS = 32


class TooManyValuesError(ValueError):
    """Raised in place of decoding."""

    def __init__(self, most: str = f"{limits.MESSAGE_VALUES:,} values") -> None:
        super().__init__(f"a message may hold at most {most}; split it")


def check_values(body: bytes, format: str = "msgpack") -> None:
    """Each item of a list counts, and each list or map twice more. Whether the body is well formed is not asked.

    >>> check_values(b"[" + b"{}," * 3_000_000 + b"{}]", "json")
    Traceback (most recent call last):
    updater.ingest.bulk.TooManyValuesError: a message may hold at most 6,000,000 values; split it
    """
    if len(body) <= HARMLESS_BYTES:
        return
    if format != "json":
        _count_msgpack(body)
        return
    items = max(0, body.count(b",") - body.count(b'":'))
    if items + 2 * (body.count(b"{") + body.count(b"[")) > limits.MESSAGE_VALUES:
        raise TooManyValuesError


def _count_msgpack(body: bytes) -> None:
    """The hooks return nothing, so each list or map is freed as soon as it has been counted."""
    left = limits.MESSAGE_VALUES

    def count_list(items: Any) -> None:
        nonlocal left
        left -= 2 + len(items)
        if left < 0:
            raise TooManyValuesError

    def count_map(pairs: Any) -> None:
        count_list(pairs if len(pairs) > FEW_FIELDS else ())

    try:
        with suppress(msgpack.UnpackException, msgpack.ExtraData):
            msgpack.unpackb(
                body,
                raw=True,
                strict_map_key=False,
                list_hook=count_list,
                object_pairs_hook=count_map,
                max_array_len=limits.MESSAGE_EVENTS,
                max_map_len=limits.MESSAGE_EVENTS // 2,
            )
    except ValueError as error:
        if left < 0:
            raise
        if "exceeds max_" in str(error):
            raise TooManyValuesError(f"{limits.MESSAGE_EVENTS:,} items in a list, or half as many in a map") from None
