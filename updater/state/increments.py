"""How a stream's events become increments of its statistics: as they stand, as readings of counters, or as users."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from updater import limits
from updater.arrays.keys import KeyList
from updater.arrays.saving import Saved, SavedAsOne
from updater.config import StreamConfig
from updater.inference.families import Family
from updater.ingest.batch import Batch
from updater.ingest.delta import StreamDelta, TableSpec
from updater.ingest.faults import Faults
from updater.ingest.fold import fold
from updater.ingest.ids import user_events
from updater.state.uptime import Uptime
from updater.state.users import Users


class Increments(Saved):
    """Events that are increments as they stand, and need no memory of earlier ones."""

    def __init__(self, config: StreamConfig, family: Family) -> None:
        self.config = config
        self.family = family

    def admit(self, batch: Batch, faults: Faults, uptime: Uptime | None) -> Batch:
        """Before the commit, while events can still be rejected."""
        return batch

    def readmit(self, delta: StreamDelta, now: float) -> None:
        """In place of `admit`, for a delta that is read back from the log."""

    def apply(self, delta: StreamDelta, specs: Mapping[str, TableSpec], generation: int, now: float) -> StreamDelta:
        """After the commit. Returns the delta with all its tables."""
        return delta

    def forget(self, keys: KeyList, generation: int) -> None:
        """These keys have left the stream."""

    def prune(self, now: float) -> None:
        """Free what is no longer needed. No delta is on its way to the disk."""

    def redeclare(self, config: StreamConfig) -> None:
        self.config = config


class UserTrials(Increments, SavedAsOne):
    """With `unit`: each user is one trial, and is new again after `convert_within`."""

    saves = ("users",)

    def __init__(self, config: StreamConfig, family: Family) -> None:
        super().__init__(config, family)
        self.users = Users(config.labels, config.convert_within, renews=True)

    def admit(self, batch: Batch, faults: Faults, uptime: Uptime | None) -> Batch:
        room = limits.USERS - len(self.users)
        if len(batch) <= room:
            return batch
        events = user_events(batch)
        is_new = self.users.is_new(events.ids)
        is_refused = (is_new & (np.cumsum(is_new) > room))[events.user]
        message = f"the stream has {limits.USERS:,} users; shorten convert_within"
        return batch.without(is_refused, faults, "too_many_users", message)

    def apply(self, delta: StreamDelta, specs: Mapping[str, TableSpec], generation: int, now: float) -> StreamDelta:
        if not delta.users:
            return delta
        batch, crossed, _, generations = self.users.enrol(delta.users, generation, now)
        users = replace(delta.users, generation=generations)
        if users.counted:
            return replace(delta, users=users)
        totals = zip(self.config.labels, crossed.sum(axis=0).tolist(), strict=True)
        notes = {f"users seen under a second {label}": int(total) for label, total in totals if total}
        tables = {name: fold(batch, self.family, spec) for name, spec in specs.items()}
        return replace(delta, keys=batch.keys, tables=tables, notes=notes, users=users)

    def forget(self, keys: KeyList, generation: int) -> None:
        self.users.forget(keys, generation)

    def redeclare(self, config: StreamConfig) -> None:
        super().redeclare(config)
        self.users.set_window(config.convert_within)
