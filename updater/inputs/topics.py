"""Sorts the frames that publishers sent into bodies, by the streams that take their topic."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from updater import limits
from updater.config import StreamConfig

NUMBER = re.compile(rb"#([ -~]{1,%d}):(\d{1,18})" % limits.NAME_CHARACTERS)
TEXT = re.compile(rb"[ -~]{3,}")
TRAILER_BYTES = 8  # enough for a 64-bit sequence number
REMEMBERED_TOPICS = 10_000

type Streams = tuple[str, ...]


@dataclass
class Sorted:
    """What some messages held."""

    bodies: defaultdict[Streams, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    numbers: dict[str, list[int]] = field(default_factory=dict)  # as in a Delta
    strays: int = 0  # messages that no stream takes
    stray_topic: bytes = b""


class Topics:
    """Which streams take which topic. `prefixes` are what to subscribe to."""

    def __init__(self, streams: Iterable[StreamConfig]) -> None:
        self._wanted = [((it.name if it.topic is None else it.topic).encode(), it.name) for it in streams]
        self.prefixes = {topic.removesuffix(b"*") for topic, _ in self._wanted}
        self._openings = sorted(self.prefixes - {b""}, key=len, reverse=True)
        self._known: dict[bytes, Streams] = {}

    def streams(self, topic: bytes) -> Streams:
        if len(topic) > limits.LABEL_CHARACTERS:
            return ()
        if topic not in self._known:
            if len(self._known) > REMEMBERED_TOPICS:
                self._known.clear()
            spellings = topic, topic.removesuffix(b"\0")  # A program in C may send the end of its string too.
            self._known[topic] = tuple(
                name
                for wanted, name in self._wanted
                if wanted in spellings or (wanted.endswith(b"*") and topic.startswith(wanted[:-1]))
            )
        return self._known[topic]

    def sort(self, messages: Iterable[list[bytes]], into: Sorted, count_strays: bool) -> bytes | None:
        """Returns the last topic that no stream takes."""
        stray = None
        for topic, *bodies in messages:
            if bodies and (number := NUMBER.fullmatch(bodies[-1])):
                _count(into.numbers, number[1].decode(), int(number[2]))
                bodies.pop()
            if bodies and len(bodies[-1]) <= TRAILER_BYTES and self._ends_in_trailer(topic, bodies):
                bodies.pop()
            if not bodies:
                topic, body = self._split(topic)
                bodies = [body]
            if streams := self._known.get(topic) or self.streams(topic):
                into.bodies[streams] += bodies
                continue
            stray = topic
            if count_strays:
                into.strays += 1
                into.stray_topic = topic
        return stray

    def _ends_in_trailer(self, first: bytes, others: list[bytes]) -> bool:
        """Whether a body is followed by a few binary bytes that are no event, such as a sequence number."""
        if TEXT.fullmatch(others[-1]) or (len(others) == 1 and not self._split(first)[1]):
            return False
        with suppress(msgspec.DecodeError, ValueError):
            return not msgspec.msgpack.decode(others[-1], type=dict[str, object] | list[dict[str, object]])
        return True

    def _split(self, frame: bytes) -> tuple[bytes, bytes]:
        """The topic and the body of a lone frame."""
        start = next((len(opening) for opening in self._openings if frame.startswith(opening)), 0)
        end = _end_of_text(frame, start)
        if start and end == len(frame) and frame.startswith(b" ", start):
            end = start  # Plain text after a wanted topic is a body that cannot be read, and not another topic.
        topic = frame[:end] if frame[:end] in self.prefixes else frame[:end].rstrip()
        return (b"", frame) if not self.streams(topic) and self.streams(b"") else (topic, frame[end:])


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
