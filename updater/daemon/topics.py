"""Sort what publishers sent by stream.

Asking ZeroMQ whether a frame has another after it costs five times as much as receiving it. Where every topic is a
plain name, we need not: no body and no number can begin as a topic does, so a flat list of frames tells its own
messages apart. A topic that is empty or ends in `*` could begin any way, and then the messages must be taken whole.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from updater import limits
from updater.config import StreamConfig

BODY = re.compile(rb"\s*[\[{]|[\x80-\x9f\xdc-\xdf]")
NUMBER = re.compile(rb"#([ -~]{1,%d}):(\d{1,18})" % limits.NAME_CHARACTERS)
PLAIN = re.compile(rb"[^\s\[{#\xdc-\xdf].*(?<!\*)", re.DOTALL)


@dataclass
class Sorted:
    bodies: defaultdict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))  # by stream
    numbers: dict[str, list[int]] = field(default_factory=dict)  # as in a Delta
    strays: int = 0  # messages that no stream takes
    stray_topic: bytes = b""


class Topics:
    def __init__(self, streams: Iterable[StreamConfig]) -> None:
        self._wanted = [((it.name if it.topic is None else it.topic).encode(), it.name) for it in streams]
        self.prefixes = {topic.removesuffix(b"*") for topic, _ in self._wanted}
        self.are_plain = all(PLAIN.fullmatch(topic) for topic, _ in self._wanted)
        self._openings = tuple(sorted(self.prefixes - {b""}, key=len, reverse=True))
        self._known: dict[bytes, list[str]] = {}

    def streams(self, topic: bytes) -> list[str]:
        if len(topic) > limits.LABEL_CHARACTERS:
            return []
        if topic not in self._known:
            if len(self._known) > 10_000:
                self._known.clear()
            self._known[topic] = [
                name
                for wanted, name in self._wanted
                if topic == wanted or (wanted.endswith(b"*") and topic.startswith(wanted[:-1]))
            ]
        return self._known[topic]

    def sort(self, messages: Iterable[list[bytes]], into: Sorted, count_strays: bool) -> None:
        for frames in messages:
            if number := len(frames) > 1 and NUMBER.fullmatch(frames[-1]):
                _count(into.numbers, number[1].decode(), int(number[2]))
            topic, body = frames[:2] if len(frames) - bool(number) > 1 else self._split(frames[0])
            names = self.streams(topic)
            for name in names:
                into.bodies[name].append(body)
            if count_strays and not names:
                into.strays, into.stray_topic = into.strays + 1, topic

    def sort_flat(self, frames: list[bytes], into: Sorted, count_strays: bool) -> None:
        """The frames of whole messages, end to end. Only for plain topics."""
        if not self._sort_pairs(frames[::2], frames[1::2], into):
            self.sort(self._messages(frames), into, count_strays)

    def _sort_pairs(self, topics: list[bytes], bodies: list[bytes], into: Sorted) -> bool:
        """Nearly always, the frames alternate between a topic and a body."""
        if len(topics) != len(bodies):
            return False
        distinct = {topics[0]} if topics.count(topics[0]) == len(topics) else set(topics)
        is_msgpack = min(bodies) >= b"\x80" > max(self._openings)  # so none of them begins as a topic does
        if not (distinct <= self.prefixes and (is_msgpack or all(map(BODY.match, bodies)))):
            return False
        lists = {topic: [into.bodies[name] for name in self.streams(topic)] for topic in distinct}
        if len(distinct) == 1:
            for own in lists[topics[0]]:
                own += bodies
        else:
            for topic, body in zip(topics, bodies, strict=True):
                for own in lists[topic]:
                    own.append(body)
        return True

    def _messages(self, frames: list[bytes]) -> list[list[bytes]]:
        messages, awaits_body = [[frames[0]]], self._is_topic(frames[0])
        for frame in frames[1:]:
            if not frame.startswith(self._openings) and (awaits_body or NUMBER.fullmatch(frame)):
                messages[-1].append(frame)
                awaits_body = False
            else:
                messages.append([frame])
                awaits_body = self._is_topic(frame)
        return messages

    def _is_topic(self, frame: bytes) -> bool:
        return frame in self.prefixes or not self._split(frame)[1]

    def _split(self, frame: bytes) -> tuple[bytes, bytes]:
        """The topic and the body of a lone frame."""
        start = next((len(opening) for opening in self._openings if frame.startswith(opening)), 0)
        end = _end_of_text(frame, start)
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
