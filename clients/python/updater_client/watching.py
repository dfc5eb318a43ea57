"""Follow a stream's snapshots, and keep its whole table.

Rows are absolute, so applying a message twice, or over a newer table, does no lasting harm. A gap is mended by paged
queries: asking for a full snapshot would make every other subscriber take one too, and fall behind in turn.
"""

import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import zmq

from updater_client.client import Client
from updater_client.encoding import unpack
from updater_client.errors import RequestError, Unreachable, unknown
from updater_client.link import Keys, Link
from updater_client.protocol import SNAPSHOT_COLUMNS
from updater_client.verbs import Row, as_rows

CATCH_UP_S = 1.0  # a caller who is slower than the stream skips tables, and does not fall behind
Table = dict[tuple[str, ...], Row]


class Follower:
    """The table, given the messages of one topic. It has no socket."""

    def __init__(self) -> None:
        self.table: Table = {}
        self.is_whole = self.has_gap = False
        self.is_amid_snapshot = False
        self._position: tuple[str, int] | None = None  # the run and sequence of the last message
        self._building: Table | None = None

    def take(self, snapshot: dict[str, Any]) -> None:
        run, sequence = snapshot["run"], snapshot["sequence"]
        if self._position and self._position[0] == run and sequence <= self._position[1]:
            return
        if snapshot["full"] and snapshot["part"] == 1:
            self._building = {}
            self.has_gap = False
        elif self._position != (run, sequence - 1):
            self._lose()
        self._position = (run, sequence)
        self.is_amid_snapshot = snapshot["part"] < snapshot["parts"]
        table = self.table if self._building is None else self._building
        for key in zip(*snapshot["removed"].values(), strict=True):
            table.pop(key, None)
        table.update(_keyed(as_rows(snapshot)))
        if self._building is not None and not self.is_amid_snapshot:
            self.table = self._building
            self._building = None
            self.is_whole = True

    def hear(self, run: str, sequence: int) -> None:
        """The heartbeat says which message was the last."""
        if self._position != (run, sequence):
            self._lose()
            self._position = (run, sequence)
            self.is_amid_snapshot = False

    def mend(self, rows: list[Row]) -> None:
        self.table = dict(_keyed(rows))
        self._building = None
        self.is_whole = True
        self.has_gap = False

    def postpone(self) -> None:
        """The gap cannot be mended now. The next message or heartbeat shows it again."""
        self.has_gap = False
        self._position = None

    def _lose(self) -> None:
        self.is_whole = False
        self.has_gap = True
        self._building = None


def _keyed(rows: list[Row]) -> Iterator[tuple[tuple[str, ...], Row]]:
    return ((tuple(row["labels"].values()), row) for row in rows)


def watch(
    endpoint: str,
    stream: str,
    *,
    serve: str | None = None,
    timeout: float | None = None,
    key: str | Path | None = None,
    server_key: str | Path | None = None,
) -> Generator[list[Row]]:
    """Yield the stream's whole table at once, and again whenever it has changed.

    `endpoint` is the daemon's `publish`. Gaps are mended through `serve`, by default the port that the heartbeat names.
    It waits out a restart; with `timeout`, it raises TimeoutError once the daemon has been silent for that long.
    """
    link = Link(endpoint, Keys.read(key, server_key), zmq.SUB)
    follower = Follower()
    topic = f"snapshot/{stream}/"
    heard = time.monotonic()
    has_news = False
    address = serve
    try:
        link.socket.subscribe("heartbeat/")
        link.socket.subscribe(topic)
        while True:
            is_ready = link.socket in link.poll(0 if has_news else 0.25)
            if not is_ready and timeout is not None and time.monotonic() - heard > timeout:
                raise link.unreachable()
            until = time.monotonic() + CATCH_UP_S
            while link.socket.poll(0) and (time.monotonic() < until or follower.is_amid_snapshot):
                name, body = link.socket.recv_multipart()
                message = unpack(body)
                heard = time.monotonic()
                if name != b"heartbeat/":
                    follower.take(message)
                    has_news = True
                elif topic in message["sequences"]:
                    follower.hear(message["run"], message["sequences"][topic])
                    address = serve or _beside(endpoint, message["serve"])
                else:
                    known = [name.split("/")[1] for name in message["sequences"] if name.startswith("snapshot/")]
                    raise RequestError("not_found", unknown("stream", stream, known))
            if follower.has_gap and address:
                try:
                    with Client(address, timeout=timeout or 5, key=key, server_key=server_key) as client:
                        follower.mend(_table_of(client, stream))
                    has_news = True
                except Unreachable:
                    link.socket.subscribe(topic)  # the last resort, which brings a full snapshot
                    follower.has_gap = False
                except RequestError as error:
                    if error.code != "unavailable":
                        raise
                    follower.postpone()
            if has_news and follower.is_whole and not follower.is_amid_snapshot:
                yield list(follower.table.values())
                heard = time.monotonic()
            has_news = False
    finally:
        link.close()


def _table_of(client: Client, stream: str) -> list[Row]:
    """With the fields of the stream's snapshots."""
    has_quantiles = client.status()["streams"].get(stream, {}).get("family") == "histogram"
    return client.summary(stream, fields=[*SNAPSHOT_COLUMNS, "quantiles"] if has_quantiles else SNAPSHOT_COLUMNS)


def _beside(publish: str, serve: str) -> str:
    """The daemon's `serve` address as seen from here: its port, on the host by which `publish` was reached."""
    if publish.startswith("tcp://") and serve.startswith("tcp://"):
        return f"{publish.rpartition(':')[0]}:{serve.rpartition(':')[2]}"
    return serve
