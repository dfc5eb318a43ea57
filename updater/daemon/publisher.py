"""The XPUB socket: snapshots, results, alerts and the heartbeat. A topic that nobody takes costs nothing."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
import zmq

from updater.daemon.snapshots import Snapshots
from updater.jobs import Job, finish
from updater.sockets.gate import Gate
from updater.state import records
from updater.state.monitor import Monitor
from updater.state.node import Node

INSIDE = "inproc://published"  # for subscribers in the daemon's own process
QUEUED_MESSAGES = 2000
MESSAGES_A_SLICE = 100


class Publisher:
    """Follows who subscribes to which topic, and makes the jobs that publish to them."""

    def __init__(self, gate: Gate, node: Node, clock: Callable[[], float]) -> None:
        self.socket = gate.socket(zmq.XPUB, QUEUED_MESSAGES)
        self._unread = gate.unread
        self._node = node
        self._clock = clock
        self.socket.xpub_verbose = 1
        self.socket.maxmsgsize = 4096  # all that comes in is subscriptions
        self.socket.bind(INSIDE)
        self.run = node.new_token()[:8]
        self._prefixes: set[str] = set()
        self._sequences: dict[str, int] = {}
        self._snapshots: dict[str, Snapshots] = {}  # by topic
        self._monitors: dict[str, Monitor[Any]] = {}
        self._wanted: set[str] = set()  # the topics that someone takes
        self._newcomers: set[str] = set()  # those of monitors for which someone lacks the present results
        self._notices: dict[str, list[dict[str, Any]]] = {}
        node.listeners.append(self._hear)
        self._find_topics()

    def attend(self) -> None:
        """Take in subscriptions."""
        for _ in range(1000):
            if not self.socket.poll(0):
                break
            message = self.socket.recv()
            prefix = message[1:].decode(errors="replace")
            topics = [topic for topic in self._sequences if topic.startswith(prefix)]
            if message[:1] == b"\x01":
                self._prefixes.add(prefix)
                self._wanted.update(topics)
                self._ask_for_full(topics)
            elif message[:1] == b"\x00":
                self._prefixes.discard(prefix)
                self._find_wanted()

    def jobs(self) -> Iterator[tuple[str, Callable[[], Job[None]]]]:
        """The work that is due, by topic. A topic's job must end before its next begins."""
        for topic in self._wanted:
            if topic in self._monitors:
                yield topic, partial(self._publish_results, topic)
            elif self._snapshots[topic].is_due():
                yield topic, partial(self._publish_snapshot, topic)

    def beat(self, serve: str) -> None:
        beat = {"run": self.run, "time": self._clock(), "serve": serve, "sequences": self._sequences}
        self.socket.send_multipart([b"heartbeat/", msgspec.msgpack.encode(beat)])

    def _publish_snapshot(self, topic: str) -> Job[None]:
        drifting = sum(snapshots.stream.drifts for topic, snapshots in self._snapshots.items() if topic in self._wanted)
        for part in self._snapshots[topic].parts(drifting) if topic in self._snapshots else ():
            self._send(topic, part)
            yield

    def _publish_results(self, topic: str) -> Job[None]:
        monitor = self._monitors.get(topic)
        is_full = topic in self._newcomers
        if monitor is None:
            return
        self._newcomers.discard(topic)
        yield from self._send_each(topic, self._notices.pop(topic, []), full=False)
        news = yield from monitor.news(self._clock())
        yield from self._send_each(topic, (yield from monitor.results(self._clock())) if is_full else news, is_full)

    def _send_each(self, topic: str, messages: list[dict[str, Any]], full: bool) -> Job[None]:
        for number, message in enumerate(messages, 1):
            self._send(topic, message | {"full": full})
            if number % MESSAGES_A_SLICE == 0:
                yield

    def _send(self, topic: str, message: dict[str, Any]) -> None:
        if topic in self._sequences:
            self._sequences[topic] += 1
            body = msgspec.msgpack.encode(message | {"run": self.run, "sequence": self._sequences[topic]})
            self._unread.send(self.socket, topic.encode(), body)

    def _hear(self, record: records.AnyRecord) -> None:
        match record:
            case records.Declare() | records.Reset():
                self._publish_last_notices()
                self._find_topics()
                name = record.name if isinstance(record, records.Reset) else None
                for topic, snapshots in self._snapshots.items():
                    snapshots.must_be_full |= name in (None, snapshots.stream.config.name) and topic in self._wanted
                self._ask_for_full([topic for topic in self._wanted if topic.startswith("experiment/")])
            case records.Remove() if (topic := f"snapshot/{record.stream}/") in self._wanted:
                self._snapshots[topic].remove(record.keys)
            case records.Decision(kind="alert") if record.notice and f"alert/{record.name}/" in self._wanted:
                self._notices.setdefault(f"alert/{record.name}/", []).append(record.notice)

    def _publish_last_notices(self) -> None:
        """Of alerts that have left the config, while their topics are still there."""
        remaining = set(self._node.state.monitors.values())
        for topic in [topic for topic in self._notices if self._monitors[topic] not in remaining]:
            finish(self._send_each(topic, self._notices.pop(topic), full=False))

    def _ask_for_full(self, topics: list[str]) -> None:
        for topic in topics:
            if topic in self._snapshots:
                self._snapshots[topic].wants_full = True
            else:
                self._newcomers.add(topic)

    def _find_topics(self) -> None:
        state = self._node.state
        before = self._snapshots
        self._snapshots = {}
        for name, stream in state.streams.items():
            known = before.get(topic := f"snapshot/{name}/")
            self._snapshots[topic] = known if known and known.stream is stream else Snapshots(stream, self._clock)
        self._monitors = {f"{kind}/{name}/": monitor for (kind, name), monitor in state.monitors.items()}
        self._sequences = {topic: self._sequences.get(topic, 0) for topic in (*self._snapshots, *self._monitors)}
        self._find_wanted()

    def _find_wanted(self) -> None:
        prefixes = tuple(self._prefixes)
        self._wanted = {topic for topic in self._sequences if topic.startswith(prefixes)}
        self._notices = {topic: notices for topic, notices in self._notices.items() if topic in self._wanted}
