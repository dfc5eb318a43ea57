"""The one way from bytes to a delta, whichever way they came in: decode, select, validate, admit, fold.

A message is decoded once, however many streams take it. What one stream works out from a column, such as its numbers or
its distinct labels, the next stream finds ready.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np

from updater.arrays.types import Ints
from updater.ingest.batch import Batch
from updater.ingest.bulk import check_values
from updater.ingest.columns import Columns
from updater.ingest.decode import UNDECODABLE, Decoder
from updater.ingest.delta import Delta, Rejected, Span, StreamDelta, add_rejections
from updater.ingest.faults import Faults
from updater.ingest.fold import fold_all
from updater.ingest.packed import read_columns
from updater.ingest.plan import Plan
from updater.ingest.validate import validate
from updater_client.errors import shown, unknown

SAME_MOMENT_S = 1.0  # for the history, which is all that goes by time in some streams

type Admit = Callable[[str, Batch, Faults], Batch]  # given the stream's name


class Published(NamedTuple):
    """Outside events from an input: message bodies for some streams, which share a topic."""

    streams: tuple[str, ...]
    bodies: list[bytes]
    arrived: float
    format: str | None = None  # None: each stream's own


class Parsed(NamedTuple):
    """Outside events that an input has put into columns itself, by the names that the source gives its fields."""

    streams: tuple[str, ...]
    columns: Columns
    source: str | None = None  # the name of the input, if it can be blind


class Message(NamedTuple):
    """Events from a client, with plain field names."""

    stream: str
    body: bytes  # msgpack: a list of events, or a map of columns
    is_columns: bool
    events: int
    time: float  # of those events that name none
    span: Span  # where its rejections are added; neighbouring messages of a producer share one


class Pipeline:
    """Only the owner of the state can `admit`. Without that the pipeline runs anywhere, for streams that need none."""

    def __init__(self, plans: Mapping[str, Plan], admit: Admit | None = None) -> None:
        self.plans = plans
        self._admit = admit
        self._decoders: dict[tuple[tuple[str, ...], str, bool], Decoder] = {}

    def published(self, published: Published, now: float) -> list[StreamDelta]:
        deltas: list[StreamDelta] = []
        plans = [self.plans[name] for name in published.streams if name in self.plans]
        for format in sorted({published.format or plan.config.format for plan in plans}):
            alike = [plan for plan in plans if (published.format or plan.config.format) == format]
            decoder = self._decoder(alike, format, outside=True)
            if all(plan.config.is_stateless for plan in alike):
                decoded = decoder.decode_unordered(published.bodies, published.arrived)
            else:
                decoded, _ = decoder.decode(published.bodies, published.arrived)
            deltas += (self._outside(plan, decoded, now)[0] for plan in alike)
        return deltas

    def parsed(self, parsed: Parsed, now: float) -> list[StreamDelta]:
        by_path = replace(parsed.columns, fields={(name,): column for name, column in parsed.columns.fields.items()})
        deltas = [self._outside(self.plans[name], by_path, now)[0] for name in parsed.streams if name in self.plans]
        for delta in deltas:
            delta.source = parsed.source
        return deltas

    def fields_read(self, streams: Sequence[str]) -> set[str]:
        """The only columns that these streams will look for in `Parsed` events."""
        return {path[0] for name in streams for path in self.plans[name].sources(outside=True).values()}

    def _outside(self, plan: Plan, decoded: Columns, now: float) -> tuple[StreamDelta, Faults]:
        return self.digest(plan, decoded.renamed(plan.sources(outside=True), outside=True, loose=True), now)

    def posted(self, stream: str, body: bytes, now: float) -> tuple[StreamDelta, Faults]:
        """JSON with plain field names."""
        plan = self.plans[stream]
        decoded, _ = self._decoder([plan], "json", outside=False).decode([body], now)
        return self.digest(plan, decoded.renamed(plan.sources(outside=False), loose=True), now)

    def posted_on_topic(self, streams: Sequence[str], body: bytes, now: float) -> list[tuple[StreamDelta, Faults]]:
        """JSON with the source's own field names. The rows stay in order, so that a rejection can name its own."""
        plans = [self.plans[name] for name in streams]
        decoded, _ = self._decoder(plans, "json", outside=True).decode([body], now)
        return [self._outside(plan, decoded, now) for plan in plans]

    def sent(self, messages: Sequence[Message], now: float) -> Delta:
        """The delta names no producer yet: its spans are the caller's to give."""
        delta = Delta(time=now)
        by_stream: dict[str, list[Message]] = {}
        for message in messages:
            by_stream.setdefault(message.stream, []).append(message)
        for name, own in by_stream.items():
            if name not in self.plans:
                example = unknown("stream", name, self.plans)
                for message in own:
                    for tally in (delta.rejected, message.span.rejected):
                        add_rejections(tally, {"unknown_stream": Rejected(message.events, example)})
                continue
            plan = self.plans[name]
            for is_columns, alike in groupby(own, lambda message: message.is_columns):
                for group in ([message] for message in alike) if is_columns else [list(alike)]:
                    columns, ends = _unpacked(plan, *group) if is_columns else self._decoded(plan, group)
                    part, faults = self.digest(plan, columns, now)
                    delta.streams.append(part)
                    for number, rejections in faults.by_part(ends):
                        add_rejections(group[number].span.rejected, rejections)
        return delta

    def digest(self, plan: Plan, columns: Columns, now: float) -> tuple[StreamDelta, Faults]:
        """Every way in ends here, with columns under the names of `Plan.sources`."""
        faults = Faults(columns)
        batch = validate(plan, faults, now)
        if self._admit:
            batch = self._admit(plan.config.name, batch, faults)
        return fold_all(plan, batch, faults), faults

    def _decoder(self, plans: Sequence[Plan], format: str, outside: bool) -> Decoder:
        name = tuple(plan.config.name for plan in plans), format, outside
        if name not in self._decoders:
            self._decoders[name] = Decoder(plans, outside, format)
        return self._decoders[name]

    def _decoded(self, plan: Plan, messages: list[Message]) -> tuple[Columns, Ints]:
        """The events of all these messages, and the row at which each message ends."""
        times = np.array([message.time for message in messages])
        are_apart = np.ptp(times) > (0 if plan.needs_time else SAME_MOMENT_S)
        arrived = times if are_apart else float(times.max())
        decoder = self._decoder([plan], "msgpack", outside=False)
        decoded, sizes = decoder.decode([message.body for message in messages], arrived)
        columns = decoded.renamed(plan.sources(outside=False))
        ends = np.cumsum(sizes)
        if columns.malformed:  # A body that is beyond saving stands for all the events that it held.
            is_lost = (sizes == 1) & np.isin(ends - 1, list(columns.malformed))
            columns.repeats = np.ones(columns.size, np.int64)
            columns.repeats[ends[is_lost] - 1] = np.array([message.events for message in messages])[is_lost]
        return columns, ends


def _unpacked(plan: Plan, message: Message) -> tuple[Columns, Ints]:
    try:
        check_values(message.body)
        given: Any = msgspec.msgpack.decode(message.body)
        if not isinstance(given, dict):
            raise ValueError(f"expected a map of columns, got {shown(given)}")
        columns = read_columns(given, message.events, plan.sources(outside=False), message.time)
    except UNDECODABLE as error:
        columns = Columns(1, {}, message.time, np.array([message.events]), {0: str(error)[:200]})
    return columns, np.array([columns.size])
