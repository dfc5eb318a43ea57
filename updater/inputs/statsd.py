"""The `statsd` input: a UDP socket. The topic of a line is its metric's name.

UDP has no way to slow a sender. What does not fit in the socket's buffer is dropped by the kernel, which counts it.
"""

import math
import socket
import struct
import sys
import time
from contextlib import suppress
from typing import Any

import numpy as np

from updater.arrays.grouping import number_values
from updater.config import Config, ConfigError
from updater.config.inputs import StatsdConfig
from updater.ingest.delta import Delta, Rejected
from updater.ingest.pipeline import Parsed
from updater.inputs.base import Arrivals, Host, Input
from updater.inputs.statsd_lines import Lines, Rests
from updater.inputs.topics import Topics
from updater_client.errors import shown

BUFFER_BYTES = 2**25  # asked for; Linux gives no more than net.core.rmem_max
DATAGRAM_BYTES = 2**16
ROUND_BYTES = 2**20  # Some 10 ms of work, in which the socket is not read.
DATAGRAM_COST_BYTES = 50  # Taking a datagram costs as much time as this much of its text.
HOLD_S = 0.1
NAP_S = 0.001  # after the socket is drained, so that its next datagrams are taken together
COMPLAINS_S = 60.0  # for how long after a drop `status` shows it as an error
SO_MEMINFO = 55  # Linux's option for a socket's nine counts, of which the last is its drops
MEMINFO = struct.Struct("9I")


class Statsd(Input):
    """Holds datagrams for a moment, to parse many at once."""

    def __init__(self, settings: StatsdConfig, host: Host) -> None:
        self._name = settings.name
        self._state = host.state
        self._socket = _bound(settings.statsd)
        self._topics = Topics(())
        self._rests = Rests()
        self._held: list[bytes] = []
        self._held_bytes = 0
        self._held_since = 0.0
        self._nap_until = 0.0
        self._values = self._unused = self._dropped = self._told_dropped = 0
        self._last_unused: str | None = None
        self._dropped_at = -math.inf

    def configure(self, config: Config) -> None:
        self._topics = Topics(config.streams.values())

    def watched(self) -> list[Any]:
        return [] if self._nap_until else [self._socket.fileno()]

    def wakes_at(self) -> float:
        return self._nap_until or (time.monotonic() + HOLD_S / 4 if self._held else math.inf)

    def read(self, now: float, at_once: bool) -> Arrivals | None:
        if not self._held:
            self._held_since = now
        self._drain()
        is_due = at_once or self.is_backlogged or now - self._held_since >= HOLD_S
        if not (is_due and (self._held or self._dropped > self._told_dropped)):
            return None
        delta = Delta(time=now)
        if lost := self._dropped - self._told_dropped:
            delta.rejected = {"dropped_datagrams": Rejected(lost, f"inputs.{self._name}: {self._advice()}")}
            self._told_dropped = self._dropped
        data = b"\n".join(self._held)
        self._held = []
        self._held_bytes = 0
        return Arrivals([], delta, self._parsed(Lines(data, self._rests), now) if data.strip() else [])

    def _drain(self) -> None:
        receive, hold = self._socket.recv, self._held.append
        size = self._held_bytes
        with suppress(BlockingIOError):
            while size < ROUND_BYTES:
                hold(datagram := receive(DATAGRAM_BYTES))
                size += len(datagram) + DATAGRAM_COST_BYTES
        self.is_backlogged = size >= ROUND_BYTES
        self._nap_until = time.monotonic() + NAP_S if self._held_bytes < size < ROUND_BYTES else 0.0
        self._held_bytes = size

    def _parsed(self, lines: Lines, now: float) -> list[Parsed]:
        names = lines.names
        takers, distinct = number_values([self._topics.streams(name.encode()) for name in names.values])
        takers = takers[names.codes]
        self._values += len(takers)
        parsed = []
        for number, streams in enumerate(distinct):
            rows = np.flatnonzero((takers == number) & lines.are_events)
            if len(rows) and streams:
                columns = lines.columns(rows, self._state.pipeline.fields_read(streams), now)
                parsed.append(Parsed(streams, columns))
            elif len(rows):  # Programs send many metrics, so it is no fault that no stream takes one.
                self._unused += len(rows)
                self._last_unused = shown(names.values[names.codes[rows[-1]]])
        return parsed

    def mend(self) -> None:
        if sys.platform == "linux":
            drops = MEMINFO.unpack(self._socket.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, MEMINFO.size))[-1]
            if more := (drops - self._dropped) % 2**32:
                self._dropped += more
                self._dropped_at = time.monotonic()

    def _advice(self) -> str:
        size = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        return f"the kernel dropped datagrams at a buffer of {size:,} bytes; raise net.core.rmem_max, or batch them"

    def status(self) -> dict[str, Any]:
        return {
            "error": self._advice() if time.monotonic() - self._dropped_at < COMPLAINS_S else None,
            "address": "{}:{}".format(*self._socket.getsockname()),
            "values": self._values,
            "unused": self._unused,
            "last_unused": self._last_unused,
            "dropped_datagrams": self._dropped,
        }

    def close(self) -> None:
        self._socket.close()


def _bound(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    made = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    with suppress(OSError):  # Some systems refuse a size that Linux would cut down.
        made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
    made.setblocking(False)
    try:
        made.bind((host.strip("[]"), int(port)))
    except OSError as error:
        made.close()
        raise ConfigError(f"cannot listen on {address}: {error.strerror}") from None
    return made
