"""What the daemon asks of an input."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from updater.config import Config
from updater.ingest.delta import Delta
from updater.ingest.pipeline import Parsed, Published
from updater.state.state import State


class Arrivals(NamedTuple):
    """Events for the pipeline, still encoded or already in columns, and the delta that they are committed in.

    The input puts its position in that delta, as `numbers` or `positions`, and what it had to reject by itself.
    """

    published: list[Published]
    delta: Delta
    parsed: Sequence[Parsed] = ()


class Host(NamedTuple):
    """What the daemon lends to an input."""

    state: State  # to read only, and only on the daemon's thread
    wake: Callable[[], None]  # gives the loop a turn; any thread may call it


def as_utf8(data: bytes) -> bytes:
    """With U+FFFD for each byte that is not."""
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError:
        return data.decode(errors="replace").encode()
    return data


class Input(ABC):
    """All methods are called on the daemon's one thread, and none may block.

    The input of an `[inputs.NAME]` table is made as `Kind(settings, host)`, and anew when a reload changes that table.
    Its constructor takes what may be refused, such as a port, and raises ConfigError if it is. The reload may still
    fail after that, so the work begins only with `configure`.
    """

    is_backlogged = False  # More was waiting than the last `read` took.
    is_blind = False  # It cannot reach its source, so a lack of events says nothing.

    @abstractmethod
    def configure(self, config: Config) -> None:
        """At the start and after each reload, with nothing held, and everything committed."""

    @abstractmethod
    def read(self, now: float, at_once: bool) -> Arrivals | None:
        """Called in every turn of the loop. It may hold events to make a larger batch, unless they are due at once."""

    def streams(self) -> set[str]:
        """Those that it is known to feed. Only an input that can be blind needs to say."""
        return set()

    def watched(self) -> list[Any]:
        """ZeroMQ sockets or file descriptors that are to wake the loop."""
        return []

    def wakes_at(self) -> float:
        """The `time.monotonic()` at which it wants a turn in any case."""
        return math.inf

    def mend(self) -> None:  # noqa: B027
        """Called once a second."""

    def status(self) -> dict[str, Any]:
        """Its health: `error` in plain words while something is wrong, and any figures of its own. No secret."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Give back its sockets, files and threads. It may never have been configured."""
