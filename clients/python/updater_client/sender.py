"""The one thread that owns the sockets for events, and moves a session's messages over them."""

import _thread
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import zmq

from updater_client.encoding import unpack
from updater_client.link import Keys, Link
from updater_client.losses import warn
from updater_client.session import Session
from updater_client.waiting import wait

LINGER_S = 0.005  # how long an event waits for others to share its message
WAITING_S = 0.1
IDLE_S = 1.0
RECONNECT_S = 5.0  # a connection this silent may be a black hole
WARN_S = 30.0
GOODBYE_MS = 2000


class Sender:
    """`changed` guards the session. `collect` is called with it held, and says whether callers are observing.

    Under gevent the thread is a greenlet.
    """

    def __init__(
        self,
        endpoint: str,
        keys: Keys | None,
        session: Session,
        changed: threading.Condition,
        collect: Callable[[Sender], bool],
    ) -> None:
        self._keys = keys
        self._session = session
        self._changed = changed
        self._collect = collect
        self._poller, self._context = zmq.Poller(), zmq.Context()
        self._daemon = self._link(endpoint)
        self._worker: Link | None = None
        self._alarm, self._bell = socket.socketpair()
        self._poller.register(self._alarm.fileno(), zmq.POLLIN)
        self.silence = 0.0  # seconds for which events have waited with none acknowledged
        self.is_inherited = False  # a greenlet, unlike a thread, lives on after a fork
        self._is_stopping = self._has_stopped = self._has_rung = False
        self._heard = self._warned = self._looked = time.monotonic()
        self._thread_id: int | None = None
        # Under gevent, a `threading.Thread` fails noisily if it ends after a fork, or began before the patching.
        _thread.start_new_thread(self._run, ())

    @property
    def is_current(self) -> bool:
        return _thread.get_ident() == self._thread_id

    @property
    def is_shut_out(self) -> bool:
        """Nobody is at the address, or the daemon turns this client away."""
        return self._daemon.is_absent or self._daemon.was_refused or bool(self._session.lasting_refusal)

    def wake(self) -> None:
        if not self._has_rung:
            self._has_rung = True
            with suppress(OSError):  # the thread has just ended
                self._bell.send(b"!")

    def stop(self) -> None:
        """Call with `changed` held. The session is not touched after this."""
        self._is_stopping = True
        self.wake()
        self._changed.notify_all()

    def join(self) -> None:
        if self.is_current:
            return
        with self._changed:  # waiting lets go of the lock, even if the code that a signal interrupted holds it
            self._changed.wait_for(lambda: self._has_stopped, 2 * GOODBYE_MS / 1000)

    def trouble(self) -> str:
        session = self._session
        cause = session.refusal[1] if session.refusal and self._daemon.is_connected else self._daemon.unreachable()
        return f"{session.events:,} event{'s are' if session.events != 1 else ' is'} not yet on disk: {cause}"

    def _link(self, endpoint: str) -> Link:
        return Link(endpoint, self._keys, poller=self._poller, context=self._context, hears_retries=True)

    def _run(self) -> None:
        pause = LINGER_S
        while not self._is_stopping and not self.is_inherited:
            wait(self._poller, pause)
            if self.is_inherited:
                return
            self._thread_id = _thread.get_ident()  # which changes when gevent patches
            ready = dict(self._poller.poll(0))
            with self._changed:
                if not self._is_stopping:
                    is_busy = self._turn(ready)
                    pause = LINGER_S if is_busy else WAITING_S if self._session.batches else IDLE_S
                warnings = self._session.losses.take(at_once=self._is_stopping)
                self._changed.notify_all()
            warn(warnings)
        if not self.is_inherited:
            self._release()

    def _turn(self, ready: dict[Any, int]) -> bool:
        """Whether to look again soon."""
        session = self._session
        now = time.monotonic()
        settled = session.settled
        if self._alarm.fileno() in ready:
            self._alarm.recv(64)
            self._has_rung = False
        for link in filter(None, (self._daemon, self._worker)):
            while link.socket in ready and link.socket.poll(0):
                self._receive(link.socket.recv(), now)
            if link.take_events(ready):
                session.interrupt()
        # Time in which this thread did not run, as behind a greenlet that never yields, is not the daemon's fault.
        waited = min(now - self._looked, 2 * WAITING_S)
        self._looked = now
        self.silence = self.silence + waited if session.batches and session.settled == settled else 0.0
        is_busy = self._collect(self)
        if self._is_stopping:
            return False
        is_busy |= not self._send(now)
        self._mind_silence(now)
        return is_busy

    def _receive(self, message: bytes, now: float) -> None:
        try:
            self._session.receive(unpack(message), now)
        except ValueError, LookupError, TypeError:
            self._session.refusal = ("bad_reply", f"what answers at {self._daemon.endpoint} is not an updater daemon")
        self._heard = now

    def _release(self) -> None:
        goodbye = self._session.goodbye()
        self._daemon.close(GOODBYE_MS if goodbye and self._daemon.send(goodbye) else 0)
        if self._worker:
            self._worker.close()
        self._context.term()  # waits for the goodbye to leave
        self._alarm.close()
        self._bell.close()
        with self._changed:
            self._has_stopped = True
            self._changed.notify_all()

    def _send(self, now: float) -> bool:
        """Whether all went out that the session had to send."""
        session = self._session
        if session.welcome and session.worker != (self._worker and self._worker.endpoint):
            if self._worker:
                self._worker.close()
            self._worker = self._link(session.worker) if session.worker else None
        is_ready = not self._worker or self._worker.is_connected
        for frames in session.outgoing(now, is_ready) if self._daemon.is_connected else ():
            link = self._worker if self._worker and session.worker and len(frames) > 1 else self._daemon
            if not link.send(frames):
                session.interrupt()
                return False
        return True

    def _mind_silence(self, now: float) -> None:
        session, old = self._session, self._daemon
        if not session.batches or not old.is_connected:
            self._heard = now
        if now - self._heard > RECONNECT_S:
            self._daemon = self._link(old.endpoint)
            self._heard = now
            old.close()
            session.interrupt()
        is_late = session.batches and min(now - session.batches[0].observed, now - self._warned) > WARN_S
        if is_late and not session.losses.waiters:
            self._warned = now
            session.losses.note(self.trouble())
