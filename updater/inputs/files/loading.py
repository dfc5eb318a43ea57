"""Feeds files to a daemon, each row at most once.

The daemon keeps a position for each content and stream, and commits it with the events: the next line to send, or 0 for
content that it has never met. Every request names the position that it starts from, so it is safe to send twice.

It also keeps the length of the last content that was loaded from a given path, and of the last that began with a given
opening. If the file, cut to one of those lengths, is content that has been loaded, then it has grown since.
"""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from updater import limits
from updater.config import StreamConfig
from updater.ingest.columns import Coded
from updater.ingest.plan import Plan
from updater.inputs.files.columns import Values, as_coded
from updater.inputs.files.events import Events
from updater.inputs.files.last_line import Correction, correction, doubtful_reading
from updater.inputs.files.outcome import Outcome, Progress, Rejection
from updater.inputs.files.reading import Reading
from updater.inputs.files.source import Identity, Source
from updater_client.encoding import wire_column
from updater_client.errors import RequestError, named
from updater_client.verbs import Verbs

REQUEST_ROWS = 50_000  # more would hold up the daemon's other work
# A shorter file may be the start of another by chance, so only its path can show that it has grown.
OPENING_BYTES = 4096


def plans_of(daemon: Verbs, streams: Sequence[str] = ()) -> list[Plan]:
    """How these streams, or all, read a file."""
    described = daemon.request({"op": "describe"})["streams"]
    chosen = [named("stream", name, described) for name in dict.fromkeys(streams or described)]
    needs = "needs_time", "needs_ids", "units", "covariates"
    return [Plan(msgspec.convert(it, StreamConfig), [], *(it[name] for name in needs)) for it in chosen]


class Bookmark:
    """How far one content has gone into one stream."""

    def __init__(self, daemon: Verbs, stream: str, digest: str) -> None:
        self._daemon = daemon
        self.stream = stream
        self._key = f"file:{digest}"
        known = daemon.request({"op": "progress", "stream": stream, "key": self._key})
        self.position: int = known["position"]
        self.finished: bool = known["finished"]

    def send(self, events: Events, outcome: Outcome) -> None:
        if len(events) and events.lines[0] < self.position:
            events = events.take(np.flatnonzero(events.lines >= self.position))
        if not len(events):
            return
        if events.request.fields["size"] <= REQUEST_ROWS:
            try:
                outcome.ingest(events, lambda request: self._move(_wired(request), int(events.lines[-1]) + 1))
                return
            except RequestError as error:
                if error.code != "too_large" or len(events) == 1:
                    raise
        for half in np.array_split(np.arange(len(events)), 2):
            self.send(events.take(half), outcome)

    def follow_growth(self, reading: Reading, length: int, outcome: Outcome, again: bool) -> None:
        """A file that has grown since it was loaded goes on from where it got to then."""
        lengths = [Bookmark(self._daemon, self.stream, name) for name in _lasting_names(reading.source, length)]
        if not (again or self.position or self.finished):
            for shorter in sorted({last.position for last in lengths if 0 < last.position < length}, reverse=True):
                if self._continue(reading, reading.source.up_to(shorter), outcome):
                    break
            else:
                self._begin(reading, [last for last in lengths if last.position])
        for last in lengths:
            if last.position != length:
                last._move({}, length)

    def _begin(self, reading: Reading, namesakes: list[Bookmark]) -> None:
        """New content may be an edited copy of what has been loaded. Only running totals can be sent twice unharmed."""
        is_harmless = any(plan.config.cumulative for plan in reading.plans if plan.config.name == self.stream)
        shared = set() if is_harmless else {namesake._key.split(":")[1] for namesake in namesakes}
        if "opening" in shared and reading.table.is_known_by(OPENING_BYTES):
            raise reading.source.error(
                f"it looks like an edited copy of a file that stream {self.stream!r} has had, so rows would count "
                "twice; put the new rows in a file of their own or, if all are new, load this one alone with --again"
            )
        if "path" in shared:
            reading.note(f"stream {self.stream!r} has had other content from this path; all these rows count as new")
        self._move({}, 1)  # So that an interrupted load does not take the file for its own namesake.

    def _continue(self, reading: Reading, earlier: Source, outcome: Outcome) -> bool:
        """Takes over the position of the earlier content, if that has been loaded."""
        identity = earlier.identity()
        position = Bookmark(self._daemon, self.stream, identity.digest).position
        if not position:
            return False
        line = position - 1
        found = Correction()
        if not identity.ends_in_line_break:
            plans = [plan for plan in reading.plans if plan.config.name == self.stream]
            found = correction(Reading(earlier, plans), reading, self.stream, line)
        if found.missing_part:
            outcome.ingest(found.missing_part, lambda request: self._move(_wired(request), position))
            reading.note(f"line {line} was half written at the last load; stream {self.stream!r} got the rest of it")
        else:
            self._move({}, line if found.read_again else position)
        if found.problem:
            outcome.reject("half_written", Rejection(reading.number, line, self.stream, found.problem))
        return True

    def rewind(self) -> None:
        self._move({}, 1, again=True)

    def finish(self) -> None:
        self._move({}, self.position, finished=True)

    def _move(self, request: dict[str, Any], end: int, finished: bool = False, again: bool = False) -> Any:
        once = {"key": self._key, "start": self.position, "end": end, "finished": finished, "again": again}
        fields = {"op": "ingest", "stream": self.stream, "once": once | {"lasting": True}, "more": True}
        reply = self._daemon.request(request | fields)
        self.position = end
        self.finished = finished
        return reply


def _lasting_names(source: Source, length: int) -> list[str]:
    """The names that a file keeps as it grows."""
    names = []
    if not source.is_copy:
        names.append(f"path:{hashlib.sha256(os.fsencode(source.path.resolve())).hexdigest()}")
    if length >= OPENING_BYTES:
        names.append(f"opening:{source.up_to(OPENING_BYTES).identity().digest}")
    return names


def load(daemon: Verbs, readings: Sequence[Reading], outcome: Outcome, again: bool, progress: Progress) -> None:
    """Nothing is sent until every file has been read through. `outcome` holds good if this raises."""
    bookmarks: dict[tuple[str, str], Bookmark] = {}
    files: list[list[Bookmark]] = []
    identities = [reading.source.identity() for reading in readings]
    for reading, (digest, *_) in zip(readings, identities, strict=True):
        for plan in reading.plans:
            if (place := (plan.config.name, digest)) not in bookmarks:
                bookmarks[place] = Bookmark(daemon, *place)
        files.append([bookmarks[plan.config.name, digest] for plan in reading.plans])
        for chunk, _ in reading.events([bookmark.stream for bookmark in files[-1] if again or not bookmark.finished]):
            progress(f"checking {reading.source.name}", chunk.share)
    if again and not _under_way(list(bookmarks.values())):
        for bookmark in bookmarks.values():
            bookmark.rewind()
    for reading, identity, own in zip(readings, identities, files, strict=True):
        for bookmark in own:
            bookmark.follow_growth(reading, identity.length, outcome, again)
        _load_file(daemon, reading, identity, own, outcome, progress)
    # This lets the daemon decide and expire again. An interrupted load does not send it, so that it can be resumed.
    for stream in outcome.streams:
        daemon.request({"op": "ingest", "stream": stream})


def _under_way(bookmarks: Sequence[Bookmark]) -> bool:
    """An interrupted `--again` is run again with the same words, and must not start over once it has sent a row."""
    begun = [bookmark for bookmark in bookmarks if bookmark.position and not bookmark.finished]
    return bool(begun) and not (begun[0] is bookmarks[0] and begun[0].position == 1)


def _load_file(
    daemon: Verbs, reading: Reading, identity: Identity, own: list[Bookmark], outcome: Outcome, progress: Progress
) -> None:
    for bookmark in own:
        if bookmark.finished:
            reading.note(f"skipped: already loaded into stream {bookmark.stream!r}; --again counts it once more")
        elif bookmark.position > 1:
            reading.note(f"resumed for stream {bookmark.stream!r} at {reading.table.place} {bookmark.position}")
    due = {bookmark.stream: bookmark for bookmark in own if not bookmark.finished}
    if not due:
        return
    start = min(bookmark.position for bookmark in due.values())
    counters = [plan.config.name for plan in reading.plans if plan.config.cumulative]
    stale = {stream: _stale(daemon, stream) for stream in counters}
    held = {} if identity.ends_in_line_break else _held_back(reading, [name for name in counters if name in due])
    for chunk, batches in reading.events(due):
        outcome.add_faults(reading.number, [fault for fault in chunk.faults if fault[0] >= start])
        for events in batches:
            if events.stream in held:
                events = events.take(np.flatnonzero(events.lines < held[events.stream]))
            due[events.stream].send(events, outcome)
        progress(f"loading {reading.source.name}", chunk.share)
    for bookmark in due.values():
        bookmark.finish()
    for stream, before in stale.items():
        if count := _stale(daemon, stream) - before:
            reading.note(f"{count:,} readings changed nothing: stream {stream!r} had later ones; load the oldest first")


def _held_back(reading: Reading, counters: Sequence[str]) -> dict[str, int]:
    """The last line, for each cumulative stream that must not get it yet."""
    held = {stream: line for stream in counters if (line := doubtful_reading(reading, stream))}
    for stream, line in held.items():
        reading.note(
            f"line {line} was left for the next load into stream {stream!r}: its reading is below the one before and "
            "it has no line break, so it may be half written; if it is whole, add a line break"
        )
    return held


def _stale(daemon: Verbs, stream: str) -> int:
    return int(daemon.status()["streams"][stream]["notes"].get("stale", 0))


def _wired(request: dict[str, Any]) -> dict[str, Any]:
    columns = {name: _wired_column(column) for name, column in request["columns"].items()}
    return request | {"columns": columns, "repeats": wire_column(request.get("repeats"))}


def _wired_column(column: Values) -> Any:
    if not isinstance(column, Coded) and column.dtype.kind == "f":
        return wire_column(column)
    codes, values = as_coded(column)
    return wire_column(codes.astype("<i4")) | {"values": list(map(_sendable, values))}


def _sendable(cell: object) -> object:
    """Text is cut, but is still long enough to be rejected for its length."""
    return cell[: limits.LABEL_CHARACTERS + 1] if isinstance(cell, str) else cell
