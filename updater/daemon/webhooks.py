"""POST alerts and verdicts, in order and at least once. They wait in the state, so a restart loses none.

Each alert or experiment posts from a thread of its own, so a dead receiver delays only its own notices. An address is a
secret: nothing here logs one, or an error's text, which may quote it.
"""

import json
import logging
import math
import queue
import threading
import time
import urllib.request
from collections import defaultdict
from dataclasses import dataclass
from html import escape
from typing import Any

from updater.config import Config
from updater.state.node import Node
from updater.state.notices import Notice, fingerprint
from updater.state.records import Delivered

log = logging.getLogger("updater")

TIMEOUT_S = 10.0
LONGEST_WAIT_S = 300.0
NOTICES_A_TURN = 100
ORPHAN_S = 86_400.0  # how long notices wait once their alert or its webhook has left the config
NO_ADDRESS = "its address is no longer in the config; give any alert that webhook for a moment, and reload"
Place = tuple[str, str]


@dataclass
class Receiver:
    """How the posts to one webhook are going, and when to try again."""

    is_busy: bool = False
    failures: int = 0
    retry_at: float = 0.0
    error: str | None = None
    gives_up_at: float = math.inf


class Webhooks:
    """Posts the notices that wait in the outbox, with exponential backoff."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._addresses = dict[Place, str]()
        self._receivers: defaultdict[Place, Receiver] = defaultdict(Receiver)
        self._outcomes: queue.SimpleQueue[tuple[Place, list[int], str | None, int]] = queue.SimpleQueue()
        self._refused = 0
        self._known: dict[str | None, str] = {}  # every address since the start, by its fingerprint

    def configure(self, config: Config) -> None:
        self._addresses = {("alert", name): it.webhook for name, it in config.alerts.items() if it.webhook}
        self._addresses |= {("experiment", name): it.webhook for name, it in config.experiments.items() if it.webhook}
        self._known |= {fingerprint(address): address for address in self._addresses.values()}
        for receiver in self._receivers.values():
            receiver.retry_at = 0.0
            receiver.gives_up_at = math.inf

    def attend(self, now: float) -> None:
        if not self._node.state.outbox.waiting or not self._node.settle():
            return
        finished = self._finished()
        waiting = defaultdict(list)
        for notice in self._node.state.outbox.waiting:
            waiting[notice.kind, notice.name].append(notice)
        for place, notices in waiting.items():
            receiver = self._receivers[place]
            address = self._addresses.get(place) or self._known.get(notices[-1].receiver)
            if place not in self._addresses:
                receiver.gives_up_at = min(receiver.gives_up_at, time.monotonic() + ORPHAN_S)
            if time.monotonic() >= receiver.gives_up_at:
                finished.update(notice.serial for notice in notices)
                self._refused += len(notices)
                del self._receivers[place]
            elif address is None:
                if receiver.error != NO_ADDRESS:
                    log.warning("%d notices of %s %s cannot be sent: %s", len(notices), *place, NO_ADDRESS)
                receiver.error = NO_ADDRESS
            elif not receiver.is_busy and time.monotonic() >= receiver.retry_at:
                turn = [notice for notice in notices if notice.serial not in finished][:NOTICES_A_TURN]
                receiver.is_busy = bool(turn)
                if turn:
                    threading.Thread(target=self._post_all, args=(place, address, turn), daemon=True).start()
        if finished:
            self._node.change(Delivered(time=now, serials=sorted(finished)))

    def status(self) -> dict[str, Any]:
        outbox = self._node.state.outbox
        errors = {name: receiver.error for (_, name), receiver in self._receivers.items() if receiver.error}
        return {"waiting": len(outbox.waiting), "dropped": outbox.dropped + self._refused, "errors": errors}

    def _finished(self) -> set[int]:
        finished: set[int] = set()
        while not self._outcomes.empty():
            place, serials, error, refused = self._outcomes.get()
            finished.update(serials)
            self._refused += refused
            receiver = self._receivers[place]
            if error and error != receiver.error:
                log.warning("the webhook of %s %s failed: %s", *place, error)
            receiver.is_busy = False
            receiver.error = error
            receiver.failures = receiver.failures + 1 if error and not serials else 0
            wait = min(LONGEST_WAIT_S, 0.5 * 2.0 ** min(receiver.failures, 20))
            receiver.retry_at = time.monotonic() + (wait if error else 0)
        return finished

    def _post_all(self, place: Place, address: str, notices: list[Notice]) -> None:
        finished = []
        error = None
        refused = 0
        for notice in notices:
            status, error = _post(address, notice)
            if error and status not in (400, 413, 422):  # these blame the body, which would never get better
                break
            finished.append(notice.serial)
            refused += bool(error)
        self._outcomes.put((place, finished, error, refused))


def _post(address: str, notice: Notice) -> tuple[int, str | None]:
    body = notice.body
    labels = "".join(f" {label}={value}" for label, value in body.get("labels", {}).items())
    text = body.get("text") or f"{notice.name}{labels}: {body.get('reason')}"
    data = json.dumps(body | {"text": escape(text, quote=False), "serial": notice.serial}).encode()  # no <!channel>
    opener = urllib.request.OpenerDirector()  # follows no redirect, which would turn the POST into a GET
    for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
        opener.add_handler(handler())
    try:
        request = urllib.request.Request(address, data, {"Content-Type": "application/json"})
        with opener.open(request, timeout=TIMEOUT_S) as reply:
            return reply.status, None if 200 <= reply.status < 300 else f"HTTP status {reply.status}"
    except Exception as error:  # a receiver can break HTTP in many ways, and the thread must report back
        return 0, type(getattr(error, "reason", error)).__name__
