"""Events over HTTP, for one stream or on a topic, answered once they are on disk."""

import asyncio
import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from updater import limits
from updater.inputs.topics import Topics
from updater.jobs import Job, done
from updater.protocol import unanswered
from updater.protocol.dispatch import permit
from updater.protocol.writes import ingest_on_topic, refuse
from updater.query.requests import Once
from updater.web.http import bodies
from updater.web.http.bridge import Bridge, as_json
from updater.web.http.guard import Guard
from updater_client.errors import RequestError, unknown

type Write = Callable[[bytes, Once | None], Job[dict[str, Any]]]  # The job is for the daemon's thread.


class Posting:
    """The handler of posted events. It bounds the bytes that all open posts hold together."""

    def __init__(self, bridge: Bridge, guard: Guard) -> None:
        self._bridge = bridge
        self._guard = guard
        self._held_bytes = 0
        self._open_marks: set[str | None] = set()

    async def to_stream(self, request: web.Request) -> web.Response:
        return await self._post(request, partial(self._to_stream, request.match_info["name"]))

    async def on_topic(self, request: web.Request) -> web.Response:
        topic = request.match_info["topic"]
        mark = None

        def write(body: bytes, once: Once | None) -> Job[dict[str, Any]]:
            nonlocal mark
            own = None if once else unanswered.mark_of(topic, body)
            if own and own not in self._open_marks:  # A twin of a post that is still open is no retry of it.
                mark = own
                self._open_marks.add(mark)
            return self._on_topic(topic, body, once, mark)

        try:
            response = await self._post(request, write)
            if mark:
                await response.prepare(request)
                await response.write_eof()
                # This must be done even if the sender hangs up as soon as it has read.
                noted = self._bridge.daemon.scheduler.submit(partial(self._note_answer, mark))
                await asyncio.shield(asyncio.wrap_future(noted))
            return response
        finally:
            self._open_marks.discard(mark)

    def _note_answer(self, mark: str) -> Job[None]:
        daemon = self._bridge.daemon
        unanswered.note_answer(daemon.node, mark, daemon.clock())
        return done(None)

    def _to_stream(self, stream: str, body: bytes, once: Once | None) -> Job[dict[str, Any]]:
        return (yield from self._bridge.answer({"op": "ingest", "stream": stream, "json": body, "once": once}, "write"))

    def _on_topic(self, topic: str, body: bytes, once: Once | None, mark: str | None) -> Job[dict[str, Any]]:
        """Runs on the daemon's thread, so the streams are those of the config in force."""
        daemon = self._bridge.daemon
        declared = daemon.config.streams.values()
        if not (streams := Topics(declared).streams(topic.encode(errors="replace"))):
            topics = {it.topic or it.name: None for it in declared}
            refuse(daemon.node, unknown("topic", topic, topics), body, daemon.clock())
        return (yield from ingest_on_topic(daemon.node, topic, streams, body, once, daemon.clock(), mark))

    async def _post(self, request: web.Request, write: Write) -> web.Response:
        permit(self._guard.role(request), "write")
        body = bytearray()
        try:
            await self._receive(request, body)
            permit(self._guard.role(request), "write")  # A reload may have taken the token away meanwhile.
            job = write(bytes(body), _once(request, body))
            async with asyncio.timeout(limits.REQUEST_S):
                result = await self._bridge.write(lambda: job)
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
        is_snappy = bodies.encoding(request) == "snappy"
        _check_size(request.content_length or 0)
        try:
            async with asyncio.timeout(limits.REQUEST_S):
                async for chunk in request.content.iter_any():
                    self._hold(body, chunk)
        except TimeoutError:
            raise RequestError("too_slow", f"the body took more than {limits.REQUEST_S} seconds to come") from None
        except web.RequestPayloadError, HttpProcessingError:
            raise RequestError("bad_request", "the body is cut short, or is not in its Content-Encoding") from None
        if is_snappy:
            packed = bytes(body)
            self._held_bytes -= len(body)
            body.clear()
            _check_size(size := bodies.snappy_size(packed))
            self._hold(body, bodies.from_snappy(packed, size))

    def _hold(self, body: bytearray, more: bytes) -> None:
        body += more
        self._held_bytes += len(more)
        _check_size(len(body))
        if self._held_bytes > limits.POSTED_BYTES:
            raise RequestError("unavailable", "too many events are being posted at once; try again shortly")


def _check_size(size: int) -> None:
    if size > limits.MESSAGE_BYTES:
        raise RequestError("too_large", f"a body may have {limits.MESSAGE_BYTES >> 20} MiB; send smaller batches")


def _once(request: web.Request, body: bytearray) -> Once | None:
    """The key moves to a position that stands for the body, so another body under the same key is a conflict."""
    if not (key := request.headers.get("Idempotency-Key")):
        return None
    name = hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]
    return Once(key=name, end=1 + int.from_bytes(hashlib.sha256(body).digest()[:6]))
