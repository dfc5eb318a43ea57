"""Requests and their replies. Each caller borrows a socket of its own, so that a long query holds up no events."""

import os
import time
from typing import Any

from updater_client.encoding import UNPACKABLE, pack, unpack
from updater_client.errors import RequestError, Unreachable
from updater_client.link import Keys, Link
from updater_client.protocol import MESSAGE_BYTES, VERSION


class Asker:
    def __init__(self, endpoint: str, keys: Keys | None, timeout: float, connect_timeout: float) -> None:
        self._endpoint = endpoint
        self._keys = keys
        self._timeout = timeout
        self._connect_timeout = connect_timeout
        self._idle: list[Link] = []
        self._has_connected = False

    def request(self, request: dict[str, Any], *bodies: bytes) -> Any:
        number = os.urandom(8).hex()
        try:
            frames = [pack({"v": VERSION, "id": number, **request}), *bodies]
        except UNPACKABLE as error:
            raise RequestError("bad_request", f"this cannot be sent: {error}") from None
        if sum(map(len, frames)) > MESSAGE_BYTES:
            raise RequestError("too_large", f"a request may have at most {MESSAGE_BYTES:,} bytes; split it")
        can_repeat = request["op"] not in ("reset", "ingest") or bool(request.get("once"))
        try:
            link = self._idle.pop()
        except IndexError:
            link = Link(self._endpoint, self._keys)
        try:
            reply = self._exchange(link, frames, number, can_repeat)
        except BaseException:
            link.close()
            raise
        self._idle.append(link)
        if reply["op"] == "error":
            raise RequestError(reply["code"], reply["message"])
        return reply["result"]

    def _exchange(self, link: Link, frames: list[bytes], number: str, can_repeat: bool) -> Any:
        start = time.monotonic()
        sent_at = None
        link.poll(0)
        while True:
            if sent_at not in (None, link.changes) and not can_repeat:
                raise Unreachable(f"lost the daemon at {link.endpoint}, which may or may not have done what was asked")
            if sent_at != link.changes and link.is_connected and link.send(frames):
                sent_at = link.changes
                self._has_connected = True
            patience = self._timeout if self._has_connected or link.is_reached else self._connect_timeout
            left = start + patience - time.monotonic()
            if left <= 0:
                raise link.unreachable()
            if link.socket in link.poll(min(left, 1.0 if sent_at == link.changes else 0.005)):
                reply = unpack(link.socket.recv())
                if reply.get("id") in (number, None):
                    return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
