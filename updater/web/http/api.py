"""The routes that are each one request of the protocol, answered as JSON."""

import asyncio
from typing import Any, get_args
from urllib.parse import quote

import msgspec
from aiohttp import web

from updater.jobs import done
from updater.query import requests
from updater.web.http.bridge import Bridge, as_json
from updater.web.http.guard import Guard
from updater.web.http.query import read_query
from updater.web.http.tables import FORMATS
from updater_client.errors import RequestError, named

QUESTIONS: dict[Any, Any] = {shape.__struct_config__.tag: shape for shape in get_args(requests.Question)}
HEALTH_S = 5.0


class Api:
    def __init__(self, bridge: Bridge, guard: Guard) -> None:
        self._bridge = bridge
        self._guard = guard

    async def status(self, request: web.Request) -> web.Response:
        return as_json(await self._bridge.ask({"op": "status"}))

    async def alerts(self, request: web.Request) -> web.Response:
        return as_json(await self._bridge.ask(msgspec.to_builtins(read_query(request, requests.Alerts))))

    async def streams(self, request: web.Request) -> web.Response:
        settings = (await self._bridge.ask({"op": "describe"}))["streams"]
        counts = (await self._bridge.ask({"op": "status"}))["streams"]
        return as_json([stream | counts.get(name, {}) for name, stream in settings.items()])

    async def experiments(self, request: web.Request) -> web.Response:
        return as_json(list((await self._bridge.ask({"op": "describe"}))["experiments"].values()))

    async def experiment(self, request: web.Request) -> web.Response:
        return as_json(await self._bridge.ask({"op": "experiment", "name": request.match_info["name"]}))

    async def explain(self, request: web.Request) -> web.Response:
        asked = read_query(request, requests.Explain, name=request.match_info["name"])
        return as_json(await self._bridge.ask(msgspec.to_builtins(asked)))

    async def stop(self, request: web.Request) -> web.Response:
        if await request.content.read(1):  # A `where` in the body must not go unread, which would stop every test.
            raise RequestError("bad_request", "send no body; pick tests with ?where=LABEL=VALUE")
        asked = read_query(request, requests.Stop, name=request.match_info["name"])
        role = self._guard.role(request)
        return as_json(await self._bridge.write(lambda: self._bridge.answer(msgspec.to_builtins(asked), role)))

    async def question(self, request: web.Request) -> web.Response:
        op = request.match_info["question"]
        if op == "events":
            raise web.HTTPMethodNotAllowed(request.method, ["POST"])
        return as_json(await self._ask(request, named("question", op, QUESTIONS)))

    async def summary(self, request: web.Request) -> web.StreamResponse:
        """Sent a page at a time, as fast as the caller reads."""
        kind = request.query.get("format", "json")
        table = named("format", kind, FORMATS, "bad_request")
        page = await self._ask(
            request, requests.Series if "series" in request.match_info else requests.Summary, "format"
        )
        response = web.StreamResponse(headers={"Content-Type": table.media, "X-Total-Count": str(page["matched"])})
        if kind == "csv":
            name = quote(request.match_info["name"])
            response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{name}.csv"
        if request.method == "HEAD":
            return response
        await response.prepare(request)
        await response.write(table.head(page))
        separator = b""
        while True:
            if rows := table.rows(page):
                await response.write(separator + rows)
                separator = table.separator
            if not page["next"]:
                await response.write_eof(table.tail)
                return response
            try:
                page = await self._bridge.ask({"op": "page", **page["next"]})
            except RequestError as error:  # too late for a status, and a part must not pass for the whole
                raise ConnectionAbortedError from error

    async def health(self, request: web.Request) -> web.Response:
        try:
            await asyncio.wait_for(self._bridge.write(lambda: done(0)), HEALTH_S)
        except TimeoutError:
            return web.Response(status=503, text=f"the daemon has not answered for {HEALTH_S:g} seconds\n")
        return web.Response(text="ok\n")

    async def readiness(self, request: web.Request) -> web.Response:
        daemon = self._bridge.daemon
        if daemon.ready:
            return web.Response(text="ready\n")
        failure = daemon.node.failure
        return web.Response(status=503, text=f"cannot write the state: {failure}\n" if failure else "stopping\n")

    async def _ask(self, request: web.Request, shape: type[requests.OfStream], *others: str) -> Any:
        asked = read_query(request, shape, others, stream=request.match_info["name"])
        return await self._bridge.ask(msgspec.to_builtins(asked))
