"""The daemon's end of a cluster: it briefs the workers, and takes each delivery whole or not at all.

Nothing here is on disk. Clients' events count once because their sequence numbers are committed with them. Publishers'
events count once because a round's serial is remembered for as long as its worker can be heard: a worker is dismissed
as soon as another takes its name, and its token is good for this run of the daemon only.
"""

import hmac
import logging
import secrets
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from updater.cluster.folding import fold_round, spans_of
from updater.cluster.wire import OP, Answer, Briefing, Delivery, Verdict, read_delivery
from updater.config import StreamConfig
from updater.config.settings import Role
from updater.daemon import Daemon, Service
from updater.ingest.delta import Delta, Span
from updater.inputs.topics import Topics
from updater.jobs import Job
from updater.protocol.dispatch import permit
from updater.protocol.server import Operation
from updater.protocol.writes import writable

log = logging.getLogger("updater")

SILENT_S = 2.0  # after which clients are no longer sent to a worker
LAST_CALL_S = 5.0


@dataclass
class Member:
    """What the daemon knows of one worker. Moments are those of time.monotonic."""

    settled: float  # all that the worker had taken by then is on disk
    heard: float = float("-inf")
    life: str = ""
    address: str = ""
    pid: int = 0
    serial: int = 0
    is_behind: bool = False
    starts: int = 0
    events: int = 0

    @property
    def is_alive(self) -> bool:
        return time.monotonic() - self.heard < SILENT_S


class Hub(Service):
    """Takes the workers' deliveries. Whoever starts the workers gives each a name of `members`, and the `token`."""

    def __init__(self, workers: int) -> None:
        self.token = secrets.token_hex(16)
        self.members = {f"worker-{number}": Member(time.monotonic()) for number in range(1, workers + 1)}
        self._readers: dict[str, str] = {}  # by publisher; never changed, so that none is ever read by two at once

    def start(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._node = daemon.node

    def operations(self) -> dict[str, Operation]:
        return {OP: self._deliver}

    def leaves(self, streams: list[StreamConfig]) -> list[StreamConfig]:
        return read_by_daemon(streams)

    def last_call(self) -> Job[None]:
        """Stop the daemon once the workers have delivered what publishers had sent them by now."""
        end = time.monotonic() + LAST_CALL_S
        due = [(member, member.serial + 2) for member in self.members.values()]  # the next may be on its way already
        while time.monotonic() < end and any(
            it.is_alive and (it.serial < serial or it.is_behind) for it, serial in due
        ):
            yield
        self._daemon.stop()

    def _deliver(self, request: dict[str, Any], frames: Sequence[bytes], now: float, role: Role) -> Job[bytes]:
        permit(role, "write")
        dismissal = msgspec.msgpack.encode(Answer(verdict="dismissed", time=now))
        if not hmac.compare_digest(str(request.get("token")).encode(), self.token.encode()):
            return dismissal
        delivery = read_delivery(frames)
        member = self.members[delivery.name]
        arrived = time.monotonic()
        if delivery.layout is None and delivery.life != member.life:
            member.life = delivery.life
            member.address = delivery.address
            member.pid = delivery.pid
            member.serial = 0
            member.starts += 1
            log.info("%s has joined, at %s", delivery.name, delivery.address)
        if delivery.life != member.life:
            return dismissal
        member.heard = arrived
        writable(self._node)
        spans = delivery.delta.spans if delivery.delta else []
        if delivery.unfolded:
            spans = spans_of(delivery.unfolded)
        verdict: Verdict = "taken" if delivery.serial <= member.serial else self._take(delivery, member, spans)
        yield from self._node.committed()
        if verdict == "taken":
            member.settled = arrived - delivery.age
            member.is_behind = delivery.is_behind
        state = self._node.state
        producers = state.senders.producers
        answer = Answer(
            verdict=verdict,
            time=self._daemon.clock(),
            producers={span.producer: producers[span.producer] for span in spans if span.producer in producers},
            briefing=None if delivery.layout == state.layout else self._briefing(delivery.name),
        )
        return msgspec.msgpack.encode(answer)

    def _take(self, delivery: Delivery, member: Member, spans: list[Span]) -> Verdict:
        server = self._daemon.server
        state = self._node.state
        now = self._daemon.clock()
        if delivery.layout != state.layout:
            return "stale"
        server.stage(now)  # what clients sent straight to the daemon comes first
        if any(server.last_sequence(span.producer) != span.first - 1 for span in spans):
            return "overlap"
        delta = delivery.delta
        if delivery.unfolded:
            delta = fold_round(state.pipeline, delivery.unfolded, now)
        elif delta and not self._reserve(delta):
            return "full"
        if delta:
            delta.time = now
            server.stage_delta(delta)
            member.events += sum(part.accepted for part in delta.streams)
        member.serial = delivery.serial
        return "taken"

    def _reserve(self, delta: Delta) -> bool:
        """Admit it whole, unless only its events can tell what to take. A worker's has one part for each stream."""
        parts = [(self._node.state.streams[part.stream], part) for part in delta.streams]
        if any(stream.beyond_limit(part.keys).any() or stream.sampling.rate < 1 for stream, part in parts):
            return False
        return self._daemon.bounds.budget.reserve(parts)

    def _briefing(self, name: str) -> Briefing:
        state = self._node.state
        own = {config.name for config in read_by_daemon([plan.config for plan in state.plans.values()])}
        return Briefing(
            layout=state.layout,
            streams=[(it.config, list(it.specs.values()), *it.needs) for it in state.plans.values()],
            keys=self._daemon.gate.access.keys,
            publishers=self._share(name),
            subscribed=[stream for stream in state.plans if stream not in own],
        )

    def _share(self, name: str) -> list[str]:
        publishers = self._daemon.config.daemon.subscribe
        for publisher in publishers:
            if publisher not in self._readers:
                loads = Counter(map(self._readers.get, publishers))
                self._readers[publisher] = min(self.members, key=loads.__getitem__)
        return [publisher for publisher in publishers if self._readers[publisher] == name]

    def welcome(self) -> dict[str, Any]:
        return {
            "workers": [member.address for member in self.members.values() if member.is_alive],
            "direct": [name for name, plan in self._node.state.plans.items() if not plan.config.is_stateless],
        }

    def status(self) -> dict[str, Any]:
        workers = [
            {
                "name": name,
                "address": member.address,
                "lag": time.monotonic() - member.settled,
                "pid": member.pid,
                "alive": member.is_alive,
                "starts": member.starts,
                "accepted": member.events,
                "publishers": self._share(name),
            }
            for name, member in self.members.items()
        ]
        return {"workers": workers}


def read_by_daemon(streams: list[StreamConfig]) -> list[StreamConfig]:
    """The streams that cannot be folded without state, and those that a subscription to them would bring along.

    ZeroMQ matches topics by prefix. No message may reach both the daemon and a worker, or it would count twice.
    """
    own = [stream for stream in streams if not stream.is_stateless]
    for stream in own:  # it grows on the way
        own += [other for other in streams if other not in own and _overlap(stream, other)]
    return own


def _overlap(*streams: StreamConfig) -> bool:
    prefixes = sorted(Topics(streams).prefixes)
    return prefixes[-1].startswith(prefixes[0])
