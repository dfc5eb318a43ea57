"""The client: `observe`, over a bounded buffer that a background thread sends, and the verbs."""

import time
import weakref
from functools import partial
from pathlib import Path
from typing import Any, Self, get_args

from updater_client.asking import Asker
from updater_client.buffer import Buffer, Settings, WhenFull
from updater_client.encoding import UNPACKABLE, column_bodies, encode
from updater_client.link import Keys
from updater_client.protocol import DEFAULT_SERVE
from updater_client.verbs import Verbs

ARRAY_ROWS = 131_072
DISTINCT_ROWS = 32_768  # The daemon takes a message in one piece, and so many new users take it some 40 ms.


class Client(Verbs):
    """Safe to share between threads and greenlets, to go on using after a fork, and to leave unclosed.

    `max_buffer` events are held until the daemon has them on disk. When that is full, `observe` waits for a daemon that
    is taking events, but not for one that is away: it then drops the event, and counts it in `lost`.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_SERVE,
        *,
        timeout: float = 30.0,
        connect_timeout: float | None = None,
        max_buffer: int = 1_000_000,
        when_full: WhenFull = "auto",
        key: str | Path | None = None,
        server_key: str | Path | None = None,
    ) -> None:
        if when_full not in get_args(WhenFull) or max_buffer < 1:
            raise ValueError('when_full is "auto", "wait" or "drop", and max_buffer is at least 1')
        keys = Keys.read(key, server_key)
        self.endpoint = endpoint
        self._options = {"connect_timeout": connect_timeout, "max_buffer": max_buffer, "when_full": when_full}
        self._key_files = {"key": key, "server_key": server_key}
        self._buffer = Buffer.obtain(Settings(endpoint, keys, max_buffer, when_full), timeout)
        self._asker = Asker(endpoint, keys, timeout, timeout if connect_timeout is None else connect_timeout)
        weakref.finalize(self, _abandon, self._buffer, self._asker).atexit = False

    @property
    def timeout(self) -> float:
        return self._buffer.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._buffer.timeout = seconds

    @property
    def lost(self) -> dict[str, int]:
        """How many of this process's events did not count, or may not have, by reason. It never waits."""
        return dict(self._buffer.session.losses.totals)

    @property
    def dropped(self) -> int:
        return self.lost.get("dropped", 0)

    def observe(self, stream: str, value: Any = None, /, **fields: Any) -> None:
        """Record one event, and return at once. Its labels and optional fields are keywords."""
        if value is not None:
            fields["value"] = value
        event: Any
        try:
            event = encode(fields)  # Bytes, unlike dicts that wait, are no work for the garbage collector.
        except UNPACKABLE:
            event = fields  # It is tried again, or reported, with its batch.
        buffer = self._buffer
        if next(buffer.permits, False) or buffer.renew_permits():
            try:
                buffer.queues[stream].append(event)
            except KeyError:
                buffer.queues.setdefault(_name(stream), []).append(event)

    def observe_many(self, stream: str, values: Any = None, /, **fields: Any) -> None:
        """Record many events. Each argument is a list, an array, a pandas column, or one value for all."""
        taken = 0
        observed = time.monotonic()
        columns = fields if values is None else fields | {"value": values}
        for body in column_bodies(columns, min(ARRAY_ROWS, self._buffer.settings.max_buffer), DISTINCT_ROWS):
            self._buffer.add(_name(stream), body, observed, taken)
            taken += body.events

    def flush(self, timeout: float | None = None) -> None:
        """Wait until all that was observed is on disk. Raises Rejected, once, or TimeoutError, which loses nothing."""
        self._buffer.flush(timeout)

    def request(self, request: dict[str, Any]) -> Any:
        self._buffer.catch_up()
        return self._asker.request(request)

    def close(self, timeout: float | None = None) -> None:
        """Flush, and let go of the thread and the sockets whether or not that succeeds."""
        try:
            self._buffer.close(timeout)
        finally:
            self._asker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is not None:
            self._buffer.close_quietly(time.monotonic())
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets a client with the same settings and an empty buffer, as it would by a fork."""
        options: dict[str, Any] = {"timeout": self.timeout, **self._options, **self._key_files}
        return partial(type(self), self.endpoint, **options), ()


def _abandon(buffer: Buffer, asker: Asker) -> None:
    buffer.abandon()
    asker.close()


def _name(stream: object) -> str:
    if not isinstance(stream, str) or not stream.isprintable() or len(stream) > 1000:
        raise TypeError(f"the first argument is the stream's name, not {stream!r:.60}")
    return stream
