"""Sort the frames that publishers sent by stream.

Asking ZeroMQ whether a frame has another after it costs five times as much as receiving it. So frames are drained into
one flat list, and messages are told apart by content: a body opens as a map or a list does, a message's number with
"#", and a topic with neither.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from updater import limits
from updater.config import StreamConfig

BODY = re.compile(rb"\s*[\[{]|[\x80-\x9f\xdc-\xdf]")
NUMBER = re.compile(rb"#([ -~]{1,%d}):(\d{1,18})" % limits.NAME_CHARACTERS)


@dataclass
class Sorted:
    bodies: defaultdict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))  # by stream
    numbers: dict[str, list[int]] = field(default_factory=dict)  # as in a Delta
    strays: int = 0  # messages that no stream takes
    stray_topic: bytes = b""


class Topics:
    def __init__(self, streams: Iterable[StreamConfig]) -> None:
        self._wanted = [
            ((stream.name if stream.topic is None else stream.topic).encode(), stream.name) for stream in streams
        ]
        self.prefixes = {topic.removesuffix(b"*") for topic, _ in self._wanted}
        self._openings = tuple(sorted(self.prefixes - {b""}, key=len, reverse=True))
        self._known: dict[bytes, list[str]] = {}

    def streams(self, topic: bytes) -> list[str]:
        if topic not in self._known:
            if len(self._known) > 10_000:
                self._known.clear()
            self._known[topic] = [
                name
                for wanted, name in self._wanted
                if topic == wanted or (wanted.endswith(b"*") and topic.startswith(wanted[:-1]))
            ]
        return self._known[topic]

    def sort(self, frames: list[bytes], into: Sorted, count_strays: bool) -> None:
        """`frames` are whole messages."""
        if not self._sort_plain(frames[::2], frames[1::2], into):
            self._sort_any(frames, into, count_strays)

    def _sort_plain(self, topics: list[bytes], bodies: list[bytes], into: Sorted) -> bool:
        """Nearly always, the frames alternate between a topic that has been seen before and a body."""
        if len(topics) != len(bodies):
            return False
        distinct = {topics[0]} if topics.count(topics[0]) == len(topics) else set(topics)
        first, last = min(bodies)[:1], max(bodies)[:1]
        are_bodies = b"\x80" <= first <= last <= b"\xdf" or (
            first >= b"[" and {it[:1] for it in bodies} <= {b"[", b"{"}
        )
        if not (are_bodies and all(map(self._known.get, distinct))):
            return False
        lists = {topic: [into.bodies[name] for name in self._known[topic]] for topic in distinct}
        if len(distinct) == 1:
            for own in lists[topics[0]]:
                own += bodies
        else:
            for topic, body in zip(topics, bodies, strict=True):
                for own in lists[topic]:
                    own.append(body)
        return True

    def _sort_any(self, frames: list[bytes], into: Sorted, count_strays: bool) -> None:
        place = 0
        while place < len(frames):
            topic, body = frames[place], frames[place + 1] if place + 1 < len(frames) else None
            place += 1
            if topic[:1] == b"#" and (number := NUMBER.fullmatch(topic)) and not self.streams(topic):
                _count(into.numbers, number[1].decode(), int(number[2]))
                continue
            if topic not in self.prefixes and (lone := self._split(topic)):
                topic, body = lone
            elif body is not None and (BODY.match(body) or not body.startswith(self._openings)):
                place += 1
            else:
                body = b""
            names = self.streams(topic) if len(topic) <= limits.LABEL_CHARACTERS else []
            for name in names:
                into.bodies[name].append(body)
            if count_strays and not names:
                into.strays, into.stray_topic = into.strays + 1, topic

    def _split(self, frame: bytes) -> tuple[bytes, bytes] | None:
        """The topic and the body, if the frame holds both."""
        if self._known.get(frame):
            return None
        start = next((len(opening) for opening in self._openings if frame.startswith(opening)), 0)
        end = _end_of_text(frame, start)
        if not BODY.match(frame, end):
            return None
        topic = frame[:end]
        return topic if topic in self.prefixes else topic.rstrip(), frame[end:]


def _end_of_text(frame: bytes, start: int) -> int:
    """Where the topic ends: at a bracket, or at a byte that is not UTF-8, as msgpack's openings are not."""
    head = frame[start : start + limits.LABEL_CHARACTERS]
    try:
        head.decode()
    except UnicodeDecodeError as error:
        head = head[: error.start]
    return start + len(re.split(rb"[\[{\xdc-\xdf]", head, maxsplit=1)[0])


def _count(numbers: dict[str, list[int]], publisher: str, number: int) -> None:
    runs = numbers.setdefault(publisher, [])
    if runs and runs[-1] == number - 1:
        runs[-1] = number
    else:
        runs += [number, number]
