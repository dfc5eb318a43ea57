"""Host names are looked up on another thread. libzmq would do it in its one I/O thread, and stall every socket."""

import logging
import re
import socket
import time
from concurrent.futures import Future

from updater.sockets.http import in_background

log = logging.getLogger("updater")

NAMED = re.compile(r"(tcp://(?:[^;]*;)?)(?![\d.]+:)([^\[\];:]+)(:\d+)")  # A source address may come before a `;`.
AGAIN_S = 2.0


class Lookup:
    """Finds the endpoints, in numbers, of an address that matches NAMED."""

    def __init__(self, address: str) -> None:
        self._start, self._host, self._port = NAMED.findall(address)[0]
        self._asking: Future[list[str]] | None = None
        self._ask_at = 0.0
        self._answers = 0
        self._has_failed = False

    def poll(self) -> str | None:
        """Call for as long as there is no connection. Now and then it gives an endpoint: each of the host's in turn."""
        if self._asking is None and time.monotonic() >= self._ask_at:
            self._asking = in_background(_numbers_of(self._host))
        if not (self._asking and self._asking.done()):
            return None
        answered, self._asking = self._asking, None
        self._ask_at = time.monotonic() + AGAIN_S
        try:
            numbers = answered.result()
        except (OSError, UnicodeError) as error:
            if not self._has_failed:
                log.warning("cannot look up %s (%s); trying again", self._host, error)
            self._has_failed = True
            return None
        self._has_failed = False
        self._answers += 1
        return f"{self._start}{numbers[(self._answers - 1) % len(numbers)]}{self._port}"


async def _numbers_of(host: str) -> list[str]:
    """It blocks only its own thread. The loop's resolver would use a pool, which holds up the daemon's exit."""
    return sorted({str(found[4][0]) for found in socket.getaddrinfo(host, None, socket.AF_INET, socket.SOCK_STREAM)})
