"""A second record of how many commits were acknowledged, kept outside SQLite.

SQLite takes a damaged or missing write-ahead log for one that ends early, and opens the older state without a word.
Only a count that is kept elsewhere can show the loss. It is written after each commit, so it is never ahead. It is not
synced: after a power cut it may be behind or unreadable, and then it proves less, but it never refuses a good state.
"""

import os
import struct
import zlib
from pathlib import Path

FILE = "acknowledged"
LAYOUT = struct.Struct("<QI")  # the count, and its CRC-32


class Witness:
    """The file that holds the count."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)

    def read(self) -> int:
        data = os.pread(self._descriptor, LAYOUT.size, 0).ljust(LAYOUT.size, b"\0")
        commits: int = LAYOUT.unpack(data)[0]
        return commits if data == _packed(commits) else 0

    def write(self, commits: int) -> None:
        os.pwrite(self._descriptor, _packed(commits), 0)

    def close(self) -> None:
        os.close(self._descriptor)


def _packed(commits: int) -> bytes:
    return LAYOUT.pack(commits, zlib.crc32(commits.to_bytes(8)))
