"""What experiments and alerts have in common: each follows a stream, and decides things about it.

`apply`, `forget`, `decide`, `tick` and `redeclare` run again in a replay of the log. They cannot fail, and use nothing
but their arguments and the state. `review` is not replayed, so what it finds lasts only through its decisions; apart
from those it may change nothing but what can be worked out again. Deltas may be applied while it yields.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from updater.arrays.keys import KeyList
from updater.arrays.saving import Saved
from updater.arrays.types import Array, Flags, Ints
from updater.config import AlertConfig, ExperimentConfig
from updater.inference.families import Bernoulli, Family
from updater.inference.priors import Prior, parse_prior
from updater.ingest.batch import Batch
from updater.ingest.columns import Columns
from updater.ingest.delta import Rows, StreamDelta, TableSpec
from updater.jobs import Job, done
from updater.state.records import Decision
from updater.state.stream import Stream

SHARE_PRIOR = parse_prior(Bernoulli(), "jeffreys")  # Shares of slow values are small, where a uniform one would tell.


def family_for(config: ExperimentConfig | AlertConfig, stream: Stream) -> Family:
    """Of a monitor's statistics. With a `cut`, each value is a trial, and a success if it is over that."""
    return stream.family if config.cut is None else SHARE_PRIOR.family


def prior_for(config: ExperimentConfig | AlertConfig, stream: Stream) -> Prior:
    return stream.prior if config.cut is None else SHARE_PRIOR


class Monitor[Settings: (ExperimentConfig, AlertConfig)](Saved, ABC):
    kind: ClassVar[str]  # "experiment" or "alert"
    identity: ClassVar[tuple[str, ...]]  # attributes of the settings under which stored data was gathered

    def __init__(self, config: Settings, stream: Stream) -> None:
        self.config: Settings = config
        self.stream = stream
        self.sources = [stream]  # all the streams that it follows; set by the state
        self.generation = stream.generation
        self.failure: str | None = None  # if `apply` fails all the same, the monitor stands still
        self.retrospective = False  # set by a replay, where findings about the past are wanted and page nobody
        self._rest = (math.inf, -math.inf)  # the times between which a review would find nothing

    @abstractmethod
    def tables(self) -> dict[str, TableSpec]:
        """How the stream's events are to be folded for this monitor, under names of its own choice."""

    @abstractmethod
    def apply(self, delta: StreamDelta, tables: Mapping[str, Rows], now: float) -> None:
        """Take in a delta, after the stream has. `delta.keys.project` turns its keys into the monitor's own."""

    @abstractmethod
    def forget(self, keys: KeyList) -> None:
        """These keys have expired or been reset, and are already gone from the stream."""

    @abstractmethod
    def review(self, now: float) -> Job[list[Decision]]:
        """Look at what has changed. Called once a publishing interval, and before `results` is asked for."""

    @abstractmethod
    def decide(self, decision: Decision) -> None:
        """Take in one of the monitor's own decisions, now that it is on disk."""

    @abstractmethod
    def results(self, now: float) -> Job[list[dict[str, Any]]]:
        """An experiment's results, or the alerts that are firing, as plain values."""

    @property
    def family(self) -> Family:
        return family_for(self.config, self.stream)

    @property
    def prior(self) -> Prior:
        return prior_for(self.config, self.stream)

    @property
    def needs_ids(self) -> bool:
        """Whether its deltas should bring the ids that events have under a usual name."""
        return False

    @property
    def needs_ticks(self) -> bool:
        """Whether it must be told when the daemon is up."""
        return False

    def tick(self, since: float, now: float) -> None:
        """The daemon has been up between these times."""

    def next_review(self, now: float) -> float:
        """The earliest time at which a review could find anything, if no record touches the monitor until then."""
        return now

    def begin_rest(self, now: float) -> None:
        self._rest = (now, self.next_review(now))

    def stir(self) -> None:
        """Ends its rest."""
        self._rest = (math.inf, -math.inf)

    def skips_review(self, now: float) -> bool:
        """Asked in place of each periodic review, so that an idle monitor costs next to nothing."""
        return self._rest[0] <= now < self._rest[1]

    def prepare_to_forget(self) -> Job[None]:
        """Whatever can be done beforehand to make `forget` quick."""
        return done(None)

    def explain(self, now: float, where: Mapping[str, Sequence[str]], limit: int) -> Job[dict[str, Any]]:
        """Why an alert is or is not firing. An experiment has its reasons in its results."""
        raise NotImplementedError

    def is_held(self, now: float) -> bool:
        """Whether it must not be reviewed now. A load may give one arm's rows first, but it must not delay a page."""
        return self.kind == "experiment" and any(stream.is_loading(now) for stream in self.sources)

    def farewells(self, now: float, saying: str) -> list[dict[str, Any]]:
        """Notices that take back what is firing, for a receiver that will hear no more. `saying` ends their text."""
        return []

    def news(self, now: float) -> Job[list[dict[str, Any]]]:
        """The results that reviews have changed since the last call. Alerts have none: their notices are published."""
        return done([])

    def conclude(self, now: float) -> Job[list[Decision]]:
        """The last review of a replay, after which no more data will come."""
        return self.review(now)

    def stop(self, now: float, where: Mapping[str, Sequence[str]]) -> Job[list[Decision]]:
        """A review that also ends the tests with these labels. An alert has none."""
        return self.review(now)

    def is_empty(self) -> bool:
        """Whether the identity may change without losing anything that users would miss."""
        return True

    def redeclare(self, config: Settings, moved: Ints | None) -> None:
        """The settings or the stream's prior may have changed, but not the identity.

        If the stream's categories have, `moved` is the new column of each old one: see `widened`.
        """
        self.config = config

    def new_users(self, batch: Batch, columns: Columns) -> tuple[Array, Flags] | None:
        """If events of users that it does not know take memory: each event's user, and whether that is new."""
        return None
