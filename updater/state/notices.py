"""The notices of alerts and experiments that wait for a webhook."""

from collections import deque
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

from msgspec import Struct, convert

from updater import limits

UNKNOWN_RECEIVER = "set"  # in a migrated state, until the config is next declared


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


class Outbox:
    """Every notice takes a serial number, whether or not it has a webhook to go to."""

    def __init__(self) -> None:
        self.waiting: deque[Notice] = deque(maxlen=limits.NOTICES)
        self.serial = 0
        self.dropped = 0

    def add(self, kind: str, name: str, body: dict[str, Any], receiver: str | None) -> None:
        self.serial += 1
        if receiver:
            self.dropped += len(self.waiting) == limits.NOTICES
            self.waiting.append(Notice(self.serial, kind, name, body, receiver))

    def remove(self, serials: Iterable[int]) -> None:
        done = set(serials)
        self.waiting = deque((notice for notice in self.waiting if notice.serial not in done), limits.NOTICES)

    def save(self) -> dict[str, Any]:
        return {"waiting": list(self.waiting), "serial": self.serial, "dropped": self.dropped}

    def restore(self, saved: dict[str, Any]) -> None:
        self.waiting.extend(convert(saved["waiting"], list[Notice]))
        self.serial = saved["serial"]
        self.dropped = saved["dropped"]
