"""A file as bytes that can be read more than once, and the options that say how it is written."""

import codecs
import hashlib
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, NamedTuple

from updater import limits
from updater.inputs.compressed import DAMAGED, KINDS
from updater_client.errors import UpdaterError

BLOCK_BYTES = 6 * 2**20
_LONE_CR = re.compile(rb"\r(?!\n)")


class FileError(UpdaterError):
    """A file cannot be read, or not without guessing. The message says what to do."""


@dataclass(frozen=True)
class Options:
    """What a file cannot always tell about itself."""

    columns: tuple[str, ...] = ()  # the names, for a file with no header
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first", "spreadsheet", "unix"] | None = None
    encoding: str | None = None
    pattern: str | None = None  # of a log's lines, as in a `follow` input


class Block(NamedTuple):
    """Whole lines of UTF-8, each ending in a line feed."""

    data: bytes
    share: float  # how much of the file has been read
    last: bool


class Identity(NamedTuple):
    """Names some content, whatever its file is called and however it is compressed."""

    digest: str
    length: int
    ends_in_line_break: bool


@dataclass(frozen=True)
class Source:
    """A regular file, and the name that messages give it."""

    path: Path
    name: str
    options: Options = Options()
    length: int = sys.maxsize  # bytes of content to read, so that every pass over a growing file sees the same rows
    is_copy: bool = False  # of a pipe, so that the path says nothing about the content

    def error(self, problem: str, line: int | None = None) -> FileError:
        return FileError(f"{self.name}{f', line {line}' if line else ''}: {problem}")

    def start(self, size: int) -> bytes:
        with self.open() as (content, _):
            return content.read(size)

    def identity(self) -> Identity:
        found = hashlib.sha256()
        ending = b""
        with self.open() as (content, _):
            while piece := self._read_piece(content):
                found.update(piece)
                ending = (ending + piece[-4:]).rstrip(b"\0")[-1:]  # UTF-16 pads a line break with zeros.
            return Identity(found.hexdigest(), content.tell(), ending in (b"\n", b"\r"))

    def up_to(self, length: int) -> Source:
        """The file as it was when it had only so many bytes of content."""
        return Source(self.path, self.name, self.options, length, self.is_copy)

    def text(self) -> bytes:
        """The whole content, in UTF-8."""
        with self.open() as (content, _):
            return _checked(b"".join(piece for piece, _ in self._pieces(content)))

    def blocks(self) -> Iterator[Block]:
        size = self.path.stat().st_size
        rest = bytearray()
        with self.open() as (content, stored):
            for piece, last in self._pieces(content):
                # A CR at the very end may be half of a CRLF.
                end = len(piece) if last else piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
                if end:
                    data = b"".join([rest, memoryview(piece)[:end]])  # This copies the piece only once.
                    yield Block(_as_lines(data), min(stored.tell() / size, 1), last)
                    rest.clear()
                rest += piece[end:]
                if len(rest) >= limits.LINE_BYTES:
                    size_mib = limits.LINE_BYTES // 2**20
                    raise self.error(f"a line is over {size_mib} MiB long; give each event its own line")

    def _pieces(self, content: IO[bytes]) -> Iterator[tuple[bytes, bool]]:
        """The content in UTF-8, cut anywhere, and whether it ends there.

        A short last piece joins the one before, so that a row of totals and its footnotes are seen together.
        """
        decoder = codecs.getincrementaldecoder(self.options.encoding)() if self.options.encoding else None
        piece = self._read_piece(content)
        mark = codecs.BOM_UTF8
        last = False
        while not last:
            following = self._read_piece(content)
            if last := len(following) < BLOCK_BYTES:
                piece += following
            yield (decoder.decode(piece, last).encode() if decoder else piece).removeprefix(mark), last
            piece = following
            mark = b""

    def _read_piece(self, content: IO[bytes]) -> bytes:
        return content.read(min(BLOCK_BYTES, self.length - content.tell()))

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The content, and the file as it is stored."""
        try:
            with self.path.open("rb") as stored:
                start = stored.peek()
                decompress = next((it for magic, it in KINDS.values() if re.match(magic, start)), None)
                yield decompress(stored) if decompress else stored, stored
        except UnicodeError:
            encoding = self.options.encoding or "UTF-8"
            raise self.error(f"not {encoding} text; give its encoding, as in --encoding cp1252 or utf-16") from None
        except DAMAGED as error:
            from_system = getattr(error, "strerror", None)
            raise self.error(from_system or f"the compressed data is damaged or cut short ({error})") from None


def _checked(data: bytes) -> bytes:
    """Raises UnicodeError unless it is UTF-8."""
    if not data.isascii():
        data.decode()
    return data


def _as_lines(data: bytes) -> bytes:
    """With a line feed, and nothing else, at the end of each line."""
    if b"\r" in _checked(data):
        data = _LONE_CR.sub(b"\n", data).replace(b"\r", b"")
    return data if data.endswith(b"\n") else data + b"\n"


@contextmanager
def open_source(path: str | Path, options: Options) -> Iterator[Source]:
    """`-` is standard input. That, and any other pipe, is first copied to a temporary file."""
    if str(path) != "-" and Path(path).is_file():
        source = Source(Path(path), str(path), options)
        with source.open() as (content, stored):
            is_plain = content is stored
        yield source.up_to(source.path.stat().st_size) if is_plain else source
        return
    name = "standard input" if str(path) == "-" else str(path)
    with tempfile.NamedTemporaryFile(prefix="updater-") as copy:
        try:
            with nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as pipe:
                shutil.copyfileobj(pipe, copy)
            copy.flush()
        except OSError as error:
            raise FileError(f"{name}: {error.strerror}") from None
        yield Source(Path(copy.name), name, options, is_copy=True)
