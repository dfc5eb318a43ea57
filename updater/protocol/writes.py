"""Events that come as a request, from HTTP or from a file, and are answered once they are on disk."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import msgspec
import numpy as np

from updater.ingest.columns import Columns, numbers
from updater.ingest.delta import Delta, Receipt, Rejected, Rejections, StreamDelta, add_rejections
from updater.ingest.faults import Faults
from updater.ingest.packed import read_column, read_columns
from updater.ingest.plan import Plan
from updater.jobs import Job
from updater.protocol import unanswered
from updater.query.requests import Ingest, Once
from updater.state.node import Node
from updater_client.errors import RequestError


class Unread(msgspec.Struct, gc=False):
    """An event whose fields are skipped."""


def writable(node: Node) -> None:
    if node.failure:
        raise RequestError("unavailable", f"the daemon cannot write its state: {node.failure}")


def refuse(node: Node, message: str, events: bytes | int, now: float) -> NoReturn:
    """For events that no stream takes, given as JSON or as their number. A sender may not read its errors."""
    count = events if isinstance(events, int) else _count_json(events)
    if count and not node.failure:
        node.stage(Delta(time=now, rejected={"unknown_stream": Rejected(count, message)}))
    raise RequestError("not_found", message)


def _count_json(body: bytes) -> int:
    with suppress(msgspec.DecodeError, RecursionError):
        if body.lstrip().startswith(b"["):
            return len(msgspec.json.decode(body, type=list[Unread]))
        return len(msgspec.json.Decoder(Unread).decode_lines(body))
    return 1


def ingest(node: Node, request: Ingest, now: float) -> Job[dict[str, Any]]:
    state = node.state
    once = request.once
    name = request.stream
    if once and (earlier := _earlier_reply(node, name, once)):
        return earlier
    writable(node)
    if request.json is not None:
        part, faults = state.pipeline.posted(name, request.json, now)
    else:
        part, faults = state.pipeline.digest(state.plans[name], _columns(state.plans[name], request, now), now)
    if request.more or not (request.size or request.json or once):  # a load ends with a request that holds nothing
        part.more = request.more
    part.undated = request.outside and "time" not in request.columns
    counts = _counts([part])
    receipt = (
        _receipt(name, once, counts | ({"rejections": _listed(faults, 1)} if faults.found else {})) if once else None
    )
    node.stage(Delta(time=now, streams=[part], receipt=receipt))
    reply = counts | {"rejections": _listed(faults, request.listed), "repeat": False}
    yield from node.committed()
    return reply


def ingest_on_topic(
    node: Node, topic: str, streams: Sequence[str], body: bytes, once: Once | None, now: float, mark: str | None = None
) -> Job[dict[str, Any]]:
    """The counts are summed over the streams, and given for each as well. `mark` stands in for a missing `once`."""
    place = f"/{topic}"  # No stream has such a name.
    if once and (earlier := _earlier_reply(node, place, once)):
        return earlier
    if mark and (earlier := unanswered.earlier_reply(node, mark)):
        return earlier | {"repeat": True}
    writable(node)
    digested = node.state.pipeline.posted_on_topic(streams, body, now)
    parts = [part for part, _ in digested]
    reply = _counts(parts) | {
        "streams": {part.stream: _counts([part]) for part in parts},
        "rejections": [{"stream": part.stream} | it for part, faults in digested for it in _listed(faults, 1)],
    }
    receipt = _receipt(place, once, reply) if once else None
    positions = unanswered.marking(node, mark, reply) if mark else {}
    node.stage(Delta(time=now, streams=parts, receipt=receipt, positions=positions))
    yield from node.committed()
    return reply | {"repeat": False}


def _earlier_reply(node: Node, name: str, once: Once) -> dict[str, Any] | None:
    """What these events were answered, if they have been counted already."""
    receipts = (record.receipt for record in node.staged if isinstance(record, Delta))
    if any(receipt and receipt.key == once.key for receipt in receipts):
        node.settle()
    known = node.state.senders.receipt(name, once.key) or Receipt(key=once.key, stream=name, position=0)
    if known.reply and not once.again and (known.position, known.finished) == (once.end, once.finished):
        return {"rejections": [], **known.reply, "repeat": True}
    if known.position != once.start and not once.again and not node.failure:
        raise RequestError("conflict", "someone else is sending the same data; wait for them, then run this again")
    return None


def _receipt(name: str, once: Once, reply: dict[str, Any]) -> Receipt:
    return Receipt(
        key=once.key, stream=name, position=once.end, finished=once.finished, lasting=once.lasting, reply=reply
    )


def _counts(parts: Sequence[StreamDelta]) -> dict[str, Any]:
    rejected: Rejections = {}
    for part in parts:
        add_rejections(rejected, part.rejected)
    return {
        "accepted": sum(part.accepted for part in parts),
        "ignored": sum(part.ignored for part in parts),
        "rejected": {reason: it.count for reason, it in rejected.items()},
    }


def _columns(plan: Plan, request: Ingest, now: float) -> Columns:
    try:
        columns = read_columns(request.columns, request.size, plan.sources(request.outside), now)
        if request.repeats is not None:
            repeats = numbers(read_column("repeats", request.repeats, request.size))
            if not ((repeats >= 1) & (repeats <= 1e12) & (repeats == np.floor(repeats + 0.0))).all():
                raise ValueError("repeats must be whole numbers from 1 to 10^12")
            if not plan.config.is_stateless:
                raise ValueError("this stream depends on the order of its events, so it takes no repeats")
            columns.repeats = repeats.astype(np.int64)
    except ValueError as error:
        raise RequestError("bad_request", str(error)) from None
    columns.in_seconds = request.seconds
    columns.outside = request.outside
    return columns


def _listed(faults: Faults, most: int) -> list[dict[str, Any]]:
    found = [
        {"row": row, "reason": reason, "message": describe(row)}
        for reason, rows, describe in faults.found
        for row in rows[:most].tolist()
    ]
    return sorted(found, key=lambda rejection: rejection["row"])
