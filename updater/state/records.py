"""Every change to the state is a record: a delta, or one of these. A new field needs a default."""

import math
from typing import Any

from msgspec import field

from updater.arrays.keys import KeyList
from updater.arrays.types import Array
from updater.config import AlertConfig, ExperimentConfig, StreamConfig
from updater.config.settings import Where
from updater.ingest.delta import Delta, Record
from updater.state.cohorts import Lessons
from updater.state.history.segments import Segment


class Declare(Record, kw_only=True):
    """The streams, experiments and alerts from now on."""

    token: str
    streams: list[StreamConfig]
    experiments: list[ExperimentConfig]
    alerts: list[AlertConfig]


class Reset(Record, kw_only=True):
    token: str
    name: str  # a stream or an experiment


class Remove(Record, kw_only=True):
    stream: str
    keys: KeyList


class Erase(Record, kw_only=True):
    """These keys have been reset, so their history goes too. That of a key which only expires stays."""

    stream: str
    where: Where


class Shelve(Record, kw_only=True):
    """A change to one history, whose blocks are already written. See `History.shelve`."""

    name: str
    added: list[Segment] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)
    through: int = 0
    kept_from: float = -math.inf


class Lifts(Record, kw_only=True):
    """Figures for an experiment's history. A key is a test's labels and an arm."""

    name: str
    keys: KeyList
    figures: Array


class Learn(Record, kw_only=True):
    """The stream's learned priors from now on."""

    stream: str
    lessons: Lessons


class Tick(Record, kw_only=True):
    """The streams have been watched without a break from `since` until now, except those that are blind."""

    since: float
    blind_inputs: tuple[str, ...] = ()  # that cannot reach their sources
    blind_streams: tuple[str, ...] = ()  # that have no other inputs


class Join(Record, kw_only=True):
    producer: str


class Leave(Record, kw_only=True):
    producers: list[str]


class Decision(Record, kw_only=True):
    """What a monitor concluded. `data` is for the monitor itself, and `notice` is what people are told."""

    kind: str
    name: str
    data: dict[str, Any]
    notice: dict[str, Any] | None = None


class Announce(Record, kw_only=True):
    """A notice for an alert's webhook alone, which is being added or taken away while the alert fires."""

    name: str
    notice: dict[str, Any]


class Delivered(Record, kw_only=True):
    """These notices no longer wait for a webhook."""

    serials: list[int]
    dropped: int = 0  # how many of them were refused, or given up


AnyRecord = (
    Delta
    | Declare
    | Reset
    | Remove
    | Erase
    | Shelve
    | Lifts
    | Learn
    | Tick
    | Join
    | Leave
    | Decision
    | Announce
    | Delivered
)
