"""All that is needed to turn one stream's events into a delta, and none of its state."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from updater.config import StreamConfig
from updater.core.batch import Batch
from updater.core.columns import Columns
from updater.core.decode import EventDecoder
from updater.core.faults import Faults
from updater.core.fold import fold
from updater.core.records import StreamDelta, TableSpec
from updater.core.validate import WHERE, validate

Admit = Callable[[Batch, Faults], Batch]


class Plan:
    def __init__(self, config: StreamConfig, specs: Iterable[TableSpec], needs_time: bool) -> None:
        self.config, self.needs_time = config, needs_time
        self.family = config.make_family()
        self.specs = {spec.name: spec for spec in specs}

    def sources(self, outside: bool) -> dict[str, tuple[str, ...]]:
        """The columns that are read, and the path to each in an event."""
        config = self.config
        names = ["value", *self.family.optional, *config.labels, *filter(None, [config.unit])]
        paths: dict[str, tuple[str, ...]] = {name: (name,) for name in names + ["time"] * self.needs_time}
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
        times = None
        if self.config.per and len(batch):
            times = np.append(batch.time, [] if batch.since is None else batch.since)
            times = np.append(times[np.unique(np.floor(times), return_index=True)[1]], times.max())
        delta = StreamDelta(
            stream=self.config.name,
            keys=batch.keys,
            tables={name: fold(batch, self.family, spec) for name, spec in self.specs.items()},
            accepted=columns.count() - faults.ignored - sum(fault.count for fault in rejected.values()),
            ignored=faults.ignored,
            rejected=rejected,
            notes=batch.notes,
            times=times,
            memory=batch.memory,
            crossed=batch.crossed,
        )
        return delta, faults
