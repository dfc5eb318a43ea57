"""The one way in which the daemon calls out over HTTP: aiohttp's client, on a thread beside the loop.

An address may hold a password or a token. So no error here quotes one, or the text of a library's error, which might.
"""

__lazy_modules__ = ["asyncio", "email.utils"]  # They are used only on that thread.

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from updater.config.rules import is_loopback

if TYPE_CHECKING:
    import aiohttp

TIMEOUT_S = 10.0  # for a whole exchange, however slowly its bytes come
LONGEST_RETRY_AFTER_S = 3600.0
BAD_BODY = (400, 413, 422)  # These statuses blame what was sent, which would never get better.


class HttpError(Exception):
    """An exchange that failed. Its text is safe to log."""

    def __init__(self, text: str, status: int = 0, retry_after_s: float = 0.0) -> None:
        super().__init__(text)
        self.status = status
        self.retry_after_s = retry_after_s


@dataclass
class Backoff:
    """When to try again: twice as late after each failure in a row, and no sooner than the server asks."""

    longest_s: float
    failures: int = 0
    retry_at: float = 0.0

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self.retry_at

    def fail(self, error: HttpError) -> None:
        self.failures += 1
        wait_s = min(self.longest_s, 0.5 * 2.0 ** min(self.failures, 20))
        self.retry_at = time.monotonic() + max(wait_s, error.retry_after_s)

    def reset(self) -> None:
        self.failures = 0
        self.retry_at = 0.0


def in_background[T](work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run it on a thread of its own, which does not hold up the daemon's exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(asyncio.run(work))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def host_of(address: str) -> str:
    """The part of an address that is no secret.

    >>> host_of("https://me:hush@pager.example.com:9093/token")
    'pager.example.com:9093'
    """
    return urlsplit(address).netloc.rpartition("@")[2]


def _seconds_asked(retry_after: str) -> float:
    """The header has seconds or a date (RFC 9110, 10.2.3)."""
    try:
        if retry_after.isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError, OverflowError:
        return 0.0


class Connection:
    """Requests to one address, within `async with`. A user and password in it are sent as basic authentication."""

    def __init__(self, address: str, timeout_s: float = TIMEOUT_S) -> None:
        self._address = address
        self._timeout_s = timeout_s

    async def __aenter__(self) -> Connection:
        import aiohttp  # A daemon that never calls out is spared its memory.

        is_local = is_loopback(urlsplit(self._address).hostname or "")  # A proxy's loopback is another machine's.
        self._session = aiohttp.ClientSession(
            headers={"User-Agent": "updater"}, timeout=aiohttp.ClientTimeout(), trust_env=not is_local
        )
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._session.close()

    async def post(self, json: bytes) -> None:
        async with self._reply("POST", data=json, headers={"Content-Type": "application/json"}):
            pass

    async def get(self, accept: str, most_bytes: int) -> bytes:
        """The limit is on the body once it is decompressed."""
        body = bytearray()
        async with self._reply("GET", headers={"Accept": accept}) as reply:
            async for piece in reply.content.iter_any():
                body += piece
                if len(body) > most_bytes:
                    raise HttpError(f"the answer is larger than {most_bytes:,} bytes")
        return bytes(body)

    @asynccontextmanager
    async def _reply(self, method: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        """Only a GET follows redirects, since one would turn a POST into a GET."""
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                self._session.request(method, self._address, allow_redirects=method == "GET", **options) as reply,
            ):
                if not 200 <= reply.status < 300:
                    wait_s = min(_seconds_asked(reply.headers.get("Retry-After", "")), LONGEST_RETRY_AFTER_S)
                    raise HttpError(f"HTTP status {reply.status}", reply.status, wait_s)
                yield reply
        except HttpError:
            raise
        except TimeoutError:
            raise HttpError(f"no whole answer within {self._timeout_s:g} s") from None
        except Exception as error:  # A server can break HTTP in many ways.
            raise HttpError(type(getattr(error, "os_error", error)).__name__) from None
