"""An experiment as a monitor of its stream.

- A review looks only at the tests that changed, and figures are worked out only when they are read.
- `verdicts` says when a decision is made and withdrawn. None is made while the split check fails.
- Producers that flush each arm at a different moment trip that check briefly, so a test turns `invalid` only when one
  arm has been short for five minutes. It is valid again as soon as the check passes.
- A test whose figures fail says so in its result, and holds up no other.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from updater.arrays.keys import KeyList, matches
from updater.arrays.types import Array, Flags, Ints
from updater.config import ExperimentConfig
from updater.inference.priors import Posterior
from updater.ingest.batch import Batch
from updater.ingest.columns import Columns
from updater.ingest.delta import Rows, StreamDelta, TableSpec
from updater.jobs import Job, slices
from updater.monitors.experiments import sentences
from updater.monitors.experiments.checks import objections_to
from updater.monitors.experiments.feeds import CounterFeed, Feed, TotalsFeed, UserFeed
from updater.monitors.experiments.join import JoinFeed
from updater.monitors.experiments.life import Life
from updater.monitors.experiments.look import Look
from updater.monitors.experiments.report import Report, Result, bare_result, figures_of
from updater.monitors.experiments.segments import segments_of
from updater.monitors.experiments.tally import make_tally
from updater.monitors.experiments.verdicts import Record, Ruling, Verdicts
from updater.query.summary import plain
from updater.state import codec
from updater.state.monitor import Monitor
from updater.state.records import Decision
from updater.state.stream import Stream

LOG = logging.getLogger(__name__)
SHORT_FOR_S = 300
# Arms handled between two yields.
LOOKED_AT = 512
REPORTED = 96
REPORTED_SLOWLY = 4  # under a prior that is not conjugate
COPIED = 512


class Experiment(Monitor[ExperimentConfig]):
    """Ties the parts together, and does their work in batches of tests between which the daemon goes on."""

    kind = "experiment"
    saves = ("_feed", "_verdicts")
    identity = (
        "stream",
        "arm",
        "each",
        "where",
        "start",
        "category",
        "above",
        "segments",
        "unit",
        "set_of_metrics",
        "enrolment_period",
    )

    def __init__(self, config: ExperimentConfig, stream: Stream) -> None:
        super().__init__(config, stream)
        self._tally = make_tally(config, stream)
        self._roster = self._tally.roster
        self._tests, self._arms = self._roster.tests, self._roster.arms
        self._feed = _kind_of_feed(config, stream)(self._roster, self._tally)
        self._life = Life(self._roster)
        self._verdicts = Verdicts(self._roster)
        self._results: dict[int, bytes] = {}  # by row, for as long as `reported` is set
        self._look: Look | None = None
        self._layout = 0  # rises when rows change their meaning

    def tables(self) -> dict[str, TableSpec]:
        return self._feed.tables()

    @property
    def needs_ids(self) -> bool:
        return not (self.config.independent or self.config.metrics)

    def apply(self, delta: StreamDelta, tables: Mapping[str, Rows], now: float) -> None:
        tests = self._feed.add(delta, tables, now)
        if not self.retrospective:  # A replay feeds files with no times last, however long the others ran.
            self._feed.prune(now)
        tests = tests[~self._tests["closed"][tests]]
        self._life.note_arrival(tests, delta.stream == self.config.stream and not delta.undated, now)
        reopened = np.unique(tests[self._tests["ended"][tests]])  # With more history, they are judged afresh.
        for test, labels in zip(reopened, self._roster.labels(reopened), strict=True):
            self._verdicts.put(labels, test[None], Record())
        self._touch(tests)

    def forget(self, keys: KeyList) -> None:
        """Totals are never forgotten in part. With `each`, a test goes when the last of its keys has."""
        if not self.config.each:
            return
        stream = self.stream
        picks = stream.config.labels, self.config.each, self.config.where
        touched = keys.project(*picks)[1]
        kept = np.ones(len(self._tests) + 1, bool)  # the spare last entry takes the keys of no test
        kept[self._tests.find(touched)] = stream.census(self.config.each, self.config.where).has(touched)
        if not kept[:-1].all():
            self._verdicts.forget(self._roster.labels(np.flatnonzero(~kept[:-1])))
            self._tally.keep(kept[:-1])
            self._feed.forget()
            self._invalidate_rows()

    def prepare_to_forget(self) -> Job[None]:
        if self.config.each:
            yield from self.stream.census(self.config.each, self.config.where).catch_up()

    def review(self, now: float) -> Job[list[Decision]]:
        return self._review(now, SHORT_FOR_S)

    def next_review(self, now: float) -> float:
        return now if len(self._due()) else self._life.next_change(now)

    def _due(self) -> Ints:
        return ((self._tests["unreviewed"] | self._tests["watched"]) & ~self._tests["ended"]).nonzero()[0]

    def conclude(self, now: float) -> Job[list[Decision]]:
        """No more data is coming, so a split that is wrong now will stay so."""
        return self._review(now, 0, stopped=self.config.look == "once")

    def stop(self, now: float, where: Mapping[str, Sequence[str]]) -> Job[list[Decision]]:
        columns = dict(zip(self.config.each, self._tests.keys().columns(), strict=True))
        return self._review(now, SHORT_FOR_S, stopped=matches(columns, where, len(self._tests)))

    def decide(self, decision: Decision) -> None:
        data = decision.data
        labels = tuple(data["labels"])
        tests = self._find(labels)
        if len(tests):
            if data["withdrawal"] or data["decided"] or data["final"]:
                record = self._verdicts.of(labels).after(data["withdrawal"], data["decided"])
                self._verdicts.put(labels, tests, replace(record, final=data["final"]))
            if data["final"] and not self._life.is_history(tests).any():
                self._tests["closed"][tests] = True
                self._feed.close()
            self._tests["invalid"][tests] = data["invalid"]
            self._touch(tests)

    def results(self, now: float) -> Job[list[Result]]:
        results = yield from self._read(lambda: np.arange(len(self._tests)), now)
        results.sort(key=lambda result: list(result["labels"].values()))
        if self._roster.overfull:
            left_out = bare_result(self.config.name, {}, Record(), invalid=True)
            results.append(left_out | {"reason": sentences.TOO_MANY_TESTS})
        return results

    def news(self, now: float) -> Job[list[Result]]:
        def unpublished() -> Ints:
            tests = np.flatnonzero(self._tests["unpublished"])
            self._tests["unpublished"][tests] = False
            return tests

        return self._read(unpublished, now)

    def posteriors(self, labels: Sequence[str], now: float) -> dict[str, Posterior]:
        """The posteriors behind the figures of the test with these values of `each`, for its arms that have data."""
        tests = self._find(labels)
        if not self._tests["size"][tests].any():
            return {}
        look = self.look(tests)
        figures = figures_of(self._tally, look, self.config.primary, now)
        names = self._roster.names(look.arms[0])
        return {name: figures.posterior(0, arm) for arm, name in enumerate(names) if figures.has_posterior[0, arm]}

    def is_empty(self) -> bool:
        return not self._arms["seen"].any()

    def redeclare(self, config: ExperimentConfig, moved: Ints | None) -> None:
        if _question(self.config) != _question(config):
            self._verdicts.clear()
        self.config = config
        self._tally.redeclare(config, moved)
        if _kind_of_feed(config, self.stream) is not type(self._feed):  # The stream has gained or lost `cumulative`.
            self._feed = _kind_of_feed(config, self.stream)(self._roster, self._tally)
        self._invalidate_rows()
        self._touch(np.arange(len(self._tests)))

    def new_users(self, batch: Batch, columns: Columns) -> tuple[Array, Flags] | None:
        return self._feed.new_users(batch, columns)

    def save(self) -> dict[str, Any]:
        return self._tally.save() | super().save()

    def restore(self, saved: dict[str, Any]) -> None:
        self._tally.restore(saved)
        super().restore(saved)
        self._arms["short"][:] = False  # time while nobody could send is no sign of a fault
        self._invalidate_rows()
        self._touch(np.arange(len(self._tests)))

    def look(self, tests: Ints) -> Look:
        """The latest is remembered, since a review is so often followed by a question about the same tests."""
        if self._look is None or not np.array_equal(self._look.tests, tests):
            objections = [*objections_to(self._roster, tests), *self._feed.objections(tests)]
            self._look = Look(self._tally, tests, objections, self._life.stage(tests), self.config.alpha)
        return self._look

    def _report(self, look: Look, now: float) -> Report:
        extras = {name: counts.astype(int).tolist() for name, counts in self._feed.counts(look.tests).items()}
        if self.config.effect:
            extras["progress"] = look.progress.tolist()
            extras["days_left"] = plain(self._life.days_left(look.tests, look.progress, now))
        if self.config.segments:
            rows = zip(look.tests.tolist(), look.is_last.tolist(), strict=True)
            extras["segments"] = [segments_of(self._tally, test, is_last, now) for test, is_last in rows]
        return Report(self._tally, look, extras, self.stream.config.level, now)

    def _find(self, labels: Sequence[str]) -> Ints:
        """The row of that test, or no rows."""
        tests = self._tests.find(KeyList.of([[label] for label in labels]))
        return tests[tests >= 0]

    def _touch(self, tests: Ints) -> None:
        self._tests["unreviewed"][tests] = self._tests["unpublished"][tests] = True
        self._tests["reported"][tests] = False
        self._look = None

    def _invalidate_rows(self) -> None:
        self._look = None
        self._layout += 1
        self._results.clear()
        self._tests["reported"][:] = False

    def _review(self, now: float, patience_s: float, stopped: Flags | bool = False) -> Job[list[Decision]]:
        def changed(tests: Ints) -> Iterable[int]:
            look = self.look(tests)
            ruling = Ruling(self._roster, look)
            validity_changes = self._invalid(look, now, patience_s) != self._tests["invalid"][tests]
            news = ruling.decides | ruling.withdraws | ruling.ends | validity_changes
            self._tests["unreviewed"][tests] = news  # so that a decision which fails to be stored is made again
            return list(tests[news])

        def decisions(tests: Ints) -> Iterator[Decision]:
            look = self.look(tests)
            ruling = Ruling(self._roster, look)
            report = self._report(look, now)
            invalid = self._invalid(look, now, patience_s).tolist()
            for row, labels in enumerate(report.labels):
                record = self._verdicts.of(labels)
                decided = report.decision(row) if ruling.decides[row] else None
                withdrawal = None
                if record.decided and ruling.withdraws[row]:
                    why = sentences.withdrawal(record.decided, bool(ruling.overruled[row]))
                    withdrawal = {"withdrawn_at": now, "reason": why}
                ended = self._life.end_time(now) if ruling.ends[row] else None
                if decided or withdrawal or ruling.ends[row] or invalid[row] != self._tests["invalid"][tests[row]]:
                    result = report.result(row, record.after(withdrawal, decided), invalid[row], ended)
                    data = {"labels": labels, "withdrawal": withdrawal, "decided": decided, "invalid": invalid[row]}
                    data["final"] = result if ruling.ends[row] else None
                    notice = result | {"time": now}
                    yield Decision(time=now, kind=self.kind, name=self.config.name, data=data, notice=notice)

        def fail(tests: Ints, error: Exception) -> None:
            self._tests["unreviewed"][tests] = self._tests["watched"][tests] = False  # until it has more data
            LOG.error("experiment %s could not review %s: %r", self.config.name, self._roster.labels(tests)[0], error)

        moved_on = self._life.advance(now, stopped)
        if len(moved_on := moved_on[~self._tests["ended"][moved_on]]):
            self._touch(moved_on)
        due = self._due()
        if not len(due):
            return []
        found = yield from self._in_batches(due, LOOKED_AT, changed, fail)
        if not found:
            return []
        return (yield from self._in_batches(np.array(found), self._reported_at_once(), decisions, fail)) or []

    def _invalid(self, look: Look, now: float, patience_s: float) -> Flags:
        """Which tests should be invalid. Also notes since when each arm has been short."""
        self._tests["watched"][look.tests] = mismatch = look.split.mismatch
        if not mismatch.any():
            self._arms["short"][look.arms] = False
            return look.invalidated
        short = mismatch[:, None] & (look.split.seen < look.split.intended)
        since = np.where(self._arms["short"][look.arms], self._arms["short_since"][look.arms], now)
        self._arms["short"][look.arms] = short
        self._arms["short_since"][look.arms] = since
        overdue = (short & (now - since >= patience_s)).any(axis=1) | (mismatch & look.stage.is_over)
        invalid: Flags = look.invalidated | overdue | (mismatch & self._tests["invalid"][look.tests])
        self._tests["watched"][look.tests[invalid]] = False
        return invalid

    def _read(self, pick: Callable[[], Ints], now: float) -> Job[list[Result]]:
        def refresh(tests: Ints) -> Iterable[int]:
            report = self._report(self.look(tests), now)
            for row, (test, labels) in enumerate(zip(tests.tolist(), report.labels, strict=True)):
                record = self._verdicts.of(labels)
                result = record.final or report.result(row, record, self._tests["invalid"][test])
                self._results[test] = codec.encode(result)
            drifts = self.config.effect or (self.stream.config.per and not self.config.metrics)  # with time alone
            self._tests["reported"][tests] = self._tests["ended"][tests] | (not drifts)
            return ()

        def fail(tests: Ints, error: Exception) -> None:
            (labels,) = self._roster.labels(tests)
            (test,) = tests.tolist()
            named = dict(zip(self.config.each, labels, strict=True))
            result = bare_result(self.config.name, named, self._verdicts.of(labels), self._tests["invalid"][test])
            self._results[test] = codec.encode(result | {"reason": sentences.failure(error)})
            self._tests["reported"][test] = True

        while True:
            tests = pick()
            stale = tests[~self._tests["reported"][tests]]
            if (yield from self._in_batches(stale, self._reported_at_once(), refresh, fail)) is not None:
                break
            self._tests["unpublished"][:] = True
        encoded = [self._results[test] for test in tests.tolist()]
        results: list[Result] = []
        for part in slices(len(encoded), COPIED):
            results += map(codec.decode, encoded[part])
            yield
        return results

    def _in_batches[T](
        self,
        tests: Ints,
        arms_at_once: int,
        work: Callable[[Ints], Iterable[T]],
        fail: Callable[[Ints, Exception], None],
    ) -> Job[list[T] | None]:
        """All that `work` gives, or None if rows changed their meaning meanwhile. A batch that fails is halved."""
        layout = self._layout
        waiting = list(self._roster.batches(tests, arms_at_once))
        found: list[T] = []
        while waiting:
            batch, *others = self._roster.batches(waiting.pop(), arms_at_once)  # arms may have been added since
            waiting += others
            try:
                found += list(work(batch))
            except Exception as error:
                if len(batch) > 1:
                    waiting += np.array_split(batch, 2)
                else:
                    fail(batch, error)
            yield
            if layout != self._layout:
                return None
        return found

    def _reported_at_once(self) -> int:
        return REPORTED if self.stream.prior.is_conjugate else REPORTED_SLOWLY


def _kind_of_feed(config: ExperimentConfig, stream: Stream) -> type[Feed]:
    if config.metrics:
        return JoinFeed
    if stream.config.cumulative:
        return TotalsFeed if stream.config.cumulative == "latest" else CounterFeed
    return UserFeed if stream.config.unit else Feed


def _question(config: ExperimentConfig) -> tuple[object, ...]:
    """The settings under which a verdict was an answer."""
    guardrails = {name: (it.goal, it.guardrail, it.negligible) for name, it in config.metrics.items() if it.guardrail}
    return config.control, config.goal, config.primary, guardrails
