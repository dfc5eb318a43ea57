"""Keeps each Alertmanager told of what is firing, by its v2 API.

Alertmanager knows an alert by its labels, holds it in memory only, and ends it at its `endsAt`. So, as Prometheus does,
we send a firing alert with an end some minutes ahead, and send it again long before then. Nothing needs to wait on
disk: what is firing is in the state, and an end that is never delivered comes by itself.
"""

import logging
import re
import socket
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from itertools import batched, islice
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from updater import limits
from updater.config import AlertConfig, Config
from updater.daemon.label_names import label_names
from updater.jobs import Job, finish, slices
from updater.sockets.http import BAD_BODY, Backoff, Connection, HttpError, host_of, in_background
from updater.state.node import Node
from updater.state.records import AnyRecord, Decision

log = logging.getLogger("updater")

PATH = "/api/v2/alerts"
RESEND_S = 30.0  # An Alertmanager that has restarted knows nothing until then.
LEASE_S = 300.0  # how long an alert outlives the last word of it, so that a restart of ours resolves nothing
LONGEST_WAIT_S = 10.0
ALERTS_A_REQUEST = 250
ALERTS_A_TURN = 2000  # of each of our alerts, so that a storm in one does not delay another's page

type Notice = dict[str, Any]
type Identity = tuple[str | None, tuple[tuple[str, str], ...] | None]  # the severity, and the group or None


class Page(NamedTuple):
    """One alert in Alertmanager's sense: a group that fires, or did so until `end` was told."""

    config: AlertConfig
    notice: Notice
    end: Notice | None = None


@dataclass
class Pages:
    """Those of one of our alerts. An ended one is repeated too, in case Alertmanager's clock is behind ours."""

    firing: dict[Identity, Page] = field(default_factory=dict)
    ended: dict[Identity, tuple[Page, float]] = field(default_factory=dict)  # with when to forget it, oldest first
    endings: dict[Identity, Notice] = field(default_factory=dict)  # heard since the last look
    omitted: int = 0

    def all(self) -> dict[Identity, Page]:
        return self.firing | {identity: page for identity, (page, _) in self.ended.items()}


class Receiver:
    """One Alertmanager, and what it has yet to hear. Each page waits once, as it last stood, so that is bounded."""

    def __init__(self, address: str) -> None:
        self.address = address.rstrip("/").removesuffix(PATH) + PATH
        self.waiting: dict[str, dict[Identity, Page]] = {}
        self.backoff = Backoff(LONGEST_WAIT_S)
        self.repeat_at = 0.0
        self.error: str | None = None
        self.reached: float | None = None
        self.sending: Future[HttpError | None] | None = None

    def add(self, name: str, pages: dict[Identity, Page]) -> None:
        """These go ahead of what waits already, which may be a mere repeat."""
        waiting = pages | self.waiting.get(name, {})
        self.waiting[name] = waiting | pages

    def send(self, dashboard: str | None) -> None:
        turn = []
        for pages in sorted(self.waiting.values(), key=len):
            turn += [pages.pop(identity) for identity in list(islice(pages, ALERTS_A_TURN))]
        self.waiting = {name: pages for name, pages in self.waiting.items() if pages}
        self.sending = in_background(_post_all(self.address, turn, dashboard))

    def note_outcome(self, now: float) -> None:
        if not (self.sending and self.sending.done()):
            return
        sent, self.sending = self.sending, None
        error = sent.result()
        if error is None:
            self.reached = now
            self.backoff.reset()
        elif error.status not in BAD_BODY:  # It may be restarting, and will then need to hear everything.
            self.backoff.fail(error)
            self.repeat_at = 0.0
        if error and str(error) != self.error:
            log.warning("the Alertmanager at %s failed: %s", host_of(self.address), error)
        self.error = str(error) if error else None


class Alertmanagers:
    """Follows the alerts of the state, and tells every Alertmanager in the config."""

    def __init__(self, node: Node, config: Config, now: float) -> None:
        """Made before the node takes the config, so that what a new config takes away is ended too."""
        self._state = node.state
        self._pages: dict[str, Pages] = {}
        self._changed: set[str] = set()
        self._receivers: dict[str, Receiver] = {}
        node.listeners.append(self._hear)
        self.configure(config)
        finish(self._look(now))

    def configure(self, config: Config) -> None:
        self._public_url = config.daemon.public_url
        addresses = config.daemon.alertmanager
        self._receivers = {address: self._receivers.get(address) or Receiver(address) for address in addresses}
        self._changed = {*self._pages, *self._state.of_kind("alert")}
        for receiver in self._receivers.values():
            receiver.backoff.reset()

    def attend(self, now: float, http: str | None) -> Job[None]:
        if not self._receivers:
            self._pages.clear()
            return
        yield from self._look(now)
        for receiver in list(self._receivers.values()):
            receiver.note_outcome(now)
            if receiver.sending or not receiver.backoff.is_over:
                continue
            is_due = time.monotonic() >= receiver.repeat_at
            if is_due:
                receiver.repeat_at = time.monotonic() + RESEND_S
                receiver.waiting = {name: pages.all() for name, pages in self._pages.items()}
            if is_due or receiver.waiting:  # An empty list is sent too: it shows a wrong address before a page does.
                receiver.send(self._public_url or _reachable(http))
            yield

    def _look(self, now: float) -> Job[None]:
        """Find what has begun or ended."""
        while self._changed and self._receivers:
            name = self._changed.pop()
            news = yield from self._compare(name, self._pages.setdefault(name, Pages()), now)
            for receiver in self._receivers.values() if news else ():
                receiver.add(name, news)
        for name, pages in self._pages.items():
            while pages.ended and _is_oldest_spent(pages):
                identity = next(iter(pages.ended))
                del pages.ended[identity]
                for receiver in self._receivers.values():
                    receiver.waiting.get(name, {}).pop(identity, None)

    def status(self) -> list[dict[str, Any]]:
        return [
            {
                "address": host_of(receiver.address),
                "error": receiver.error,
                "reached": receiver.reached,
                "firing": sum(len(pages.firing) for pages in self._pages.values()),
                "omitted": sum(pages.omitted for pages in self._pages.values()),
            }
            for receiver in self._receivers.values()
        ]

    def _hear(self, record: AnyRecord) -> None:
        if isinstance(record, Decision) and record.kind == "alert" and record.notice:
            self._changed.add(record.name)
            pages = self._pages.get(record.name)
            identity = record.notice.get("severity"), tuple(record.notice["labels"].items())
            if pages and identity in pages.firing and record.notice["state"] == "resolved":
                pages.endings[identity] = record.notice

    def _compare(self, name: str, pages: Pages, now: float) -> Job[dict[Identity, Page]]:
        """Bring the pages up to date with the alert, and give those that differ."""
        endings, pages.endings = pages.endings, {}
        firing: dict[Identity, Page] = {}
        pages.omitted = 0
        if monitor := self._state.monitors.get(("alert", name)):
            config = monitor.config
            notices = yield from monitor.results(now)
            for part in slices(min(len(notices), limits.PAGES), ALERTS_A_TURN):
                firing |= {(config.severity, tuple(it["labels"].items())): Page(config, it) for it in notices[part]}
                yield
            pages.omitted = len(notices) - len(firing)
            if pages.omitted:
                firing[config.severity, None] = Page(config, _overflow(notices[limits.PAGES], pages.omitted))
        news = {identity: page for identity, page in firing.items() if page != pages.firing.get(identity)}
        for identity in news:
            pages.ended.pop(identity, None)
        yield
        for identity in pages.firing.keys() - firing.keys():
            end = endings.get(identity) or pages.endings.get(identity) or {"time": now}
            news[identity] = pages.firing[identity]._replace(end=end)
            pages.ended[identity] = news[identity], time.monotonic() + LEASE_S
        pages.firing = firing
        return news


def _is_oldest_spent(pages: Pages) -> bool:
    _, forget_at = next(iter(pages.ended.values()))
    return len(pages.ended) > limits.PAGES + 1 or time.monotonic() >= forget_at


def _overflow(first: Notice, groups: int) -> Notice:
    """One page stands for the groups that are past the limit."""
    text = f"{first['alert']} is firing for {groups:,} more groups than the {limits.PAGES:,} that are sent singly."
    return {"labels": {"overflow": "true"}, "time": first["time"], "text": text}


async def _post_all(address: str, pages: list[Page], dashboard: str | None) -> HttpError | None:
    """Alertmanager takes the good alerts of a request that it answers with 400, so the other requests still go."""
    refusal = None
    async with Connection(address) as connection:
        for part in list(batched(pages, ALERTS_A_REQUEST, strict=False)) or [()]:
            now = time.time()
            try:
                await connection.post(msgspec.json.encode([_postable(page, now, dashboard) for page in part]))
            except HttpError as error:
                if error.status not in BAD_BODY:
                    return error
                refusal = error
    return refusal


def _postable(page: Page, now: float, dashboard: str | None) -> dict[str, Any]:
    """A `postableAlert`. Its labels must be the same from its start to its end."""
    config, notice, end = page
    own = {"alertname": config.name, "stream": config.stream, "severity": config.severity}
    labels = _joined(own | {"category": notice.get("category")}, notice["labels"])

    annotations = _joined({"cause": end and end.get("cause")}, config.annotations)
    free = next((name for name in ("summary", "description") if name not in annotations), "text")
    annotations.setdefault(free, (notice | (end or {}))["text"])

    starts = min(notice["time"], now)
    ends = min(max(end["time"], starts), now) if end else now + LEASE_S
    times = {"startsAt": datetime.fromtimestamp(starts, UTC), "endsAt": datetime.fromtimestamp(ends, UTC)}
    link = {"generatorURL": _link(dashboard, config, notice)} if dashboard else {}
    return {"labels": labels, "annotations": annotations, **times, **link}


def _reachable(http: str | None) -> str | None:
    """Nobody can browse to the address that stands for every interface."""
    return http and re.sub(r"(?<=//)(0\.0\.0\.0|\[::\])(?=:)", socket.gethostname(), http)


def _link(dashboard: str, config: AlertConfig, notice: Notice) -> str:
    """To the group's page, or to the alert's from the page that stands for many groups."""
    page = f"{dashboard.rstrip('/')}/#/alerts/{quote(config.name, safe='')}"
    if "alert" not in notice:
        return page
    return f"{page}?key={quote(msgspec.json.encode(list(notice['labels'].values())), safe='')}"


def _joined(ours: dict[str, Any], theirs: dict[str, str]) -> dict[str, str]:
    """Those of ours that have a value, and the user's under names that Alertmanager takes."""
    ours = {name: value for name, value in ours.items() if value}
    return ours | dict(zip(_names(tuple(theirs), tuple(ours)), theirs.values(), strict=True))


_names = lru_cache(1024)(label_names)
