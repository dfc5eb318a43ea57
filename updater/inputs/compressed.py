"""The kinds of compression that are read. A followed log is known by its name, and a loaded file by how it starts."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable
from compression import zstd
from typing import IO, Any

type Decompress = Callable[[IO[bytes]], Any]

KINDS: dict[str, tuple[bytes, Decompress]] = {
    ".gz": (rb"\x1f\x8b", gzip.open),
    ".bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    ".xz": (rb"\xfd7zXZ\0", lzma.open),
    ".zst": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
}
DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
