"""Batches that are on disk, and whose senders may not have been told.

A log shipper sends a batch again if it got no answer, and gives it no key. Its bytes alone cannot show a repeat, since
two batches may be the same. So a mark is committed with the events and taken away once the answer has gone out, and
only a batch that finds its own mark is a repeat. Marks are kept among the positions, under names that no input has.
"""

import hashlib
import re
from typing import Any

from updater.ingest.delta import Delta
from updater.state.node import Node

PREFIX = "/unanswered/"
MOST_MARKS = 10_000
# Batches without times are the same too often: the next one would be lost in place of one that was never sent again.
# So are lone events with whole seconds, from a sender that never waits for its answers.
DATED = re.compile(
    rb'"(?:@?timestamp|date|time)": ?"?(?:\d{10}|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?P<fraction>\.?0*[1-9])?'
)


def mark_of(topic: str, body: bytes) -> str | None:
    """None for a batch that cannot be known again."""
    first = DATED.search(body)
    if not first or not (first["fraction"] or DATED.search(body, first.end())):
        return None
    digest = hashlib.sha256(f"{topic!a}".encode())
    digest.update(body)
    return PREFIX + digest.hexdigest()[:32]


def earlier_reply(node: Node, mark: str) -> dict[str, Any] | None:
    """What was to be answered when this mark was made, if it is still there."""
    if any(isinstance(record, Delta) and mark in record.positions for record in node.staged):
        node.settle()
    return node.state.senders.positions.get(mark)


def marking(node: Node, mark: str, reply: dict[str, Any]) -> dict[str, Any]:
    """The positions to commit with the events. The oldest mark makes room, since its sender has given up."""
    positions = node.state.senders.positions
    marks = [name for name in positions if name.startswith(PREFIX)] if len(positions) >= MOST_MARKS else []
    return dict.fromkeys(marks[: -MOST_MARKS + 1]) | {mark: reply}


def note_answer(node: Node, mark: str, now: float) -> None:
    if not node.failure:
        node.stage(Delta(time=now, positions={mark: None}))
