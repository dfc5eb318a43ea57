"""The notices of alerts and experiments that wait for a webhook, and those that are past."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any

from msgspec import Struct, convert
from msgspec.structs import replace

from updater import limits

UNKNOWN_RECEIVER = "set"  # in a migrated state, until the config is next declared
SUMMARY = "summary"  # the `state` of a notice that stands for many
SUMMED_SHARE = 0.01  # of an owner's notices at a time, so that a storm seldom has to look for the one with the most


class Notice(Struct, frozen=True):
    """`receiver` is the fingerprint of the address that it was meant for."""

    serial: int
    kind: str
    name: str
    body: dict[str, Any]
    receiver: str = UNKNOWN_RECEIVER


def fingerprint(address: str | None) -> str | None:
    """What the state holds in place of a webhook's address, which is a secret. It is too short to give that away."""
    return address and blake2b(address.encode(), digest_size=4).hexdigest()


class Backlog:
    """A bounded queue of notices. When it is full, whoever has the most in it has their oldest summed up in one.

    A summary takes the place and the serial of the last notice that it covers. So it is delivered in order, and if
    that notice was just being delivered, then so was all that the summary covers.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._notices: dict[int, Notice] = {}  # by serial, in order
        self._serials: dict[tuple[str, str], deque[int]] = {}  # by kind and name

    def __len__(self) -> int:
        return len(self._notices)

    def __iter__(self) -> Iterator[Notice]:
        return iter(self._notices.values())

    def __reversed__(self) -> Iterator[Notice]:
        return reversed(self._notices.values())

    def add(self, notice: Notice) -> int:
        """Returns how many notices have been given up for it."""
        self._notices[notice.serial] = notice
        self._serials.setdefault((notice.kind, notice.name), deque()).append(notice.serial)
        return self._make_room() if len(self._notices) > self._most else 0

    def _make_room(self) -> int:
        owner = max(self._serials, key=lambda it: (len(self._serials[it]), -self._serials[it][0]))
        serials = self._serials[owner]
        if len(serials) == 1:  # Nobody has two, so a summary would save nothing.
            del self._notices[self._serials.pop(owner)[0]]
            return 1
        oldest = [self._notices.pop(serials.popleft()) for _ in range(1 + int(SUMMED_SHARE * len(serials)))]
        oldest.append(last := self._notices[serials[0]])
        self._notices[last.serial] = replace(last, body=_summary(oldest))
        return sum(notice.body.get("state") != SUMMARY for notice in oldest)

    def remove(self, serials: Iterable[int]) -> None:
        done = [notice for serial in serials if (notice := self._notices.pop(serial, None))]
        for owner in {(notice.kind, notice.name) for notice in done}:
            self._serials[owner] = deque(serial for serial in self._serials[owner] if serial in self._notices)
            if not self._serials[owner]:
                del self._serials[owner]


def _summary(notices: list[Notice]) -> dict[str, Any]:
    """Of one owner's notices, the first of which may be a summary itself."""
    counts = Counter[str]()
    for body in (notice.body for notice in notices):
        counts.update(body.get("counts") or [body.get("state") or body["verdict"]])
    first, last = notices[0].body, notices[-1]
    parts = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    return {
        last.kind: last.name,
        "stream": last.body.get("stream"),
        "labels": {},
        "state": SUMMARY,
        "since": first["since"] if first.get("state") == SUMMARY else first.get("time"),
        "time": last.body.get("time"),
        "counts": dict(counts),
        **{name: last.body[name] for name in ("severity", "annotations") if name in last.body},
        "text": f"{last.name} had {counts.total():,} more notices than can be listed singly: {parts}.",
    }


class PastNotices:
    """What alerts have said, oldest first."""

    def __init__(self) -> None:
        self._backlog = Backlog(limits.PAST_NOTICES)
        self._serial = 0

    def __len__(self) -> int:
        return len(self._backlog)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (notice.body for notice in self._backlog)

    def __reversed__(self) -> Iterator[dict[str, Any]]:
        return (notice.body for notice in reversed(self._backlog))

    def append(self, body: dict[str, Any]) -> None:
        self._serial += 1
        self._backlog.add(Notice(self._serial, "alert", body["alert"], body))


class Outbox:
    """Every notice takes a serial number, whether or not it has a webhook to go to."""

    def __init__(self) -> None:
        self.waiting = Backlog(limits.NOTICES)
        self.serial = 0
        self.dropped = 0

    def add(self, kind: str, name: str, body: dict[str, Any], receiver: str | None) -> None:
        self.serial += 1
        if receiver:
            self.dropped += self.waiting.add(Notice(self.serial, kind, name, body, receiver))

    def remove(self, serials: Iterable[int], dropped: int) -> None:
        self.waiting.remove(serials)
        self.dropped += dropped

    def save(self) -> dict[str, Any]:
        return {"waiting": list(self.waiting), "serial": self.serial, "dropped": self.dropped}

    def restore(self, saved: dict[str, Any]) -> None:
        for notice in convert(saved["waiting"], list[Notice]):
            self.waiting.add(notice)
        self.serial = saved["serial"]
        self.dropped = saved["dropped"]
