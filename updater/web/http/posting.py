"""Events over HTTP, answered once they are on disk."""

import asyncio
import hashlib
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from updater import limits
from updater.protocol.dispatch import permit
from updater.web.http.bridge import Bridge, as_json
from updater.web.http.guard import Guard
from updater_client.errors import RequestError


class Posting:
    """The handler of posted events. It bounds the bytes that all open posts hold together."""

    def __init__(self, bridge: Bridge, guard: Guard) -> None:
        self._bridge = bridge
        self._guard = guard
        self._held_bytes = 0

    async def post(self, request: web.Request) -> web.Response:
        role = self._guard.role(request)
        body = bytearray()
        permit(role, "write")
        try:
            await self._receive(request, body)
            asked = {"op": "ingest", "stream": request.match_info["name"], "json": bytes(body)}
            async with asyncio.timeout(limits.REQUEST_S):
                result = await self._bridge.write(asked | _once(request, body), role)
        except TimeoutError:
            message = "the events are not on disk yet, but may still count; retry with the same Idempotency-Key"
            raise RequestError("unavailable", message) from None
        except RequestError as error:
            if error.code == "conflict":
                raise RequestError("conflict", "this Idempotency-Key came with another body; use a new one") from None
            raise
        finally:
            self._held_bytes -= len(body)
        return as_json(result, 400 if result["rejected"] and not result["accepted"] else 200)

    async def _receive(self, request: web.Request, body: bytearray) -> None:
        _check_size(request.content_length or 0)
        try:
            async with asyncio.timeout(limits.REQUEST_S):
                async for chunk in request.content.iter_any():
                    body += chunk
                    self._held_bytes += len(chunk)
                    _check_size(len(body))
                    if self._held_bytes > limits.POSTED_BYTES:
                        raise RequestError("unavailable", "too many events are being posted at once; try again shortly")
        except TimeoutError:
            raise RequestError("too_slow", f"the body took more than {limits.REQUEST_S} seconds to come") from None
        except web.RequestPayloadError, HttpProcessingError:
            raise RequestError("bad_request", "the body is cut short, or is not in its Content-Encoding") from None


def _check_size(size: int) -> None:
    if size > limits.MESSAGE_BYTES:
        raise RequestError("too_large", f"a body may have {limits.MESSAGE_BYTES >> 20} MiB; send smaller batches")


def _once(request: web.Request, body: bytearray) -> dict[str, Any]:
    """The key moves to a position that stands for the body, so another body under the same key is a conflict."""
    if not (key := request.headers.get("Idempotency-Key")):
        return {}
    name = hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]
    return {"once": {"key": name, "end": 1 + int.from_bytes(hashlib.sha256(body).digest()[:6])}}
