"""What all kinds of alert share: following each group through event time, and telling each turn exactly once.

`apply` only queues. `review` takes each group's steps in order, and between them looks at the group whenever its `due`
time has come. So a file gives the same notices, with the same dates, however it is cut into batches, and a group that
is idle and not due costs nothing.

A notice is pending until its decision is on disk. After a crash the log gives back both the steps and the decisions;
going through those steps again tells nothing that is dated before the group's last notice.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, ClassVar
from zlib import crc32

import numpy as np

from updater.arrays.keys import KeyList
from updater.arrays.types import Flags, Floats, Ints
from updater.config import AlertConfig
from updater.inference.families.base import widened
from updater.ingest.delta import Rows, StreamDelta, TableSpec
from updater.jobs import Job, done, slices
from updater.monitors.alerts import wording
from updater.monitors.alerts.groups import Columns, Groups, Labels
from updater.monitors.alerts.inbox import Inbox
from updater.monitors.alerts.standing import Standing, shortlist
from updater.state.monitor import Monitor
from updater.state.records import Decision
from updater.state.stream import Stream
from updater.state.uptime import Uptime

type Notice = dict[str, Any]

SLICE_SERIES = 2048  # So many are looked at between two yields.
SLICE_EXPLAINED = 20  # groups, likewise
NOTICES_A_REVIEW = 10_000  # They are committed at once, so the rest of a storm waits for the next review.
RETURN_STEPS = 6  # that a source which can be reached again is given to show some events
BACKOFF = 1 / 8  # The wait between looks at a silent group, as a share of its silence.
ROUNDING_S = 1e-4  # A difference of Unix times is not exact.


class Alert(Monitor[AlertConfig]):
    """Each group has the columns `firing`, `told` (the time of its last notice) and `due` (that of its next look)."""

    kind = "alert"
    identity: ClassVar[tuple[str, ...]] = ("stream", "by", "where", "category", "kinds")
    dates: tuple[str, ...] = ("told",)  # columns that never hold a time to come
    sealed: tuple[str, ...] = ()  # wide columns, which are changed only by `put` and `writing`
    saves: ClassVar[tuple[str, ...]] = ("groups", "inbox", "began", "reviewed")

    def __init__(self, config: AlertConfig, stream: Stream) -> None:
        super().__init__(config, stream)
        columns: Columns = {"firing": (bool, 0), "told": (float, -math.inf), "due": (float, math.inf)}
        columns = {**columns, "source": (np.uint32, 0)}  # the code of the input that last fed it, if that can be blind
        self.groups = Groups(config, stream.config.labels, {**columns, **self.columns()}, self.sealed)
        self.inbox = Inbox()
        self.began = math.inf  # when the watch began
        self.reviewed = -math.inf
        self._firing: dict[Labels, Notice] = {}  # each firing group's notice, once it is on disk
        self._pending: dict[tuple[Labels, str, float], Notice] = {}
        self._gone: set[Labels] = set()  # were firing when their last key went

    @property
    @abstractmethod
    def step_s(self) -> float: ...

    @abstractmethod
    def columns(self) -> Columns: ...

    @abstractmethod
    def take(self, rows: Rows, now: float) -> None:
        """Take one step of data for each of some groups, and say when they are due."""

    @abstractmethod
    def look(self, rows: Ints, until: Floats) -> None:
        """Look at these groups as of their due times, and put those later. No more data is coming before `until`."""

    @abstractmethod
    def rule(self) -> str:
        """When it fires, as a sentence."""

    @abstractmethod
    def nearness(self, rows: Ints, now: float) -> Floats:
        """A figure that is greater for the groups that are nearer to firing. Like `standings`, it changes nothing."""

    @abstractmethod
    def standings(self, rows: Ints, now: float) -> list[Standing]: ...

    def arrive(self, rows: Rows, now: float) -> None:
        """See steps as they are queued. Unlike in `take`, `now` is when they arrived, also when the log is replayed."""

    def horizon(self, now: float, is_last: bool = False) -> float:
        """The time up to which groups can be looked at."""
        return now

    @property
    def category(self) -> int | None:
        return None if self.config.category is None else self.family.categories.index(self.config.category)

    @property
    def width(self) -> int:
        """The series of each group."""
        return 1

    @property
    def slice_groups(self) -> int:
        return max(1, SLICE_SERIES // max(1, len(self.family.categories)))

    @property
    def uptime(self) -> Uptime | None:
        """The record of when the daemon was up, if the alert goes by one."""
        return self.stream.uptime

    def watched(self, start: Floats, end: Floats | float) -> Floats:
        """The seconds between two times, less any downtime that there is a record of."""
        start = np.minimum(start, end)
        return self.uptime.seconds(start, end) if self.uptime else end - start

    def stride_s(self, at: Floats, until: Floats) -> Floats:
        """The least wait for a next look. Watched time stands still in a downtime, so that is crossed in strides."""
        is_down = self.watched(at - self.step_s, at) == 0
        return np.where(is_down, np.maximum(self.step_s, (until - at) / 2), 0)

    def has_data(self, stats: Floats) -> Flags:
        """With `per`, a report of no events, as from a counter that stands still, ends no silence."""
        size, total = self.family.counts(stats)
        return (total if self.stream.config.per else size) > 0

    def tables(self) -> dict[str, TableSpec]:
        return {"steps": TableSpec(bucket_s=self.step_s)}

    def apply(self, delta: StreamDelta, tables: Mapping[str, Rows], now: float) -> None:
        steps = tables["steps"]
        if not len(steps.key):
            return
        self.began = min(self.began, float(steps.time.min()))
        rows = Rows(self.groups.join(delta.keys)[steps.key], steps.time, steps.stats)
        if self.config.where:
            rows = rows.only(rows.key >= 0)
        if delta.source:
            self.groups["source"][rows.key] = _code(delta.source)
        self.arrive(rows, now)
        self.inbox.add(rows, self.family, self.step_s)

    def forget(self, keys: KeyList) -> None:
        gone = self.groups.leave(keys)
        self._gone.update(self.groups.labels(gone[self.groups["firing"][gone]]))
        self.groups.blank(gone)
        self.inbox.rewrite(lambda rows: rows.take(np.flatnonzero(self.groups["members"][rows.key])))

    def review(self, now: float) -> Job[list[Decision]]:
        return self._review(now, self.horizon(now), NOTICES_A_REVIEW)

    def next_review(self, now: float) -> float:
        return now if self.inbox or self._gone else float(self.groups["due"].min(initial=math.inf))

    def skips_review(self, now: float) -> bool:
        if self.stream.blind_inputs or not super().skips_review(now):
            return False
        self.reviewed = now  # Steps from before now are a backlog, just as after a review.
        return True

    def conclude(self, now: float) -> Job[list[Decision]]:
        return self._review(now, self.horizon(now, is_last=True), None)

    def _review(self, now: float, horizon: float, most: int | None) -> Job[list[Decision]]:
        yield from self._tidy(now)
        self.inbox.line_up(self.family, self.step_s)
        latest = self.step_start(now)
        while head := self.inbox.head(self.slice_groups):
            head = Rows(head.key, np.minimum(head.time, latest), head.stats)
            if len(due := (self.groups["due"][head.key] <= head.time).nonzero()[0]):
                self.look(head.key[due], head.time[due])
            else:
                self.take(head, now)
                self.inbox.drop(len(head.key))
            yield
        self._spare_unseen(now)
        waiting = np.flatnonzero(self.groups["due"] <= horizon)
        for part in slices(len(waiting), self.slice_groups):
            rows = waiting[part]
            while len(rows := rows[self.groups["due"][rows] <= horizon]):
                self.look(rows, np.full(len(rows), horizon))
                yield
        self.reviewed = now
        notices = islice(self._pending.values(), most)
        return [Decision(time=now, kind=self.kind, name=self.config.name, data={}, notice=it) for it in notices]

    def _spare_unseen(self, now: float) -> None:
        """Where silence is evidence, put off the looks at groups whose source cannot be reached."""
        if self.stream.blind_inputs:
            rows = np.flatnonzero(self._is_unseen(self.groups["source"]))
            self.groups["due"][rows] = np.maximum(self.groups["due"][rows], now + RETURN_STEPS * self.step_s)

    def _is_unseen(self, sources: Ints) -> Flags:
        return np.isin(sources, list(map(_code, self.stream.blind_inputs)) if self.uptime else [])

    def _tidy(self, now: float) -> Job[None]:
        self.began = min(self.began, now)
        if now < self.reviewed - self.step_s:  # The clock has been put back.
            self.reviewed = now
            for column in (self.groups[name] for name in (*self.dates, "due")):
                column[np.isfinite(column) & (column > now)] = self.step_start(now)
        for labels in sorted(self._gone):
            # The notice is dated before anything that the same key may have done since.
            time = max(self.reviewed, self._firing[labels]["time"]) if labels in self._firing else now
            saying = "is no longer watched: it has expired or been reset"
            self._add_notice(labels, "resolved", time, {"cause": "expired"}, saying)
        self._gone = set()
        renumbered = yield from self.groups.compact()
        if renumbered is not None:
            self.inbox.rewrite(lambda rows: Rows(renumbered[rows.key], rows.time, rows.stats))

    def step_start(self, time: Any, later: Any = 0) -> Any:
        """The start of the step that holds `time`, or of one so many steps later, to the very bit."""
        return (np.floor(time / self.step_s + 1e-4) + later) * self.step_s

    def tell(self, rows: Ints, state: str, times: Floats, details: list[tuple[Notice, str]]) -> None:
        """Fire or resolve. Each group's details are further fields of its notice, and the end of its sentence."""
        self.groups["firing"][rows] = state == "firing"
        self.groups["told"][rows] = times
        for labels, time, (fields, saying) in zip(self.groups.labels(rows), times.tolist(), details, strict=True):
            self._add_notice(labels, state, time, fields, saying)

    def _add_notice(self, labels: Labels, state: str, time: float, fields: Notice, saying: str) -> None:
        self._pending[labels, state, time] = self._notice(labels, state, time, fields, saying)

    def _notice(self, labels: Labels, state: str, time: float, fields: Notice, saying: str) -> Notice:
        config = self.config
        named = dict(zip(self.groups.by, labels, strict=True))
        notice: Notice = {"alert": config.name, "stream": config.stream, "labels": named, "state": state, "time": time}
        if config.category is not None:
            notice["category"] = config.category
        notice |= fields | _passed_on(config)
        return notice | {"text": wording.sentence(notice, self.width > 1, saying)}

    def _labels_of(self, notice: Notice) -> Labels:
        return tuple(notice["labels"][label] for label in self.groups.by)

    def decide(self, decision: Decision) -> None:
        notice = decision.notice or {}
        labels = self._labels_of(notice)
        is_firing = notice["state"] == "firing"
        self._firing.pop(labels, None)
        if is_firing:
            self._firing[labels] = notice
        if self._pending.pop((labels, notice["state"], notice["time"]), None):
            return
        # A notice that was not pending comes from the log, which is being replayed.
        rows = self.groups.find_all([labels])
        self.groups["firing"][rows] = is_firing
        self.groups["told"][rows] = notice["time"]
        if is_firing and not len(rows):
            self._gone.add(labels)
        else:
            self._gone.discard(labels)

    def results(self, now: float) -> Job[list[Notice]]:
        return done(list(self._firing.values()))

    def explain(
        self, now: float, where: Mapping[str, Sequence[str]], limit: int, search: str = ""
    ) -> Job[dict[str, Any]]:
        config = self.config
        groups = self.groups
        found = yield from shortlist(
            groups, where, search, limit, self.slice_groups, lambda rows: self.nearness(rows, now)
        )
        explained = []
        for part in slices(len(found.labels), SLICE_EXPLAINED):
            rows = groups.find_all(found.labels[part])
            columns = (groups.labels(rows), self.standings(rows, now), self._is_unseen(groups["source"][rows]))
            for labels, (state, reason, figures), is_unseen in zip(*columns, strict=True):
                reason = f"{reason} {wording.UNSEEN}" if is_unseen else reason
                named = dict(zip(groups.by, labels, strict=True))
                explained.append({"labels": named, "state": state, "reason": reason, **figures})
            yield
        about = {"alert": config.name, "stream": config.stream, "kind": config.kinds[0], "rule": self.rule()}
        return about | {"time": now, "matched": found.matched, "firing": found.firing, "groups": explained}

    def shown(self, level: Any) -> str:
        return wording.level(float(level), self.stream)

    @property
    def subject(self) -> str:
        """What a rule is about."""
        config = self.config
        return config.stream if config.category is None else f"the share of {wording.quoted(config.category)}"

    def farewells(self, now: float, saying: str) -> list[Notice]:
        return [
            self._notice(labels, "resolved", max(now, firing["time"]), {"cause": "removed"}, saying)
            for labels, firing in self._firing.items()
        ]

    def redeclare(self, config: AlertConfig, moved: Ints | None) -> None:
        old, new = _passed_on(self.config), _passed_on(config)
        for labels, notice in self._firing.items() if old != new else ():
            self._firing[labels] = {name: value for name, value in notice.items() if name not in old} | new
        super().redeclare(config, moved)
        if moved is not None:
            self.inbox.rewrite(lambda rows: Rows(rows.key, rows.time, widened(rows.stats, moved, self.family.width)))

    def save(self) -> dict[str, Any]:
        return super().save() | {
            "firing": list(self._firing.values()),
            "pending": list(self._pending.values()),
            "gone": list(self._gone),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._firing = {self._labels_of(notice): notice for notice in saved["firing"]}
        self._pending = {(self._labels_of(it), it["state"], it["time"]): it for it in saved["pending"]}
        self._gone = set(map(tuple, saved["gone"]))


def _code(source: str) -> int:
    return crc32(source.encode())


def _passed_on(config: AlertConfig) -> Notice:
    """The settings that are only for the receivers of its notices."""
    settings = {"severity": config.severity, "annotations": config.annotations}
    return {name: value for name, value in settings.items() if value}
