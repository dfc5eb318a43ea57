"""Count equal events while they are still bytes, which costs a third of decoding them.

The events in a msgpack list nearly always open alike: the same map header and first field name. Cutting the list at
that opening gives one piece for each event. The cut is only a guess, but if there are as many pieces as the list's
header says and each then decodes as exactly one map, no other reading of those bytes exists. The decoder checks that.
"""

import re
from collections import Counter, defaultdict

from updater import limits

SHORT_BYTES = 200
SAMPLE_STEP = 16
HEADER = re.compile(rb"[\x91-\x9f]|\xdc..|\xdd....", re.DOTALL)
OPENING = re.compile(rb"(?:[\x81-\x8f]|\xde..)[\xa1-\xbf]", re.DOTALL)


def collapse(bodies: list[bytes], cut_lists: bool) -> tuple[list[bytes], list[int]]:
    """Bodies that hold the same events between them, and how often each is to be counted."""
    if not cut_lists or max(map(len, bodies[::SAMPLE_STEP]), default=0) < SHORT_BYTES:
        counts = Counter(bodies)
        return list(counts), list(counts.values())
    by_opening: defaultdict[bytes, Counter[bytes]] = defaultdict(Counter)
    for body in bodies:
        opening, pieces = _cut(body) or (b"", [body])
        by_opening[opening].update(pieces)
    return (
        [opening + piece for opening, counts in by_opening.items() for piece in counts],
        [count for counts in by_opening.values() for count in counts.values()],
    )


def declared_events(body: bytes) -> int:
    """The length that a msgpack list's header claims, or 0."""
    header = HEADER.match(body)
    return 0 if not header else int.from_bytes(header[0][1:]) if header[0][1:] else header[0][0] & 0x0F


def _cut(body: bytes) -> tuple[bytes, list[bytes]] | None:
    header = HEADER.match(body)
    first = header and OPENING.match(body, header.end())
    if not header or not first or (events := declared_events(body)) > limits.MESSAGE_EVENTS:
        return None
    opening = body[first.start() : first.end() + (first[0][-1] & 0x1F)]
    pieces = body.split(opening)
    return (opening, pieces) if pieces.pop(0) == header[0] and len(pieces) == events else None
