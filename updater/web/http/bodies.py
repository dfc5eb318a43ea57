"""How a posted body may be compressed. aiohttp unpacks gzip, deflate and zstd a piece at a time as they are read."""

from aiohttp import web

from updater_client.errors import RequestError, shown

ENCODINGS = ("identity", "gzip", "deflate", "zstd", "snappy")
SNAPPY_HEADER_BYTES = 5


def encoding(request: web.Request) -> str:
    """Refuses what would only be rejected later, and less clearly, as JSON that is malformed."""
    named = request.headers.get("Content-Encoding", "").lower() or "identity"
    if named not in ENCODINGS:
        raise RequestError("bad_request", f"Content-Encoding is gzip, deflate, zstd or snappy, not {shown(named)}")
    if request.content_type.endswith("msgpack"):
        raise RequestError("bad_request", "send JSON, not msgpack; in Fluent Bit's output, set `format json`")
    return named


def snappy_size(body: bytes) -> int:
    """Snappy's block format, which Vector and Fluent Bit send, opens with the unpacked size as a varint."""
    size = 0
    for place, byte in enumerate(body[:SNAPPY_HEADER_BYTES]):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    return size


def from_snappy(body: bytes, size: int) -> bytes:
    import pyarrow as pa  # Few daemons ever need it.

    try:
        return bytes(pa.decompress(body, size, "snappy", asbytes=True))
    except OSError, pa.ArrowException:
        raise RequestError("bad_request", "the body is not in snappy's block format") from None
