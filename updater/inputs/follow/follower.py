"""Hands the daemon the new lines of the logs, with the positions to commit beside them."""

import logging
import time
from collections.abc import Callable
from typing import Any

import msgspec

from updater.config import Config
from updater.config.inputs import FollowConfig
from updater.ingest.columns import Columns
from updater.ingest.delta import Delta, Rejected, add_rejections
from updater.ingest.pipeline import Parsed, Published
from updater.inputs.base import Arrivals, Host, Input, as_utf8
from updater.inputs.follow.rotation import Logs
from updater.inputs.follow.tail import Position, Tail
from updater.inputs.pace import Pace
from updater.inputs.topics import Streams, Topics

log = logging.getLogger("updater")

SCAN_EVERY_S = 0.1
SCAN_SHARE = 0.02  # With many files, scans are spaced so that they take this much of the time.
FIRST_ROUND_BYTES = 2**21  # with the costs below; some 5,000 lines
LINE_COST_BYTES = 400  # A line, above all a bad one, costs as much time as this much text.
READ_COST_BYTES = 2**15

type Parse = Callable[[bytes, set[str], float], Columns]  # given lines, the wanted fields and the time


class Beginning(msgspec.Struct, frozen=True):
    """When an input first looked at what it follows."""

    follow: str
    time: float


class Follower(Input):
    """Among the state's positions, `NAME/` is its Beginning, and `NAME/SERIAL` the Position of each tail."""

    def __init__(self, settings: FollowConfig, host: Host) -> None:
        self._settings = settings
        self._state = host.state
        self._topic = settings.name if settings.topic is None else settings.topic
        self._parse = _parser(settings)
        self._streams: Streams = ()
        self._logs = Logs(settings.follow, settings.from_start, None, {})
        self._staged: dict[str, Beginning | Position] | None = None  # the positions that the daemon has been given
        self._has_moved = False
        self._scan_at = 0.0
        self._pace = Pace(FIRST_ROUND_BYTES)
        self._lines = self._turn = 0
        self._logged_error: str | None = None

    def configure(self, config: Config) -> None:
        self._streams = Topics(config.streams.values()).streams(self._topic.encode())
        if self._staged is None:
            self._resume()
        self._scan()

    def _resume(self) -> None:
        settings = self._settings
        self._staged = {}
        began = None
        positions = {}
        for key, stored in self._state.senders.positions.items():
            name, _, serial = key.partition("/")
            if name == settings.name and serial.isdigit():
                self._staged[key] = positions[int(serial)] = msgspec.convert(stored, Position)
            elif key == f"{settings.name}/":
                self._staged[key] = beginning = msgspec.convert(stored, Beginning)
                began = beginning.time if beginning.follow == settings.follow else None
        self._logs = Logs(settings.follow, settings.from_start, began, positions)

    def wakes_at(self) -> float:
        return 0.0 if self.is_backlogged else self._scan_at

    def read(self, now: float, at_once: bool) -> Arrivals | None:
        self._pace.end_round()
        if time.monotonic() >= self._scan_at:
            self._scan()
        if not (self._has_moved or self.is_backlogged):
            return None
        delta = Delta(time=now)
        data = self._read_lines(delta)
        delta.positions = self._moved_positions()
        if not data:
            return Arrivals([], delta) if delta.positions else None
        data = as_utf8(data)
        if self._parse:
            columns = self._parse(data, self._state.pipeline.fields_read(self._streams), now)
            return Arrivals([], delta, [Parsed(self._streams, columns)] if columns.size else [])
        lines = list(filter(bytes.strip, data.split(b"\n")))
        return Arrivals([Published(self._streams, lines, now, "json")] if lines else [], delta)

    def _scan(self) -> None:
        start = time.monotonic()
        self._logs.scan()
        self._scan_at = start + max(SCAN_EVERY_S, min((time.monotonic() - start) / SCAN_SHARE, 2.0))
        self._has_moved = True

    def _read_lines(self, delta: Delta) -> bytes:
        blocks = []
        cost = 0
        round_bytes = self._pace.round_bytes
        while cost < round_bytes and (tails := self._next_tails()):
            for tail in tails:
                self._turn += 1
                is_slow = tail.is_compressed
                data, count, rejection = tail.read()
                blocks.append(data)
                self._lines += count
                if rejection:
                    add_rejections(delta.rejected, {rejection[0]: Rejected(1, rejection[1])})
                cost += round_bytes if is_slow else READ_COST_BYTES + len(data) + count * LINE_COST_BYTES
                if cost >= round_bytes:
                    break
        if cost >= round_bytes:
            self._pace.begin_full_round()
        self.is_backlogged = bool(self._next_tails())
        return b"".join(blocks)

    def _next_tails(self) -> list[Tail]:
        """The logs take turns, and each is read in the order in which it was written."""
        waiting = [tail for tail in self._logs.tails.values() if tail.has_more and self._streams]
        waiting.sort(key=lambda tail: (tail.is_live, tail.stamp and tail.stamp[1]), reverse=True)
        oldest = list({(tail.position.log, tail.is_seeking): tail for tail in waiting}.values())
        first = self._turn % max(1, len(oldest))
        return oldest[first:] + oldest[:first]

    def _moved_positions(self) -> dict[str, Any]:
        name = self._settings.name
        present: dict[str, Beginning | Position] = {
            f"{name}/{serial}": tail.position for serial, tail in self._logs.tails.items()
        }
        if self._logs.began is not None:
            present[f"{name}/"] = Beginning(self._settings.follow, self._logs.began)
        staged = self._staged or {}
        moved = {key: msgspec.structs.asdict(it) for key, it in present.items() if staged.get(key) != it}
        self._staged = present
        self._has_moved = False
        return moved | dict.fromkeys(staged.keys() - present.keys())

    def _error(self) -> str | None:
        if not self._streams:
            return f"no stream takes the topic {self._topic!r}, so its lines are left to wait"
        return next(filter(None, [*(tail.error for tail in self._logs.tails.values()), *self._logs.errors]), None)

    def mend(self) -> None:
        error = self._error()
        if error and error != self._logged_error:
            log.warning("input %s: %s", self._settings.name, error)
        self._logged_error = error

    def status(self) -> dict[str, Any]:
        tails = self._logs.tails.values()
        return {
            "error": self._error(),
            "files": sum(tail.is_live for tail in tails),
            "lines": self._lines,
            "bytes_behind": sum(tail.bytes_behind for tail in tails),
        }

    def close(self) -> None:
        self._logs.close()


def _parser(settings: FollowConfig) -> Parse | None:
    """None for JSON, which the pipeline decodes. Only a daemon that needs pyarrow pays for importing it."""
    if settings.pattern is not None:
        from updater.inputs.follow.pattern import Pattern

        return Pattern(settings.pattern).parse
    if settings.format == "combined":
        from updater.inputs.follow.combined import parse

        return parse
    return None
