"""A connecting socket that knows whether it is connected, and why not."""

import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zmq

from updater_client.errors import RequestError, Unreachable
from updater_client.waiting import wait

OPENED, ADMITTED, CLOSED = zmq.EVENT_CONNECTED, zmq.EVENT_HANDSHAKE_SUCCEEDED, zmq.EVENT_DISCONNECTED
HUNG_UP = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL  # in mid-handshake and without a word
RETRYING = zmq.EVENT_CONNECT_RETRIED
REDIAL_S = 1.0
RECONNECT_S = 0.05


def read_key(path: str | Path, secret: bool) -> bytes:
    """A CURVE key from a file of `updater keygen`. Raises ValueError."""
    word = "secret" if secret else "public"
    try:
        found = Path(path).read_bytes().split()
    except OSError as error:
        raise ValueError(f"cannot read the key {path}: {error.strerror}") from None
    if len(found) != 2 or found[0] != word.encode() or len(found[1]) != 40:
        raise ValueError(
            f"{path} is not a {word} key: give the {'.key' if secret else '.pub'} file of `updater keygen`"
        )
    return found[1]


@dataclass(frozen=True, repr=False)
class Keys:
    secret: bytes
    server: bytes

    @classmethod
    def read(cls, key: str | Path | None, server_key: str | Path | None) -> Keys | None:
        if key is None and server_key is None:
            return None
        if key is None or server_key is None:
            raise ValueError("give both keys: your own .key file, and the daemon's .pub file")
        return cls(read_key(key, secret=True), read_key(server_key, secret=False))


def keep_alive(socket: zmq.SyncSocket) -> None:
    """TCP's own probes find a dead peer. ZeroMQ's heartbeats would cut off one that is merely busy."""
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = 10
    socket.tcp_keepalive_intvl = 5
    socket.tcp_keepalive_cnt = 3


def monitor_reports(monitor: zmq.SyncSocket) -> Iterator[tuple[int, int]]:
    """Each event that has come, with its value. pyzmq's reader imports asyncio, which doubles a command's start-up."""
    while monitor.poll(0):
        yield struct.unpack("=HI", monitor.recv_multipart()[0])


class Link:
    """With `hears_retries` it also knows `is_absent`, but must be polled all the time, or those events pile up.

    Any other link may lie idle. Behind a proxy that hangs up, each try makes events, so it tries only when polled.
    """

    def __init__(
        self,
        endpoint: str,
        keys: Keys | None,
        kind: int = zmq.DEALER,
        poller: zmq.Poller | None = None,
        context: zmq.SyncContext | None = None,
        hears_retries: bool = False,
    ) -> None:
        self.endpoint = endpoint
        self._keys = keys
        self.socket: zmq.SyncSocket = (context or zmq.Context.instance()).socket(kind)
        self.socket.linger = 0
        self.socket.reconnect_ivl = int(1000 * RECONNECT_S)
        if not hears_retries:
            self.socket.reconnect_stop = zmq.RECONNECT_STOP_HANDSHAKE_FAILED
        self._hung_up_s = REDIAL_S if hears_retries else RECONNECT_S
        self.socket.ipv6 = "[" in endpoint
        self.socket.immediate = kind == zmq.DEALER  # queue nothing for a daemon that is not there
        keep_alive(self.socket)
        if keys:
            self.socket.curve_secretkey = keys.secret
            self.socket.curve_publickey = zmq.curve_public(keys.secret)
            self.socket.curve_serverkey = keys.server
        self._monitor = self.socket.get_monitor_socket(OPENED | ADMITTED | HUNG_UP | CLOSED | RETRYING * hears_retries)
        self._monitor.rcvhwm = 0  # were it ever full, as on an idle link, every socket in the process would stand still
        self._poller = poller or zmq.Poller()
        for socket in (self.socket, self._monitor):
            self._poller.register(socket, zmq.POLLIN)
        self._last_event: int = CLOSED
        self._has_failed = self.was_refused = False  # a handshake, since the last that succeeded
        self.is_absent = False  # the last attempt to connect found nobody
        self._has_just_closed = False
        self._redial_at: float | None = None
        self.changes = 0  # rises whenever a connection is made or lost
        try:
            self.socket.connect(endpoint)
        except zmq.ZMQError:
            self.close()
            raise RequestError("bad_request", f"{endpoint!r} is not an address such as tcp://127.0.0.1:7401") from None

    @property
    def is_connected(self) -> bool:
        return self._last_event == ADMITTED

    @property
    def is_reached(self) -> bool:
        """Someone is there, though perhaps too busy to finish the handshake."""
        return self.is_connected or (self._last_event == OPENED and not self.was_refused)

    def poll(self, timeout_s: float) -> dict[Any, int]:
        if self._redial_at:
            timeout_s = min(timeout_s, max(0.0, self._redial_at - time.monotonic()))
        wait(self._poller, timeout_s)
        ready = dict(self._poller.poll(0))
        self.take_events(ready)
        return ready

    def take_events(self, ready: dict[Any, int]) -> bool:
        """After a poll: whether a connection was lost."""
        was_lost = False
        for event, _ in monitor_reports(self._monitor) if self._monitor in ready else ():
            if event == RETRYING:
                self.is_absent = not self._has_just_closed  # the first retry after a close follows no attempt
                self._has_just_closed = False
                continue
            self.is_absent = False
            self._has_just_closed = event == CLOSED
            self._redial_at = None
            if event == ADMITTED:
                self._has_failed = self.was_refused = False
            elif event == CLOSED and not self.is_connected:
                # A daemon that is killed hangs up too, but only one that is alive does so twice.
                self.was_refused |= self._last_event != HUNG_UP or self._has_failed
                self._has_failed = True
                self._redial_at = time.monotonic() + (self._hung_up_s if self._last_event == HUNG_UP else REDIAL_S)
            self._last_event = event
            self.changes += 1
            was_lost |= event == CLOSED
        if self._redial_at and time.monotonic() > self._redial_at:
            self._redial()
        return was_lost

    def _redial(self) -> None:
        """After most failed handshakes ZeroMQ never tries again, though a reload of the daemon may let this key in."""
        self._redial_at = None
        with suppress(zmq.ZMQError):  # it may have forgotten the endpoint already
            self.socket.disconnect(self.endpoint)
        self.socket.connect(self.endpoint)

    def send(self, frames: list[bytes]) -> bool:
        try:
            self.socket.send_multipart(frames, zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return False
        return True

    def unreachable(self) -> Unreachable:
        if self.is_reached:
            return Unreachable(f"the daemon at {self.endpoint} does not answer")
        if self.was_refused:
            keys = "check both keys" if self._keys else "it may need keys"
            return Unreachable(f"{self.endpoint} refused the connection; is it the right port? If so, {keys}")
        return Unreachable(f"no daemon at {self.endpoint}; start one with `updater run CONFIG`, or check the address")

    def close(self, linger_ms: int = 0) -> None:
        self._poller.unregister(self.socket)
        self._poller.unregister(self._monitor)
        self.socket.disable_monitor()
        self._monitor.close(0)
        self.socket.close(linger_ms)
