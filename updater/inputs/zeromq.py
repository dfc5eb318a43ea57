"""The SUB sockets. What they bring is held briefly, so that even single events are decoded by the thousand."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import zmq

from updater import limits
from updater.config import Config, StreamConfig
from updater.ingest.delta import Delta, Rejected, Rejections, add_rejections
from updater.ingest.pipeline import Published
from updater.inputs.base import Arrivals, Input
from updater.inputs.pace import Pace
from updater.inputs.topics import Sorted, Topics
from updater.sockets.gate import FRAME_BYTES, Gate, Socket
from updater.sockets.lookup import NAMED, Lookup
from updater_client.errors import shown
from updater_client.link import monitor_reports

log = logging.getLogger("updater")

QUEUED_MESSAGES = 1000  # The kernel holds some megabytes more, which for small messages is far more.
REFILL_S = 0.0003  # in which ZeroMQ fills that queue again from the kernel's
MESSAGE_COST_BYTES = 250  # Taking a message costs as much time as this much of a body.
HOLD_S = 0.1
ENOUGH_BYTES = 2**20  # to end a hold early
LAST_WORD_S = 0.5  # ZeroMQ announces its next try to connect at once, if it means to make one.
NAP_S = 0.004  # after the sockets are drained, so that their next events are taken together
STREAMS_A_ROUND = 16  # Each stream in a round has a fixed cost, so with more of them a round is held longer.
LONGEST_HOLD = 4  # times the usual
CROWDED_ROUND_BYTES = 2**22  # for each of those times. A smaller round would have as many streams, and be no quicker.
STREAM_COST_BYTES = 2**14  # Such a round is handed over in portions, in which each stream counts as so many bytes more.


class Subscriptions(Input):
    """`subscribed` picks the streams to ask the publishers in `subscribe` for: those that no worker takes.

    `in_portions`, a round of many streams is handed over in several reads, even if it is wanted at once.
    """

    def __init__(
        self,
        gate: Gate,
        subscribed: Callable[[list[StreamConfig]], list[StreamConfig]] = list,
        in_portions: bool = False,
    ) -> None:
        self._in_portions = in_portions
        self._gate = gate
        self._subscribed = subscribed
        self._topics = Topics(())
        self._bound: Socket | None = None
        self._connecting: dict[str, tuple[Socket, Socket]] = {}  # with its monitor, by address
        self._held = Sorted()
        self._held_bytes = 0
        self._held_since = 0.0
        self._pace = Pace()
        self._rest: deque[Published] = deque()  # of a round with many streams
        self._nap_until = 0.0
        self._cut: dict[str, float] = {}  # since when each address has had no try to connect
        self._descriptors: dict[str, int] = {}
        self._lookups: dict[str, Lookup] = {}  # for the addresses that have a host name
        self._endpoints: dict[str, str] = {}  # what ZeroMQ has been told to connect to, by address
        self._dropped: Rejections = {}
        self._unused: dict[Socket, bytes] = {}  # each socket's latest topic that no stream took
        self._turn = self._last_streams = 0
        self._prefixes: set[bytes] = set()  # what the connecting sockets ask for

    def listen(self, address: str) -> str:
        self._bound = self._gate.socket(zmq.SUB, QUEUED_MESSAGES)
        self._bound.subscribe(b"")  # everything, so that a misspelt topic can be reported
        return self._gate.bind(self._bound, "listen", address, "write")

    def configure(self, config: Config) -> None:
        self.follow(list(config.streams.values()), config.daemon.subscribe)

    def follow(self, streams: list[StreamConfig], addresses: Sequence[str]) -> None:
        """Call with nothing held."""
        before = self._prefixes
        self._prefixes = Topics(self._subscribed(streams)).prefixes
        self._topics = Topics(streams)
        self._unused.clear()
        for address in self._connecting.keys() - set(addresses):
            socket, monitor = self._connecting.pop(address)
            self._cut.pop(address, None)
            self._lookups.pop(address, None)
            self._endpoints.pop(address, None)
            socket.disable_monitor()
            monitor.close(0)
            socket.close(0)
            self._gate.dialled.discard(self._descriptors.pop(address, -1))
        for address in addresses:
            had = before if address in self._connecting else set()
            socket = self._connecting[address][0] if address in self._connecting else self._connect(address)
            for prefix in self._prefixes - had:
                socket.subscribe(prefix)
            for prefix in had - self._prefixes:
                socket.unsubscribe(prefix)

    def _connect(self, address: str) -> Socket:
        socket = self._gate.socket(zmq.SUB, QUEUED_MESSAGES)
        socket.ipv6 = "[" in address
        socket.linger = 0
        self._connecting[address] = (
            socket,
            socket.get_monitor_socket(zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED),
        )
        endpoint = address.replace("//localhost:", "//127.0.0.1:")
        if NAMED.fullmatch(endpoint):
            self._lookups[address] = Lookup(address)
        else:
            self._dial(address, endpoint)
        return socket

    def _dial(self, address: str, endpoint: str) -> None:
        socket, _ = self._connecting[address]
        if address in self._endpoints:
            with suppress(zmq.ZMQError):
                socket.disconnect(self._endpoints[address])
        self._endpoints[address] = endpoint
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            log.error("cannot subscribe to %s: %s", address, error.strerror)

    def _follow_names(self) -> None:
        """A host that cannot be reached may have moved. What it had sent is read first."""
        for address, lookup in self._lookups.items():
            if address not in self._descriptors and not self._connecting[address][0].poll(0):
                endpoint = lookup.poll()
                if endpoint and endpoint != self._endpoints.get(address):
                    self._dial(address, endpoint)

    @property
    def _sockets(self) -> list[Socket]:
        return [*filter(None, [self._bound]), *(socket for socket, _ in self._connecting.values())]

    def watched(self) -> list[Socket]:
        monitors = [monitor for _, monitor in self._connecting.values()]
        return monitors if time.monotonic() < self._nap_until else monitors + self._sockets

    def wakes_at(self) -> float:
        if self.is_backlogged:
            return 0.0
        moment = time.monotonic()
        return self._nap_until if moment < self._nap_until else moment + HOLD_S / 4 if self.is_holding else math.inf

    def read(self, now: float, at_once: bool) -> Arrivals | None:
        self._pace.end_round()
        self._hear_monitors()
        self._follow_names()
        if self._rest:
            return Arrivals(self._portion(), Delta(time=now))
        scale = min(LONGEST_HOLD, 1 + max(self._last_streams, len(self._held.bodies)) // STREAMS_A_ROUND)
        round_bytes = self._pace.round_bytes if scale == 1 else CROWDED_ROUND_BYTES * scale
        if at_once or time.monotonic() >= self._nap_until:
            self._drain(now, round_bytes)
        if scale == 1 and self._held_bytes >= round_bytes:
            self._pace.begin_full_round()
        # While there is time to spare, rounds stay small, since a snapshot waits for the one before it.
        is_enough = self._held_bytes >= (min(ENOUGH_BYTES, round_bytes) if scale == 1 else round_bytes)
        is_due = at_once or is_enough or now - self._held_since >= HOLD_S * scale
        if not (self.is_holding and is_due):
            return None
        arrivals = self._release(now)
        if len(arrivals.published) < STREAMS_A_ROUND or not self._in_portions:
            return arrivals
        self._rest.extend(arrivals.published)
        return arrivals._replace(published=self._portion())

    def _portion(self) -> list[Published]:
        portion = []
        cost = 0
        while self._rest and cost < self._pace.round_bytes:
            portion.append(published := self._rest.popleft())
            cost += sum(map(len, published.bodies)) + STREAM_COST_BYTES * len(published.streams)
        if self._rest:
            self._pace.begin_full_round()
            self.is_backlogged = True  # until a drain finds that nothing more waits
        return portion

    def _drain(self, now: float, most_bytes: int) -> None:
        if not self.is_holding:
            self._held_since = now
        sockets = self._sockets
        self._turn += 1  # so that a busy socket does not starve the others
        for number in range(len(sockets)):
            socket = sockets[(self._turn + number) % len(sockets)]
            messages, size = _messages(socket, most_bytes - self._held_bytes)
            if size > FRAME_BYTES and sum(map(len, messages[-1])) > FRAME_BYTES:  # Only the last can be so large.
                messages.pop()
                example = f"a message has more than {FRAME_BYTES:,} bytes in all its frames; split it"
                add_rejections(self._dropped, {"too_large": Rejected(1, example)})
            # Subscriptions go by prefix, so a topic that merely begins like a wanted one is no fault.
            if stray := self._topics.sort(messages, self._held, count_strays=socket is self._bound):
                self._unused[socket] = stray[:100]
            self._held_bytes += size
        self.is_backlogged = self._held_bytes >= most_bytes
        if self.is_holding and not self.is_backlogged:
            self._nap_until = time.monotonic() + NAP_S

    @property
    def is_holding(self) -> bool:
        return self._held_bytes > 0 or bool(self._rest)

    def _release(self, now: float) -> Arrivals:
        held = self._held
        self._held = Sorted()
        self._held_bytes = 0
        self._last_streams = len(held.bodies)
        rest = Delta(time=now, numbers=held.numbers, rejected=self._dropped)
        self._dropped = {}
        if held.strays:
            example = f"no stream takes the topic {shown(held.stray_topic[:100].decode(errors='replace'))}"
            rest.rejected["unknown_stream"] = Rejected(held.strays, example)
        arrivals = []
        for streams, bodies in held.bodies.items():
            fitting = [body for body in bodies if len(body) <= limits.MESSAGE_BYTES]
            if len(fitting) < len(bodies):
                example = f"a message for {streams[0]} has more than {limits.MESSAGE_BYTES:,} bytes; split it"
                add_rejections(rest.rejected, {"too_large": Rejected(len(bodies) - len(fitting), example)})
            if fitting:
                arrivals.append(Published(streams, fitting, self._held_since))
        return Arrivals(arrivals, rest)

    def publishers(self) -> list[dict[str, Any]]:
        """The health of each address in `subscribe`."""
        return [
            {
                "address": address,
                "connected": address in self._descriptors,
                "unused_topic": self._unused.get(socket, b"").decode(errors="replace") or None,
            }
            for address, (socket, _) in self._connecting.items()
        ]

    def shed(self) -> None:
        """Drop some of what waits, when it can be neither committed nor kept. It is counted with the next round."""
        for socket in self._sockets:
            if messages := _messages(socket, FRAME_BYTES)[0]:
                example = "messages were dropped for want of memory while the state could not be written"
                add_rejections(self._dropped, {"max_memory": Rejected(len(messages), example)})

    def _hear_monitors(self) -> None:
        for address, (_, monitor) in self._connecting.items():
            for event, value in monitor_reports(monitor):
                self._cut.pop(address, None)
                self._gate.dialled.discard(self._descriptors.pop(address, -1))
                if event == zmq.EVENT_DISCONNECTED:
                    self._cut[address] = time.monotonic()
                elif event == zmq.EVENT_CONNECTED:
                    self._descriptors[address] = value
                    self._gate.dialled.add(value)

    def mend(self) -> None:
        """ZeroMQ reconnects by itself, except after an oversized frame. Then a disconnect is its last word."""
        self._hear_monitors()
        for address, (socket, _) in self._connecting.items():
            if time.monotonic() - self._cut.get(address, math.inf) > LAST_WORD_S and not socket.poll(0):
                log.warning("%s broke the protocol, or sent a message far over the size limit; reconnecting", address)
                del self._cut[address]
                self._dial(address, self._endpoints[address])


def _messages(socket: Socket, room: int) -> tuple[list[list[bytes]], int]:
    """Messages of about `room` bytes between them, or all that there are, and their size."""
    messages: list[list[bytes]] = []
    size = 0
    receive = partial(socket.recv, int(zmq.NOBLOCK))  # This loop takes half the time of `recv_multipart`.
    has_more = partial(socket.get, int(zmq.RCVMORE))
    while True:
        before = len(messages)
        with suppress(zmq.Again):
            while size < room:
                frames = [frame := receive()]
                size += len(frame) + MESSAGE_COST_BYTES
                while has_more():
                    frames.append(frame := receive())
                    size += len(frame)
                messages.append(frames)
        if size >= room or len(messages) - before < int(socket.rcvhwm) // 2:
            return messages, size
        time.sleep(REFILL_S)  # The queue was about full, so more is likely to be waiting behind it.
