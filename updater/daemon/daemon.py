"""One thread owns the state. Each turn it takes a round of events, commits and answers, then gives the jobs a slice."""

import logging
import math
import socket
import time
from contextlib import ExitStack
from functools import partial, reduce
from pathlib import Path
from typing import Any

import zmq

from updater import VERSION
from updater.clock import Clock
from updater.config import Config, ConfigError, StreamConfig, load_config
from updater.daemon.alertmanager import Alertmanagers
from updater.daemon.bounds import Bounds
from updater.daemon.inputs import Inputs
from updater.daemon.publisher import Publisher
from updater.daemon.reporting import Digest, tell_systemd
from updater.daemon.scheduler import Scheduler
from updater.daemon.service import Service
from updater.daemon.webhooks import Webhooks
from updater.inputs.base import Host, Input
from updater.inputs.pace import Pace
from updater.inputs.zeromq import Subscriptions
from updater.jobs import Job, finish
from updater.protocol.dispatch import Dispatcher
from updater.protocol.server import Server
from updater.sockets.access import Access
from updater.sockets.gate import Gate
from updater.state.log import WriteError
from updater.state.node import HISTORY_JOB, Node
from updater.store import StateError, Store

log = logging.getLogger("updater")

QUEUED_MESSAGES = 1000
MESSAGE_ALLOWANCE_BYTES = 4096  # small messages do not end a round: each may be of another stream, at a fixed cost
JOB_SLICE_S = 0.006
CATCHING_UP_S = 0.015  # in its place while the history is written more slowly than it grows
SERVED_BYTES = 2**17  # taken from clients in a first round
FAILING_TURN_S = 0.01
MOST_STAGED = 4
RETRY_S = 0.25
CHECKPOINT_WAITS_S = (10.0, 600.0)  # after a first failure, and at most
STALLED_S = 60.0  # a loop that stood still for this long was not watching
NEED_RESTART = ("state_dir", "serve", "listen", "publish", "http", "log_format")


class Daemon:
    """Other threads may call `scheduler.submit`, `stop` and `ask_to_reload`, and read the settings and `ready`."""

    def __init__(self, path: Path, config: Config, store: Store, services: list[Service]) -> None:
        """Loads the store, and closes it in the end."""
        self.path = path
        self.config = config
        self.store = store
        self.clock = Clock()
        self._services = services
        self.addresses: dict[str, str] = {}
        self._reload: dict[str, Any] = {"count": 0, "time": None, "error": None}
        self._is_stopping = self._wants_reload = False
        self._failure: str | None = None
        self._publish_at = self._beat_at = self._retry_at = self._checkpoint_at = 0.0
        self._checkpoint_wait_s = 0.0
        self._serving = Pace(SERVED_BYTES)
        with ExitStack() as stack:
            self._open(stack)
            self._cleanup = stack.pop_all()

    def _open(self, stack: ExitStack) -> None:
        """The sockets are bound last: a publisher starts sending as soon as it can connect."""
        stack.callback(self.store.close)
        settings = self.config.daemon
        access = Access(self.config.access)
        self.node = Node(self.store.load(), self.store)
        self.started = self._since = self._last_turn = self.clock()
        self.alertmanagers = Alertmanagers(self.node, self.config, self.started)
        self.node.configure(self.config, self.started)
        if self.node.failure:
            raise StateError(f"cannot write to {settings.state_dir}: {self.node.failure}")
        self.node.tick(self.started, self.started)
        self.dispatcher = Dispatcher(self.node, self._status)
        operations = {name: run for service in self._services for name, run in service.operations().items()}
        self.server = Server(self.dispatcher, operations, self._welcome)
        self.webhooks = Webhooks(self.node)
        self._digest = Digest()
        self.node.listeners.append(self._digest.hear)
        self.scheduler = Scheduler(self.server.jobs)
        self.gate = Gate(access, settings.max_memory)
        stack.callback(self.scheduler.close)
        stack.callback(self.gate.close)
        self.bounds = Bounds(self.node.state, self.gate)
        self._catch_up()
        self.publisher = Publisher(self.gate, self.node, self.clock)
        self._subscriptions = Subscriptions(self.gate, self._subscribed, in_portions=True)
        self._declared = Inputs(Host(self.node.state, self.scheduler.wake))
        stack.callback(self._declared.close)
        self._router = self.gate.socket(zmq.ROUTER, QUEUED_MESSAGES)
        self.addresses["serve"] = self.gate.bind(self._router, "serve", settings.serve, "read")
        if settings.publish:
            self.addresses["publish"] = self.gate.bind(self.publisher.socket, "publish", settings.publish, "read")
        for service in self._services:
            service.start(self)
            stack.callback(service.stop)
        if settings.listen:
            self.addresses["listen"] = self._subscriptions.listen(settings.listen)
        self._declared.open(self.config)
        self._follow_config()

    def _catch_up(self) -> None:
        """In a crash loop no job lives to its end, and each start would replay a longer log than the last."""
        if self.store.is_checkpoint_overdue(self.node.state):
            finish(self.node.archive.write(self.started))
            finish(self._checkpoint())

    @property
    def _inputs(self) -> list[Input]:
        return [self._subscriptions, *self._declared]

    @property
    def ready(self) -> bool:
        return not (self.node.failure or self._is_stopping)

    def stop(self) -> None:
        self._is_stopping = True
        self.scheduler.wake()

    def ask_to_reload(self) -> None:
        self._wants_reload = True
        self.scheduler.wake()

    def run(self) -> None:
        with self._cleanup:
            log.info("ready: %s", ", ".join(f"{name} {address}" for name, address in self.addresses.items()))
            tell_systemd("READY=1")
            while not self._is_stopping:
                self._turn()
            tell_systemd("STOPPING=1")
            self._wind_down()

    def _turn(self) -> None:
        ready = self._wait()
        now = self.clock()
        moment = time.monotonic()
        if not 0 <= now - self._last_turn <= STALLED_S:
            self._since = now
            self.node.tick(now, now)
        self._last_turn = now
        if self.scheduler.wake_reader.fileno() in ready:
            self.scheduler.clear_wakes()
        if any(watched in ready for watched in self.gate.watched):
            self.gate.attend()
        if self.publisher.socket in ready:
            self.publisher.attend()
        recent_size = self.node.archive.recent_size
        self._serving.end_round()
        is_reloading = self._wants_reload  # A signal may set it later, when the inputs hold events again.
        is_due = moment >= self._publish_at or is_reloading
        self._take_published(now, at_once=is_due or self._router in ready)
        while is_reloading and self._subscriptions.is_holding and not self.node.failure:
            self._take_published(now, at_once=True)
        if self._router in ready:
            self._take_served(now)
        if self.node.failure is None or moment >= self._retry_at:
            self._retry_at = moment + RETRY_S
            is_wanted = self.server.has_pending_replies or (self._router in ready and not self._is_backlogged)
            is_wanted |= self.bounds.is_commit_due(self.node.staged)
            if is_due or is_wanted or self.node.failure or len(self.node.staged) > MOST_STAGED:
                self._commit(now)
        if is_reloading:
            self._reload_config(now)
        if moment >= self._beat_at:
            self._every_second(now, moment)
        if is_due:
            self._every_interval(now, moment)
        self._run_jobs(now, recent_size)
        self._reply()

    def _run_jobs(self, now: float, recent_size: int) -> None:
        """A history that is behind writes as much as this turn has added, so that senders wait a little each turn."""
        archive = self.node.archive
        if not archive.is_behind:
            self.scheduler.run(JOB_SLICE_S)
            return
        self.scheduler.run(CATCHING_UP_S)
        self.scheduler.hurry(
            HISTORY_JOB,
            partial(archive.write, now),
            lambda: not archive.is_behind or archive.recent_size <= recent_size,
        )

    def _wait(self) -> dict[Any, int]:
        """While the state cannot be written, the inputs are left to fill their own queues."""
        moment = time.monotonic()
        watched: list[Any] = [
            self.scheduler.wake_reader.fileno(),
            self._router,
            self.publisher.socket,
            *self.gate.watched,
        ]
        until = min(self._publish_at, self._beat_at)
        if self.node.failure:
            until = min(until, moment + FAILING_TURN_S)
        else:
            watched += [socket for source in self._inputs for socket in source.watched()]
            until = moment if self.scheduler.has_work else min(until, *(it.wakes_at() for it in self._inputs))
        timeout_ms = max(0, math.ceil(1000 * (until - moment)))
        return dict(zmq.zmq_poll([(socket, zmq.POLLIN) for socket in watched], timeout_ms))

    @property
    def _is_backlogged(self) -> bool:
        return any(source.is_backlogged for source in self._inputs)

    def _take_published(self, now: float, at_once: bool) -> None:
        if self.node.failure and self.bounds.allowance.is_short:
            self._subscriptions.shed()
        for source in () if self.node.failure else self._inputs:
            was_blind = source.is_blind
            if arrivals := source.read(now, at_once):
                if was_blind and not source.is_blind:  # Or its events would make all the time before them watched.
                    self.node.stage(self._declared.tick(self._since, now))
                for published in arrivals.published:
                    arrivals.delta.streams += self.node.state.pipeline.published(published, now)
                for parsed in arrivals.parsed:
                    arrivals.delta.streams += self.node.state.pipeline.parsed(parsed, now)
                self.node.stage(arrivals.delta)

    def _take_served(self, now: float) -> None:
        size = 0
        for count, (peer, frames, role) in enumerate(self.gate.messages(self._router)):
            self.server.receive(peer, frames, now, role)
            size += sum(map(len, frames))
            if size >= self._serving.round_bytes + count * MESSAGE_ALLOWANCE_BYTES or self.server.is_full:
                self._serving.begin_full_round()
                break

    def _commit(self, now: float) -> None:
        self.server.settle(now)
        self._reply()
        if self.node.failure and not self._failure:
            log.error("cannot write the state (%s); acknowledging nothing until that works again", self.node.failure)
        elif self._failure and not self.node.failure:
            log.info("the state can be written again")
            self._since = now  # No events were taken meanwhile, so their absence says nothing.
        self._failure = self.node.failure
        self.gate.is_stalled = bool(self._failure)

    def _reply(self) -> None:
        for peer, reply in self.server.outbox:
            self.gate.unread.send(self._router, peer, reply)
        self.server.outbox.clear()

    def _every_interval(self, now: float, moment: float) -> None:
        every = self.config.daemon.publish_every
        self._publish_at = self._publish_at + every if self._publish_at + every > moment else moment + every
        self._tick(now)
        for name, job in self.node.upkeep(now):
            self.scheduler.start(name, job)
        for service in self._services:
            for name, make in service.jobs().items():
                self.scheduler.start(name, partial(make, now))
        self._publish()
        self.webhooks.attend(now)
        self.scheduler.start(
            "telling Alertmanager", partial(self.alertmanagers.attend, now, self.addresses.get("http"))
        )
        if self.store.is_checkpoint_due(self.node.state) and moment >= self._checkpoint_at:
            self.scheduler.start("checkpoint", lambda: self.bounds.copying(self._checkpoint()))

    def _tick(self, now: float) -> None:
        self.node.note_watch(self._declared.tick(self._since, now))

    def _publish(self) -> None:
        for topic, job in list(self.publisher.jobs()):
            self.scheduler.start(topic, job)

    def _every_second(self, now: float, moment: float) -> None:
        self._beat_at = moment + 1
        self.publisher.beat(self.addresses["serve"])
        for source in self._inputs:
            source.mend()
        self.dispatcher.summaries.expire(now)
        self.node.dismiss_idle_producers(now)
        self._digest.write()
        self.bounds.attend()
        if self.bounds.budget.is_weighing_due:
            self.scheduler.start("weighing the state", self.bounds.budget.weigh)
        tell_systemd("WATCHDOG=1")

    def _checkpoint(self) -> Job[None]:
        least_s, most_s = CHECKPOINT_WAITS_S
        self._checkpoint_wait_s = min(max(2 * self._checkpoint_wait_s, least_s), most_s)
        try:
            for _ in range(2):  # A table that is swept meanwhile needs it anew.
                yield from self.node.state.make_room()
            if self.node.settle():
                yield from self.store.checkpoint(self.node.state)
                self._checkpoint_wait_s = 0.0
        except WriteError as error:
            log.warning("could not write a checkpoint (%s); the log still holds everything", error)
        finally:
            self._checkpoint_at = time.monotonic() + self._checkpoint_wait_s

    def _reload_config(self, now: float) -> None:
        self._wants_reload = False
        tell_systemd(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = load_config(self.path)
            access = Access(config.access)
            fixed = [name for name in NEED_RESTART if getattr(config.daemon, name) != getattr(self.config.daemon, name)]
            if fixed or access.secret != self.gate.access.secret:
                raise ConfigError(f"a change of {fixed[0] if fixed else 'the key'} needs a restart")
            with self._declared.changing_to(config):
                self.node.configure(config, now)
        except ConfigError as error:
            self._reload |= {"time": now, "error": "; ".join(error.faults)}
            log.error("the config was not reloaded, and nothing has changed: %s", self._reload["error"])
        else:
            self.config = config
            self.gate.access = access
            self.bounds.resize(config.daemon.max_memory)
            self._reload = {"count": self._reload["count"] + 1, "time": now, "error": None}
            self._tick(now)
            self._follow_config()
            log.info("reloaded %s", self.path)
        tell_systemd("READY=1")

    def _follow_config(self) -> None:
        self.webhooks.configure(self.config)
        self.alertmanagers.configure(self.config)
        for source in self._inputs:
            source.configure(self.config)
        # Where a new input begins must be on disk before anyone is told that it is running.
        self._take_published(self.clock(), at_once=True)
        self._commit(self.clock())

    def _subscribed(self, streams: list[StreamConfig]) -> list[StreamConfig]:
        return reduce(lambda left, service: service.leaves(left), self._services, streams)

    def _welcome(self) -> dict[str, Any]:
        return {name: value for service in self._services for name, value in service.welcome().items()}

    def _wind_down(self) -> None:
        """Take what publishers have already delivered, and leave a checkpoint so that the next start is quick."""
        end = time.monotonic() + 5
        self._take_published(self.clock(), at_once=True)
        while self._is_backlogged and time.monotonic() < end and not self.node.failure:
            self._take_published(self.clock(), at_once=True)
        self._commit(self.clock())
        self._tick(self.clock())
        self._publish()
        self.scheduler.run(1.0)
        self._reply()
        self._digest.write(at_once=True)
        if self.store.commits_since_checkpoint:
            finish(self._checkpoint())
        log.info("stopped")

    def _status(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "run": self.publisher.run,
            "started": self.started,
            "time": self.clock(),
            "ready": self.ready,
            "write_error": self.node.failure,
            "reload": self._reload,
            "addresses": self.addresses,
            "host": socket.gethostname(),
            "state_dir": self.config.daemon.state_dir,
            "connections": self.gate.connections,
            "refused_connections": self.gate.refused,
            "memory": self.bounds.status(),
            "inputs": self._declared.status(),
            "subscriptions": self._subscriptions.publishers(),
            "webhooks": self.webhooks.status(),
            "alertmanagers": self.alertmanagers.status(),
            **{name: value for service in self._services for name, value in service.status().items()},
        }
