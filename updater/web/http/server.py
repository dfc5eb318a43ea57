"""The routes, and the limits on connections."""

import asyncio
import logging
import socket
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from updater import limits
from updater.daemon import Daemon
from updater.web.http.api import Api
from updater.web.http.bridge import Bridge
from updater.web.http.guard import Guard
from updater.web.http.pages import Pages
from updater.web.http.posting import Posting
from updater.web.http.scraping import Scraping
from updater.web.http.watching import Watching
from updater.web.recorder import Recorder

IDLE_S = 75
SHUTDOWN_S = 0.2


def serve(daemon: Daemon, recorder: Recorder, listener: socket.socket, stop_signal: socket.socket) -> None:
    """Until `stop_signal` can be read."""
    asyncio.run(_serve(daemon, recorder, listener, stop_signal))


async def _serve(daemon: Daemon, recorder: Recorder, listener: socket.socket, stop_signal: socket.socket) -> None:
    bridge = Bridge(daemon)
    guard = Guard(daemon)
    limit = ConnectionLimit()
    loop = asyncio.get_running_loop()
    api = Api(bridge, guard)
    posting = Posting(bridge, guard)
    pages = Pages(bridge, recorder)
    watching = Watching(bridge, guard)
    app = web.Application(middlewares=[limit.note, guard.admit])
    app.on_response_prepare.append(guard.add_headers)
    app.add_routes(
        [
            web.post("/api/streams/{name:[^/]+}/events", posting.to_stream),
            web.post("/api/topics/{topic:.+}", posting.on_topic),
            web.get("/api/streams", api.streams),
            web.get("/api/streams/{name:[^/]+}", api.summary, allow_head=False),
            web.get("/api/streams/{name:[^/]+}/{series:series}", api.summary, allow_head=False),
            web.get("/api/streams/{name:[^/]+}/{question}", api.question),
            web.get("/api/experiments", api.experiments),
            web.get("/api/experiments/{name:[^/]+}", api.experiment),
            web.post("/api/experiments/{name:[^/]+}/stop", api.stop),
            web.get("/api/alerts", api.alerts),
            web.get("/api/alerts/{name:[^/]+}/explain", api.explain),
            web.get("/api/status", api.status),
            web.get("/api/watch/{name:[^/]+}", watching.watch, allow_head=False),
            web.get("/api/views/{kind:overview|alerts}", pages.view),
            web.get("/api/views/{kind:streams|experiments|alerts}/{name:[^/]+}", pages.view),
            web.get("/metrics", Scraping(bridge, recorder.reader).scrape),
            web.get("/healthz", api.health),
            web.get("/readyz", api.readiness),
            web.get("/", pages.file),
            web.get("/static/{name}", pages.file),
        ]
    )
    silent = logging.Logger("http", logging.CRITICAL)  # aiohttp would quote a malformed header, token and all
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=silent,
        keepalive_timeout=IDLE_S,
        shutdown_timeout=SHUTDOWN_S,
        handler_cancellation=True,
        max_line_size=65_536,  # an address may spell out long labels
    )
    await runner.setup()
    server = await loop.create_server(lambda: limit.open(runner), sock=listener, backlog=1024)
    try:
        stop_signal.setblocking(False)
        await loop.sock_recv(stop_signal, 1)
    finally:
        server.close()
        watching.close()
        await runner.cleanup()


class ConnectionLimit:
    """Refuses connections past the limit, and closes those on which no request comes."""

    def __init__(self) -> None:
        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    def open(self, runner: web.AppRunner) -> asyncio.BaseProtocol:
        assert runner.server
        if len(runner.server.connections) >= limits.CONNECTIONS:
            return Full()
        handler = runner.server()
        self._silent[handler] = asyncio.get_running_loop().call_later(limits.REQUEST_S, self._close, handler)
        return handler

    @web.middleware
    async def note(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if timer := self._silent.pop(request.protocol, None):
            timer.cancel()
        return await handler(request)

    def _close(self, handler: web.RequestHandler) -> None:
        del self._silent[handler]
        handler.force_close()


class Full(asyncio.Protocol):
    """Answers 503 to a connection that is past the limit."""

    def connection_made(self, transport: Any) -> None:
        body = f'{{"code":"unavailable","error":"{limits.CONNECTIONS} connections are open already; close some"}}'
        head = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nRetry-After: 1\r\nConnection: close"
        transport.write(f"HTTP/1.1 503 Service Unavailable\r\n{head}\r\n\r\n{body}".encode())
        transport.write_eof()  # closing at once, with the request unread, would reset the connection and lose the reply
        asyncio.get_running_loop().call_later(0.5, transport.close)
