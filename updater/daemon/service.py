"""What can live beside the daemon's loop, such as the web server or a cluster's hub."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from updater.config import StreamConfig
from updater.jobs import Job
from updater.protocol.server import Operation

if TYPE_CHECKING:
    from updater.daemon.daemon import Daemon


class Service:
    """The daemon asks each service what it adds. Every method is called on the loop's thread."""

    def start(self, daemon: Daemon) -> None:
        pass

    def stop(self) -> None:
        pass

    def jobs(self) -> Mapping[str, Callable[[float], Job[None]]]:
        """To be started in each publishing interval, and given the time."""
        return {}

    def operations(self) -> Mapping[str, Operation]:
        """Further requests on the `serve` socket."""
        return {}

    def welcome(self) -> dict[str, Any]:
        """Further fields for a client that says hello."""
        return {}

    def status(self) -> dict[str, Any]:
        return {}

    def leaves(self, streams: list[StreamConfig]) -> list[StreamConfig]:
        """Which of these streams it leaves to the daemon to take from the publishers in `subscribe`."""
        return streams
