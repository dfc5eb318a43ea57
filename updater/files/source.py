"""A file as bytes that can be read more than once, and the options that say how it is written."""

import codecs
import gzip
import hashlib
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, NamedTuple, cast

from updater import limits
from updater_client.errors import UpdaterError

BLOCK_BYTES = 2 * 2**20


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

    def digest(self) -> str:
        """Names the content, whatever the file is called and however it is compressed."""
        with self._open() as (content, _):
            return hashlib.file_digest(cast(io.BufferedReader, content), "sha256").hexdigest()

    def length(self) -> int:
        with self._open() as (content, _):
            return content.seek(0, io.SEEK_END)

    def digest_of_start(self, length: int) -> str:
        """What `digest` was when the file had only this many bytes."""
        found = hashlib.sha256()
        with self._open() as (content, _):
            for done in range(0, length, BLOCK_BYTES):
                found.update(content.read(min(BLOCK_BYTES, length - done)))
        return found.hexdigest()

    def blocks(self) -> Iterator[Block]:
        with self._open() as (content, stored):
            size = self.path.stat().st_size
            pieces = self._pieces(content)
            data = next(pieces, b"").removeprefix(codecs.BOM_UTF8)
            while data:
                share = stored.tell() / size
                following = next(pieces, b"")
                if b"\r" in data:
                    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                yield Block(data if data.endswith(b"\n") else data + b"\n", share, not following)
                data = following

    def _pieces(self, content: IO[bytes]) -> Iterator[bytes]:
        if self.options.encoding:
            text = io.TextIOWrapper(content, self.options.encoding)
            while piece := text.read(BLOCK_BYTES):
                yield piece.encode() + self._checked(text.readline(limits.LINE_BYTES).encode())
        else:
            while data := content.read(BLOCK_BYTES):
                data += self._checked(content.readline(limits.LINE_BYTES))
                if not data.isascii():
                    data.decode()  # for the error
                yield data

    def _checked(self, line: bytes) -> bytes:
        if len(line) >= limits.LINE_BYTES:
            raise self.error(f"a line is over {limits.LINE_BYTES // 2**20} MiB long; give each event its own line")
        return line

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
