"""Server-sent events: what the `publish` socket says, as JSON. Each message is translated once for all its readers.

A reader never misses a message unawares. One that falls too far behind is cut off, and so are all if the feed has
lost one; on connecting again they start from a full snapshot.
"""

import asyncio

import msgspec
import zmq
import zmq.asyncio
from aiohttp import web

from updater import limits
from updater.daemon.publisher import INSIDE
from updater.web.http.bridge import Bridge
from updater.web.http.guard import Guard
from updater_client.errors import RequestError, unknown

QUIET_S = 5.0  # then a comment is sent, so that proxies keep the connection
TOPICS = {"stream": "snapshot", "experiment": "experiment", "alert": "alert"}


class Subscriber:
    """The events that wait for one connection."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.has_begun = False
        self._events = asyncio.Queue[bytes]()
        self._size = 0

    def put(self, event: bytes) -> None:
        self._events.put_nowait(event)
        self._size += len(event)
        if self._size > limits.WATCHED_BYTES:
            self.transport.abort()

    async def get(self) -> bytes:
        try:
            event = await asyncio.wait_for(self._events.get(), QUIET_S)
        except TimeoutError:
            return b":\n\n"
        self._size -= len(event)
        return event


class Feed:
    """Relays one topic to its subscribers."""

    def __init__(self, context: zmq.asyncio.Context, topic: str) -> None:
        self.subscribers = set[Subscriber]()
        self._topic = topic
        self._socket = context.socket(zmq.SUB)
        self._socket.connect(INSIDE)
        self._task = asyncio.create_task(self._relay())

    def join(self, subscriber: Subscriber) -> None:
        self.subscribers.add(subscriber)
        self._socket.subscribe(self._topic)  # each subscription brings the whole of the present state

    def close(self) -> None:
        self._task.cancel()
        self._socket.close(linger=0)

    async def _relay(self) -> None:
        kind = self._topic.partition("/")[0]
        sequence = None
        while True:
            message = msgspec.msgpack.decode((await self._socket.recv_multipart())[1])
            event = b"event: %s\ndata: %s\n\n" % (kind.encode(), msgspec.json.encode(message))
            for subscriber in self.subscribers:
                if subscriber.has_begun and message["sequence"] - 1 != sequence:
                    subscriber.transport.abort()
                subscriber.has_begun |= kind != "snapshot" or (message["full"] and message["part"] == 1)
                if subscriber.has_begun:
                    subscriber.put(event)
            sequence = message["sequence"]
            await asyncio.sleep(0)  # a receive that need not wait gives nobody else a turn


class Watching:
    """The handler of /api/watch."""

    def __init__(self, bridge: Bridge, guard: Guard) -> None:
        self._daemon = bridge.daemon
        self._guard = guard
        self._context = zmq.asyncio.Context.shadow(bridge.daemon.gate.context.underlying)
        self._feeds: dict[str, Feed] = {}

    async def watch(self, request: web.Request) -> web.StreamResponse:
        topic = self._topic(request)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        if request.method == "HEAD":
            return response
        await response.prepare(request)
        await response.write(b"retry: 1000\n\n")
        assert request.transport
        feed = self._feeds[topic] = self._feeds.get(topic) or Feed(self._context, topic)
        feed.join(subscriber := Subscriber(request.transport))
        try:
            while True:
                event = await subscriber.get()
                self._guard.role(request)  # a reload may have taken away the token, or what is watched
                self._topic(request)
                await response.write(event)
        except RequestError:
            return response
        finally:
            feed.subscribers.remove(subscriber)
            if not feed.subscribers:
                self._feeds.pop(topic).close()

    def close(self) -> None:
        for feed in self._feeds.values():
            feed.close()

    def _topic(self, request: web.Request) -> str:
        config = self._daemon.config
        name = request.match_info["name"]
        wanted = request.query.get("kind")
        names = {kind: getattr(config, f"{kind}s") for kind in TOPICS}
        if wanted is not None and wanted not in names:
            raise RequestError("bad_request", unknown("kind", wanted, names))
        kinds = [wanted] if wanted else list(names)
        for kind in kinds:
            if name in names[kind]:
                return f"{TOPICS[kind]}/{name}/"
        raise RequestError("not_found", unknown(wanted or "name", name, [it for kind in kinds for it in names[kind]]))
