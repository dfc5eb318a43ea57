"""Which files a `follow` setting leads to: the logs that it matches, and what rotation has made of them."""

import glob
import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from updater.inputs.compressed import KINDS, Decompress

PASSED_OVER = (".zip", ".lz4", ".lzo", ".br", ".7z", ".Z", ".gz.tmp")  # archives that cannot be read here
SET_ASIDE = re.compile(r"-\d+\.backup$")  # what logrotate adds to the name of a file that is in its way
ROTATED_SUFFIX = re.compile(r"(?:[._-]\d[\d._:T-]*)?(?:\.gz|\.bz2|\.xz|\.zst)?")  # .1, -20260101, .2.gz
WILDCARD = re.compile(r"[*?[]")
SEPARATOR = re.compile(r"[._~-]")

type FileId = tuple[int, int]  # device and inode
type Stamp = tuple[int, int]  # size and time of the last change


def file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


def stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns


def decompressor(path: str) -> Decompress | None:
    extension = os.path.splitext(SET_ASIDE.sub("", path))[1]
    return KINDS[extension][1] if extension in KINDS else None


class Found(NamedTuple):
    """A file in a listing. Paths have their symbolic links resolved, as rotation happens beside the real file."""

    path: str
    status: os.stat_result
    log: str | None  # the name that it is or was written under; None if it is only a neighbour of a log
    is_matched: bool

    @property
    def is_live(self) -> bool:
        """Whether new lines are expected under this name."""
        return self.is_matched and self.log == self.path and not decompressor(self.path)

    @property
    def is_rotated(self) -> bool:
        return self.log not in (None, self.path)


@dataclass
class Listing:
    """The files at one moment, and in plain words what could not be looked at."""

    files: dict[FileId, Found] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    @contextmanager
    def looking_at(self, path: str) -> Iterator[None]:
        """Notes an error in the block. That the file has just gone is none."""
        try:
            yield
        except FileNotFoundError:
            pass
        except OSError as error:
            self.errors.append(cannot_read(path, error))

    def add(self, path: str, log: str | None, is_matched: bool) -> None:
        with self.looking_at(path):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                self.files.setdefault(file_id(status), Found(path, status, log, is_matched))


def cannot_read(path: str, error: Exception) -> str:
    return f"cannot read {path!r}: {getattr(error, 'strerror', None) or error}"


def list_files(follow: str, known_logs: Collection[str] = (), inodes: Collection[int] = ()) -> Listing:
    """What `follow` matches, and the files beside it or a known log that are named after one or have a known inode."""
    given = glob.glob(follow, recursive=True) if WILDCARD.search(follow) else [follow]
    matched = {os.path.realpath(path) for path in given if not path.endswith(PASSED_OVER)}
    names: defaultdict[str, set[str]] = defaultdict(set)  # of the logs in each folder
    for folder, name in map(os.path.split, matched.union(known_logs)):
        names[folder].add(name)
    if not WILDCARD.search(folder := os.path.dirname(follow)):  # A glob says nothing of a folder that it may not read.
        names.setdefault(os.path.realpath(folder), set())

    listing = Listing()
    for path in sorted(matched):
        listing.add(path, _rotated_from(path, names[os.path.dirname(path)]) or path, is_matched=True)
    for folder, logs in names.items():
        with listing.looking_at(folder), os.scandir(folder) as entries:
            for entry in entries:
                if entry.path in matched or entry.name.endswith(PASSED_OVER):
                    continue
                log = _rotated_from(entry.path, logs)
                if log or entry.inode() in inodes or not logs.isdisjoint(namesakes(entry.name)):
                    listing.add(entry.path, log, is_matched=False)
    return listing


def _rotated_from(path: str, logs: Collection[str]) -> str | None:
    """
    >>> [_rotated_from(path, {"a.log", "a.log.2"}) for path in ("/v/a.log.2.gz", "/v/a.log", "/v/a.log.old")]
    ['/v/a.log', None, None]
    """
    folder, name = os.path.split(SET_ASIDE.sub("", path))
    for separator in SEPARATOR.finditer(name):
        if name[: separator.start()] in logs and ROTATED_SUFFIX.fullmatch(name, separator.start()):
            return os.path.join(folder, name[: separator.start()])
    return None


def namesakes(name: str) -> set[str]:
    """The names that a file of this name may be a copy of.

    >>> ["a.log" in namesakes(name) for name in ("a.log.bak", "a-2026-01-01.log.gz", "a.old", "ab.log")]
    [True, True, True, False]
    """
    stems = [name[: separator.start()] for separator in SEPARATOR.finditer(name)]
    extension = os.path.splitext(stems[-1] if decompressor(name) else name)[1]
    return {stem + ending for stem in stems for ending in ("", extension, ".log")} - {name}
