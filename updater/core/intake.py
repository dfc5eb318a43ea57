"""Messages to one Delta. With `admit` this runs in the owner of the state, and without it anywhere."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np

from updater.core.columns import Columns
from updater.core.decode import UNDECODABLE, read_columns
from updater.core.plan import Admit, Plan
from updater.core.records import Delta, Rejected, Span, add_rejections
from updater.inference.arrays import Ints
from updater_client.errors import shown, unknown


class Message(NamedTuple):
    """Events from a client, with plain field names."""

    stream: str
    body: bytes  # msgpack: a list of events, or a map of columns
    is_columns: bool
    events: int
    time: float  # of those events that name none
    span: Span  # where its rejections are added; neighbouring messages of a producer share one


def gather(
    plans: Mapping[str, Plan], messages: list[Message], now: float, admit: Callable[[str], Admit] | None
) -> Delta:
    """The delta names no producer yet: its spans are the caller's to give."""
    delta = Delta(time=now)
    by_stream: dict[str, list[Message]] = {}
    for message in messages:
        by_stream.setdefault(message.stream, []).append(message)
    for name, own in by_stream.items():
        if name not in plans:
            example = unknown("stream", name, plans)
            for message in own:
                for tally in (delta.rejected, message.span.rejected):
                    add_rejections(tally, {"unknown_stream": Rejected(message.events, example)})
            continue
        for is_columns, alike in groupby(own, lambda message: message.is_columns):
            for group in ([message] for message in alike) if is_columns else [list(alike)]:
                columns, ends = (_columns if is_columns else _events)(plans[name], group)
                part, faults = plans[name].digest(columns, False, now, admit and admit(name))
                delta.streams.append(part)
                for number, rejections in faults.by_part(ends):
                    add_rejections(group[number].span.rejected, rejections)
    return delta


def _events(plan: Plan, messages: list[Message]) -> tuple[Columns, Ints]:
    times = np.array([message.time for message in messages])
    arrived = times if plan.needs_time and len(messages) > 1 else float(times.max())
    columns, sizes = plan.for_clients.decode([message.body for message in messages], arrived)
    ends = np.cumsum(sizes)
    for message, size, end in zip(messages, sizes.tolist(), ends.tolist(), strict=True) if columns.malformed else ():
        if size == 1 and end - 1 in columns.malformed:  # a body beyond saving stands for all that it held
            columns.repeats = np.ones(columns.size, np.int64) if columns.repeats is None else columns.repeats
            columns.repeats[end - 1] = message.events
    return columns, ends


def _columns(plan: Plan, messages: list[Message]) -> tuple[Columns, Ints]:
    (message,) = messages
    try:
        given = msgspec.msgpack.decode(message.body)
        if not isinstance(given, dict):
            raise ValueError(f"expected a map of columns, got {shown(given)}")
        columns = read_columns(given, message.events, plan.sources(outside=False), message.time)
    except UNDECODABLE as error:
        columns = Columns(1, {}, message.time, np.array([message.events]), {0: str(error)[:200]})
    return columns, np.array([columns.size])
