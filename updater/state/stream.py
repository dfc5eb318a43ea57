"""One stream's state: its keys, and the counts of what came in. Three small parts make it the kind that it is.

| Part | Says | Kinds |
|---|---|---|
| `increments` | What an event adds | As it stands; a counter's rise; a user's trial |
| `retention` | How long that is kept | For ever; by a half-life; for a window |
| `exposure` | What it is counted against | Given by the event; elapsed time |

A histogram stream has a fourth, `sketches`, for its quantiles.

A key's row is `admitted` from when a delta for it is on its way to the disk, which is what `max_keys` counts. It is
`alive` from when that delta is applied, which is all that queries see. It is emptied when the key expires or is reset,
and freed once a third of all rows are empty.
"""

import math
from collections import Counter, deque
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.keys import KeyList
from updater.arrays.saving import Saved
from updater.arrays.table import SWEPT_BYTES, Table
from updater.arrays.types import Flags, Floats, Ints
from updater.config import StreamConfig
from updater.config.settings import Where
from updater.inference.families.base import widened
from updater.inference.priors import Prior
from updater.inference.sketch import BINS
from updater.ingest.batch import Batch
from updater.ingest.delta import Rejected, Rejections, StreamDelta, TableSpec, add_rejections
from updater.ingest.faults import Faults
from updater.jobs import Job, finish
from updater.state.census import Census
from updater.state.cohorts import Cohorts
from updater.state.counters import Counters
from updater.state.exposure import make_exposure
from updater.state.increments import Increments, UserTrials
from updater.state.retention import make_retention
from updater.state.sampling import Sampling
from updater.state.sketches import make_sketches
from updater.state.totals import Totals
from updater.state.uptime import Uptime

LOAD_PATIENCE_S = 60.0  # A load that has sent nothing for this long is taken to have died.
LONGEST_REPRIEVE_S = 3600.0  # of a key whose events are old when they arrive
VERSIONS = 2**16  # They wrap around, which at worst publishes a key that has not changed.


class Stream(Saved):
    """`data_id` names the data that it holds, and `born` is since when that has been asked for, and could come."""

    saves = (
        *("totals", "table", "increments", "retention", "exposure", "sampling", "cohorts", "sketches"),
        *("generation", "accepted", "ignored", "rejected", "notes"),
    )

    def __init__(self, config: StreamConfig, data_id: str, born: float) -> None:
        self.config = config
        self.family = config.make_family()
        self.generation = 0  # rises whenever users seen so far must be told apart from those to come
        self.blind_inputs: tuple[str, ...] = ()  # as of the last tick
        self.clear(data_id, born)

    def clear(self, data_id: str, born: float) -> None:
        self.data_id = data_id
        self.born = born
        self.table = Table(len(self.config.labels), admitted=bool, alive=bool, updated=float, version=np.uint16)
        self.sketches = make_sketches(self.config, self.table) if self.family.has_sketch else None
        self._censuses: dict[str, Census] = {}
        self.increments = self._make_increments()
        self.sampling = Sampling()
        self.cohorts = Cohorts(self.config)
        self._assemble()
        self.totals = Totals(self.retention)
        self.version = 0  # of the last delta; each row has that of its own last one
        self.size = self.accepted = self.ignored = 0
        self.rejected: Rejections = {}
        self.notes: Counter[str] = Counter()
        self._admitted = 0
        self._in_flight: deque[Ints] = deque()  # the rows of each delta that is admitted and not yet applied
        self._oldest = math.inf  # No key has been idle since before this.
        self._loading_until = -math.inf

    def _make_increments(self) -> Increments:
        kind = UserTrials if self.config.unit else Counters if self.config.cumulative else Increments
        return kind(self.config, self.family)

    def _assemble(self) -> None:
        self.retention = make_retention(self.config, self.table, self.family)
        self.exposure = make_exposure(self.config, self.retention, self.sampling)
        if self.config.expire:
            self.table.declare("spared_until", float)

    def specs(self) -> list[TableSpec]:
        """The tables that it needs in each delta."""
        return [*self.retention.specs(), *self.totals.specs(), *([self.sketches.spec] if self.sketches else [])]

    @cached_property
    def prior(self) -> Prior:
        """What the config gives. For a learned prior that is the default, which experiments keep."""
        return self.exposure.make_prior()

    def prior_of(self, cohorts: Ints) -> Prior:
        """The prior in force for keys or pools of these cohorts."""
        return self.cohorts.prior(self.prior, cohorts)

    @property
    def uptime(self) -> Uptime | None:
        return self.exposure.uptime

    @property
    def drifts(self) -> bool:
        """Whether its figures change with time alone."""
        return self.retention.forgets or self.uptime is not None

    @property
    def max_keys(self) -> int:
        cells = BINS // 2 if self.sketches else self.family.width  # A bin takes half the memory of a statistic.
        return min(self.config.max_keys, limits.CELLS // cells)

    @property
    def has_deltas_in_flight(self) -> bool:
        return bool(self._in_flight)

    def is_loading(self, now: float) -> bool:
        """In the middle of a load the data is incomplete in ways that say nothing, so nothing is decided or expired."""
        return now < self._loading_until

    def admit(self, batch: Batch, faults: Faults) -> Batch:
        """Enforce the limits, and make room for the keys. The delta must then be applied."""
        refused = self.beyond_limit(batch.keys)
        if refused.any():
            message = f"the stream is at its limit of {self.max_keys:,} keys; raise max_keys, or set expire"
            batch = batch.without(np.append(refused, False)[batch.key], faults, "max_keys", message)
        if len(batch):
            batch = self.increments.admit(batch, faults, self.uptime)
        self.reserve(batch.keys)
        self.sampling.note(batch.sample_rate, batch.now, self.config)
        return self.sampling.thinned(batch, self.config)

    def readmit(self, delta: StreamDelta, now: float) -> None:
        """In place of `admit`, for a delta that is read back from the log."""
        self.increments.readmit(delta, now)
        self.sampling.note(delta.sample_rate, now, self.config)
        self.reserve(delta.keys)

    def beyond_limit(self, keys: KeyList) -> Flags:
        if self._admitted + len(keys) <= self.max_keys:
            return np.zeros(len(keys), bool)
        rows = self.table.find(keys)
        new = rows < 0
        new[~new] = ~self.table["admitted"][rows[~new]]
        return new & (np.cumsum(new) > self.max_keys - self._admitted)

    def reserve(self, keys: KeyList) -> None:
        rows = self.table.add(keys)
        self._set_admitted(rows, True)
        self._in_flight.append(rows)

    def _set_admitted(self, rows: Ints, flags: Flags | bool) -> None:
        admitted = self.table["admitted"]
        self._admitted -= int(np.count_nonzero(admitted[rows]))
        admitted[rows] = flags
        self._admitted += int(np.count_nonzero(admitted[rows]))

    def apply(self, logged: StreamDelta, specs: Mapping[str, TableSpec], now: float) -> StreamDelta:
        """Returns the delta for the monitors, which has a table for each of `specs` unless it has no events."""
        rows = self._in_flight.popleft()
        delta = self.increments.apply(logged, specs, self.generation, now)
        if delta.keys is not logged.keys:  # A returning user counts under their first key, whichever the event names.
            self._set_admitted(rows, self.table["alive"][rows])
            rows = self.table.add(delta.keys)
            self._set_admitted(rows, True)
        if delta.tables:
            self._add(rows, delta, now)
        self.exposure.add(delta)
        if not self._in_flight:
            self.increments.prune(now)
        self._follow_load(rows, delta, now)
        self.accepted += delta.accepted
        self.ignored += delta.ignored
        self.notes.update(delta.notes)
        add_rejections(self.rejected, delta.rejected)
        return delta

    def _add(self, rows: Ints, delta: StreamDelta, now: float) -> None:
        table = self.table
        totals = delta.tables[self.retention.totals.name]
        changed = rows[totals.key]
        was_alive = table["alive"][changed]
        dated = np.where(was_alive, np.minimum(table["updated"][changed], now), totals.time)
        self.retention.add(rows, delta.tables, dated, now)
        self.totals.add(rows, delta.tables)
        updated = np.maximum(dated, totals.time)
        if self.sketches:
            self.sketches.add(rows, delta.tables, dated, updated, now)
        self.version += 1
        table["updated"][changed] = updated
        table["version"][changed] = self.version % VERSIONS
        table["alive"][changed] = True
        self.size += len(changed) - int(np.count_nonzero(was_alive))
        self._oldest = float(updated.min(initial=self._oldest))

    def _follow_load(self, rows: Ints, delta: StreamDelta, now: float) -> None:
        """A key that is due to expire on old events alone waits a while, since its later ones may be on their way."""
        expire_s = self.config.expire
        if delta.more is not None:
            self._loading_until = now + LOAD_PATIENCE_S if delta.more else -math.inf
        if expire_s and delta.more is False:
            self.table["spared_until"][:] = 0
        elif expire_s and delta.backfill:
            until = now + min(expire_s / 2, LONGEST_REPRIEVE_S)
            self.table["spared_until"][rows[self.table["updated"][rows] + expire_s < until]] = until

    def rows_of(self, keys: KeyList) -> Ints:
        """The row of each key, or -1 if it is not alive."""
        rows = self.table.find(keys)
        found = np.flatnonzero(rows >= 0)
        rows[found[~self.table["alive"][rows[found]]]] = -1
        return rows

    def changed_since(self, version: int) -> Flags:
        """For each row, whether a delta after that one has touched it."""
        age = np.uint16(self.version % VERSIONS) - self.table["version"]
        return age < self.version - version

    def read(self, rows: Ints, now: float) -> Floats:
        """The statistics of these rows as of now. Pool them as needed, and then call `exposure.completed`."""
        return self.exposure.of_keys(self.retention.read(rows, now))

    def may_expire(self, now: float) -> bool:
        return self._oldest <= now - self.config.expire if self.config.expire else False

    def idle(self, now: float) -> Ints:
        """The rows that are due to expire."""
        if not (self.config.expire and self.may_expire(now)) or self.is_loading(now):
            return np.zeros(0, np.intp)
        updated, alive, spared_until = (self.table[name] for name in ("updated", "alive", "spared_until"))
        self._oldest = float(updated.min(where=alive, initial=math.inf))
        is_spared = (spared_until != 0) & (spared_until > now)
        return np.flatnonzero(alive & (updated <= now - self.config.expire) & ~is_spared)

    def remove(self, keys: KeyList) -> None:
        rows = self.rows_of(keys)
        rows = rows[rows >= 0]
        if self.sketches:
            self.sketches.remove(rows)
        self.table.empty(rows)
        self.size -= len(rows)
        self._admitted = self.size
        self.generation += self.config.unit is not None
        self.retention.remove(rows)
        self.increments.forget(keys, self.generation)
        if self._is_sparse and not self.awaits_compaction:
            finish(self.compact())

    @property
    def _is_sparse(self) -> bool:
        return len(self.table) > 1.5 * self._admitted

    @property
    def awaits_compaction(self) -> bool:
        """A large table is left to a job."""
        return self._is_sparse and self.table.nbytes > SWEPT_BYTES

    def compact(self) -> Job[None]:
        """Free the empty rows. That changes no answer, and so needs no record."""
        table = self.table
        moves = yield from table.sweep(lambda part: table["admitted"][part])
        if moves is None or table is not self.table:
            return
        new_rows = moves.new_rows()
        self._in_flight = deque(new_rows[rows].astype(np.intp) for rows in self._in_flight)
        self.retention.renumber(new_rows)
        if self.sketches:
            self.sketches.renumber(new_rows)
        for census in self._censuses.values():
            census.keep(moves.old_rows)

    def census(self, by: tuple[str, ...], where: Where) -> Census:
        name = repr((by, where))
        if name not in self._censuses:
            self._censuses[name] = Census(self.table, self.config.labels, by, where)
        return self._censuses[name]

    def redeclare(self, config: StreamConfig) -> Ints | None:
        """Take settings under which the data keeps its meaning. Returns where each category went, if any moved."""
        old = self.config
        retained = self.retention.save()
        exposed = self.exposure.save()
        self.config = config
        self.family = config.make_family()
        self.__dict__.pop("prior", None)
        self.cohorts = self.cohorts.redeclared(config)
        self._assemble()
        self.retention.restore(retained)
        self.exposure.restore(exposed)
        if self.sketches:
            self.sketches.redeclare(config)
        if config.cumulative != old.cumulative:
            self.increments = self._make_increments()
        self.increments.redeclare(config)
        if config.categories == old.categories:
            self.totals.redeclare(self.retention, None)
            return None
        places = {category: place for place, category in enumerate(config.categories)}
        moved = np.array([places[category] for category in old.categories])
        widen = partial(widened, moved=moved, width=self.family.width)
        self.retention.widen(widen)
        self.totals.redeclare(self.retention, widen)
        return moved

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self.table["version"] = np.zeros(len(self.table), np.uint16)
        self.rejected = {reason: Rejected(**it) for reason, it in saved["rejected"].items()}
        self.notes = Counter(saved["notes"])
        self.size = self._admitted = int(np.count_nonzero(self.table["alive"]))
        self._oldest = -math.inf
