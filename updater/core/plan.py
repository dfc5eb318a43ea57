"""All that is needed to turn one stream's events into a delta, and none of its state."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from updater.config import StreamConfig
from updater.core.batch import Batch
from updater.core.columns import Columns
from updater.core.decode import EventDecoder
from updater.core.faults import Faults
from updater.core.fold import fold
from updater.core.grouping import earliest, number_integers
from updater.core.ids import ID, USUAL_IDS, id_events, user_events
from updater.core.records import StreamDelta, TableSpec
from updater.core.validate import WHERE, validate
from updater.inference.arrays import Floats

Admit = Callable[[Batch, Faults], Batch]


class Plan:
    def __init__(
        self, config: StreamConfig, specs: Iterable[TableSpec], needs_time: bool, needs_ids: bool = False
    ) -> None:
        self.config = config
        self.needs_time = needs_time
        self.needs_ids = needs_ids
        self.family = config.make_family()
        self.specs = {spec.name: spec for spec in specs}

    def sources(self, outside: bool) -> dict[str, tuple[str, ...]]:
        """The columns that are read, and the path to each in an event."""
        config = self.config
        names = ["value", *self.family.optional, *config.labels, *filter(None, [config.unit])]
        paths: dict[str, tuple[str, ...]] = {name: (name,) for name in names + ["time"] * self.needs_time}
        paths |= {ID + name: (name,) for name in USUAL_IDS if self.needs_ids}
        if not outside:
            return paths
        paths = {name: config.fields[name].path if name in config.fields else path for name, path in paths.items()}
        return {name: path for name, path in paths.items() if path} | {WHERE + name: (name,) for name in config.where}

    @cached_property
    def for_clients(self) -> EventDecoder:
        return EventDecoder(self.sources(outside=False), "msgpack")

    @cached_property
    def for_http(self) -> EventDecoder:
        return EventDecoder(self.sources(outside=False), "json")

    @cached_property
    def for_publishers(self) -> EventDecoder:
        return EventDecoder(self.sources(outside=True), self.config.format)

    def digest_published(self, bodies: list[bytes], arrived: float, now: float, admit: Admit | None) -> StreamDelta:
        decoder = self.for_publishers
        if self.config.is_stateless:
            columns = decoder.decode_unordered(bodies, arrived)
        else:
            columns = decoder.decode(bodies, arrived)[0]
        return self.digest(columns, True, now, admit)[0]

    def digest(self, columns: Columns, outside: bool, now: float, admit: Admit | None) -> tuple[StreamDelta, Faults]:
        """Validate and fold. Only the owner of the state can admit, which a stream that is not stateless needs."""
        faults = Faults(columns)
        batch = validate(self.config, self.family, faults, outside, now)
        if admit:
            batch = admit(batch, faults)
        rejected = faults.tally()
        specs = {} if self.config.unit else self.specs
        delta = StreamDelta(
            stream=self.config.name,
            keys=batch.keys,
            tables={name: fold(batch, self.family, spec) for name, spec in specs.items()},
            accepted=columns.count() - faults.ignored - sum(fault.count for fault in rejected.values()),
            ignored=faults.ignored,
            rejected=rejected,
            notes=batch.notes,
            memory=batch.memory,
            users=user_events(batch) if self.config.unit and len(batch) else None,
        )
        if self.config.per and len(batch):
            delta.times, delta.events_at = _dates(batch)
        if self.config.expire and batch.stamp is not None:
            delta.backfill = bool((batch.stamp < np.min(columns.arrived) - self.config.expire / 2).any())
        if self.needs_ids and len(batch):
            delta.ids = id_events(batch, columns, self.family)
        return delta, faults


def _dates(batch: Batch) -> tuple[Floats, Floats]:
    times = batch.times()
    events = batch.events["value"] * (1.0 if batch.weight is None else batch.weight)
    second, seconds = number_integers(np.floor(times).astype(np.int64))
    firsts = earliest(times, second, len(seconds))
    firsts[0] = min(firsts[0], math.inf if batch.since is None else batch.since)
    return np.append(firsts, times.max()), np.append(np.bincount(second, events, len(seconds)), 0.0)
