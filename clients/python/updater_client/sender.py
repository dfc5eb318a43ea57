"""The one thread that owns the sockets for events, and moves a session's messages over them."""

import socket
import threading
import time
from collections.abc import Callable

import zmq

from updater_client.encoding import unpack
from updater_client.link import Keys, Link
from updater_client.losses import log
from updater_client.session import Session

LINGER_S = 0.005  # how long an event waits for others to share its message
IDLE_S = 1.0
RECONNECT_S = 5.0  # a connection this silent may be a black hole
WARN_S = 30.0
GOODBYE_MS = 2000


class Sender:
    """`changed` guards the session. `collect` is called with it held, and says whether callers are observing."""

    def __init__(
        self,
        endpoint: str,
        keys: Keys | None,
        session: Session,
        changed: threading.Condition,
        collect: Callable[[], bool],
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
        self.waiters = 0  # callers in `flush`, who will raise what would otherwise be logged
        self._is_stopping = self._has_rung = False
        self._heard = self._warned = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="updater-client", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """Call with `changed` held."""
        if not self._has_rung:
            self._has_rung = True
            self._bell.send(b"!")

    def stop(self) -> None:
        with self._changed:
            self._is_stopping = True
            self.wake()
        self._thread.join()

    def trouble(self) -> str:
        session = self._session
        cause = session.refusal[1] if session.refusal and self._daemon.is_connected else self._daemon.unreachable()
        return f"{session.events:,} event{'s are' if session.events != 1 else ' is'} not yet on disk: {cause}"

    def _link(self, endpoint: str) -> Link:
        return Link(endpoint, self._keys, poller=self._poller, context=self._context)

    def _run(self) -> None:
        session = self._session
        is_busy = True
        while not self._is_stopping:
            ready = dict(self._poller.poll(int(1000 * (LINGER_S if is_busy else 0.1 if session.batches else IDLE_S))))
            with self._changed:
                now = time.monotonic()
                if self._alarm.fileno() in ready:
                    self._alarm.recv(64)
                    self._has_rung = False
                for link in filter(None, (self._daemon, self._worker)):
                    while link.socket in ready and link.socket.poll(0):
                        session.receive(unpack(link.socket.recv()), now)
                        self._heard = now
                    if link.take_events(ready):
                        session.interrupt()
                is_busy = self._collect()
                is_busy |= not self._send(now)
                self._mind_silence(now)
                if not self.waiters:
                    session.losses.log()
                self._changed.notify_all()
        goodbye = session.goodbye()
        self._daemon.close(GOODBYE_MS if goodbye and self._daemon.send(goodbye) else 0)
        if self._worker:
            self._worker.close()
        self._context.term()  # waits for the goodbye to leave
        self._alarm.close()
        self._bell.close()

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
        if not session.batches or not (old.is_connected or old.was_refused):
            self._heard = now
        if now - self._heard > RECONNECT_S:
            self._daemon = self._link(old.endpoint)
            self._heard = now
            self._daemon.was_refused = old.was_refused
            old.close()
            session.interrupt()
        if session.batches and min(now - session.batches[0].observed, now - self._warned) > WARN_S and not self.waiters:
            self._warned = now
            log.warning("%s", self.trouble())
