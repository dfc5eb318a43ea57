"""The client for asyncio. Each call that can wait is the plain client's own, run in a thread and awaited.

The threads are not those of the loop's default executor, which an outage would use up, and with it the program's DNS.
"""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, Self, get_origin

from updater_client.asking import MOST_AT_ONCE
from updater_client.client import Client
from updater_client.errors import Unreachable
from updater_client.protocol import DEFAULT_SERVE
from updater_client.verbs import Row, Verbs
from updater_client.waiting import cancellation
from updater_client.watching import watch

THREAD_NAME = "updater-client-call"
THREAD_START_S = 1.0  # even a call with no timeout to speak of gets this long to begin


class AsyncClient:
    """Takes the arguments of `Client`. `observe` is a plain call; the other methods and every verb are awaited."""

    def __init__(self, endpoint: str = DEFAULT_SERVE, **options: Any) -> None:
        self._client = Client(endpoint, **options)
        self._executors: dict[tuple[int, str], Executor] = {}
        self.observe = self._client.observe

    @property
    def lost(self) -> dict[str, int]:
        return self._client.lost

    @property
    def dropped(self) -> int:
        return self._client.dropped

    async def observe_many(self, stream: str, values: Any = None, /, **fields: Any) -> None:
        await _run(self._executor("adding"), partial(self._client.observe_many, stream, values, **fields))

    async def flush(self, timeout: float | None = None) -> None:
        patience = self._client.timeout if timeout is None else timeout
        await _run(self._executor("flushing"), partial(self._client.flush, timeout), patience)

    async def close(self, timeout: float | None = None) -> None:
        await self._close(partial(self._client.close, timeout))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        await self._close(partial(self._client.__exit__, kind, error, traceback))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Any verb, as a coroutine function or, if it returns an iterator, as an asynchronous generator."""
        if name.startswith("_") or not hasattr(Verbs, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        verb = getattr(self._client, name)
        if get_origin(verb.__annotations__.get("return")) in (Iterator, Generator):
            return wraps(verb)(lambda *arguments, **options: _iterate(partial(verb, *arguments, **options)))

        @wraps(verb)
        async def ask(*arguments: Any, **options: Any) -> Any:
            return await _run(self._executor("asking"), partial(verb, *arguments, **options), self._client.timeout)

        return ask

    def _executor(self, purpose: str) -> Executor:
        """One for each purpose, so that slow questions hold up no flush. Threads do not survive a fork."""
        key = os.getpid(), purpose
        if key not in self._executors:
            self._executors[key] = ThreadPoolExecutor(MOST_AT_ONCE, THREAD_NAME)
        return self._executors[key]

    async def _close(self, close: Callable[[], None]) -> None:
        try:
            await _run(self._executor("closing"), close)
        finally:
            while self._executors:
                self._executors.popitem()[1].shutdown(wait=False)


def watch_async(endpoint: str, stream: str, **options: Any) -> AsyncGenerator[list[Row]]:
    """`watch`, for `async for`."""
    return _iterate(partial(watch, endpoint, stream, **options))


async def _iterate[T](call: Callable[[], Iterator[T]]) -> AsyncGenerator[T]:
    def lazily() -> Generator[T]:
        yield from call()

    items = lazily()
    executor = ThreadPoolExecutor(1, THREAD_NAME)
    end: Any = object()
    try:
        while (item := await _run(executor, partial(next, items, end))) is not end:
            yield item
    finally:
        executor.submit(items.close)  # after a `next` that may still be running
        executor.shutdown(wait=False)


async def _run[T](executor: Executor, call: Callable[[], T], patience: float | None = None) -> T:
    """`patience` is how long the call may wait for a thread. Cancelling the task ends the call's own waits too."""
    cancelled = threading.Event()
    context = copy_context()
    context.run(cancellation.set, cancelled)
    work: Future[T] = executor.submit(context.run, call)
    outcome = asyncio.wrap_future(work)
    try:
        await asyncio.wait([outcome], timeout=None if patience is None else max(patience, THREAD_START_S))
        if work.cancel():
            raise Unreachable(f"{MOST_AT_ONCE} earlier calls are still waiting for the daemon")
        return await outcome
    finally:
        cancelled.set()
        outcome.cancel()
