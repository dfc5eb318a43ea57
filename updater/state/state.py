"""The whole state, and how each record changes it. Applying cannot fail, and reads neither clock nor config file.

A stream or experiment that leaves the config is retired: it keeps its data, takes no events, and returns with its name.
"""

import logging
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

import numpy as np
from msgspec import convert
from msgspec.structs import replace

from updater.arrays.types import Ints
from updater.config import AlertConfig, ExperimentConfig, StreamConfig
from updater.ingest.batch import Batch
from updater.ingest.delta import Delta, Rejections, add_rejections
from updater.ingest.faults import Faults
from updater.ingest.pipeline import Pipeline
from updater.ingest.plan import Plan
from updater.jobs import Job
from updater.state import records
from updater.state.budget import Budget
from updater.state.compatible import changed_identity, misreadings
from updater.state.history import past
from updater.state.history.past import Past
from updater.state.monitor import Monitor
from updater.state.notices import Outbox
from updater.state.records import AnyRecord
from updater.state.senders import Producer, Senders
from updater.state.stream import Stream
from updater_client.errors import RequestError

log = logging.getLogger("updater")


class State:
    """It knows monitors only by what they have in common, and so is told how to make one."""

    def __init__(self, make_monitor: Callable[[ExperimentConfig | AlertConfig, Stream], Monitor[Any]]) -> None:
        self._make_monitor = make_monitor
        self.streams: dict[str, Stream] = {}
        self.monitors: dict[tuple[str, str], Monitor[Any]] = {}  # by kind and name
        self.retired: dict[str, Stream] = {}
        self.retired_experiments: dict[str, Monitor[Any]] = {}
        self.plans: dict[str, Plan] = {}
        self.pipeline = Pipeline(self.plans)
        self.layout = 0  # rises whenever the plans are made anew
        self.senders = Senders()
        self.rejected: Rejections = {}
        self.outbox = Outbox()
        self.past = Past()
        self.budget: Budget | None = None  # Only a daemon has one.
        self._followers: dict[str, list[tuple[Monitor[Any], dict[str, str]]]] = {}

    def apply(self, record: AnyRecord) -> None:
        match record:
            case Delta():
                self._add(record)
            case records.Declare():
                self._declare(record)
            case records.Reset():
                self._reset(record)
            case records.Remove():
                self.streams[record.stream].remove(record.keys)
                for monitor, _ in self._followers[record.stream]:
                    monitor.stir()
                    monitor.forget(record.keys)
            case records.Erase():
                self.past.erase(record.stream, record.where)
            case records.Shelve():
                self.past.histories[record.name].shelve(record.added, record.dropped, record.through, record.kept_from)
            case records.Lifts():
                self.past.note(past.LIFTS + record.name, record.keys, record.figures, record.time)
            case records.Learn():
                self.streams[record.stream].cohorts.learn(record.lessons)
            case records.Tick():
                self._tick(record)
            case records.Join():
                self.senders.producers[record.producer] = Producer(record.time)
            case records.Leave():
                for producer in record.producers:
                    self.senders.producers.pop(producer, None)
            case records.Decision():
                self._decide(record)
            case records.Announce():
                self.outbox.add("alert", record.name, record.notice, self.monitors["alert", record.name].config.webhook)
            case records.Delivered():
                self.outbox.remove(record.serials, record.dropped)

    def replay(self, record: AnyRecord) -> None:
        """Apply a record that is read back from the log, and so was admitted by an earlier process."""
        if isinstance(record, Delta):
            for part in record.streams:
                self.streams[part.stream].readmit(part, record.time)
        self.apply(record)

    def _add(self, delta: Delta) -> None:
        for logged in delta.streams:
            part = self.streams[logged.stream].apply(logged, self.plans[logged.stream].specs, delta.time)
            self.past.add(self.streams[part.stream], part, delta.time)
            for monitor, names in self._followers[part.stream] if len(part.keys) or part.users else ():
                monitor.stir()
                try:
                    if not monitor.failure:
                        monitor.apply(part, {own: part.tables[name] for own, name in names.items()}, delta.time)
                except Exception as error:  # or it would stop the daemon, and again at each replay of the log
                    log.exception("%s %s has failed", monitor.kind, monitor.config.name)
                    monitor.failure = repr(error)
        self.past.count(delta.streams, delta.time)
        for span in delta.spans:
            self.senders.advance(span, delta.time)
        for publisher, runs in delta.numbers.items():
            self.senders.number(publisher, runs)
        if delta.receipt:
            self.senders.note(delta.receipt)
        self.senders.move(delta.positions)
        add_rejections(self.rejected, delta.rejected)

    def _tick(self, tick: records.Tick) -> None:
        for name, stream in self.streams.items():
            stream.blind_inputs = tick.blind_inputs
            if name in tick.blind_streams:
                stream.born = tick.time
                continue
            since = min(max(tick.since, stream.born), tick.time)
            if stream.uptime:
                stream.uptime.watch(since, tick.time)
            for monitor in self.followers(name):
                monitor.tick(since, tick.time)

    def _decide(self, decision: records.Decision) -> None:
        monitor = self.monitors[decision.kind, decision.name]
        monitor.stir()
        monitor.decide(decision)
        if decision.notice is not None and decision.kind == "alert":
            self.past.notices.append(decision.notice)
        if decision.notice is not None:
            self.outbox.add(decision.kind, decision.name, decision.notice, monitor.config.webhook)

    def unbroken[T](self, job: Job[T]) -> Job[T]:
        """The job, given up if a reload or a reset comes between two of its slices."""
        layout = self.layout
        try:
            while self.layout == layout:
                yield next(job)
        except StopIteration as stop:
            return stop.value
        finally:
            job.close()
        raise RequestError("start_over", "a reload or a reset came in between; ask again")

    def of_kind(self, kind: str) -> dict[str, Monitor[Any]]:
        """The experiments, or the alerts, by name."""
        return {name: monitor for (own, name), monitor in self.monitors.items() if own == kind}

    def followers(self, stream: str) -> list[Monitor[Any]]:
        return [monitor for monitor, _ in self._followers[stream]]

    def _declare(self, record: records.Declare) -> None:
        known = self.retired | self.streams
        active = set(self.streams)
        moved: dict[str, Ints | None] = {}
        self.streams = {}
        for config in record.streams:
            stream = known.pop(config.name, None)
            if stream is None or any(misreadings(stream.config, config)):  # only an empty one gets this far
                stream = Stream(config, _data_id(record.token, config.name), record.time)
            elif config.name not in active:
                stream.born = record.time
            moved[config.name] = stream.redeclare(config)
            self.streams[config.name] = stream
        self.retired = {name: stream for name, stream in known.items() if stream.accepted}

        monitors = {("experiment", name): old for name, old in self.retired_experiments.items()} | self.monitors
        self.monitors = {}
        declared: list[tuple[str, Any]] = [("experiment", settings) for settings in record.experiments]
        for kind, settings in declared + [("alert", settings) for settings in record.alerts]:
            stream = self.streams[settings.stream]
            monitor = monitors.pop((kind, settings.name), None)
            monitor = None if kind == "alert" and monitor and monitor.failure else monitor
            if monitor is None or monitor.stream is not stream or changed_identity(monitor, settings):
                stream.generation += 1
                monitor = self._make_monitor(settings, stream)
            else:
                monitor.redeclare(settings, moved[settings.stream])
            self.monitors[kind, settings.name] = monitor
        self.retired_experiments = {}
        for (kind, name), monitor in monitors.items():
            stream_name = monitor.config.stream
            if kind == "experiment" and monitor.stream is (self.retired | self.streams).get(stream_name):
                monitor.redeclare(monitor.config, moved.get(stream_name))
                self.retired_experiments[name] = monitor
        self._plan()
        self._follow_past(record.token, record.time)
        for name, columns in moved.items():
            if columns is not None:
                self.past.widen(name, columns)

    def _reset(self, record: records.Reset) -> None:
        def is_meant(monitor: Monitor[Any]) -> bool:
            return monitor.kind == "experiment" and record.name in (monitor.config.name, *monitor.config.streams)

        self.retired.pop(record.name, None)
        self.retired_experiments = {name: it for name, it in self.retired_experiments.items() if not is_meant(it)}
        self.senders.forget_files(record.name)
        if stream := self.streams.get(record.name):
            keys = stream.table.keys().take(np.flatnonzero(stream.table["alive"]))
            stream.clear(_data_id(record.token, record.name), record.time)
            for monitor, _ in self._followers[record.name]:
                monitor.forget(keys)
        for place, monitor in self.monitors.items():
            if is_meant(monitor):
                monitor.stream.generation += 1
                self.monitors[place] = self._make_monitor(monitor.config, monitor.stream)
                self.past.histories.pop(past.LIFTS + monitor.config.name, None)
        self._plan()
        self._follow_past(record.token, record.time)

    def _follow_past(self, token: str, now: float) -> None:
        experiments = self.of_kind("experiment") | self.retired_experiments
        self.past.follow(self.retired | self.streams, experiments.values(), token, now)

    def _plan(self) -> None:
        self.layout += 1
        self._followers = {name: [] for name in self.streams}
        specs = {name: [*it.specs(), *past.tables(it).values()] for name, it in self.streams.items()}
        for monitor in self.monitors.values():
            monitor.stir()
            config = monitor.stream.config
            tables = monitor.tables()
            if config.unit:
                tables = {own: replace(spec, generation=monitor.generation) for own, spec in tables.items()}
            if config.per and config.cumulative and monitor.kind == "alert":
                tables = {own: replace(spec, live_only=True) for own, spec in tables.items()}
            self._followers[config.name].append((monitor, {own: spec.name for own, spec in tables.items()}))
            specs[config.name] += tables.values()
            monitor.sources = [self.streams[name] for name in monitor.config.streams]
            for name in monitor.config.streams[1:]:
                self._followers[name].append((monitor, {}))
        self.plans = {}
        for name, stream in self.streams.items():
            config = stream.config
            timed = (config.half_life, config.window, config.per, config.cumulative, config.expire, config.unit)
            followers = self.followers(name)
            counts_as_sent = config.is_stateless and not config.per
            needs_ids = counts_as_sent and any(monitor.needs_ids for monitor in followers)
            tests = [monitor.config for monitor in followers if monitor.kind == "experiment"]
            units = sorted({test.unit for test in tests if test.unit})
            covariates = sorted({field for test in tests if test.stream == name for field in test.covariates})
            self.plans[name] = Plan(config, specs[name], any(timed) or bool(followers), needs_ids, units, covariates)
        self.pipeline = Pipeline(self.plans, self._admit)

    def _admit(self, name: str, batch: Batch, faults: Faults) -> Batch:
        stream = self.streams[name]
        return self.budget.admit(stream, batch, faults) if self.budget else stream.admit(batch, faults)

    def make_room(self) -> Job[None]:
        """Shortens the pause of a `save` that follows."""
        for stream in list((self.streams | self.retired).values()):
            yield from stream.make_room()
            yield
        for monitor in list(self.monitors.values()):
            yield from monitor.make_room()
            yield

    def save(self) -> dict[str, Any]:
        """Plain values and arrays. Only an index's slots may change afterwards, which `Index.restore` allows for."""
        return {
            "streams": [
                {
                    "config": stream.config,
                    "active": name in self.streams,
                    "data_id": stream.data_id,
                    "born": stream.born,
                    "data": stream.save(),
                }
                for name, stream in (self.streams | self.retired).items()
            ],
            "monitors": [
                {
                    "kind": monitor.kind,
                    "config": monitor.config,
                    "active": (monitor.kind, monitor.config.name) in self.monitors,
                    "generation": monitor.generation,
                    "failure": monitor.failure,
                    "data": monitor.save(),
                }
                for monitor in (*self.monitors.values(), *self.retired_experiments.values())
            ],
            "senders": self.senders.save(),
            "rejected": dict(self.rejected),
            "notices": self.outbox.save(),
            "past": self.past.save(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for entry in saved["streams"]:
            stream = Stream(convert(entry["config"], StreamConfig), entry["data_id"], entry["born"])
            stream.restore(entry["data"])
            (self.streams if entry["active"] else self.retired)[stream.config.name] = stream
        for entry in saved["monitors"]:
            config: Any = convert(entry["config"], ExperimentConfig if entry["kind"] == "experiment" else AlertConfig)
            monitor = self._make_monitor(config, self.streams.get(config.stream) or self.retired[config.stream])
            monitor.generation = entry["generation"]
            monitor.failure = entry["failure"]
            monitor.restore(entry["data"])
            if entry["active"]:
                self.monitors[monitor.kind, config.name] = monitor
            else:
                self.retired_experiments[config.name] = monitor
        self.senders = Senders.restore(saved["senders"])
        self.rejected = convert(saved["rejected"], Rejections)
        self.outbox.restore(saved["notices"])
        self._plan()
        self._follow_past("", 0.0)
        self.past.restore(saved["past"])


def _data_id(token: str, stream: str) -> str:
    return blake2b(f"{token}/{stream}".encode(), digest_size=8).hexdigest()
