"""The owner of the state. Every change is staged as a record, committed, and only then applied.

Deltas may pile up before a commit, since admitting sees the earlier ones. Any other record is made on a settled state
and committed at once. A commit that fails keeps its records, and is tried again as it is: until then nothing is staged.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from updater import limits
from updater.config import Config, ConfigError
from updater.config.settings import Where
from updater.ingest.delta import Span
from updater.ingest.pipeline import Message
from updater.jobs import SLICE_KEYS, Job
from updater.state import learning
from updater.state.compatible import refusals
from updater.state.handover import with_notices
from updater.state.history.archive import Archive
from updater.state.history.shelf import TemporaryShelf
from updater.state.log import Log, WriteError
from updater.state.monitor import Monitor
from updater.state.notices import fingerprint
from updater.state.records import AnyRecord, Decision, Declare, Learn, Leave, Remove, Tick
from updater.state.state import State
from updater.state.stream import Stream
from updater_client.errors import RequestError

HISTORY_JOB = "the writing of history"  # Jobs of one name never run side by side.


class Diverged(BaseException):
    """A committed record could not be applied. Memory no longer matches the disk, so the process must end."""


class Node:
    """Without a `log`, as in an Engine, a commit only applies."""

    def __init__(self, state: State, log: Log | None = None) -> None:
        self.state = state
        self._log = log
        self.staged: list[AnyRecord] = []
        self.commits = 0
        self.failure: str | None = None  # why the staged records are not on disk
        self.listeners: list[Callable[[AnyRecord], None]] = []  # told of each record once it is applied
        self.new_token: Callable[[], str] = lambda: secrets.token_hex(12)
        self._in_review: set[Monitor[Any]] = set()
        self.archive = Archive(state.past, log or TemporaryShelf(), self)

    def stage(self, record: AnyRecord) -> None:
        assert not self.failure
        self.staged.append(record)

    def commit(self) -> bool:
        """Whether everything is now on disk and applied."""
        if not self.staged:
            return True
        try:
            if self._log:
                self._log.append(self.staged)
        except WriteError as error:
            self.failure = str(error)
            return False
        records = self.staged
        self.staged = []
        self.failure = None
        self.commits += 1
        for record in records:
            try:
                self.state.apply(record)
            except Exception as error:
                raise Diverged from error
            for listener in self.listeners:
                listener(record)
        return True

    def settle(self) -> bool:
        """Commit, unless that has been failing. Trying again is left to the owner's loop."""
        return not self.failure and self.commit()

    def change(self, *records: AnyRecord) -> bool:
        """Commit records that were made on a settled state."""
        assert not self.staged
        self.staged += records
        return self.commit()

    def committed(self) -> Job[None]:
        """Wait for what is staged now. Other work gets one turn to share the commit."""
        commits = self.commits
        while self.staged and self.commits == commits:
            yield
            self.settle()

    def take(self, messages: list[Message], spans: list[Span], now: float) -> None:
        delta = self.state.pipeline.sent(messages, now)
        delta.spans = spans
        self.stage(delta)

    def configure(self, config: Config, now: float) -> None:
        """Raises ConfigError, having changed nothing, if the config would misread what is stored."""
        state = self.state
        if not self.settle():
            raise ConfigError(f"the state cannot be written: {self.failure}")
        experiments = state.of_kind("experiment")
        if faults := list(refusals(config, state.retired | state.streams, state.retired_experiments | experiments)):
            raise ConfigError(*faults)
        self.archive.most_bytes = config.daemon.history_bytes
        declare = Declare(
            time=now,
            token=self.new_token(),
            streams=list(config.streams.values()),
            # Where a webhook leads is a secret, and stays in the config file.
            experiments=[replace(it, webhook=fingerprint(it.webhook)) for it in config.experiments.values()],
            alerts=[replace(it, webhook=fingerprint(it.webhook)) for it in config.alerts.values()],
        )
        self.change(*with_notices(declare, state))

    def tick(self, since: float, now: float) -> None:
        self.note_watch(Tick(time=now, since=since))

    def note_watch(self, tick: Tick) -> None:
        is_wanted = any(stream.uptime for stream in self.state.streams.values())
        is_wanted |= any(monitor.needs_ticks for monitor in self.state.monitors.values())
        if is_wanted and self.settle():
            self.change(tick)

    def upkeep(self, now: float, learns: bool = True) -> Iterator[tuple[str, Callable[[], Job[None]]]]:
        """The jobs that learn priors, review, expire idle keys and keep history, by name. They may run side by side."""
        for name, stream in self.state.streams.items():
            if learns and learning.is_due(stream, now):
                yield f"learning the prior of {name}", partial(self.learn, stream, now)
        for (kind, name), monitor in self.state.monitors.items():
            if not monitor.skips_review(now):
                yield f"the review of {kind} {name}", partial(self.review, monitor, now)
        for name, stream in self.state.streams.items():
            if stream.may_expire(now):
                yield f"the expiry of {name}", partial(self._expire, stream, now)
            if stream.awaits_compaction:
                yield f"the compaction of {name}", stream.compact

        yield HISTORY_JOB, partial(self.archive.write, now)
        yield "the tidying of history", partial(self.archive.tidy, now)

    def maintain(self, now: float, learns: bool = True) -> Job[None]:
        for _, job in list(self.upkeep(now, learns)):
            yield from job()

    def learn(self, stream: Stream, now: float) -> Job[None]:
        name = stream.config.name
        with suppress(RequestError):  # After a reload or a reset it is due again.
            lessons = None if self.failure else (yield from self.state.unbroken(learning.study(stream, now)))
            if lessons and self.settle() and self.state.streams.get(name) is stream:
                self.change(Learn(time=now, stream=name, lessons=lessons))
                yield from self.committed()

    def _expire(self, stream: Stream, now: float) -> Job[None]:
        name = stream.config.name
        if self.state.streams.get(name) is not stream or not len(stream.idle(now)):
            return
        for monitor in self.state.followers(name):  # their last look at the keys that are about to go
            yield from monitor.prepare_to_forget()
            yield from self.review(monitor, now)
        while self.settle() and self.state.streams.get(name) is stream and len(idle := stream.idle(now)):
            self.change(Remove(time=now, stream=name, keys=stream.table.keys().take(idle[:SLICE_KEYS])))
            yield

    def review(self, monitor: Monitor[Any], now: float, last: bool = False) -> Job[None]:
        return self._decide(monitor, now, monitor.conclude if last else monitor.review)

    def stop(self, monitor: Monitor[Any], now: float, where: Where) -> Job[None]:
        return self._decide(monitor, now, partial(monitor.stop, where=where))

    def _decide(self, monitor: Monitor[Any], now: float, review: Callable[[float], Job[list[Decision]]]) -> Job[None]:
        while monitor in self._in_review:
            yield
        if self.failure or monitor.failure or monitor.is_held(now):
            return
        self._in_review.add(monitor)
        monitor.stir()
        try:
            decisions = yield from review(now)
            if not decisions:
                monitor.begin_rest(now)
            while decisions and not self.settle():
                yield
            if decisions and self.state.monitors.get((monitor.kind, monitor.config.name)) is monitor:
                self.change(*decisions)
                yield from self.committed()
        finally:
            self._in_review.discard(monitor)

    def dismiss_idle_producers(self, now: float) -> None:
        """Forget those long idle and, when nearly full, the least recent. One that returns just starts afresh."""
        if not self.settle():
            return
        producers = self.state.senders.producers
        leaving = list[str]()
        for name, producer in producers.items():
            is_crowded = len(producers) - len(leaving) > 0.9 * limits.PRODUCERS
            if now - producer.seen < (600 if is_crowded else limits.PRODUCER_IDLE_S):
                break
            leaving.append(name)
        if leaving:
            self.change(Leave(time=now, producers=leaving))
