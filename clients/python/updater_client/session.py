"""The client's end of the acknowledged protocol, with no socket, thread or clock.

A batch is kept until it is acknowledged. After any sign of trouble (a lost connection, a gap, a silence) the session
sends no more events, greets the daemon, and goes on from where the welcome says it stands. So a batch is in doubt only
if it was under way when the daemon lost its state.

In a cluster the welcome names workers. Events then go to one of them, and after trouble to the next; when none has made
progress, or for a stream that only the daemon can take, they go to the daemon itself.
"""

import os
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from updater_client.encoding import Body, pack
from updater_client.losses import Losses
from updater_client.protocol import VERSION

WINDOW_BYTES = 4 * 2**20
WINDOW_BATCHES = 500
PATIENCE_S = 2.0
SEEK_WORKERS_S = 5.0
SHUN_WORKERS_S = 300.0  # while there are none, and after they could not be reached
WORKER_TRIES = 3
STALE_S = 60.0  # after this long without a word, the daemon may have let the id expire


@dataclass(slots=True)
class Batch:
    stream: str
    body: Body
    observed: float


class Session:
    def __init__(self, losses: Losses) -> None:
        self.losses = losses
        self.batches: deque[Batch] = deque()
        self.events = self.bytes = 0  # in those batches
        self.added = self.settled = 0  # batches so far
        self.refusal: tuple[str, str] | None = None  # the code and message of the daemon's last error
        self.welcome: dict[str, Any] | None = None  # None while a greeting is owed
        self.worker: str | None = None  # where events go, if not to the daemon
        self._heard = self._greeted = float("-inf")
        self._choice = os.urandom(1)[0]
        self._tries = 0
        self._needs_daemon = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.producer: str | None = None
        self._greeting = os.urandom(8).hex()  # so that a late welcome to an earlier id is not taken for ours
        self._acknowledged = self._ever_sent = 0  # sequence numbers
        self._rejected: dict[str, int] = {}
        self.interrupt()

    @property
    def lasting_refusal(self) -> str | None:
        """The code of the daemon's last error, if trying again will not help."""
        return self.refusal[0] if self.refusal and self.refusal[0] in ("forbidden", "version") else None

    def add(self, stream: str, body: Body, observed: float) -> None:
        if not body.data:
            self.losses.add("unsendable", body.events, body.fault)
            return
        self.batches.append(Batch(stream, body, observed))
        self.events += body.events
        self.bytes += len(body.data)
        self.added += 1

    def interrupt(self) -> None:
        """Messages may have been lost."""
        self.welcome = None
        self._greeted = float("-inf")
        self._flying = self._flying_bytes = 0

    def outgoing(self, now: float, is_ready: bool = True) -> Iterator[list[bytes]]:
        """The messages to send now. One frame is a greeting, and two are events, which wait for `is_ready`."""
        if not self.batches:
            return
        if self.welcome and now - self._heard > (PATIENCE_S if self._flying or not is_ready else STALE_S):
            self.interrupt()
        workers = self.welcome.get("workers") if self.welcome and not (self.worker or self._needs_daemon) else None
        if workers is not None and now - self._greeted > (SHUN_WORKERS_S if workers else SEEK_WORKERS_S):
            self.interrupt()
        if not self.welcome:
            if now - self._greeted >= PATIENCE_S:
                self._greeted = now
                hello = {"greeting": self._greeting, "producer": self.producer, "acknowledged": self._acknowledged}
                yield [pack({"v": VERSION, "op": "hello", **hello})]
            return
        for batch in list(islice(self.batches, self._flying, WINDOW_BATCHES)):
            if self._flying_bytes >= WINDOW_BYTES or not self.welcome or not is_ready:
                return
            if self.worker and batch.stream in self.welcome["direct"]:
                if self._flying:
                    return
                self.worker = None
                self._needs_daemon = True
            if not self._flying:
                self._heard = now
            self._flying += 1
            self._flying_bytes += len(batch.body.data)
            sequence = self._acknowledged + self._flying
            self._ever_sent = max(self._ever_sent, sequence)
            header = {"v": VERSION, "op": "events", "producer": self.producer, "sequence": sequence}
            header |= {"stream": batch.stream, "count": batch.body.events, "columns": batch.body.is_columns}
            yield [pack(header | {"age": max(0.0, now - batch.observed)}), batch.body.data]

    def receive(self, reply: dict[str, Any], now: float) -> None:
        op = reply["op"]
        if op == "error":
            self.refusal = (reply["code"], reply["message"])
            return
        if self.producer is None and reply.get("greeting") == self._greeting:
            self.producer = reply["producer"]
        if reply["producer"] != self.producer:
            return
        if op == "unknown":
            self._give_up()
        elif op == "gap":
            if self.welcome:
                self.interrupt()
        else:
            self._heard = now
            self.refusal = None
            self._acknowledge(reply["sequence"], reply["rejected"])
            if op == "welcome" and not self.welcome:
                self.welcome = reply
                self._greeted = now
                workers = reply.get("workers", [])
                self._choice, self._tries = self._choice + 1, self._tries + 1
                is_hopeless = self._needs_daemon or not workers or self._tries > WORKER_TRIES
                self.worker = None if is_hopeless else workers[self._choice % len(workers)]

    def goodbye(self) -> list[bytes] | None:
        if self.producer is None or self.batches:
            return None
        return [pack({"v": VERSION, "op": "bye", "producer": self.producer})]

    def write_off(self) -> None:
        """Nothing more will be sent. What was under way may have counted."""
        doubtful = sum(
            batch.body.events for batch in islice(self.batches, max(0, self._ever_sent - self._acknowledged))
        )
        self.losses.totals += Counter(in_doubt=doubtful, unsent=self.events - doubtful)

    def _acknowledge(self, sequence: int, rejected: dict[str, Any]) -> None:
        for reason, total in rejected.items():
            if (more := total["count"] - self._rejected.get(reason, 0)) > 0:
                self._rejected[reason] = total["count"]
                self.losses.add(reason, more, total["example"])
        self._settle(sequence - self._acknowledged)

    def _settle(self, batches: int) -> int:
        before = self.events
        for _ in range(batches):
            body = self.batches.popleft().body
            self.events -= body.events
            self.bytes -= len(body.data)
            self._acknowledged += 1
            self.settled += 1
            self._tries = 0
            if self._flying:
                self._flying -= 1
                self._flying_bytes -= len(body.data)
        return before - self.events

    def _give_up(self) -> None:
        cause = "the daemon's state was wiped or restored, or this client had been idle for days"
        if doubtful := self._settle(self._ever_sent - self._acknowledged):
            self.losses.add("in_doubt", doubtful, f"{cause}; they were under way, and were not sent again")
        else:
            self.losses.note(f"starting afresh with no event in doubt: {cause}")
        self._start_afresh()
