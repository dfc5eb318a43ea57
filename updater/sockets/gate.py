"""Binds sockets, and decides each handshake: the key must have the socket's role, and there must be room.

A key that loses its role is stopped at once. On a ROUTER each message is checked. On the other sockets that cannot be
done, and ZeroMQ does not say which connection is whose, so all are hung up on, and the others come straight back.
"""

import errno
import logging
import math
import socket as sockets
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from zmq.utils import z85

from updater import limits
from updater.config.settings import Role
from updater.memory import Allowance
from updater.sockets.access import Access
from updater.sockets.queues import FloodWatch, Unread, hang_up
from updater_client.errors import UpdaterError
from updater_client.link import keep_alive, monitor_reports

log = logging.getLogger("updater")

Socket = zmq.SyncSocket
FRAME_BYTES = 2 * limits.MESSAGE_BYTES  # ZeroMQ drops the connection beyond this; up to it we can refuse in words
ROUND_MESSAGES = 2000
WARN_EVERY_S = 60.0
HANDSHAKE_ENDS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
TRY_AGAIN = b"300"  # After any other refusal, libzmq never connects again.
HANDSHAKE_MS = 5000  # A peer that is to try again is only let go when its handshake times out.


class BindError(UpdaterError):
    """An address that cannot be bound, and what to do about it."""

    def __init__(self, setting: str, address: str, error: OSError | zmq.ZMQError) -> None:
        if error.errno == errno.EADDRINUSE:
            super().__init__(f"{address} is in use; stop what holds it, or give `{setting}` another port in [daemon]")
        else:
            super().__init__(f"cannot bind `{setting}` to {address}: {error.strerror}")


@dataclass
class Binding:
    """A bound socket."""

    socket: Socket
    monitor: Socket
    needed: Role
    keys: set[bytes] = field(default_factory=set)  # that have been let in
    descriptors: set[int] = field(default_factory=set)  # of the open connections
    greeting: set[int] = field(default_factory=set)  # those accepted since any handshake last ended
    cut_off: int = 0  # connections that ZeroMQ has ended by itself, since the gate last looked

    def count(self) -> set[int]:
        """Returns the connections that are new.

        ZeroMQ has no event for a peer that speaks an old protocol, and does not say whose handshake has ended.
        """
        accepted = set()
        for event, descriptor in monitor_reports(self.monitor):
            if event == zmq.EVENT_ACCEPTED:
                accepted.add(descriptor)
                self.descriptors.add(descriptor)
                self.greeting.add(descriptor)
            elif event == zmq.EVENT_DISCONNECTED:
                self.descriptors.discard(descriptor)
                self.cut_off += descriptor in self.greeting
                self.greeting.discard(descriptor)
            else:
                self.greeting.clear()
        return accepted & self.descriptors

    def hang_up(self) -> None:
        """Unbinding would do as well, but might lose the port."""
        self.count()
        self.keys.clear()
        hang_up(self.descriptors)


class Gate:
    """Owns the sockets, and answers ZeroMQ's authentication requests (ZAP, ZeroMQ RFC 27)."""

    def __init__(self, access: Access, max_memory: int | None = None) -> None:
        self._access = access
        self.context = zmq.Context()
        self.refused = 0
        self._warned_at: dict[str, float] = {}  # by the warning's text
        self._bindings: dict[str, Binding] = {}  # by setting
        self._handshakes = self.context.socket(zmq.REP)
        self._handshakes.bind("inproc://zeromq.zap.01")
        self.dialled: set[int] = set()  # the descriptors of the connections that its sockets have made
        self.is_stalled = False  # Publishers' messages are not being read.
        self.allowance = Allowance(max_memory)
        self.unread = Unread(self.allowance, self._descriptors)
        self.flood_watch = FloodWatch(self.allowance, self._descriptors)

    def _descriptors(self) -> set[int]:
        """Any thread may call it."""
        return self.dialled.union(*(binding.descriptors for binding in list(self._bindings.values())))

    @property
    def access(self) -> Access:
        """Setting it ends the connections of keys that have lost their roles."""
        return self._access

    @access.setter
    def access(self, access: Access) -> None:
        self._access = access
        for binding in self._bindings.values():
            if binding.socket.type != zmq.ROUTER and not all(
                access.admits(key, binding.needed) for key in binding.keys
            ):
                binding.hang_up()

    @property
    def watched(self) -> list[Socket]:
        """Call `attend` when one of these is readable."""
        return [self._handshakes, *(binding.monitor for binding in self._bindings.values())]

    @property
    def connections(self) -> int:
        return sum(len(binding.descriptors) for binding in self._bindings.values())

    def socket(self, kind: int, queued: int) -> Socket:
        """`queued` messages are held for each connection, in either direction, or fewer if memory has no room."""
        made: Socket = self.context.socket(kind)
        made.linger = 200
        made.maxmsgsize = FRAME_BYTES
        made.sndhwm = queued
        made.rcvhwm = min(queued, self.allowance.queued_messages)
        made.backlog = 1024
        keep_alive(made)
        return made

    def bind(self, socket: Socket, setting: str, address: str, needed: Role) -> str:
        """Returns the address as bound, which tells the port if 0 was asked for."""
        self.access.protect(socket, setting)
        monitor = socket.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED | HANDSHAKE_ENDS)
        self._bindings[setting] = Binding(socket, monitor, needed)
        if socket.type != zmq.ROUTER:
            socket.handshake_ivl = HANDSHAKE_MS
        socket.ipv6 = "[" in address
        try:
            if address.startswith("ipc://"):
                _check_free(Path(address.removeprefix("ipc://")))
            socket.bind(address.replace("//localhost:", "//127.0.0.1:"))
        except (OSError, zmq.ZMQError) as error:
            raise BindError(setting, address, error) from None
        return str(socket.getsockopt_string(zmq.LAST_ENDPOINT))

    def attend(self) -> None:
        for setting, binding in self._bindings.items():
            newcomers = binding.count()
            if self._is_paused(setting):  # They come back in a moment, which they would not after a refused handshake.
                self.refused += len(newcomers)
                binding.greeting -= newcomers
                hang_up(newcomers)
            if binding.cut_off:
                self.refused += binding.cut_off
                binding.cut_off = 0
                needs = "ZMTP 3 (libzmq 4 or later), the right kind of socket, and keys only if [access] has them"
                self._warn(f"a peer was cut off from `{setting}` in its greeting; it needs {needs}")
        for _ in range(100):
            if not self._handshakes.poll(0):
                break
            version, request, domain, _address, _identity, _mechanism, *keys = self._handshakes.recv_multipart()
            key = z85.encode(keys[0]) if keys else b""
            code = self._decide(domain.decode(), key)
            self.refused += code != b"200"
            self._handshakes.send_multipart([version, request, code, b"", key, b""])

    def _is_paused(self, setting: str) -> bool:
        """What a connection has queued outlasts it, so each return of a publisher would add another queue."""
        return setting == "listen" and (self.is_stalled or self.flood_watch.is_flooded)

    def _warn(self, text: str) -> None:
        if time.monotonic() >= self._warned_at.get(text, -math.inf) + WARN_EVERY_S:
            self._warned_at[text] = time.monotonic()
            log.warning("%s", text)

    def _decide(self, setting: str, key: bytes) -> bytes:
        """The clients of a ROUTER come back by themselves. A bare publisher or subscriber must be told to."""
        binding = self._bindings[setting]
        is_bare = binding.socket.type != zmq.ROUTER
        if not self.access.admits(key, binding.needed):
            self._warn(f"a key without the role {binding.needed} was refused on `{setting}`")
            return TRY_AGAIN if is_bare else b"400"
        if self.connections > limits.CONNECTIONS:
            self._warn(f"a connection to `{setting}` was refused, since {limits.CONNECTIONS:,} are open")
            return TRY_AGAIN if is_bare else b"500"
        binding.keys.add(key)
        return b"200"

    def messages(self, router: Socket) -> Iterator[tuple[bytes, list[bytes], Role]]:
        """A round of what waits on a ROUTER: each message's peer, its frames, and the present role of its key."""
        with suppress(zmq.Again):
            for _ in range(ROUND_MESSAGES):
                peer, frames, role = self._receive(router)
                if role is not None:  # else its key was taken away by a reload
                    yield peer, frames, role

    def _receive(self, router: Socket) -> tuple[bytes, list[bytes], Role | None]:
        if not self.access.secret:
            peer, *frames = router.recv_multipart(zmq.NOBLOCK)
            return peer, frames, "admin"
        parts = router.recv_multipart(zmq.NOBLOCK, copy=False)
        role = self.access.role_of_key(str(parts[-1].get("User-Id")).encode())
        return parts[0].bytes, [part.bytes for part in parts[1:]], role

    def close(self) -> None:
        self.flood_watch.close()
        self.context.destroy()


def _check_free(path: Path) -> None:
    """ZeroMQ would replace whatever is at the path, be it a live socket or someone's file."""
    if not path.exists():
        return
    if not stat.S_ISSOCK(path.stat().st_mode):
        raise OSError(errno.EEXIST, "there is a file at that path")
    with sockets.socket(sockets.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) == 0:
            raise OSError(errno.EADDRINUSE, "in use")
