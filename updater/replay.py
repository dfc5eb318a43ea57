"""A config and files to a fed engine, with no daemon and no state.

The data's own times are the clock. Streams that go by time get the rows of all files in time order, which means holding
them in memory. Rows without times, or whose times nothing needs, are fed as they are read, as of the latest time.
"""

__lazy_modules__ = ["updater.monitors.alerts.parallel"]

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from updater.config import Config, ConfigError
from updater.engine import Engine
from updater.ingest.plan import Plan
from updater.inputs.files.events import Events
from updater.inputs.files.outcome import LISTED, Outcome, Progress
from updater.inputs.files.reading import Reading, Spread, open_readings
from updater.inputs.files.source import Options
from updater.inputs.files.timeline import Timeline, split_by_time, with_hashed_users
from updater.jobs import finish
from updater.monitors.alerts.parallel import conclude_side_by_side
from updater.state import learning
from updater.state.monitor import Monitor
from updater.state.records import AnyRecord, Decision
from updater_client.errors import unknown

STEP_ROWS = 200_000
LOOK_TRIALS = 30
EXPIRY_LOOKS = 16  # in each `expire`: how closely a key's removal is timed
WATCHES = 120
ALL_TIME_S = 1e11
FIRST_LESSON_ROWS = 1000  # Priors are learned after so many rows, and again each time that the rows have doubled.


class Replay:
    """Feeds the files on creation. Raises FileError or ConfigError.

    `engine` answers any question as of `now`, the latest time. `outcome` says what became of the rows. `watch` is
    called at up to WATCHES even steps of the data's time; it may read the state, but must not review. With several
    `cores`, alerts are worked out in other processes, which import the program's main module.
    """

    def __init__(
        self,
        config: Config,
        paths: Sequence[str | Path],
        streams: Sequence[str] = (),
        options: Options | None = None,
        listed: int = LISTED,
        progress: Progress = lambda work, share: None,
        spread: Spread | None = None,
        watch: Callable[[Replay], None] | None = None,
        cores: int = 1,
    ) -> None:
        self.config = config
        self._progress = progress
        self._watch = watch
        self.decisions: list[Decision] = []  # of experiments and alerts, as they were made
        plans = _plans(_with_history(config, ()), streams)
        charted = [plan.config.name for plan in plans if plan.needs_time and watch]
        with open_readings(paths, plans, options, spread) as readings:
            self.outcome = Outcome(readings, listed)
            timelines, unusable = self._gather(readings)
            self.start = _start(config, timelines)
            self.now = time.time() if self.start is None else self.start
            self.engine = Engine(_with_history(config, charted), lambda: self.now)
            self.engine.node.listeners.append(self._keep)
            self.engine.node.state.past.counts_accepted = bool(watch)
            self._monitors = [
                monitor
                for monitor in self.engine.node.state.monitors.values()
                if monitor.config.stream in self.outcome.streams
            ]
            for monitor in self._monitors:
                monitor.retrospective = True
            self._play(timelines)
            for events in unusable:
                self.outcome.ingest(events, self.engine.request)
            self._feed_timeless(readings)
        self._learn()
        alerts: list[Any] = [monitor for monitor in self._monitors if monitor.kind == "alert"]
        if alerts:
            progress("checking alerts", 0)
            conclude_side_by_side(alerts, self.now, cores, partial(progress, "checking alerts"))
        for monitor in self._monitors:
            finish(self.engine.node.review(monitor, self.now, last=True))

    def result(self, limit: int | None = None) -> dict[str, Any]:
        """The summaries, experiments' results and alerts of the streams that were fed. `limit` bounds each summary."""
        return {
            "streams": {name: self.engine.summary(name, limit=limit) for name in self.outcome.streams},
            "experiments": {name: self.engine.experiment(name) for name in self.experiments()},
            "alerts": self.alerts(),
        }

    def experiments(self) -> list[str]:
        return [monitor.config.name for monitor in self._monitors if monitor.kind == "experiment"]

    def alerts(self) -> list[dict[str, Any]]:
        """Each time that an alert fired or was resolved."""
        notices = [decision.notice for decision in self.decisions if decision.kind == "alert" and decision.notice]
        return sorted(notices, key=lambda notice: notice["time"])

    def _keep(self, record: AnyRecord) -> None:
        if isinstance(record, Decision):
            self.decisions.append(record)

    def _learn(self) -> None:
        """Alerts first look at what has come, so that they judge it by the prior of its time and not by a later one."""
        node = self.engine.node
        node.tick(self.now if self.start is None else self.start, self.now)
        for stream in [stream for stream in node.state.streams.values() if learning.is_stale(stream)]:
            for monitor in self._monitors if self.start is not None else ():
                if monitor.kind == "alert" and monitor.stream is stream:
                    finish(node.review(monitor, self.now))
            finish(node.learn(stream, self.now))

    def _gather(self, readings: Sequence[Reading]) -> tuple[list[Timeline], list[Events]]:
        parts: defaultdict[str, list[Events]] = defaultdict(list)
        unusable = []
        for reading in readings:
            for chunk, batches in reading.events(reading.timed):
                self.outcome.add_faults(reading.number, chunk.faults)
                for good, bad in map(split_by_time, batches):
                    parts[good.stream] += [with_hashed_users(good)] if len(good) else []
                    unusable += [bad] if len(bad) else []
                self._progress(f"reading {reading.source.name}", chunk.share)
        # Exposures go first in each step, or the events that follow them would have to wait for them.
        exposing = {experiment.stream for experiment in self.config.experiments.values()}
        names = sorted((name for name in parts if parts[name]), key=lambda name: name not in exposing)
        return [Timeline(parts.pop(name)) for name in names], unusable

    def _play(self, timelines: list[Timeline]) -> None:
        """Each step ends where an experiment's period does, or sooner, and then those whose turn it is look."""
        node = self.engine.node
        total = sum(len(timeline.times) for timeline in timelines)
        expiries = [stream.expire / EXPIRY_LOOKS for stream in self.config.streams.values() if stream.expire]
        span = max((float(timeline.times[-1]) for timeline in timelines), default=self.now) - self.now
        watch_s = max(span / WATCHES, 1e-3)
        watch_at = -math.inf
        # Where the steps end decides when old periods are merged, so an experiment gets the same steps unwatched.
        # But more cuts would move the moments of expiry.
        cuts_to_watch = not expiries and bool(self._watch or self.experiments())
        periods = [monitor.config.period_s for monitor in self._monitors if monitor.kind == "experiment"]
        short_step_s = min(watch_s, min(periods, default=0))  # It can be watched at its end, with no cut.
        due: dict[Monitor[Any], float] = {}  # A look keeps its moment, however many steps lead up to it.
        learners = [line for line in timelines if self.config.streams[line.stream].learned_by is not None]
        lesson_at = dict.fromkeys(learners, FIRST_LESSON_ROWS)  # by the rows that are done
        while going := [timeline for timeline in timelines if len(timeline.left)]:
            self.now = start = max(self.now, min(float(timeline.left[0]) for timeline in going))
            if any(len(stream.idle(start)) for stream in node.state.streams.values()):
                for alert in [monitor for monitor in self._monitors if monitor.kind == "alert"]:
                    finish(node.review(alert, start))  # before it forgets the keys
                finish(node.maintain(start))
            due |= {monitor: _next_look(monitor, start, going) for monitor in self._monitors if monitor not in due}
            ends = [math.nextafter(line.left[STEP_ROWS], math.inf) for line in going if len(line.left) > STEP_ROWS]
            ends += [math.nextafter(line.times[at], math.inf) for line, at in lesson_at.items() if at < len(line.times)]
            end = min([math.inf, *ends, *due.values(), *(_next_multiple(start, step) for step in expiries)])
            if cuts_to_watch and end - start > short_step_s:
                end = min(end, _next_multiple(start, watch_s))
            steps = [timeline.take_before(end) for timeline in going if timeline.left[0] < end]
            self.now = max(start, *(float(line.times[line.done - 1]) for line in timelines if line.done))
            for events in steps:
                self.outcome.ingest(events, self.engine.request)
            following = min((timeline.left[0] for timeline in going if len(timeline.left)), default=-math.inf)
            for monitor, moment in sorted(due.items(), key=lambda item: item[1]):
                if moment <= following:
                    finish(node.review(monitor, moment))
                    del due[monitor]
            if any(line.done > at for line, at in lesson_at.items()):
                lesson_at = {line: max(at, line.done + min(line.done, STEP_ROWS)) for line, at in lesson_at.items()}
                self._learn()
            if self._watch and self.now >= watch_at:
                watch_at = _next_multiple(self.now, watch_s)
                self._watch(self)
            self._progress("replaying", sum(timeline.done for timeline in timelines) / total)

    def _feed_timeless(self, readings: Sequence[Reading]) -> None:
        for reading in readings:
            for chunk, batches in reading.events({plan.config.name for plan in reading.plans} - reading.timed):
                self.outcome.add_faults(reading.number, [] if reading.timed else chunk.faults)
                for events in batches:
                    self.outcome.ingest(events, self.engine.request)
                self._progress(f"replaying {reading.source.name}", chunk.share)


def _with_history(config: Config, names: Sequence[str]) -> Config:
    """Only a watcher looks at the past, and it wants all of it."""
    streams = {name: replace(it, history=ALL_TIME_S if name in names else 0.0) for name, it in config.streams.items()}
    return replace(config, streams=streams)


def _plans(config: Config, streams: Sequence[str]) -> list[Plan]:
    for name in streams:
        if name not in config.streams:
            raise ConfigError(unknown("stream", name, config.streams))
    plans = Engine(config).node.state.plans
    return [plans[name] for name in dict.fromkeys(streams or plans)]


def _start(config: Config, timelines: list[Timeline]) -> float | None:
    """With `per`, all time since the start is exposure. A row with a wrong date must not add years to it."""
    if any(config.streams[timeline.stream].per for timeline in timelines):
        return min(timeline.plausible_start() for timeline in timelines)
    return min((float(timeline.times[0]) for timeline in timelines), default=None)


def _next_look(monitor: Monitor[Any], now: float, timelines: list[Timeline]) -> float:
    """The end of an experiment's period, passing over those too sparse to be compared by themselves."""
    if monitor.kind != "experiment":
        return math.inf
    own = [line.time_of_trials(LOOK_TRIALS) for line in timelines if line.stream == monitor.config.stream]
    return _next_multiple(max([now, *own]), monitor.config.period_s)


def _next_multiple(now: float, step: float) -> float:
    return max((math.floor(now / step) + 1) * step, math.nextafter(now, math.inf))
