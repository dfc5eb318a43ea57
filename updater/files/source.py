"""A file as bytes that can be read more than once, and the options that say how it is written."""

import codecs
import gzip
import hashlib
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, NamedTuple, cast

import numpy as np

from updater import limits
from updater_client.errors import UpdaterError

BLOCK_BYTES = 6 * 2**20


class FileError(UpdaterError):
    """A file cannot be read, or not without guessing. The message says what to do."""


@dataclass(frozen=True)
class Options:
    """What a file cannot always tell about itself."""

    columns: tuple[str, ...] = ()  # the names, for a file with no header
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first", "spreadsheet", "unix"] | None = None
    encoding: str | None = None


class Block(NamedTuple):
    """Whole lines of UTF-8, each ending in a line feed."""

    data: bytes
    share: float  # how much of the file has been read
    last: bool


class Identity(NamedTuple):
    """Names some content, whatever its file is called and however it is compressed.

    Both figures come from one pass, so they agree even if the file is growing.
    """

    digest: str
    length: int


@dataclass(frozen=True)
class Source:
    """A regular file, and the name that messages give it."""

    path: Path
    name: str
    options: Options = Options()

    def error(self, problem: str, line: int | None = None) -> FileError:
        return FileError(f"{self.name}{f', line {line}' if line else ''}: {problem}")

    def start(self, size: int) -> bytes:
        with self._open() as (content, _):
            return content.read(size)

    def identity(self, length: int | None = None) -> Identity:
        """With a `length`, what it was when the file had only so many bytes."""
        found, done = hashlib.sha256(), 0
        with self._open() as (content, _):
            while piece := content.read(BLOCK_BYTES if length is None else min(BLOCK_BYTES, length - done)):
                found.update(piece)
                done += len(piece)
        return Identity(found.hexdigest(), done)

    def blocks(self) -> Iterator[Block]:
        with self._open() as (content, stored):
            size, rest = self.path.stat().st_size, bytearray()
            for piece, last in self._pieces(content):
                # A CR at the very end may be half of a CRLF.
                end = len(piece) if last else piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
                if end:
                    data, rest = bytes(rest) + piece[:end], bytearray()
                    yield Block(_as_lines(data), min(stored.tell() / size, 1), last)
                rest += piece[end:]
                if len(rest) >= limits.LINE_BYTES:
                    size_mib = limits.LINE_BYTES // 2**20
                    raise self.error(f"a line is over {size_mib} MiB long; give each event its own line")

    def _pieces(self, content: IO[bytes]) -> Iterator[tuple[bytes, bool]]:
        """The content in UTF-8, cut anywhere, and whether it ends there.

        A short last piece joins the one before, so that a row of totals and its footnotes are seen together.
        """
        decoder = codecs.getincrementaldecoder(self.options.encoding)() if self.options.encoding else None
        piece, mark, last = _read_piece(content), codecs.BOM_UTF8, False
        while not last:
            following = _read_piece(content)
            if last := len(following) < BLOCK_BYTES:
                piece += following
            yield (decoder.decode(piece, last).encode() if decoder else piece).removeprefix(mark), last
            piece, mark = following, b""

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The content, and the file as it is stored."""
        try:
            with self.path.open("rb") as stored:
                packed = stored.peek(2).startswith(b"\x1f\x8b")
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stored)) if packed else stored, stored
        except UnicodeError:
            encoding = self.options.encoding or "UTF-8"
            raise self.error(f"not {encoding} text; give its encoding, as in --encoding cp1252 or utf-16") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise self.error(f"the gzip data is damaged or cut short ({error})") from None
        except OSError as error:
            raise self.error(error.strerror or str(error)) from None


def _read_piece(content: IO[bytes]) -> bytes:
    """A block or a little more. One that ends with a line is never copied, but gzip cannot go back after looking."""
    if isinstance(content, gzip.GzipFile):
        return content.read(BLOCK_BYTES)
    start = content.tell()
    content.seek(start + BLOCK_BYTES)
    more = len(content.readline(BLOCK_BYTES // 16))
    content.seek(start)
    return content.read(BLOCK_BYTES + more)


def _as_lines(data: bytes) -> bytes:
    """With a line feed, and nothing else, at the end of each line. Raises UnicodeError unless it is UTF-8."""
    text = np.frombuffer(data, np.uint8)
    if text.max() > 127:  # unlike isascii, this lets other threads run
        data.decode()
    if b"\r" in data:
        if data.endswith(b"\r") or ((text[:-1] == ord("\r")) & (text[1:] != ord("\n"))).any():
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        else:  # the same, much faster
            data = data.replace(b"\r", b"")
    return data if data.endswith(b"\n") else data + b"\n"


@contextmanager
def open_source(path: str | Path, options: Options) -> Iterator[Source]:
    """`-` is standard input. That, and any other pipe, is first copied to a temporary file."""
    if str(path) != "-" and Path(path).is_file():
        yield Source(Path(path), str(path), options)
        return
    name = "standard input" if str(path) == "-" else str(path)
    with tempfile.NamedTemporaryFile(prefix="updater-") as copy:
        try:
            with nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as pipe:
                shutil.copyfileobj(pipe, copy)
            copy.flush()
        except OSError as error:
            raise FileError(f"{name}: {error.strerror}") from None
        yield Source(Path(copy.name), name, options)
