"""What became of the rows of some files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from updater import limits
from updater.inputs.files.events import Events
from updater.inputs.files.reading import Reading
from updater.jobs import slices

LISTED = 100  # rows for each stream and reason, by default

Progress = Callable[[str, float], None]  # told what is being done, and the share of it that is done


class Rejection(NamedTuple):
    """One rejected row."""

    file: int
    line: int
    stream: str  # empty if the line was no row at all
    message: str


@dataclass
class Counts:
    """Of one stream's rows."""

    accepted: int = 0
    ignored: int = 0  # by the stream's `where`
    rejected: Counter[str] = field(default_factory=Counter)


class Outcome:
    """Counts all rows, and keeps up to `listed` rejections for each stream and reason."""

    def __init__(self, readings: Sequence[Reading], listed: int = LISTED) -> None:
        self.streams = {plan.config.name: Counts() for reading in readings for plan in reading.plans}
        self.malformed = 0  # lines that were no row, for any stream
        self._readings = readings
        self._listed = listed
        self._rejections: defaultdict[tuple[str, str], list[Rejection]] = defaultdict(list)

    @property
    def rejected(self) -> int:
        return self.malformed + sum(counts.rejected.total() for counts in self.streams.values())

    def notes(self) -> list[str]:
        notes = [note for reading in self._readings for note in reading.notes]
        starved = [name for name, counts in self.streams.items() if counts.ignored and not counts.accepted]
        return notes + [
            f"stream {name!r} took nothing; does its `where` spell values as the file does?" for name in starved
        ]

    def rejections(self) -> Iterator[str]:
        """A line of text for each rejected row that is listed, in the order of the files."""
        for file, line, stream, message in sorted(row for rows in self._rejections.values() for row in rows):
            reading = self._readings[file]
            whose = f"stream {stream}: " if stream and len(self.streams) > 1 else ""
            yield f"{reading.source.name}, {reading.table.place} {line}: {whose}{message}"

    def add_faults(self, file: int, faults: Iterable[tuple[int, str]]) -> None:
        for line, message in faults:
            self.malformed += 1
            self._list("malformed", Rejection(file, line, "", message))

    def reject(self, reason: str, rejection: Rejection) -> None:
        """For a row that was not sent."""
        self.streams[rejection.stream].rejected[reason] += 1
        self._list(reason, rejection)

    def ingest(self, events: Events, ask: Callable[[dict[str, Any]], Any]) -> None:
        """Send the events by `ask`, and trace what is rejected back to its lines."""
        request, group = events.request
        if request["size"] > limits.MESSAGE_EVENTS:  # A replay may have so many short rows, or rows of one moment.
            for part in slices(len(events), limits.MESSAGE_EVENTS):
                self.ingest(events.take(part), ask)
            return
        reply = ask(request | {"listed": self._listed})
        counts = self.streams[events.stream]
        counts.accepted += reply["accepted"]
        counts.ignored += reply["ignored"]
        counts.rejected.update(reply["rejected"])
        named = {
            rejection["row"]: rejection
            for rejection in reply["rejections"]
            if len(self._rejections[events.stream, rejection["reason"]]) < self._listed
        }
        if not named:
            return
        files = np.broadcast_to(events.files, len(events))
        rows = np.flatnonzero(np.isin(group, list(named)))
        for reason in {rejection["reason"] for rejection in named.values()}:
            groups = [number for number, rejection in named.items() if rejection["reason"] == reason]
            for row in rows[np.isin(group[rows], groups)][: self._listed]:
                message = named[group[row]]["message"]
                self._list(reason, Rejection(int(files[row]), int(events.lines[row]), events.stream, message))

    def _list(self, reason: str, rejection: Rejection) -> None:
        rows = self._rejections[rejection.stream, reason]
        if len(rows) < self._listed:
            rows.append(rejection)
