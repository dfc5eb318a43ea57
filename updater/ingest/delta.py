"""What the pipeline makes of events, and the log stores. A new field needs a default.

Rows are keyed by label text and time, never by the row numbers of the state, so a delta can be made anywhere.
"""

from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct, to_builtins

from updater.arrays.keys import KeyList
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.inference.families import Bernoulli, Family


class TableSpec(Struct, frozen=True, omit_defaults=True, dict=True):
    """How events are folded into one table of a delta."""

    bucket_s: float | None = None  # a row for each key and bucket, dated at the bucket's start; else one for each key
    half_life_s: float | None = None  # with no bucket: weighted as of the key's latest event, which dates the row
    start: float | None = None  # leave out earlier events
    end: float | None = None  # and those from this time on
    moments: bool = False  # add four columns over single records of y events in t: their number, Σy², Σyt and Σt²
    bins: bool = False  # in place of statistics, the count of values in each bin of a sketch, a row for each
    above: float | None = None  # in place of the stream's statistics, Bernoulli ones: a value over this is a success
    generation: int = 0  # leave out conversions of users first seen in an earlier one; set by the stream
    live_only: bool = False  # leave out what a counter gained while the daemon was down; set by the stream

    @cached_property
    def name(self) -> str:
        """Only the fields that are set, so that a new field renames no table in an existing log."""
        return " ".join(f"{field}={value}" for field, value in to_builtins(self).items())

    def family(self, of_stream: Family) -> Family:
        """Whose statistics the table holds."""
        return of_stream if self.above is None else Bernoulli()


class Rows(Struct, frozen=True, omit_defaults=True):
    """Statistics by key and time, in order of key, then time. `key` points into the keys of the delta."""

    key: Array
    time: Array
    stats: Array
    bin: Array | None = None  # with `TableSpec.bins`

    def take(self, rows: Ints) -> Rows:
        stats = self.stats.take(rows, axis=0)  # several times quicker than an index, for rows this short
        return Rows(self.key[rows], self.time[rows], stats, None if self.bin is None else self.bin[rows])

    def only(self, is_kept: Flags) -> Rows:
        rows = is_kept.nonzero()[0]
        return self if len(rows) == len(is_kept) else self.take(rows)


class Rejected(Struct):
    count: int
    example: str


Rejections = dict[str, Rejected]  # by reason


class Memory(Struct, frozen=True):
    """Rows that replace what a stream remembers of its counters."""

    keys: KeyList
    columns: dict[str, Array]


class UserEvents(Struct, frozen=True, kw_only=True):
    """Events that name a user. What they add depends on the users' earlier ones, so they are folded when applied."""

    ids: Array  # a 128-bit digest for each distinct user
    keys: KeyList
    user: Array
    key: Array  # -1 for a conversion without labels
    time: Array
    converted: Array
    counted: bool = False  # the delta's tables hold what they add already
    generation: Array | None = None  # once the stream has applied them: in which each exposure's user was enrolled
    may_wait: bool = True  # for an exposure that has yet to arrive; not while memory is used up


class IdEvents(Struct, frozen=True):
    """The events that had an id under a usual name, in a stream without `unit`."""

    ids: Array  # a 64-bit hash for each
    key: Array
    trials: Array


class UnitEvents(Struct, frozen=True, kw_only=True):
    """A stream's events one by one, for the experiments that join them with those of other streams by user."""

    labels: tuple[str, ...]
    keys: KeyList
    key: Array  # -1 for a conversion without labels
    time: Array
    users: dict[str, Array]  # by the unit's field: a 64-bit hash for each event, or NO_USER
    covariates: dict[str, Array]
    total: Array
    size: Array  # what a mean divides the total by: events, trials or exposure
    count: Array  # how many events each stands for
    may_wait: bool = True  # as for `UserEvents`


class StreamDelta(Struct, kw_only=True):
    stream: str
    keys: KeyList
    tables: dict[str, Rows]  # by the name of their spec
    accepted: int = 0
    ignored: int = 0  # left out by the stream's `where`
    rejected: Rejections = {}
    notes: dict[str, int] = {}  # counts for `status`, such as counter resets
    times: Array | None = None  # with `per`: a time from each second that had events, and the last, in order
    events_at: Array | None = None  # and how many events each of those times stands for
    memory: Memory | None = None  # with `cumulative`
    users: UserEvents | None = None  # with `unit`
    ids: IdEvents | None = None  # for experiments on a stream without it
    units: UnitEvents | None = None  # for experiments with metrics
    source: str | None = None  # the input that the events came by, if it can be blind
    sample_rate: float = 1.0  # the lowest among the events
    undated: bool = False  # the events are from a file that has no times
    backfill: bool = False  # with `expire`: some events were already old when they were sent
    more: bool | None = None  # whether a load goes on after this delta; None if it is no part of one
    crossed: Rows | None = None  # if `users` are counted: those newly seen under another value; a column a label


class Span(Struct):
    """A producer's messages from `first` to `last`, and what was rejected in them."""

    producer: str
    first: int
    last: int
    rejected: Rejections = {}


class Receipt(Struct, kw_only=True):
    """How far something that must count once has come: a file being loaded, or a request with an idempotency key."""

    key: str
    stream: str
    position: int
    finished: bool = False
    lasting: bool = False  # a file's receipt, which a flood of requests must not push out
    reply: dict[str, Any] = {}


class Record(Struct, tag=True, kw_only=True):
    time: float


class Delta(Record, kw_only=True):
    streams: list[StreamDelta] = []
    spans: list[Span] = []
    rejected: Rejections = {}  # of events that belong to no stream
    numbers: dict[str, list[int]] = {}  # for each numbering publisher, the first and last number of each unbroken run
    receipt: Receipt | None = None
    positions: dict[str, Any] = {}  # how far each input has read, by its name, as plain data


def add_rejections(total: Rejections, more: Rejections) -> None:
    for reason, rejected in more.items():
        earlier = total[reason].count if reason in total else 0
        total[reason] = Rejected(earlier + rejected.count, rejected.example)


def decay(age_s: Floats, half_life_s: float) -> Floats:
    """The weight left at an age. What is dated in the future, by a clock since put back, counts as new."""
    return np.exp2(np.maximum(age_s, 0) / -half_life_s)
