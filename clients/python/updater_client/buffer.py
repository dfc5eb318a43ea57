"""A client's events, from `observe` until the daemon has them on disk or they are reported as lost.

`observe` takes no lock. It draws a permit and appends to a list, both of which are atomic. Permits are issued under
the lock, never more than there is room for; running out of them is what brings a caller to wait, or to wake the thread.

Nothing that holds the lock writes to the log. A log handler may be slow, and under gevent it can switch to another
greenlet, which a lock made before the monkey patching would not keep out.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, Literal, NamedTuple

from updater_client import process
from updater_client.encoding import Body, event_bodies
from updater_client.errors import BufferFull, RequestError, Unreachable, UpdaterError
from updater_client.link import Keys
from updater_client.losses import Losses
from updater_client.sender import Sender
from updater_client.session import Session
from updater_client.waiting import check_cancelled

PERMITS = 4096
BUFFER_BYTES = 256 * 2**20
BATCH_BYTES = 300  # what a batch takes beside its body
LINGER_A_BATCH_S = 0.001
LONGEST_LINGER_S = 1.0  # while batches are backed up, the next ones are left to grow
OWN_EVENTS_S = 2.0  # how long a question waits for the events observed before it
SILENCE_S = 10.0  # a daemon that has taken nothing for this long is as good as away
LOOP_SILENCE_S = 1.0  # the same, for a caller on an event loop
EXIT_S = 5.0
RECONNECT_S = 0.3  # enough to find a daemon that has only just come back
MOST_ABANDONED = 8

WhenFull = Literal["auto", "wait", "drop"]
_abandoned: set[Buffer] = set()


class Settings(NamedTuple):
    endpoint: str
    keys: Keys | None
    max_buffer: int
    when_full: WhenFull


class Buffer:
    """It does not refer to its client, so a client that is never closed can be collected while the thread runs."""

    def __init__(self, settings: Settings, timeout: float) -> None:
        self.settings = settings
        self.timeout = timeout
        self._is_closed = False
        self._begin()
        process.buffers.add(self)

    def _begin(self) -> None:
        self.permits: Iterator[bool] = iter(())
        self.queues: dict[str, list[Any]] = {}
        self.session = Session(Losses())
        self._seals = 0
        self._opened: float | None = None  # when the queues were first seen to hold something
        self._changed = threading.Condition()  # reentrant, as a signal handler may flush
        self._sender: Sender | None = None

    @classmethod
    def obtain(cls, settings: Settings, timeout: float) -> Buffer:
        """A new buffer or, once many abandoned ones are still sending, one of those.

        So a program that makes a client for each request, and closes none, cannot run out of descriptors.
        """
        alike = [buffer for buffer in list(_abandoned) if buffer.settings == settings]
        for buffer in alike if len(alike) >= MOST_ABANDONED else ():
            with buffer._changed:
                if buffer in _abandoned and not buffer._is_closed:
                    _abandoned.remove(buffer)
                    buffer.timeout = timeout
                    buffer.session.losses.change_hands()
                    return buffer
        return cls(settings, timeout)

    @property
    def is_sending(self) -> bool:
        return self._sender is not None and not self._is_closed

    def renew_permits(self) -> bool:
        """Whether one event may be added, which has then had its permit."""
        sender = self._started()
        with self._changed:
            if not self._make_room(sender, 1):
                return False
            self.permits = repeat(True, min(PERMITS, self.settings.max_buffer - self._held()) - 1)
            sender.wake()
            return True

    def add(self, stream: str, body: Body, observed: float, taken: int) -> None:
        """`taken` events of the same call came before these."""
        sender = self._started()
        with self._changed:
            self._seal()  # so that events keep their order
            if self._make_room(sender, body.events, f"; the first {taken:,} of this call were" if taken else ""):
                self.session.add(stream, body, observed)
                sender.wake()

    def catch_up(self) -> None:
        """Before a question, so that its answer has the events that were observed before it."""
        with self._changed:
            self._drain(min(self.timeout, OWN_EVENTS_S))

    def flush(self, timeout: float | None) -> None:
        with self._changed:
            losses = self.session.losses
            losses.waiters += 1
            try:
                is_drained = self._drain(self.timeout if timeout is None else timeout)
            finally:
                losses.waiters -= 1
            if not is_drained:
                raise self._trouble()
            losses.raise_once()

    def close(self, timeout: float | None) -> None:
        self._close_after(lambda: self.flush(timeout))

    def close_quietly(self, since: float, is_urgent: bool = False) -> None:
        """Wait while the daemon takes events, and log what is lost.

        The wait for a daemon that is away counts from when it left, so a long outage does not delay each exit.
        """

        def gives_up(sender: Sender) -> bool:
            waited = time.monotonic() - since
            if sender.is_shut_out:
                return waited > RECONNECT_S and (is_urgent or sender.silence >= EXIT_S)
            return min(waited, sender.silence) >= EXIT_S

        self._close_after(lambda: self._drain(self.timeout, gives_up))

    def _close_after(self, drain: Callable[[], object]) -> None:
        try:
            with self._changed:
                is_raised = False
                try:
                    if not self._is_closed:
                        drain()
                except Unreachable, RequestError:
                    is_raised = True
                    raise
                finally:
                    self._shut(is_raised)
        finally:
            if self._sender:
                self._sender.join()
            self.session.losses.log(at_once=True)
            process.release_worker()

    def abandon(self) -> None:
        """The client is gone. The garbage collector calls this at any moment, so it must take no lock."""
        if self._sender and not self._is_closed:
            _abandoned.add(self)
            self._sender.wake()

    def after_fork(self) -> object:
        """Start empty. Returns what belongs to the parent."""
        sender = self._sender
        if sender:
            sender.is_inherited = True
        _abandoned.discard(self)
        self._begin()
        return sender

    def _started(self) -> Sender:
        with self._changed:
            self._check_open()
            if self._sender:
                return self._sender
            endpoint, keys = self.settings.endpoint, self.settings.keys
            sender = self._sender = Sender(endpoint, keys, self.session, self._changed, self._collect)
        process.protect_worker()
        return sender

    def _check_open(self) -> None:
        if self._is_closed:
            raise UpdaterError("the client is closed")

    def _shut(self, is_raised: bool) -> None:
        """With the lock held: give up what is left. It is logged unless the caller has been told."""
        if self._is_closed:
            return
        self.permits = iter(())
        self._seal()
        if self.session.events and not is_raised:
            self.session.losses.note(f"closing: {self._trouble()}")
        self._is_closed = True
        self.session.write_off()
        _abandoned.discard(self)
        if self._sender:
            self._sender.stop()

    def _trouble(self) -> UpdaterError:
        if self._is_closed or not self._sender:
            return Unreachable(f"the client was closed with {self.session.events:,} of its events unsent")
        if code := self.session.lasting_refusal:
            return RequestError(code, self._sender.trouble())
        return Unreachable(self._sender.trouble())

    def _make_room(self, sender: Sender, events: int, also: str = "") -> bool:
        """With the lock held: whether these events may be added. If not, they have been counted as dropped."""
        self._check_open()
        if self._has_room(events) or self._wait_for_room(sender, events):
            return True
        self._seal()
        if self.settings.when_full == "wait":
            raise BufferFull(f"the buffer is full, so this was not taken{also}. {sender.trouble()}")
        self.session.losses.add("dropped", events, "the buffer was full")
        return False

    def _has_room(self, events: int) -> bool:
        self.permits = iter(())
        self._seal(at_least=PERMITS // 4)
        size = self.session.bytes + BATCH_BYTES * len(self.session.batches)
        return self._held() + events <= self.settings.max_buffer and size < BUFFER_BYTES

    def _wait_for_room(self, sender: Sender, events: int) -> bool:
        if self.settings.when_full == "drop" or sender.is_current:  # a log handler may observe, on that very thread
            return False
        patience = min(self.timeout, LOOP_SILENCE_S if _is_on_event_loop() else SILENCE_S)

        def gives_up() -> bool:
            return self.settings.when_full == "auto" and (sender.is_shut_out or sender.silence >= patience)

        if gives_up():
            return False
        self._seal()
        sender.wake()
        self._wait(lambda: self._has_room(events) or gives_up(), self.timeout)
        self._check_open()
        return self._has_room(events)

    def _drain(self, timeout: float, gives_up: Callable[[Sender], bool] = lambda _: False) -> bool:
        """With the lock held: whether all that has been observed was settled in time."""
        self._seal()
        session = self.session
        last = session.added
        if session.settled < last and (sender := self._sender):
            sender.wake()
            self._wait(lambda: session.settled >= last or session.lasting_refusal or gives_up(sender), timeout)
        return session.settled >= last

    def _wait(self, is_over: Callable[[], object], timeout: float) -> None:
        def look() -> object:
            check_cancelled()
            return self._is_closed or is_over()

        self._changed.wait_for(look, timeout)

    def _seal(self, at_least: int = 1) -> None:
        """With the lock held: turn the queues of at least this length into batches."""
        now = time.monotonic()
        observed = now if self._opened is None else (self._opened + now) / 2
        for stream, queue in list(self.queues.items()):
            if (count := len(queue)) >= at_least:
                seals = self._seals
                bodies = list(event_bodies(queue[:count]))
                if seals != self._seals:  # a signal handler flushed meanwhile, and has sent these
                    continue
                self._seals += 1
                del queue[:count]
                for body in bodies:
                    self.session.add(stream, body, observed if at_least == 1 else now)
        self._opened = None if at_least == 1 else self._opened

    def _held(self) -> int:
        return self.session.events + sum(map(len, list(self.queues.values())))

    def _collect(self, sender: Sender) -> bool:
        """The thread may sleep once nothing is observed, no permit is left, and it has looked once more after that."""
        if self in _abandoned and (not self._held() or sender.silence >= self.timeout):
            self._shut(is_raised=False)
        if self._held() == self.session.events:
            had_permits = next(self.permits, False)
            self.permits = iter(())
            return had_permits
        now = time.monotonic()
        self._opened = self._opened or now
        if now - self._opened >= min(LONGEST_LINGER_S, LINGER_A_BATCH_S * len(self.session.batches)):
            self._seal()
        return True


def _is_on_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")  # not imported here: it would double a command's start-up
    return bool(asyncio and asyncio._get_running_loop())
