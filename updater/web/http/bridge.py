"""From the web server's thread to the one that owns the state, and from answers and errors to responses."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web

from updater import limits
from updater.config.settings import Role
from updater.daemon import Daemon
from updater.jobs import Job
from updater_client.errors import RequestError
from updater_client.verbs import StartingOver

STATUSES = {
    "bad_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "wrong_method": 405,
    "too_slow": 408,
    "conflict": 409,
    "too_large": 413,
    "internal": 500,
    "unavailable": 503,
    "start_over": 503,
}


class Bridge:
    """Runs jobs on the daemon's thread, and awaits their results."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self._open = 0

    async def read[T](self, make: Callable[[], Job[T]]) -> T:
        """Run a job that changes nothing. It counts as open until it ends, even if its caller has gone."""
        if self._open >= limits.OPEN_QUERIES:
            raise RequestError("unavailable", f"{limits.OPEN_QUERIES} queries are open already; try again shortly")
        self._open += 1
        future = asyncio.wrap_future(self.daemon.scheduler.submit(lambda: self._persisting(make)))
        future.add_done_callback(self._close)
        return await asyncio.shield(future)

    async def ask(self, request: dict[str, Any]) -> Any:
        return await self.read(lambda: self.answer(request, "read"))

    async def write[T](self, make: Callable[[], Job[T]]) -> T:
        return await asyncio.wrap_future(self.daemon.scheduler.submit(make))

    def answer(self, request: dict[str, Any], role: Role) -> Job[Any]:
        return self.daemon.dispatcher.answer(request, self.daemon.clock(), role)

    def _persisting[T](self, make: Callable[[], Job[T]]) -> Job[T]:
        attempt = StartingOver()
        while True:
            with attempt:
                return (yield from self.daemon.node.state.unbroken(make()))

    def _close(self, future: asyncio.Future[Any]) -> None:
        self._open -= 1
        future.exception()  # or asyncio would log it, if the caller has gone


def as_json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def refusal(error: RequestError) -> web.Response:
    response = as_json({"code": error.code, "error": str(error)}, STATUSES[error.code])
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if response.status == 503:
        response.headers["Retry-After"] = "1"
    return response
