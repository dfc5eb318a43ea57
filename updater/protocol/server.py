"""The daemon's end of the acknowledged protocol (docs/protocol.md), with no socket: frames in, replies out.

A message counts only if it is its producer's very next. Whatever is said about a producer is said after a commit, from
the applied state. When in doubt a message is dropped: its client greets again, learns where it stands, and resends.
"""

import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from updater import limits
from updater.config.settings import Role
from updater.ingest.bulk import TooManyValuesError, check_values
from updater.ingest.decode import UNDECODABLE
from updater.ingest.delta import Delta, Span
from updater.ingest.pipeline import Message
from updater.jobs import Job
from updater.protocol.dispatch import Dispatcher, permit
from updater.protocol.writes import writable
from updater.query import requests
from updater.query.requests import Count, Key
from updater.state.records import Join, Leave
from updater_client.errors import RequestError
from updater_client.protocol import VERSION

log = logging.getLogger("updater")

ROUND_CELLS = 2**20
NARROW = 8  # statistics of a key

type Operation = Callable[[dict[str, Any], Sequence[bytes], float, Role], Job[Any]]


class Hello(Struct):
    greeting: Key
    producer: Key | None = None
    acknowledged: Count = 0


class Events(Struct):
    producer: Key
    sequence: Count
    stream: str
    count: Annotated[int, Meta(ge=1, le=limits.MESSAGE_EVENTS)]
    age: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    columns: bool = False


class Bye(Struct):
    producer: Key


class PendingReply(NamedTuple):
    peer: bytes
    producer: str
    op: str
    greeting: str | None = None


def open_header(frames: Sequence[bytes]) -> dict[str, Any]:
    """The first frame of a message, if it is of this protocol."""
    try:
        check_values(frames[0])
        header = msgspec.msgpack.decode(frames[0], type=dict[str, Any])
    except TooManyValuesError as error:
        raise RequestError("too_large", str(error)) from None
    except UNDECODABLE:
        raise RequestError("bad_request", "the first frame must be a msgpack map") from None
    if header.pop("v", None) != VERSION:
        raise RequestError("version", f"this daemon speaks version {VERSION} of the protocol; upgrade the older side")
    if not isinstance(header.get("op"), str):
        raise RequestError("bad_request", "the first frame needs an op")
    return header


def check_size(frames: Sequence[bytes]) -> None:
    if sum(map(len, frames)) > limits.MESSAGE_BYTES:
        raise RequestError("too_large", f"a message may have at most {limits.MESSAGE_BYTES:,} bytes; split it")


def refusal(header: dict[str, Any], error: RequestError) -> dict[str, Any]:
    return {"op": "error", "id": _echo(header), "code": error.code, "message": str(error)}


def open_events(header: dict[str, Any], frames: Sequence[bytes]) -> Events:
    if len(frames) != 2:
        raise RequestError("bad_request", "events need two frames: the header and the body")
    return requests.read(header, Events)


class Server:
    """`extra_ops` and `more_welcome` are how a cluster extends the protocol."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        extra_ops: Mapping[str, Operation] | None = None,
        more_welcome: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        self.dispatcher = dispatcher
        self.node = dispatcher.node
        self._extra_ops = extra_ops or {}
        self._more_welcome = more_welcome
        self.outbox: list[tuple[bytes, bytes]] = []  # peer and reply
        self.jobs: deque[Job[None]] = deque()
        self._messages: list[Message] = []
        self._spans: dict[str, Span] = {}  # of the messages that are not yet staged
        self._staged: dict[str, int] = {}  # the last sequence of each producer that is not yet applied
        self._pending: dict[PendingReply, None] = {}
        self._leaving: list[str] = []
        self._cells = 0  # the most statistics that the wide ones among those messages fold into
        self.node.listeners.append(lambda record: self._staged.clear())

    @property
    def has_pending_replies(self) -> bool:
        """Whether a producer waits for a commit."""
        return bool(self._pending or self._leaving)

    @property
    def is_full(self) -> bool:
        """Whether the round should end here, since a few bytes of events on many categories fold into many more."""
        return self._cells > ROUND_CELLS

    def receive(self, peer: bytes, frames: Sequence[bytes], now: float, role: Role = "admin") -> None:
        header: dict[str, Any] = {}
        try:
            header = open_header(frames)
            op = header["op"]
            if op not in self._extra_ops:
                check_size(frames)
            if op not in ("hello", "events", "bye"):
                self._start(peer, header, frames, now, role)
                return
            permit(role, "write")
            writable(self.node)
            if op == "events":
                self._events(peer, open_events(header, frames), frames[1], now)
            elif op == "hello":
                self._hello(peer, requests.read(header, Hello), now)
            else:
                self._leaving.append(requests.read(header, Bye).producer)
        except RequestError as error:
            self._send(peer, refusal(header, error))

    def settle(self, now: float) -> None:
        """Commit what has been received, and say so."""
        self.stage(now)
        if not self.node.commit():
            return
        producers = self.node.state.senders.producers
        for peer, name, op, greeting in self._pending:
            if producer := producers.get(name):
                reply = {"op": op, "producer": name, "sequence": producer.sequence, "rejected": producer.rejected}
                self._send(peer, reply | ({"greeting": greeting, **self._more_welcome()} if greeting else {}))
        self._pending.clear()
        if self._leaving:
            leaving = self._leaving
            self._leaving = []
            self.node.change(Leave(time=now, producers=leaving))

    def stage(self, now: float) -> None:
        if self._messages and not self.node.failure:
            self.node.take(self._messages, list(self._spans.values()), now)
            self._staged |= {name: span.last for name, span in self._spans.items()}
        self._messages = []
        self._spans = {}
        self._cells = 0

    def stage_delta(self, delta: Delta) -> None:
        """Stage a delta that was folded elsewhere, whose spans have been checked against `last_sequence`."""
        self.node.stage(delta)
        self._staged |= {span.producer: span.last for span in delta.spans}

    def last_sequence(self, producer: str) -> int | None:
        """Of the last message taken from this producer, on disk or not. None if the producer is unknown."""
        known = self.node.state.senders.producers.get(producer)
        if known is None:
            return None
        return self._spans[producer].last if producer in self._spans else self._staged.get(producer, known.sequence)

    def _hello(self, peer: bytes, hello: Hello, now: float) -> None:
        producers = self.node.state.senders.producers
        name = hello.producer
        if name is None:
            if len(producers) >= limits.PRODUCERS:
                raise RequestError("unavailable", f"the daemon already remembers {limits.PRODUCERS:,} producers")
            name = self.node.new_token()
            self.node.stage(Join(time=now, producer=name))
        elif name not in producers or producers[name].sequence < hello.acknowledged:
            self._send(peer, {"op": "unknown", "producer": name})
            return
        self._pending[PendingReply(peer, name, "welcome", hello.greeting)] = None

    def _events(self, peer: bytes, events: Events, body: bytes, now: float) -> None:
        name = events.producer
        last = self.last_sequence(events.producer)
        if last is None or events.sequence > last + 1:
            self._send(peer, {"op": "gap", "producer": name})
            return
        if events.sequence == last + 1:
            span = self._spans.setdefault(name, Span(name, events.sequence, events.sequence))
            span.last = events.sequence
            self._messages.append(Message(events.stream, body, events.columns, events.count, now - events.age, span))
            if (stream := self.node.state.streams.get(events.stream)) and stream.family.width > NARROW:
                self._cells += events.count * stream.family.width
        self._pending[PendingReply(peer, name, "ack")] = None

    def _start(self, peer: bytes, header: dict[str, Any], frames: Sequence[bytes], now: float, role: Role) -> None:
        if len(self.jobs) >= limits.OPEN_QUERIES:
            raise RequestError("unavailable", f"the daemon is already answering {limits.OPEN_QUERIES} requests")
        request = {key: value for key, value in header.items() if key != "id"}
        extra = self._extra_ops.get(header["op"])
        job = extra(request, frames[1:], now, role) if extra else self.dispatcher.answer(request, now, role)
        self.jobs.append(self._reply(peer, header, job))

    def _reply(self, peer: bytes, header: dict[str, Any], job: Job[Any]) -> Job[None]:
        try:
            self._send(peer, {"op": "reply", "id": _echo(header), "result": (yield from job)})
        except RequestError as error:
            self._send(peer, refusal(header, error))
        except Exception as error:  # one query's failure must not stop the rest
            log.exception("could not answer a request")
            self._send(peer, refusal(header, RequestError("internal", f"the daemon could not answer: {error!r}")))

    def _send(self, peer: bytes, reply: dict[str, Any]) -> None:
        self.outbox.append((peer, msgspec.msgpack.encode(reply)))


def _echo(header: dict[str, Any]) -> Any:
    return header.get("id") if isinstance(header.get("id"), int | str | float) else None
