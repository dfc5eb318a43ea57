"""The SUB sockets. What they bring is held briefly, so that even single events are decoded by the thousand."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import repeat

import zmq

from updater import limits
from updater.config import StreamConfig
from updater.core.records import Delta, Rejected, add_rejections
from updater.daemon.gate import Gate, Socket
from updater.daemon.topics import Sorted, Topics
from updater_client.errors import shown
from updater_client.link import monitor_events

log = logging.getLogger("updater")

QUEUED_MESSAGES = 10_000
ROUND_BYTES = 2**19
MESSAGE_COST_BYTES = 100  # taking a message whole costs as much time as this much of a body
HOLD_S = 0.05
ROUND_S, MOST_EASE = 0.015, 3
STREAMS_A_ROUND = 16  # each stream in a round has a fixed cost, so with more of them the rounds are made larger


class Subscriptions:
    def __init__(self, gate: Gate) -> None:
        self._gate, self._topics = gate, Topics(())
        self._bound: Socket | None = None
        self._connecting: dict[str, tuple[Socket, Socket]] = {}  # with its monitor, by address
        self._held, self._held_bytes, self._held_since = Sorted(), 0, 0.0
        self._cut: set[str] = set()
        self._turn = self._last_streams = 0
        self._ease, self._released_bytes = 1, 0
        self._prefixes: set[bytes] = set()  # what the connecting sockets ask for
        self.subscribed: Callable[[list[StreamConfig]], list[StreamConfig]] = list  # those that no worker takes

    def listen(self, address: str) -> str:
        self._bound = self._gate.socket(zmq.SUB, QUEUED_MESSAGES)
        self._bound.subscribe(b"")  # everything, so that a misspelt topic can be reported
        return self._gate.bind(self._bound, "listen", address, "write")

    def follow(self, streams: list[StreamConfig], addresses: Sequence[str]) -> None:
        """Call with nothing held."""
        before, self._prefixes = self._prefixes, Topics(self.subscribed(streams)).prefixes
        self._topics = Topics(streams)
        for address in self._connecting.keys() - set(addresses):
            socket, monitor = self._connecting.pop(address)
            socket.disable_monitor()
            monitor.close(0)
            socket.close(0)
        for address in addresses:
            had = before if address in self._connecting else set()
            socket = self._connecting[address][0] if address in self._connecting else self._connect(address)
            for prefix in self._prefixes - had:
                socket.subscribe(prefix)
            for prefix in had - self._prefixes:
                socket.unsubscribe(prefix)

    def _connect(self, address: str) -> Socket:
        socket = self._gate.socket(zmq.SUB, QUEUED_MESSAGES)
        socket.ipv6, socket.linger = "[" in address, 0
        self._connecting[address] = (
            socket,
            socket.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED),
        )
        try:
            socket.connect(address)
        except zmq.ZMQError as error:
            log.error("cannot subscribe to %s: %s", address, error.strerror)
        return socket

    @property
    def sockets(self) -> list[Socket]:
        return [*filter(None, [self._bound]), *(socket for socket, _ in self._connecting.values())]

    def drain(self, now: float) -> bool:
        """Take what has come. Returns whether more may be waiting."""
        self._held_since = self._held_since if self._held_bytes else now
        sockets, self._turn, has_more = self.sockets, self._turn + 1, False
        for number in range(len(sockets)):
            socket = sockets[(self._turn + number) % len(sockets)]
            room = ROUND_BYTES * self._scale(self._ease) - self._held_bytes
            topics, is_bound = self._topics, socket is self._bound
            if topics.are_plain:
                frames, size = _frames(socket, room)
                if frames:
                    topics.sort_flat(frames, self._held, count_strays=is_bound)
            else:
                messages, size = _messages(socket, room)
                topics.sort(messages, self._held, count_strays=is_bound)
            self._held_bytes += size
            has_more |= size >= room
        return has_more

    def is_ripe(self, now: float) -> bool:
        is_full = self._held_bytes >= ROUND_BYTES * self._scale(self._ease)
        return is_full or (self.is_holding and now - self._held_since >= HOLD_S * self._scale(1))

    def pace(self, seconds: float) -> None:
        """The last round took this long. Rounds that are quick for their size may be larger, which is cheaper still."""
        if self._released_bytes >= ROUND_BYTES:
            self._ease = max(1, min(MOST_EASE, int(ROUND_S / seconds * self._released_bytes / ROUND_BYTES)))

    def _scale(self, ease: int) -> int:
        return min(32, ease + max(self._last_streams, len(self._held.bodies)) // STREAMS_A_ROUND)

    @property
    def is_holding(self) -> bool:
        return self._held_bytes > 0

    def release(self, now: float) -> tuple[Iterator[tuple[str, list[bytes]]], float, Delta]:
        """The bodies by stream, when they began to arrive, and a delta of what belongs to no stream."""
        self._released_bytes = self._held_bytes
        held, is_large, self._held, self._held_bytes = self._held, self._held_bytes > limits.MESSAGE_BYTES, Sorted(), 0
        rest, self._last_streams = Delta(time=now, numbers=held.numbers), len(held.bodies)
        if held.strays:
            example = f"no stream takes the topic {shown(held.stray_topic[:100].decode(errors='replace'))}"
            rest.rejected["unknown_stream"] = Rejected(held.strays, example)
        for name, bodies in held.bodies.items():
            if is_large and max(map(len, bodies)) > limits.MESSAGE_BYTES:
                held.bodies[name] = [body for body in bodies if len(body) <= limits.MESSAGE_BYTES]
                example = f"a message for {name} has more than {limits.MESSAGE_BYTES:,} bytes; split it"
                add_rejections(rest.rejected, {"too_large": Rejected(len(bodies) - len(held.bodies[name]), example)})
        return ((name, bodies) for name, bodies in held.bodies.items() if bodies), self._held_since, rest

    def mend(self) -> None:
        """ZeroMQ reconnects by itself, except after an oversized frame. Then a disconnect is its last word."""
        for address, (socket, monitor) in self._connecting.items():
            was_cut = address in self._cut
            for event in monitor_events(monitor):
                (self._cut.add if event == zmq.EVENT_DISCONNECTED else self._cut.discard)(address)
                was_cut = False
            if was_cut and not socket.poll(0):
                log.warning("%s broke the protocol, or sent a message far over the size limit; reconnecting", address)
                self._cut.discard(address)
                with suppress(zmq.ZMQError):
                    socket.disconnect(address)
                socket.connect(address)


def _messages(socket: Socket, room: int) -> tuple[list[list[bytes]], int]:
    """Messages of about `room` bytes between them, or all that there are, and their size."""
    messages, size = [], 0
    with suppress(zmq.Again):
        while size < room:
            messages.append(frames := socket.recv_multipart(zmq.NOBLOCK))
            size += sum(map(len, frames)) + MESSAGE_COST_BYTES
    return messages, size


def _frames(socket: Socket, room: int) -> tuple[list[bytes], int]:
    """The same as one flat list of frames, which is several times quicker."""
    frames, count, size = list[bytes](), 2, 0
    while size < room or (frames and socket.rcvmore):
        start, count = len(frames), count if size < room else 1
        with suppress(zmq.Again):
            frames += map(socket.recv, repeat(zmq.NOBLOCK, count))  # keeps what came before an Again
        size += sum(map(len, frames[start:])) + len(frames) - start
        if len(frames) < start + count:
            break
        count = min(8 * count, 2 + (room - size) * len(frames) // size)
    return frames, size
