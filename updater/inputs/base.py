"""What the daemon asks of an input."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from updater.config import Config
from updater.ingest.delta import Delta
from updater.ingest.pipeline import Published


class Arrivals(NamedTuple):
    """Events for the pipeline, and the delta that they are committed in.

    The input puts its position in that delta, as `numbers` or a `receipt`, and what it had to reject by itself.
    """

    published: list[Published]
    delta: Delta


class Input(ABC):
    """All methods are called on the daemon's one thread, and none may block."""

    is_backlogged = False  # More was waiting than the last `read` took.

    @abstractmethod
    def configure(self, config: Config) -> None:
        """At the start and after each reload, with nothing held."""

    @abstractmethod
    def read(self, now: float, at_once: bool) -> Arrivals | None:
        """Called in every turn of the loop. It may hold events to make a larger batch, unless they are due at once."""

    def watched(self) -> list[Any]:
        """ZeroMQ sockets or file descriptors that are to wake the loop."""
        return []

    def wakes_at(self) -> float:
        """The `time.monotonic()` at which it wants a turn in any case."""
        return math.inf

    def mend(self) -> None:  # noqa: B027
        """Called once a second."""
