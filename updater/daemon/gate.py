"""Binds sockets, and decides each handshake: the key must have the socket's role, and there must be room."""

import errno
import socket as sockets
import stat
from pathlib import Path

import zmq
from zmq.utils import z85

from updater import limits
from updater.config.settings import Role, allows
from updater.daemon.access import Access
from updater_client.errors import UpdaterError
from updater_client.link import keep_alive, monitor_events

Socket = zmq.SyncSocket
FRAME_BYTES = 2 * limits.MESSAGE_BYTES  # ZeroMQ drops the connection beyond this; up to it we can refuse in words


class BindError(UpdaterError):
    def __init__(self, setting: str, address: str, error: OSError | zmq.ZMQError) -> None:
        if error.errno == errno.EADDRINUSE:
            super().__init__(f"{address} is in use; stop what holds it, or give `{setting}` another port in [daemon]")
        else:
            super().__init__(f"cannot bind `{setting}` to {address}: {error.strerror}")


class Gate:
    def __init__(self, access: Access) -> None:
        self.access, self.context = access, zmq.Context()
        self.connections = self.refused = 0
        self._handshakes = self.context.socket(zmq.REP)
        self._handshakes.bind("inproc://zeromq.zap.01")
        self.watched: list[Socket] = [self._handshakes]  # call `attend` when one of these is readable

    def socket(self, kind: int, queued: int) -> Socket:
        """`queued` messages are held for each connection, in either direction."""
        made: Socket = self.context.socket(kind)
        made.linger, made.maxmsgsize, made.hwm, made.backlog = 200, FRAME_BYTES, queued, 1024
        keep_alive(made)
        return made

    def bind(self, socket: Socket, setting: str, address: str, needed: Role) -> str:
        """Returns the address as bound, which tells the port if 0 was asked for."""
        self.access.protect(socket, needed)
        self.watched.append(socket.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED))
        socket.ipv6 = "[" in address
        try:
            if address.startswith("ipc://"):
                _check_free(Path(address.removeprefix("ipc://")))
            socket.bind(address.replace("//localhost:", "//127.0.0.1:"))
        except (OSError, zmq.ZMQError) as error:
            raise BindError(setting, address, error) from None
        return str(socket.getsockopt_string(zmq.LAST_ENDPOINT))

    def attend(self) -> None:
        for monitor in self.watched[1:]:
            for event in monitor_events(monitor):
                self.connections += 1 if event == zmq.EVENT_ACCEPTED else -1
        for _ in range(100):
            if not self._handshakes.poll(0):
                break
            version, request, domain, _address, _identity, _mechanism, *keys = self._handshakes.recv_multipart()
            key = z85.encode(keys[0]) if keys else b""
            role = self.access.role_of_key(key)
            is_allowed = role is not None and allows(role, domain.decode())
            code = b"400" if not is_allowed else b"500" if self.connections > limits.CONNECTIONS else b"200"
            self.refused += code != b"200"
            self._handshakes.send_multipart([version, request, code, b"", key, b""])

    def receive(self, router: Socket) -> tuple[bytes, list[bytes], Role | None]:
        """The next message on a ROUTER, with the present role of the key that sent it. Raises zmq.Again."""
        if not self.access.secret:
            peer, *frames = router.recv_multipart(zmq.NOBLOCK)
            return peer, frames, "admin"
        parts = router.recv_multipart(zmq.NOBLOCK, copy=False)
        role = self.access.role_of_key(str(parts[-1].get("User-Id")).encode())
        return parts[0].bytes, [part.bytes for part in parts[1:]], role

    def close(self) -> None:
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
