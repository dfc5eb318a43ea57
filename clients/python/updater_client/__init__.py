"""Send events to an updater daemon, ask it questions, and watch its snapshots."""

from importlib import import_module
from typing import TYPE_CHECKING

from updater_client.errors import BufferFull, InDoubt, Rejected, RequestError, Unreachable, UpdaterError

if TYPE_CHECKING:
    from updater_client.aio import AsyncClient, watch_async
    from updater_client.client import Client
    from updater_client.watching import watch
else:

    def __getattr__(name):
        """ZeroMQ is imported when it is first needed: `Engine` and `replay` use this package without it."""
        modules = {"Client": "client", "watch": "watching", "AsyncClient": "aio", "watch_async": "aio"}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{modules[name]}"), name)


__all__ = [
    "AsyncClient",
    "BufferFull",
    "Client",
    "InDoubt",
    "Rejected",
    "RequestError",
    "Unreachable",
    "UpdaterError",
    "watch",
    "watch_async",
]
