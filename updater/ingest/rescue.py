"""Take apart a list of events that would not decode whole, so that one bad event does not cost its neighbours.

The library does it, unless an event is nested too deeply or holds JSON's forbidden NaN. Then a slow walk does.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import msgpack
import msgspec

from updater import limits

MAP_MARKS = bytes([*range(0x80, 0x90), 0xDE, 0xDF])
LIST_MARKS = bytes([*range(0x90, 0xA0), 0xDC, 0xDD])
JSON_LINE = re.compile(rb"\A[^\n]*\}[ \t\r]*\n\s*\S|\n\{")
JSON_PARTS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{},]', re.DOTALL)


def items(body: bytes, format: str) -> Sequence[bytes | msgspec.Raw] | None:
    """The items of a list or of JSON Lines or objects end to end, still encoded. None if the body is none of those."""
    if format == "json" and JSON_LINE.search(body) and not body.lstrip().startswith(b"["):
        return [line for line in body.splitlines() if line.strip()]
    if format == "json" and body.startswith(b"{"):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.Decoder(msgspec.Raw).decode_lines(body)
    try:
        return (msgspec.json.decode if format == "json" else msgspec.msgpack.decode)(body, type=list[msgspec.Raw])
    except msgspec.DecodeError, RecursionError:
        if len(body) > limits.RESCUED_BYTES:
            return None
        return json_items(body) if format == "json" else msgpack_items(body)


def msgpack_items(body: bytes) -> list[bytes] | None:
    unpacker = msgpack.Unpacker()
    unpacker.feed(body)
    items = []
    try:
        for _ in range(unpacker.read_array_header()):
            start = unpacker.tell()
            left = 1
            while left:
                mark = body[unpacker.tell()]
                if mark in MAP_MARKS:
                    left += 2 * unpacker.read_map_header()
                elif mark in LIST_MARKS:
                    left += unpacker.read_array_header()
                else:
                    unpacker.skip()
                left -= 1
            items.append(body[start : unpacker.tell()])
    except ValueError, IndexError, msgpack.UnpackException:
        return None
    return items if unpacker.tell() == len(body) else None


def json_items(body: bytes) -> list[bytes] | None:
    """
    >>> json_items(b'[{"value": NaN}, {"value": 1, "note": "],"}]')
    [b'{"value": NaN}', b' {"value": 1, "note": "],"}']
    """
    body = body.strip()
    items = []
    depth = 0
    start = 1
    for part in JSON_PARTS.finditer(body) if body.startswith(b"[") else ():
        mark = part[0]
        depth += (mark in (b"[", b"{")) - (mark in (b"]", b"}"))
        if depth == 0 or (depth == 1 and mark == b","):
            items.append(body[start : part.start()])
            start = part.end()
        if depth == 0:
            return items if start == len(body) else None
    return None
