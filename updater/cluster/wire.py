"""What a worker and the daemon say to each other (docs/cluster-protocol.md)."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from updater import limits
from updater.config import StreamConfig
from updater.config.settings import Role
from updater.ingest.delta import Delta, Rejections, TableSpec
from updater.ingest.pipeline import Published
from updater.ingest.plan import Plan
from updater.state import codec
from updater.state.senders import Producer

OP = "deliver"
Verdict = Literal["taken", "stale", "overlap", "full", "dismissed"]


class Launch(Struct, frozen=True, kw_only=True):
    """All that a worker needs in order to start."""

    name: str
    daemon: str  # its `serve` address
    token: str  # good for one run of the daemon
    bind: str
    host: str | None = None  # what clients are told, if not the host in `bind`
    key: str | None = None  # the file of the daemon's secret key, which is never sent


class Briefing(Struct, frozen=True, kw_only=True):
    """What a worker goes by, until the daemon's layout changes."""

    layout: int
    streams: list[tuple[StreamConfig, list[TableSpec], bool, bool, tuple[str, ...], tuple[str, ...]]]  # of each Plan
    keys: dict[bytes, Role]
    publishers: list[str]
    subscribed: list[str]  # the streams to take from those publishers

    def plans(self) -> dict[str, Plan]:
        return {arguments[0].name: Plan(*arguments) for arguments in self.streams}


class Held(Struct, frozen=True, array_like=True):
    """One message of a client."""

    sequence: int
    stream: str
    body: bytes
    is_columns: bool
    events: int
    time: float


class Round(Struct):
    """Events as they came. A worker keeps them until the daemon has them on disk, in one form or the other."""

    messages: dict[str, list[Held]] = {}  # by producer, with no gap in any list
    published: list[Published] = []
    numbers: dict[str, list[int]] = {}  # as in a Delta
    rejected: Rejections = {}


class Delivery(Struct, kw_only=True):
    """One round, as a worker offers it to the daemon."""

    name: str
    life: str  # new whenever the worker starts
    address: str
    pid: int = 0
    serial: int  # of the round, however often and in whatever form it is offered
    layout: int | None  # of the briefing; None to join
    age: float = 0.0  # seconds since the round was closed
    is_behind: bool = False  # it was closed with more waiting
    delta: Delta | None = None
    unfolded: Round | None = None  # for the daemon to fold


class Answer(Struct, kw_only=True):
    """What the daemon did with a delivery. It is sent after the commit."""

    verdict: Verdict
    time: float
    producers: dict[str, Producer] = {}  # those of the delivery that the daemon knows, as they stand on disk
    briefing: Briefing | None = None


_decode = msgspec.msgpack.Decoder(Delivery, ext_hook=codec.decode_array, dec_hook=codec.as_it_is).decode
read_answer = msgspec.msgpack.Decoder(Answer).decode


def frames_of(delivery: Delivery) -> list[bytes]:
    data = codec.encode(delivery)
    return [data[start : start + limits.MESSAGE_BYTES] for start in range(0, len(data), limits.MESSAGE_BYTES)]


def read_delivery(frames: Sequence[bytes]) -> Delivery:
    return _decode(b"".join(frames))
