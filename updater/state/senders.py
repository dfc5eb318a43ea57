"""What is remembered of senders, so that nothing counts twice and gaps show."""

from copy import copy
from typing import Any

from msgspec import Struct, convert

from updater import limits
from updater.ingest.delta import Receipt, Rejections, Span, add_rejections


class Producer(Struct):
    seen: float
    sequence: int = 0  # of its last message on disk
    rejected: Rejections = {}


class Numbering(Struct):
    last: int
    missed: int = 0
    gaps: int = 0
    restarts: int = 0


class Senders(Struct):
    """Each map is in order of last use, so the first to go is at the front."""

    producers: dict[str, Producer] = {}
    publishers: dict[str, Numbering] = {}
    requests: dict[str, Receipt] = {}
    files: dict[str, Receipt] = {}
    positions: dict[str, Any] = {}  # as in a Delta

    def advance(self, span: Span, now: float) -> None:
        producer = self.producers[span.producer] = self.producers.pop(span.producer)
        producer.sequence = span.last
        producer.seen = now
        add_rejections(producer.rejected, span.rejected)

    def number(self, name: str, runs: list[int]) -> None:
        known = self.publishers.pop(name, None) or Numbering(runs[0] - 1)
        for first, last in zip(runs[::2], runs[1::2], strict=True):
            known.missed = min(limits.LARGEST_COUNT, known.missed + max(0, first - known.last - 1))
            known.gaps += first > known.last + 1
            known.restarts += first <= known.last
            known.last = last
        _keep(self.publishers, name, known, limits.PUBLISHERS)

    def receipt(self, stream: str, key: str) -> Receipt | None:
        return self.files.get(f"{stream}/{key}") or self.requests.get(f"{stream}/{key}")

    def note(self, receipt: Receipt) -> None:
        _keep(
            self.files if receipt.lasting else self.requests,
            f"{receipt.stream}/{receipt.key}",
            receipt,
            limits.RECEIPTS,
        )

    def move(self, positions: dict[str, Any]) -> None:
        """A position of None is forgotten."""
        for name, position in positions.items():
            if position is None:
                self.positions.pop(name, None)
            else:
                self.positions[name] = position

    def forget_files(self, stream: str) -> None:
        self.files = {key: receipt for key, receipt in self.files.items() if receipt.stream != stream}

    def save(self) -> dict[str, Any]:
        return {
            "producers": {
                name: Producer(it.seen, it.sequence, dict(it.rejected)) for name, it in self.producers.items()
            },
            "publishers": {name: copy(it) for name, it in self.publishers.items()},
            "requests": dict(self.requests),
            "files": dict(self.files),
            "positions": dict(self.positions),
        }

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Senders:
        return convert(saved, cls)


def _keep(kept: dict[str, Any], name: str, value: Any, most: int) -> None:
    kept.pop(name, None)
    kept[name] = value
    if len(kept) > most:
        del kept[next(iter(kept))]
