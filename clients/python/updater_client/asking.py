"""Requests and their replies. Each caller borrows a socket of its own, so that a long query holds up no events."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any

from updater_client import process
from updater_client.encoding import UNPACKABLE, pack, unpack
from updater_client.errors import RequestError, Unreachable
from updater_client.link import Keys, Link
from updater_client.protocol import MESSAGE_BYTES, VERSION

MOST_AT_ONCE = 32  # under gevent there may be thousands of callers, and each socket takes several descriptors


class Asker:
    """Asks one daemon, for any number of threads."""

    def __init__(self, endpoint: str, keys: Keys | None, timeout: float, connect_timeout: float) -> None:
        self._endpoint = endpoint
        self._keys = keys
        self._timeout = timeout
        self._connect_timeout = connect_timeout
        self._idle: list[Link] = []
        self._turns = threading.Semaphore(MOST_AT_ONCE)
        self._has_connected = False
        process.askers.add(self)

    def after_fork(self) -> object:
        """Start with no socket. Returns what belongs to the parent."""
        inherited = self._idle
        self._idle = []
        self._turns = threading.Semaphore(MOST_AT_ONCE)
        return inherited

    def request(self, request: dict[str, Any], *bodies: bytes) -> Any:
        number = os.urandom(8).hex()
        try:
            frames = [pack({"v": VERSION, "id": number, **request}), *bodies]
        except UNPACKABLE as error:
            raise RequestError("bad_request", f"this cannot be sent: {error}") from None
        if sum(map(len, frames)) > MESSAGE_BYTES:
            raise RequestError("too_large", f"a request may have at most {MESSAGE_BYTES:,} bytes; split it")
        can_repeat = request["op"] not in ("reset", "ingest") or bool(request.get("once"))
        start = time.monotonic()
        turns = self._turns
        if not turns.acquire(timeout=self._timeout):
            raise Unreachable(f"{MOST_AT_ONCE} earlier calls are still waiting for the daemon at {self._endpoint}")
        try:
            reply = self._borrowing(lambda link: self._exchange(link, frames, number, can_repeat, start))
        finally:
            turns.release()
        if reply["op"] == "error":
            raise RequestError(reply["code"], reply["message"])
        return reply["result"]

    def _borrowing(self, exchange: Callable[[Link], Any]) -> Any:
        try:
            link = self._idle.pop()
        except IndexError:
            link = Link(self._endpoint, self._keys)
        try:
            reply = exchange(link)
        except BaseException:
            link.close()
            raise
        self._idle.append(link)
        return reply

    def _exchange(self, link: Link, frames: list[bytes], number: str, can_repeat: bool, start: float) -> Any:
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
            is_about_to_send = link.is_connected and sent_at != link.changes  # no event tells when that will work
            if link.socket in link.poll(min(left, 0.005 if is_about_to_send else 0.25)):
                reply = unpack(link.socket.recv())
                if reply.get("id") in (number, None):
                    return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
