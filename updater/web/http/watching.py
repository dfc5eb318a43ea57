"""Server-sent events: what the `publish` socket says, as JSON. Each message is translated once for all its readers.

A reader never misses a message unawares. One that falls too far behind is cut off, and so are all if the feed has
lost one; on connecting again they start from a full snapshot.
"""

import asyncio
import logging
from collections.abc import Callable

import msgspec
import zmq
import zmq.asyncio
from aiohttp import web

from updater import limits
from updater.daemon.publisher import INSIDE
from updater.memory import size_text
from updater.sockets.queues import FLOOD_BYTES
from updater.web.http.bridge import Bridge
from updater.web.http.guard import Guard
from updater_client.errors import RequestError, unknown

log = logging.getLogger("updater")

QUIET_S = 5.0  # then a comment is sent, so that proxies keep the connection
TOPICS = {"stream": "snapshot", "experiment": "experiment", "alert": "alert"}


class Subscriber:
    """The events that wait for one connection."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.has_begun = False
        self._events = asyncio.Queue[bytes]()
        self.size = 0

    @property
    def unsent_bytes(self) -> int:
        """Of the event that its connection has been given."""
        return 0 if self.transport.is_closing() else self.transport.get_write_buffer_size()

    def put(self, event: bytes) -> None:
        if not self.transport.is_closing():
            self._events.put_nowait(event)
            self.size += len(event)

    async def get(self) -> bytes:
        try:
            event = await asyncio.wait_for(self._events.get(), QUIET_S)
        except TimeoutError:
            return b":\n\n"
        self.size -= len(event)
        return event

    def cut_off(self) -> None:
        while not self._events.empty():
            self._events.get_nowait()
        self.size = 0
        self.transport.abort()


class Feed:
    """Relays one topic to its subscribers."""

    def __init__(self, context: zmq.asyncio.Context, topic: str, on_relayed: Callable[[int], None]) -> None:
        self.subscribers = set[Subscriber]()
        self._topic = topic
        self._on_relayed = on_relayed
        self._socket = context.socket(zmq.SUB)
        self._socket.connect(INSIDE)
        self._task = asyncio.create_task(self._relay())

    def join(self, subscriber: Subscriber) -> None:
        self.subscribers.add(subscriber)
        self._socket.subscribe(self._topic)  # each subscription brings the whole of the present state

    @property
    def unread_bytes(self) -> int:
        """Its subscribers share the events that wait, but each connection has a copy of what it is sending."""
        waiting = max((it.size for it in self.subscribers), default=0)
        return waiting + sum(it.unsent_bytes for it in self.subscribers)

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
                    subscriber.cut_off()
                subscriber.has_begun |= kind != "snapshot" or (message["full"] and message["part"] == 1)
                if subscriber.has_begun:
                    subscriber.put(event)
            sequence = message["sequence"]
            self._on_relayed(len(event) * len(self.subscribers))
            await asyncio.sleep(0)  # a receive that need not wait gives nobody else a turn


class Watching:
    """The handler of /api/watch."""

    def __init__(self, bridge: Bridge, guard: Guard) -> None:
        self._daemon = bridge.daemon
        self._guard = guard
        self._context = zmq.asyncio.Context.shadow(bridge.daemon.gate.context.underlying)
        self._feeds: dict[str, Feed] = {}
        self._uncounted = 0  # bytes relayed since what is unread was last counted

    async def watch(self, request: web.Request) -> web.StreamResponse:
        topic = self._topic(request)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        if request.method == "HEAD":
            return response
        await response.prepare(request)
        await response.write(b"retry: 1000\n\n")
        assert request.transport
        feed = self._feeds[topic] = self._feeds.get(topic) or Feed(self._context, topic, self._keep_within_share)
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

    def _keep_within_share(self, relayed: int) -> None:
        """Cut off those furthest behind, until the rest fit in what ZeroMQ's unread messages leave of their share."""
        self._uncounted += relayed
        if self._uncounted < FLOOD_BYTES:
            return
        self._uncounted = 0
        unread = self._daemon.gate.unread
        room = min(limits.WATCHED_BYTES, max(FLOOD_BYTES, unread.room))
        feeds = self._feeds.values()
        while (size := sum(feed.unread_bytes for feed in feeds)) > room:
            lags = {it: it.size + it.unsent_bytes for feed in feeds for it in feed.subscribers}
            longest = max(lags.values())
            behind = [subscriber for subscriber, lag in lags.items() if 2 * lag >= longest]
            log.warning("hung up on %d readers of events that left %s unread", len(behind), size_text(size))
            unread.hung_up += len(behind)
            for subscriber in behind:
                subscriber.cut_off()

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
