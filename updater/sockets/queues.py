"""Bounds in bytes on what ZeroMQ holds. It counts only messages, and only whole ones, so it cannot keep these itself.

Up to a usual size of message, the count that it is given holds senders back with no loss. Past that the one remedy is
to hang up. Every peer reconnects by itself, and a client resends what was not acknowledged.
"""

import logging
import select
import socket as sockets
import struct
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import zmq

from updater.memory import Allowance, size_text

log = logging.getLogger("updater")

TRACKED_BYTES = 2**13  # Following a smaller message costs more than sending it.
FASTEST_INFLOW = 4e9  # bytes a second
SHORTEST_WATCH_S, LONGEST_WATCH_S = 0.005, 1.0
FLOOD_BYTES = 2**22
LONGEST_FLOOD_S = 5.0  # Queues are long read by then, so it is something else that takes the memory.
TCP_INFO = struct.Struct("128xQ")  # as far as tcpi_bytes_received, from linux/tcp.h


@contextmanager
def _borrowed(descriptor: int) -> Iterator[sockets.socket]:
    """The descriptor stays ZeroMQ's to close. Raises OSError if it has just done so."""
    connection = sockets.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()


def hang_up(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        with suppress(OSError), _borrowed(descriptor) as connection:
            connection.shutdown(sockets.SHUT_RDWR)


class Unread:
    """What has been sent and has yet to leave the process. Past its share, those who are not reading are hung up on."""

    def __init__(self, allowance: Allowance, descriptors: Callable[[], set[int]]) -> None:
        self._allowance = allowance
        self._descriptors = descriptors
        self._tracked: list[tuple[zmq.MessageTracker, int]] = []
        self._size = self._counted = 0
        self.hung_up = 0

    def send(self, socket: zmq.SyncSocket, address: bytes, body: bytes) -> None:
        """`address` is a peer or a topic."""
        if len(body) < TRACKED_BYTES:
            socket.send_multipart([address, body])
            return
        frame = zmq.Frame(body, track=True, copy=False)
        socket.send_multipart([address, frame], copy=False)
        assert frame.tracker
        self._tracked.append((frame.tracker, len(body)))
        self._size += len(body)
        # The message just sent has had no time to leave, and is not held against anyone.
        if self._size - self._counted > FLOOD_BYTES and self.count() - len(body) > self._allowance.queues // 2:
            self._drop_the_deaf()

    @property
    def room(self) -> int:
        """What is left of the share for readers of other kinds. Any thread may ask."""
        return self._allowance.queues // 2 - self._counted

    def count(self) -> int:
        self._tracked = [(tracker, size) for tracker, size in self._tracked if not tracker.done]
        self._size = self._counted = sum(size for _, size in self._tracked)
        return self._size

    def _drop_the_deaf(self) -> None:
        descriptors = self._descriptors()
        poller = select.poll()
        for descriptor in descriptors:
            poller.register(descriptor, select.POLLOUT)
        if deaf := descriptors - {descriptor for descriptor, _ in poller.poll(0)}:
            log.warning("hung up on %d connections that left %s unread", len(deaf), size_text(self._size))
            self.hung_up += len(deaf)
            hang_up(deaf)


class FloodWatch:
    """Hangs up on the heaviest senders when memory is short and still going.

    It has a thread, since ZeroMQ's own goes on receiving while the daemon's is busy. The nearer the process is to its
    limit, the more often it looks.
    """

    def __init__(self, allowance: Allowance, descriptors: Callable[[], set[int]]) -> None:
        self._allowance = allowance
        self._descriptors = descriptors
        self.hung_up = 0
        self._flooded_until = 0.0
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="flood watch", daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        allowance = self._allowance
        before = Counter[int]()  # what each connection had brought when the process last had the size `calm`
        calm = allowance.read()
        while not self._is_closed.wait(self._rest_s):
            if abs(allowance.read() - calm) < FLOOD_BYTES:
                continue
            received = self._received()
            resident = allowance.read()  # again, so that no bytes are counted as seen before their memory is
            if resident > calm and allowance.is_short:
                self._shed(received, before)
            before = received
            calm = resident

    @property
    def _rest_s(self) -> float:
        spare = self._allowance.free - self._allowance.work
        return min(LONGEST_WATCH_S, max(SHORTEST_WATCH_S, spare / FASTEST_INFLOW))

    def _received(self) -> Counter[int]:
        """Bytes by descriptor, or -1 where the system does not count them, as for ipc://."""
        received = Counter[int]()
        for descriptor in self._descriptors():
            with suppress(OSError), _borrowed(descriptor) as connection:
                if connection.family == sockets.AF_UNIX or sys.platform != "linux":
                    received[descriptor] = -1
                else:
                    report = connection.getsockopt(sockets.IPPROTO_TCP, sockets.TCP_INFO, TCP_INFO.size)
                    (received[descriptor],) = TCP_INFO.unpack(report)
        return received

    def _shed(self, received: Counter[int], before: Counter[int]) -> None:
        # A count that has fallen is that of a new connection under an old descriptor.
        lately = {it: size - before[it] if size >= before[it] else size for it, size in received.items()}
        if sum(lately.values()) >= FLOOD_BYTES // 2:
            most = max(lately.values())
            heaviest = [descriptor for descriptor, size in lately.items() if size >= most / 4]
        else:
            heaviest = [descriptor for descriptor, size in received.items() if size < 0]
        hang_up(heaviest)
        self.hung_up += len(heaviest)
        if heaviest:
            self._flooded_until = time.monotonic() + LONGEST_FLOOD_S

    @property
    def is_flooded(self) -> bool:
        """Whether what those senders had queued still leaves no room for them to return."""
        return self._allowance.is_short and time.monotonic() < self._flooded_until

    def close(self) -> None:
        self._is_closed.set()
        self._thread.join()
