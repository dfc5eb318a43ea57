"""Keeps one tail for each log's content, whatever rotation does to the files.

Every file that belongs to a log has a tail for as long as it exists, so a file without one is new. At each scan:

| What has happened | How it shows | What is done |
|---|---|---|
| A rename | The inode has another name | Nothing: the tail goes by the inode |
| A copy or a compression is under way | A new file begins like a followed one | It is left alone |
| The original is truncated or deleted | A tail is lost | It moves to the file that holds its content, if one does |
| A new log, or a rotation that we missed | A new file is neither of those | It gets a tail at its start |

The heads of new files are read before the tails are checked. So if a copy is seen, then either its original is still
whole and is seen to be alike, or the original's tail is lost and moves to it. In no order does the copy pass for new.
If a tail's file slips away in the middle of a scan, its copy cannot be told, so new files wait for the next scan.
"""

import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from updater import limits
from updater.inputs.follow.listing import (
    FileId,
    Found,
    Listing,
    Stamp,
    cannot_read,
    decompressor,
    file_id,
    list_files,
    namesakes,
    stamp,
)
from updater.inputs.follow.tail import Position, Tail, new_tail, read_head

log = logging.getLogger("updater")

LOST_S = 60.0  # A listing can miss a file that is being renamed, so a lost tail goes on looking for this long.
CLOCK_SLACK_S = 60.0  # between the times of files and ours


class Logs:
    """`tails` are by serial number. `began` is when `follow` was first scanned, or None if that is still to come."""

    def __init__(self, follow: str, from_start: bool, began: float | None, positions: dict[int, Position]) -> None:
        self._follow = follow
        self._from_start = from_start
        self.began = began
        self.tails = {serial: Tail(position) for serial, position in positions.items()}
        self.errors: list[str] = []
        self._heads: dict[tuple[FileId, Stamp], bytes] = {}  # of the files without a tail
        self._unreadable: dict[str, str] = {}  # why not, by path
        if began is None and self.tails:
            self._keep_matching()

    def _keep_matching(self) -> None:
        """`follow` has changed. The files that it still leads to go on from their positions."""
        files = list_files(self._follow).files
        logs = {os.fsencode(found.log) for found in files.values() if found.log}
        self.tails = {
            serial: tail
            for serial, tail in self.tails.items()
            if tail.position.log in logs or (tail.position.file in files and files[tail.position.file].log)
        }

    def scan(self) -> None:
        files_before = {tail.path: tail.position.file for tail in self.tails.values()}
        while True:
            self._forget()
            held = [tail for tail in self.tails.values() if tail.lost_at is None]
            listing = self._list()
            taken = {tail.position.file for tail in held}
            new = self._with_heads([found for file, found in listing.files.items() if file not in taken], listing)
            for tail in held:
                tail.check(listing.files.get(tail.position.file))
            if all(tail.lost_at is None for tail in held):  # Or else the listing is out of date.
                break
        if self._move_tails(new):
            self._add_tails(new, files_before, listing)
        self.errors = list(listing.errors)
        if not listing.errors and not any(found.is_matched for found in listing.files.values()):
            self.errors.append(f"no file matches {self._follow!r} yet")
        if self.began is None and (self.tails or not listing.errors):
            self.began = time.time()

    def _list(self) -> Listing:
        recently = time.monotonic() - LOST_S
        sought = [it.position for it in self.tails.values() if it.lost_at is None or it.lost_at > recently]
        return list_files(self._follow, {os.fsdecode(it.log) for it in sought}, {it.file[1] for it in sought})

    def _forget(self) -> None:
        """A lost tail stays while its log is missing too, as on a disk that is not mounted yet."""
        live = {tail.position.log for tail in self.tails.values() if tail.is_live}
        long_ago = time.monotonic() - LOST_S
        lost = sorted((tail.lost_at, serial) for serial, tail in self.tails.items() if tail.lost_at is not None)
        for rank, (lost_at, serial) in enumerate(reversed(lost)):
            if rank >= limits.FOLLOWED_FILES or (lost_at < long_ago and self.tails[serial].position.log in live):
                del self.tails[serial]
        for serial, tail in list(self.tails.items()):
            if tail.is_blank:
                del self.tails[serial]

    def _with_heads(self, files: Iterable[Found], listing: Listing) -> dict[Found, bytes | None]:
        """Oldest first, but a compressed file after any plain one that it may be made from. None if unreadable."""
        known = self._heads
        self._heads = {}
        self._unreadable = {}
        heads: dict[Found, bytes | None] = {}
        ordered = sorted(files, key=lambda it: (not it.is_live, bool(decompressor(it.path)), it.status.st_mtime))
        if len(ordered) > limits.FOLLOWED_FILES:
            listing.errors.append(_too_many())
        for found in ordered[: limits.FOLLOWED_FILES]:
            version = file_id(found.status), stamp(found.status)
            try:
                heads[found] = self._heads[version] = known.get(version) or read_head(found)
            except FileNotFoundError:
                pass
            except OSError as error:
                heads[found] = None
                self._unreadable[found.path] = cannot_read(found.path, error)
        return heads

    def _move_tails(self, new: dict[Found, bytes | None]) -> bool:
        """Takes the files that it uses out of `new`. Returns False if any tail's file has slipped away."""
        is_settled = True
        for serial, tail in reversed(self.tails.items()) if new else ():
            if tail.lost_at is None and not tail.is_deleted:
                continue
            try:
                ranks = {found: self._rank(tail, found, head) for found, head in new.items() if head}
                best = max(ranks, key=ranks.__getitem__, default=None)
                if best and ranks[best]:
                    self.tails[serial] = tail.moved_to(best, new.pop(best) or b"")
                    self.tails[serial].check(best)
            except OSError as error:  # The next scan tries again.
                is_settled &= not isinstance(error, FileNotFoundError)
        return is_settled and not any(tail.has_slipped for tail in self.tails.values() if tail.lost_at is None)

    def _rank(self, tail: Tail, found: Found, head: bytes) -> int:
        """How well a new file would do for a tail whose own is gone, or 0 if not at all."""
        if tail.lost_at is None and decompressor(found.path):
            return 0  # A deleted file that is still open is quicker to read to its end.
        if not found.is_live or _is_named_after(found, tail):
            return 2 * tail.likeness(found, head)
        # Under the log's own name, it must hold all that was read: it was restored, or replaced by a longer version.
        is_in_place = found.path == tail.path or found.status.st_ino == tail.position.file[1]
        return int(is_in_place and tail.likeness(found, head) == 2)

    def _add_tails(self, new: dict[Found, bytes | None], files_before: dict[str, FileId], listing: Listing) -> None:
        wanted = [(found, head) for found, head in new.items() if found.log and (head != b"" or found.is_live)]
        if not wanted:
            return
        wanted.sort(key=lambda item: len(item[0].path) if item[0].is_live else math.inf)  # originals before copies
        by_name: defaultdict[str, list[Tail]] = defaultdict(list)
        for tail in self.tails.values():
            for name in _names(tail):
                by_name[name].append(tail)
        # Where the log's name has passed to another file, rotation is by rename, so what stands beside it is no copy.
        renamed_logs = {it.path for it, _ in wanted if files_before.get(it.path) not in (None, file_id(it.status))}
        room = limits.FOLLOWED_FILES - sum(tail.lost_at is None for tail in self.tails.values())
        serials = count(max(self.tails, default=0) + 1)
        for found, head in wanted:
            originals = (tail for name in namesakes(os.path.basename(found.path)) for tail in by_name.get(name, ()))
            if head is not None and any(_is_copy(found, head, it, renamed_logs) for it in originals):
                continue
            if room <= 0:
                listing.errors.append(_too_many())
                return
            if begun := self._new_tail(found, head, listing):
                if self.began is not None and (begun.has_slipped or begun.lost_at is not None):
                    return
                _succeed(by_name[os.path.basename(found.path)], found)
                self.tails[next(serials)] = begun
                room -= 1
                for name in _names(begun):
                    by_name[name].append(begun)

    def _new_tail(self, found: Found, head: bytes | None, listing: Listing) -> Tail | None:
        is_old = self.began is None or (not found.is_live and found.status.st_mtime < self.began - CLOCK_SLACK_S)
        at_end = is_old and not (self._from_start and found.is_matched)
        if head is None and not at_end:  # It may yet turn out to be a copy.
            listing.errors.append(self._unreadable[found.path])
            return None
        with listing.looking_at(found.path):
            tail = new_tail(found, head, at_end)
            tail.check(found)
            return tail
        return None

    def close(self) -> None:
        for tail in self.tails.values():
            tail.close()


def _too_many() -> str:
    return f"there are more than {limits.FOLLOWED_FILES:,} files, with the rotated ones; the rest are not read"


def _names(tail: Tail) -> set[str]:
    """What a copy of its file would be named after."""
    return {os.path.basename(path) for path in (tail.path, os.fsdecode(tail.position.log))}


def _succeed(earlier: list[Tail], found: Found) -> None:
    """A new log has this path now, so no earlier content will come back to it."""
    for tail in earlier:
        if tail.path == found.path and found.is_live:
            tail.path = ""
            if tail.lost_at is not None and not tail.head:
                log.warning(
                    "%r was replaced while it was not followed, and its old content is not beside it; "
                    "any lines after the first %s bytes are not counted",
                    found.path,
                    f"{tail.position.offset:,}",
                )


def _is_named_after(found: Found, tail: Tail) -> bool:
    return os.path.basename(os.fsdecode(tail.position.log)) in namesakes(os.path.basename(found.path))


def _is_copy(found: Found, head: bytes, original: Tail, renamed_logs: set[str]) -> bool:
    """Two logs may well begin alike, so the names must fit too. Each scan looks at a supposed copy again."""
    if original.lost_at is not None:
        return False
    if not (original.head.startswith(head) or (original.head and head.startswith(original.head))):
        return False
    if decompressor(found.path) or (decompressor(original.path) and not found.is_live):
        return True
    if found.is_rotated:
        return original.path == found.log and found.log not in renamed_logs
    return _is_named_after(found, original)
