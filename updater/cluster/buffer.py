"""What a worker has taken in, as a round that is filling or one that is on its way to the daemon.

A worker does not know where a producer stands. It only keeps each one's messages free of gaps, and the daemon judges
whether they start at the next number. Dropping a client's message is always safe, since the client still has it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from updater.cluster.wire import Held, Round
from updater.ingest.delta import Delta, add_rejections
from updater.ingest.pipeline import Published
from updater.state.senders import Producer

ROUND_BYTES = 16 * 2**20
OVERHEAD_BYTES = 200  # what a message takes beside its body

Reply = tuple[bytes, dict[str, Any]]  # for a peer


class RoundBuffer:
    """The events of one round, and the clients that wait to hear of them."""

    def __init__(self) -> None:
        self.events = Round()
        self.size = 0
        self._peers: dict[str, bytes] = {}  # by producer

    @property
    def room(self) -> int:
        return max(0, ROUND_BYTES - self.size)

    def add(self, peer: bytes, producer: str, message: Held) -> bool:
        """False if the message would leave a gap. One that is sent again replaces those from there on."""
        held = self.events.messages.setdefault(producer, [])
        place = max(0, message.sequence - held[0].sequence) if held else 0
        if place > len(held):
            return False
        held[place:] = [message]
        self._peers[producer] = peer
        self.size += len(message.body) + OVERHEAD_BYTES
        return True

    def add_published(self, arrivals: list[Published], rest: Delta) -> None:
        """Takes what an input returns."""
        self.events.published += arrivals
        self.size += sum(len(body) + 1 for published in arrivals for body in published.bodies)
        for publisher, runs in rest.numbers.items():
            self.events.numbers.setdefault(publisher, []).extend(runs)
        add_rejections(self.events.rejected, rest.rejected)
        self.size += OVERHEAD_BYTES

    def streams(self) -> set[str]:
        """Those that clients' messages are for."""
        return {message.stream for held in self.events.messages.values() for message in held}

    def settle(self, producers: Mapping[str, Producer]) -> Iterator[Reply]:
        """Given where the producers stand on disk, keep only the messages that come next, and tell the clients."""
        for name, held in list(self.events.messages.items()):
            known = producers.get(name)
            done = known.sequence + 1 - held[0].sequence if known else -1
            if known and done > 0:
                reply = {"op": "ack", "producer": name, "sequence": known.sequence, "rejected": known.rejected}
                yield self._peers[name], reply
            if done < 0:
                yield self._peers[name], gap(name)
            if 0 <= done < len(held):
                del held[:done]
            else:
                del self.events.messages[name]


def gap(producer: str) -> dict[str, Any]:
    return {"op": "gap", "producer": producer}
