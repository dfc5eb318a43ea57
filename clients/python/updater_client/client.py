"""The client: a bounded buffer of events that a background thread sends, and the verbs.

`observe` takes no lock. It draws a permit and appends to a list, both of which are atomic. Permits are issued under
the lock, never more than there is room for; running out of them is what brings a caller to wait, or to wake the thread.
"""

import atexit
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import Any, Literal, Self

from updater_client.asking import Asker
from updater_client.encoding import UNPACKABLE, Body, column_bodies, encode, event_bodies
from updater_client.errors import BufferFull, RequestError, Unreachable, UpdaterError
from updater_client.link import Keys
from updater_client.losses import Losses, log
from updater_client.protocol import DEFAULT_SERVE
from updater_client.sender import Sender
from updater_client.session import Session
from updater_client.verbs import Verbs

PERMITS = 4096
BUFFER_BYTES = 256 * 2**20
BATCH_BYTES = 300  # what a batch takes beside its body
LINGER_A_BATCH_S = 0.001
LONGEST_LINGER_S = 1.0  # while batches are backed up, the next ones are left to grow
OWN_EVENTS_S = 2.0  # how long a question waits for the events observed before it
EXIT_S = 5.0

_clients: weakref.WeakSet[Client] = weakref.WeakSet()
_inherited: list[Any] = []


class Client(Verbs):
    """Safe to share between threads, and to go on using after a fork.

    `max_buffer` events are held until the daemon has them on disk. When they do not drain, `observe` waits `timeout`
    seconds and raises BufferFull or, with `when_full="drop"`, drops the event at once and counts it in `dropped`.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_SERVE,
        *,
        timeout: float = 30.0,
        connect_timeout: float | None = None,
        max_buffer: int = 1_000_000,
        when_full: Literal["wait", "drop"] = "wait",
        key: str | Path | None = None,
        server_key: str | Path | None = None,
    ) -> None:
        if when_full not in ("wait", "drop") or max_buffer < 1:
            raise ValueError('when_full is "wait" or "drop", and max_buffer is at least 1')
        self.endpoint = endpoint
        self.timeout = timeout
        self._max_buffer = max_buffer
        self._drops = when_full == "drop"
        self._connect_timeout = timeout if connect_timeout is None else connect_timeout
        self._keys = Keys.read(key, server_key)
        self._is_closed = False
        self._begin()
        _clients.add(self)

    def _begin(self) -> None:
        self.dropped = self._seals = 0
        self._finalizer: Any = None
        self._permits: Iterator[bool] = iter(())
        self._queues: dict[str, list[Any]] = {}
        self._opened: float | None = None  # when the queues were first seen to hold something
        self._changed = threading.Condition()  # reentrant, as a logging handler may observe
        self._session = Session(Losses())
        self._sender: Sender | None = None
        self._asker = Asker(self.endpoint, self._keys, self.timeout, self._connect_timeout)

    def observe(self, stream: str, value: Any = None, /, **fields: Any) -> None:
        """Record one event, and return at once. Its labels and optional fields are keywords."""
        if value is not None:
            fields["value"] = value
        event: Any
        try:
            event = encode(fields)  # Bytes, unlike dicts that wait, are no work for the garbage collector.
        except UNPACKABLE:
            event = fields  # It is tried again, or reported, with its batch.
        if next(self._permits, False) or self._renew_permits():
            try:
                self._queues[stream].append(event)
            except KeyError:
                self._queues.setdefault(_name(stream), []).append(event)

    def observe_many(self, stream: str, values: Any = None, /, **fields: Any) -> None:
        """Record many events. Each argument is a list, an array, a pandas column, or one value for all."""
        taken = 0
        observed = time.monotonic()
        for body in column_bodies(fields if values is None else fields | {"value": values}, self._max_buffer):
            with self._changed:
                self._seal()  # so that events keep their order
                if self._make_room(body.events, f"; the first {taken:,} of this call were" if taken else ""):
                    self._add(_name(stream), body, observed)
            taken += body.events

    def flush(self, timeout: float | None = None) -> None:
        """Wait until all that was observed is on disk. Raises Rejected, once, or TimeoutError, which loses nothing."""
        with self._changed:
            if not self._drain(self.timeout if timeout is None else timeout):
                if not self._sender:
                    raise Unreachable(f"the client was closed with {self._session.events:,} events unsent")
                if self._is_refused() and self._session.refusal:
                    raise RequestError(self._session.refusal[0], self._sender.trouble())
                raise Unreachable(self._sender.trouble())
            self._session.losses.raise_once()

    def request(self, request: dict[str, Any]) -> Any:
        with self._changed:
            self._drain(min(self.timeout, OWN_EVENTS_S))
        return self._asker.request(request)

    def close(self, timeout: float | None = None) -> None:
        """Flush, and let go of the thread and the sockets whether or not that succeeds."""
        try:
            if not self._is_closed:
                self.flush(timeout)
        finally:
            with self._changed:
                sender = self._sender
                self._sender = None
                self._is_closed = True
                self._permits = iter(())
                self._session.losses.log(at_once=True)
            if sender:
                sender.stop()
            if self._finalizer:
                self._finalizer.cancel()
            self._asker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self._close_quietly()

    def _close_quietly(self) -> None:
        try:
            self.close(min(self.timeout, EXIT_S))
        except UpdaterError as error:
            log.warning("closing: %s", error)

    def _renew_permits(self) -> bool:
        with self._changed:
            if not self._make_room(1):
                return False
            self._permits = repeat(True, min(PERMITS, self._max_buffer - self._held()) - 1)
            return True

    def _make_room(self, events: int, also: str = "") -> bool:
        """With the lock held: whether these events may be added."""
        if self._is_closed:
            raise UpdaterError("the client is closed")
        session = self._session
        sender = self._started()

        def has_room() -> bool:
            self._permits = iter(())
            self._seal(at_least=PERMITS // 4)
            size = session.bytes + BATCH_BYTES * len(session.batches)
            return self._held() + events <= self._max_buffer and size < BUFFER_BYTES

        sender.wake()
        if self._changed.wait_for(has_room, 0 if self._drops else self.timeout):
            return True
        self._seal()
        if not self._drops:
            raise BufferFull(f"the buffer is full, so this was not taken{also}. {sender.trouble()}")
        self.dropped += events
        session.losses.add("dropped", events, "the buffer was full")
        return False

    def _started(self) -> Sender:
        if self._sender is None:
            self._sender = Sender(self.endpoint, self._keys, self._session, self._changed, self._collect)
            if util := sys.modules.get("multiprocessing.util"):  # its children leave without running atexit
                self._finalizer = util.Finalize(None, self._close_quietly, exitpriority=0)
        return self._sender

    def _add(self, stream: str, body: Body, observed: float) -> None:
        self._session.add(stream, body, observed)
        self._started().wake()

    def _seal(self, at_least: int = 1) -> None:
        """With the lock held: turn the queues of at least this length into batches."""
        now = time.monotonic()
        observed = now if self._opened is None else (self._opened + now) / 2
        for stream, queue in list(self._queues.items()):
            if (count := len(queue)) >= at_least:
                seals = self._seals
                bodies = list(event_bodies(queue[:count]))
                if seals != self._seals:  # a signal handler flushed meanwhile, and has sent these
                    continue
                self._seals += 1
                del queue[:count]
                for body in bodies:
                    self._session.add(stream, body, observed if at_least == 1 else now)
        self._opened = None if at_least == 1 else self._opened

    def _held(self) -> int:
        return self._session.events + sum(map(len, list(self._queues.values())))

    def _collect(self) -> bool:
        """The thread may sleep once nothing is observed, no permit is left, and it has looked once more after that."""
        if self._held() == self._session.events:
            had_permits = next(self._permits, False)
            self._permits = iter(())
            return had_permits
        now = time.monotonic()
        self._opened = self._opened or now
        if now - self._opened >= min(LONGEST_LINGER_S, LINGER_A_BATCH_S * len(self._session.batches)):
            self._seal()
        return True

    def _is_refused(self) -> bool:
        return bool(self._session.refusal and self._session.refusal[0] in ("forbidden", "version"))

    def _drain(self, timeout: float) -> bool:
        """With the lock held: whether all that has been observed was settled in time."""
        self._seal()
        session = self._session
        last = self._session.added
        if session.settled < last and (sender := self._sender):
            sender.wake()
            sender.waiters += 1
            try:
                self._changed.wait_for(lambda: session.settled >= last or self._is_refused(), timeout)
            finally:
                sender.waiters -= 1
        return session.settled >= last


def _name(stream: object) -> str:
    if not isinstance(stream, str) or not stream.isprintable() or len(stream) > 1000:
        raise TypeError(f"the first argument is the stream's name, not {stream!r:.60}")
    return stream


def _after_fork() -> None:
    """The parent sends what was buffered. Its sockets are kept from being closed here, which would disturb it."""
    for client in _clients:
        _inherited.append((client._sender, client._asker))
        client._begin()


def _at_exit() -> None:
    for client in list(_clients):
        client._close_quietly()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)
