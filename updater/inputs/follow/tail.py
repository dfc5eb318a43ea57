"""One log's content, read on from a position. Content moves from file to file, so a position describes it too."""

import os
import time
from typing import IO, Any, NamedTuple
from zlib import crc32

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from updater import limits
from updater.inputs.compressed import DAMAGED
from updater.inputs.follow.listing import FileId, Found, Stamp, cannot_read, decompressor, file_id, stamp

HEAD_BYTES = 4096
BEFORE_BYTES = 1024
READ_BYTES = limits.FOLLOWED_LINE_BYTES + 1  # So a full read with no line feed is a line that is too long.
MOST_LINES = 10_000  # in one read: a flood of tiny lines must not hold up the loop
QUIET_S = 60.0  # A writer may go on with a rotated file until it is told to reopen its log.


class Position(Struct, frozen=True, kw_only=True):
    """What is committed with the events. It holds checksums of the log, and none of its text."""

    log: bytes  # the path that the content was written under
    file: FileId
    offset: int = 0  # in the content, after any decompression
    head_size: int = 0
    head: int = 0  # the CRC-32 of the first `head_size` bytes
    first_line: int = 0  # and of their first line, by which a copy that is shorter than that is known
    before: int | None = None  # and of the bytes just before the offset
    is_rotated: bool = False  # The file has had another name than the log's since.
    is_in_long_line: bool = False  # The offset is within a line that has been rejected for its length.
    is_finished: bool = False  # The file is compressed, so it cannot grow, and nothing is left to read.

    def begins_like(self, head: bytes) -> bool:
        return len(head) >= self.head_size and crc32(head[: self.head_size]) == self.head

    def has_first_line_of(self, head: bytes) -> bool:
        return b"\n" in head and crc32(head.partition(b"\n")[0]) == self.first_line

    def comes_after(self, before: bytes) -> bool:
        return self.before in (None, crc32(before))


class Lines(NamedTuple):
    """What one read gave."""

    data: bytes | memoryview = b""  # whole lines, each with its line feed
    lines: int = 0
    rejection: tuple[str, str] | None = None  # of one line: the reason, and a message


def _open(found: Found) -> IO[bytes]:
    """Raises FileNotFoundError if the name has passed to another file since it was listed."""
    file = os.fdopen(os.open(found.path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)
    if file_id(os.fstat(file.fileno())) != file_id(found.status):
        file.close()
        raise FileNotFoundError
    return file


def read_head(found: Found) -> bytes:
    """How the content begins. It is empty for a file that is only now being compressed. Raises OSError."""
    with _open(found) as file:
        if not (decompress := decompressor(found.path)):
            return file.read(HEAD_BYTES)
        try:
            return bytes(decompress(file).read(HEAD_BYTES))
        except DAMAGED:
            return b""


def read_before(file: IO[bytes], offset: int, size: int = BEFORE_BYTES) -> bytes:
    start = max(0, offset - size)
    return os.pread(file.fileno(), offset - start, start)


class Tail:
    """Its file stays open while it is live or has lately changed, so that a rename or a delete loses nothing."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self.path = "" if position.is_rotated else os.fsdecode(position.log)  # where it was last seen, if that is known
        self.head = b""  # once this process has seen it
        self.is_live = False
        self.is_deleted = False
        self.lost_at: float | None = None  # when its file was found to be gone, or to hold something else
        self.has_slipped = False  # Its file was renamed or deleted between the last listing and the look at it.
        self.has_more = False
        self.error: str | None = None
        self.stamp: Stamp | None = None
        self._changed_at = 0.0
        self._file: IO[bytes] | None = None
        self._stream: Any = None  # the content of a compressed file
        self._unread = b""  # taken from that stream, and not yet a whole line

    @property
    def is_compressed(self) -> bool:
        return self._stream is not None

    @property
    def is_seeking(self) -> bool:
        """A compressed file has to be unpacked from its start, even the part that was read before it was compressed."""
        return self.is_compressed and self._stream.tell() < self.position.offset

    @property
    def is_blank(self) -> bool:
        """It knows nothing of its content and has no hold on its file, whose inode may have passed to any other."""
        return not (self._file or self.position.head_size or self.position.offset or self.position.is_finished)

    @property
    def bytes_behind(self) -> int:
        return max(0, self.stamp[0] - self.position.offset) if self.has_more and self.stamp else 0

    def check(self, found: Found | None) -> None:
        """Take note of how its file is now. `found` is None if no listing has it."""
        self.has_slipped = False
        self.is_live = bool(found and found.is_live)
        if found and found.path != self.path:
            self.path = found.path
            self.position = replace(self.position, is_rotated=os.fsencode(found.path) != self.position.log)
        try:
            if self._file:
                self._check_open(os.fstat(self._file.fileno()))
            elif not found:
                self._lose()
            elif stamp(found.status) != self.stamp:
                self._reopen(found)
        except FileNotFoundError:
            self.has_slipped = True
        except OSError as error:
            self._fail(error)

    def _check_open(self, status: os.stat_result) -> None:
        self.is_deleted = not status.st_nlink
        if stamp(status) != self.stamp and not self._stream:
            self._note_change(status)
        elif not self.is_live and time.monotonic() - self._changed_at > QUIET_S:
            self.has_more = True  # The last read closes it.

    def _reopen(self, found: Found) -> None:
        self.error = None
        if decompress := decompressor(found.path):
            self.head = read_head(found)
            if not self._may_be(self.head):
                self._lose()
            elif not self.position.is_finished:
                self._file = _open(found)
                self._stream = decompress(self._file)
                self.has_more = True
            self.stamp = stamp(found.status)
        else:
            self._file = _open(found)
            self._note_change(os.fstat(self._file.fileno()))

    def _may_be(self, head: bytes) -> bool:
        position = self.position
        return position.begins_like(head) or (len(head) < position.head_size and position.has_first_line_of(head))

    def _note_change(self, status: os.stat_result) -> None:
        assert self._file
        self.stamp = stamp(status)
        self._changed_at = time.monotonic()
        if self._is_intact(read_before(self._file, self.position.offset)):
            self.has_more = status.st_size > self.position.offset and not self.position.is_finished

    def _is_intact(self, before: bytes) -> bool:
        """A file that was truncated may have grown past the offset again, so its size alone does not tell."""
        assert self._file
        head = os.pread(self._file.fileno(), HEAD_BYTES, 0)
        is_long_enough = len(before) == min(self.position.offset, BEFORE_BYTES)
        if not (is_long_enough and self.position.begins_like(head) and self.position.comes_after(before)):
            self._lose()
            return False
        if head != self.head:
            self.head = head
            self.position = _with_head(self.position, head)
        return True

    def likeness(self, found: Found, head: bytes) -> int:
        """2 if that file holds all that was read, 1 if it may be a compressed or a shorter copy, and else 0."""
        position = self.position
        if not position.head_size or not self._may_be(head):
            return 0
        if decompressor(found.path) or position.is_finished or found.status.st_size < position.offset:
            return 1
        with _open(found) as file:
            return 2 if position.comes_after(read_before(file, position.offset)) and position.begins_like(head) else 0

    def moved_to(self, found: Found, head: bytes) -> Tail:
        """The same content in another file. The log's last lines may have come too late for a copy. Raises OSError."""
        position = _with_head(replace(self.position, file=file_id(found.status)), head)
        if not decompressor(found.path) and not position.is_finished:
            with _open(found) as file:
                offset = min(position.offset, os.fstat(file.fileno()).st_size)
                position = replace(position, offset=offset, before=crc32(read_before(file, offset)))
        self.close()
        return Tail(position)

    def read(self) -> Lines:
        """The next whole lines. The position moves past them."""
        try:
            return self._read_compressed() if self._stream else self._read_plain()
        except DAMAGED as error:
            self._fail(error)
            return Lines()

    def _read_plain(self) -> Lines:
        assert self._file
        offset = self.position.offset
        lead = min(offset, BEFORE_BYTES)
        block = os.pread(self._file.fileno(), lead + READ_BYTES, offset - lead)
        if not self._is_intact(block[:lead]):  # Checked after the read, so that no truncation can fall in between.
            return Lines()
        is_last = not self.is_live and time.monotonic() - self._changed_at > QUIET_S
        lines = self._take(block, lead, is_last)
        end = lead + self.position.offset - offset
        self.position = replace(self.position, before=crc32(block[max(0, end - BEFORE_BYTES) : end]))
        if is_last and not self.has_more:
            self.close()
        return lines

    def _read_compressed(self) -> Lines:
        offset = self.position.offset
        if self.is_seeking and self._stream.read(min(READ_BYTES, offset - self._stream.tell())):
            return Lines()
        block = self._unread + self._stream.read(READ_BYTES - len(self._unread))
        lines = self._take(block, 0, is_last=True)
        self._unread = block[self.position.offset - offset :]
        self.position = replace(self.position, before=None, is_finished=not self.has_more)
        if not self.has_more:
            self.close()
        return lines

    def _take(self, block: bytes, start: int, is_last: bool) -> Lines:
        """Move past the whole lines in `block[start:]`. If `is_last`, nothing will be added to the file."""
        is_full = len(block) - start == READ_BYTES
        is_in_long_line = False
        end = block.rfind(b"\n", start) + 1
        lines = Lines()
        if self.position.is_in_long_line:
            end = block.find(b"\n", start) + 1
            is_in_long_line = not end
            end = end or len(block)
        elif block.startswith(b"\0", start):  # the hole that a writer leaves if it keeps its offset in a truncated file
            end = len(block) - len(block[start:].lstrip(b"\0"))
        elif end:
            lines = _whole_lines(memoryview(block)[start:end])
            end = start + len(lines.data)
        elif is_full:
            is_in_long_line = True
            end = len(block)
            message = f"a line of {self.path!r} has more than {limits.FOLLOWED_LINE_BYTES:,} bytes"
            lines = Lines(rejection=("too_large", message))
        elif is_last and len(block) > start:
            end = len(block)
            lines = Lines(rejection=("malformed", f"the last line of {self.path!r} was never finished"))
        else:
            end = start
        self.has_more = is_full or start < end < len(block)
        self.position = replace(
            self.position, offset=self.position.offset + end - start, is_in_long_line=is_in_long_line
        )
        return lines

    def _lose(self) -> None:
        self.close()
        self.is_live = False
        self.error = None
        self.lost_at = time.monotonic()

    def _fail(self, error: Exception) -> None:
        """A compressed file is tried again when it changes, and any other at the next listing."""
        if not self._stream:
            self.stamp = None
        self.close()
        self.error = cannot_read(self.path, error)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = self._stream = None
        self._unread = b""
        self.has_more = False


def new_tail(found: Found, head: bytes | None, at_end: bool) -> Tail:
    """At the end means at the start of a line that is still being written. Raises OSError."""
    position = _with_head(Position(log=os.fsencode(found.log or found.path), file=file_id(found.status)), head or b"")
    if at_end and decompressor(found.path):
        position = replace(position, is_finished=True)
    elif at_end and head is None:  # It cannot be read yet. When it can, it is read from where it ends now.
        position = replace(position, offset=found.status.st_size)
    elif at_end:
        size = found.status.st_size
        with _open(found) as file:
            last = read_before(file, size)
            if not last.endswith(b"\n"):
                last = read_before(file, size, READ_BYTES)
            offset = size - len(last.rpartition(b"\n")[2])
            position = replace(position, offset=offset, before=crc32(read_before(file, offset)))
    return Tail(position)


def _with_head(position: Position, head: bytes) -> Position:
    return replace(position, head_size=len(head), head=crc32(head), first_line=crc32(head.partition(b"\n")[0]))


def _whole_lines(data: memoryview) -> Lines:
    is_line_feed = np.frombuffer(data, np.uint8) == ord("\n")
    count = int(np.count_nonzero(is_line_feed))
    if count <= MOST_LINES:
        return Lines(data, count)
    return Lines(data[: np.flatnonzero(is_line_feed)[MOST_LINES - 1] + 1], MOST_LINES)
