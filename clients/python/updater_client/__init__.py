"""Send events to an updater daemon, ask it questions, and watch its snapshots."""

from typing import TYPE_CHECKING

from updater_client.errors import BufferFull, InDoubt, Rejected, RequestError, Unreachable, UpdaterError

if TYPE_CHECKING:
    from updater_client.aio import AsyncClient, watch_async
    from updater_client.client import Client
    from updater_client.watching import watch
else:

    def __getattr__(name):
        """ZeroMQ is imported when it is first needed: `Engine` and `replay` use this package without it."""
        if name == "Client":
            from updater_client.client import Client as found
        elif name == "watch":
            from updater_client.watching import watch as found
        elif name == "AsyncClient":
            from updater_client.aio import AsyncClient as found
        elif name == "watch_async":
            from updater_client.aio import watch_async as found
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return found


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
