"""POST alerts and verdicts, in order and at least once. They wait in the state, so a restart loses none.

Each alert or experiment posts by itself, so a dead receiver delays only its own notices. An address is a secret:
nothing here logs one.
"""

import json
import logging
import math
import re
import time
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field
from hashlib import blake2b
from html import escape
from typing import Any, NamedTuple

from updater.config import Config
from updater.sockets.http import BAD_BODY, Backoff, Connection, HttpError, in_background
from updater.state.node import Node
from updater.state.notices import Notice, fingerprint
from updater.state.records import Delivered
from updater_client.errors import printable

log = logging.getLogger("updater")

LONGEST_WAIT_S = 300.0
NOTICES_A_TURN = 100
WARN_EVERY_S = 10.0
ORPHAN_S = 86_400.0  # how long notices wait once their alert or its webhook has left the config
NO_ADDRESS = "its address is no longer in the config; give any alert that webhook for a moment, and reload"
MENTION = re.compile(r"(?<![a-z0-9])@|@(?=(?:all|channel|everyone|here)(?![a-z0-9]))", re.I)
Place = tuple[str, str]


class Outcome(NamedTuple):
    """Of one turn of posts. The finished notices include those that were refused for good."""

    finished: list[int]
    refused: int
    error: HttpError | None


@dataclass
class Receiver:
    """How the posts to one webhook are going, and when to try again."""

    sending: Future[Outcome] | None = None
    backoff: Backoff = field(default_factory=lambda: Backoff(LONGEST_WAIT_S))
    error: str | None = None
    gives_up_at: float = math.inf


class Webhooks:
    """Posts the notices that wait in the outbox, with exponential backoff."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._addresses = dict[Place, str]()
        self._receivers: defaultdict[Place, Receiver] = defaultdict(Receiver)
        self._warned_at = -math.inf
        self._dropped = node.state.outbox.dropped  # as of the last warning
        self._known: dict[str | None, str] = {}  # every address since the start, by its fingerprint

    def configure(self, config: Config) -> None:
        self._addresses = {("alert", name): it.webhook for name, it in config.alerts.items() if it.webhook}
        self._addresses |= {("experiment", name): it.webhook for name, it in config.experiments.items() if it.webhook}
        self._known |= {fingerprint(address): address for address in self._addresses.values()}
        for receiver in self._receivers.values():
            receiver.backoff.reset()
            receiver.gives_up_at = math.inf

    def attend(self, now: float) -> None:
        self._warn_of_drops()
        if not self._node.state.outbox.waiting or not self._node.settle():
            return
        finished, refused = self._finished()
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
                refused += len(notices)
                del self._receivers[place]
            elif address is None:
                if receiver.error != NO_ADDRESS:
                    log.warning("%d notices of %s %s cannot be sent: %s", len(notices), *place, NO_ADDRESS)
                receiver.error = NO_ADDRESS
            elif not receiver.sending and receiver.backoff.is_over:
                turn = [notice for notice in notices if notice.serial not in finished][:NOTICES_A_TURN]
                if turn:
                    receiver.sending = in_background(_post_all(address, turn))
        if finished:
            self._node.change(Delivered(time=now, serials=sorted(finished), dropped=refused))

    def _warn_of_drops(self) -> None:
        more = self._node.state.outbox.dropped - self._dropped
        if more and time.monotonic() >= self._warned_at + WARN_EVERY_S:
            self._warned_at = time.monotonic()
            self._dropped += more
            log.warning("%d notices were refused by their webhook, or summed up since too many were waiting", more)

    def status(self) -> dict[str, Any]:
        outbox = self._node.state.outbox
        errors = {name: receiver.error for (_, name), receiver in self._receivers.items() if receiver.error}
        return {"waiting": len(outbox.waiting), "dropped": outbox.dropped, "errors": errors}

    def _finished(self) -> tuple[set[int], int]:
        """The serials that are done with, and how many of those were refused."""
        finished: set[int] = set()
        all_refused = 0
        for place, receiver in self._receivers.items():
            if not (receiver.sending and receiver.sending.done()):
                continue
            serials, refused, error = receiver.sending.result()
            receiver.sending = None
            finished.update(serials)
            all_refused += refused
            if serials:
                receiver.backoff.reset()
            if error:
                receiver.backoff.fail(error)
            if error and str(error) != receiver.error:
                log.warning("the webhook of %s %s failed: %s", *place, error)
            receiver.error = str(error) if error else None
        return finished, all_refused


async def _post_all(address: str, notices: list[Notice]) -> Outcome:
    finished: list[int] = []
    refused = 0
    last_error = None
    async with Connection(address) as connection:
        for notice in notices:
            try:
                await connection.post(_body(notice))
                last_error = None
            except HttpError as error:
                if error.status not in BAD_BODY:
                    return Outcome(finished, refused, error)
                last_error = error
                refused += 1
            finished.append(notice.serial)
    return Outcome(finished, refused, last_error)


def _body(notice: Notice) -> bytes:
    """A restore from a backup gives out serial numbers again, so `id` also depends on what the notice says."""
    body = notice.body
    labels = "".join(f" {label}={value}" for label, value in body.get("labels", {}).items())
    text = body.get("text") or f"{notice.name}{labels}: {body.get('reason')}"
    body = body | {"text": _for_chat(text), "serial": notice.serial}
    digest = blake2b(json.dumps(body).encode(), digest_size=8).hexdigest()
    return json.dumps(body | {"id": digest}).encode()


def _for_chat(text: str) -> str:
    r"""So that a label can neither forge a line nor page anybody. A space of no width keeps a mention from working.

    >>> _for_chat("<!channel> @here @ops\nme@example.com")
    '&lt;!channel&gt; @\u200bhere @\u200bops\\nme@example.com'
    """
    return MENTION.sub("@\u200b", escape(printable(text), quote=False))
