"""A worker: one thread that takes events from clients and publishers, folds them, and delivers them to the daemon.

One round is on its way at a time, while the next one fills. A round is offered until it is taken: again as it is after
a silence, folded anew after a reload or an overlap, and unfolded when only the daemon can decide about its events.
Clients hear nothing but what the daemon has said is on disk.
"""

import math
import os
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec
import zmq

from updater.cluster.buffer import RoundBuffer, gap
from updater.cluster.folding import fold_round, merged
from updater.cluster.wire import OP, Answer, Briefing, Delivery, Held, Launch, frames_of, read_answer
from updater.config import AccessConfig
from updater.config.settings import Role
from updater.daemon.daemon import QUEUED_MESSAGES
from updater.ingest.pipeline import Pipeline
from updater.inputs.zeromq import Subscriptions
from updater.protocol.dispatch import permit
from updater.protocol.server import check_size, open_events, open_header, refusal
from updater.sockets.access import Access
from updater.sockets.gate import Gate
from updater_client.errors import RequestError
from updater_client.link import Keys, Link
from updater_client.protocol import VERSION

PACE_S = 0.05  # between rounds; the daemon's work for each worker is in inverse proportion
IDLE_S = 0.25  # between empty rounds, which is how soon a reload arrives
PATIENCE_S = 2.0
MEND_S = 1.0


@dataclass
class Flight:
    """A round on its way. Moments are those of time.monotonic."""

    buffer: RoundBuffer
    serial: int
    closed: float
    is_for_daemon_to_fold: bool = False
    attempt: int = 0
    frames: list[bytes] = field(default_factory=list)
    due: float = 0.0  # when to send them, for the first time or again


class Worker:
    """Binds its socket when it is made, and joins the daemon when it is run."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._life = secrets.token_hex(8)
        self._gate = Gate(Access(AccessConfig(key=launch.key)))
        self._subscriptions = Subscriptions(self._gate)
        self._router = self._gate.socket(zmq.ROUTER, QUEUED_MESSAGES)
        try:
            bound = self._gate.bind(self._router, "serve", launch.bind, "read")
        except BaseException:
            self._gate.close()
            raise
        self.address = f"tcp://{launch.host}:{bound.rpartition(':')[2]}" if launch.host else bound
        self._poller = zmq.Poller()
        secret = self._gate.access.secret
        self._link = Link(
            launch.daemon, Keys(secret, zmq.curve_public(secret)) if secret else None, poller=self._poller
        )
        self._layout: int | None = None
        self._pipeline = Pipeline({})
        self._buffer = RoundBuffer()
        self._flight = Flight(RoundBuffer(), 0, time.monotonic())
        self._is_in_flight = True
        self._is_dismissed = False
        self._offset = self._mend_at = 0.0

    def run(self) -> None:
        """Until the daemon dismisses this worker."""
        try:
            self._offer()
            while not self._is_dismissed:
                self._turn()
        finally:
            self._link.close()
            self._gate.close()

    def _now(self) -> float:
        """By the daemon's clock, so that a machine whose own is wrong dates nothing wrong."""
        return time.monotonic() + self._offset

    def _turn(self) -> None:
        ready = self._wait()
        if any(watched in ready for watched in self._gate.watched):
            self._gate.attend()
        if self._link.take_events(ready):
            self._flight.due = 0.0
        while self._link.socket in ready and self._link.socket.poll(0):
            self._hear(msgspec.msgpack.decode(self._link.socket.recv()))
        if self._is_taking:
            self._take_served()
            self._take_published()
        moment = time.monotonic()
        if not self._is_in_flight and moment >= self._closing_time():
            if self._layout is not None:
                self._take_published(at_once=True)
            self._flight, self._buffer = Flight(self._buffer, self._flight.serial + 1, moment), RoundBuffer()
            self._is_in_flight = True
            self._offer()
        if self._is_in_flight and moment >= self._flight.due:
            self._flight.due = time.monotonic() + (PATIENCE_S if self._link.send(self._flight.frames) else PACE_S)
        if moment >= self._mend_at:
            self._mend_at = moment + MEND_S
            self._subscriptions.mend()

    @property
    def _is_taking(self) -> bool:
        return self._layout is not None and self._buffer.room > 0

    def _closing_time(self) -> float:
        if not self._buffer.room:
            return self._flight.closed
        is_busy = self._buffer.size or self._subscriptions.is_holding
        return self._flight.closed + (PACE_S if is_busy else IDLE_S)

    def _wait(self) -> dict[Any, int]:
        moment = time.monotonic()
        until = self._flight.due if self._is_in_flight else self._closing_time()
        watched: list[Any] = []
        if self._is_taking:
            watched += [self._router, *self._subscriptions.watched()]
            until = min(until, self._subscriptions.wakes_at())
        if self._layout is not None:  # until the briefing brings the keys, a handshake must wait rather than be refused
            watched += self._gate.watched
        sockets = [*self._poller.sockets, *((socket, zmq.POLLIN) for socket in watched)]
        return dict(zmq.zmq_poll(sockets, max(0, math.ceil(1000 * (until - moment)))))

    def _take_published(self, at_once: bool = False) -> None:
        if arrivals := self._subscriptions.read(self._now(), at_once):
            self._buffer.add_published(arrivals.published, arrivals.delta)

    def _take_served(self) -> None:
        for peer, frames, role in self._gate.messages(self._router):
            if reply := self._receive(peer, frames, role):
                self._send(peer, reply)
            if not self._buffer.room:
                break

    def _receive(self, peer: bytes, frames: list[bytes], role: Role) -> dict[str, Any] | None:
        header: dict[str, Any] = {}
        try:
            header = open_header(frames)
            check_size(frames)
            if header.get("op") != "events":
                raise RequestError("bad_request", "this is a worker, which takes only events; connect to the daemon")
            permit(role, "write")
            events = open_events(header, frames)
        except RequestError as error:
            return refusal(header, error)
        held = Held(events.sequence, events.stream, frames[1], events.columns, events.count, self._now() - events.age)
        is_taken = not self._needs_state(events.stream) and self._buffer.add(peer, events.producer, held)
        return None if is_taken else gap(events.producer)

    def _needs_state(self, stream: str) -> bool:
        return stream in self._pipeline.plans and not self._pipeline.plans[stream].config.is_stateless

    def _send(self, peer: bytes, reply: dict[str, Any]) -> None:
        self._router.send_multipart([peer, msgspec.msgpack.encode(reply)])

    def _offer(self) -> None:
        flight = self._flight
        launch = self._launch
        buffer = self._flight.buffer
        delivery = Delivery(
            name=launch.name,
            life=self._life,
            address=self.address,
            pid=os.getpid(),
            serial=flight.serial,
            layout=self._layout,
            is_behind=not buffer.room,
        )
        if flight.is_for_daemon_to_fold or any(map(self._needs_state, buffer.streams())):
            delivery.unfolded = buffer.events
        elif buffer.size:
            delivery.delta = fold_round(self._pipeline, buffer.events, self._now())
            delivery.delta.streams = merged(self._pipeline.plans, delivery.delta.streams)
        delivery.age = time.monotonic() - flight.closed
        flight.attempt += 1
        header = {"v": VERSION, "op": OP, "id": f"{flight.serial}/{flight.attempt}", "token": launch.token}
        flight.frames = [msgspec.msgpack.encode(header), *frames_of(delivery)]
        flight.due = 0.0

    def _hear(self, reply: dict[str, Any]) -> None:
        flight = self._flight
        if not self._is_in_flight or reply["id"] != f"{flight.serial}/{flight.attempt}":
            return
        if reply["op"] == "reply":
            self._follow(read_answer(reply["result"]))
        elif reply["code"] != "unavailable":
            raise RequestError(reply["code"], f"the daemon refused a delivery: {reply['message']}")

    def _follow(self, answer: Answer) -> None:
        if answer.verdict == "dismissed":
            self._is_dismissed = True
            return
        self._offset = answer.time - time.monotonic()
        if answer.briefing:
            self._brief(answer.briefing)
        for peer, reply in self._flight.buffer.settle(answer.producers):
            self._send(peer, reply)
        self._flight.is_for_daemon_to_fold |= answer.verdict == "full"
        self._is_in_flight = answer.verdict != "taken"
        if self._is_in_flight:
            self._offer()

    def _brief(self, briefing: Briefing) -> None:
        self._take_published(at_once=True)
        self._layout = briefing.layout
        self._pipeline = Pipeline(briefing.plans())
        self._gate.access.keys = briefing.keys
        subscribed = [self._pipeline.plans[name].config for name in briefing.subscribed]
        self._subscriptions.follow(subscribed, briefing.publishers)
        # The daemon may have been reading the other streams since the reload.
        for buffer in (self._buffer, self._flight.buffer):
            buffer.events.published = [
                it._replace(streams=tuple(name for name in it.streams if name in briefing.subscribed))
                for it in buffer.events.published
            ]
