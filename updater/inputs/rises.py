"""From one scrape to the next: by how much each counter rose, and when.

The last readings are the input's position. They are committed with the events, so a restart counts nothing twice.
"""

from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from updater import limits
from updater.arrays.types import Array, Floats, Ints
from updater.inputs.exposition import Exposition, Series, politely

READING = np.dtype([("id", "<u8"), ("value", "<f8"), ("created", "<f8"), ("time", "<f8")])
MISSING_S = 3600.0  # for which a series that has gone is remembered, since an exporter may leave one out for a while
LARGEST_RISE = 1e12  # More is no count of anything, but a broken or a wrapped counter.
MOST_PIECES = 120  # of one rise
MOST_ROWS = 100_000  # of all pieces together


class Position(Struct, frozen=True):
    """A target as of its last good scrape."""

    target: str  # the fingerprint of its address
    time: float
    started: float
    readings: bytes  # an array of READING, in order of id
    taken: list[str]
    skipped: list[str]


class Rises(NamedTuple):
    """For each of some counters, its new events and the time after which they came."""

    events: Ints
    since: Floats


def advance(last: Position | None, target: str, found: Exposition, now: float) -> tuple[Position, Rises]:
    """The rises are those of `found.series`, with none for a gauge."""
    series = found.series
    new = np.array([(_id(it), it.value, it.created, now) for it in politely(series)], READING)
    is_counter = np.array([it.is_counter for it in series], bool)
    old = np.frombuffer(last.readings if last else b"", READING)
    rises = Rises(np.zeros(len(new), np.int64), np.full(len(new), now))
    if last:
        skipped = set(last.skipped)
        is_followed = is_counter & np.array([it.name not in skipped for it in series], bool)
        rises = _rises(old, new, is_followed, last.time, found.started)

    has_restarted = bool(last and abs(found.started - last.started) > 1)
    missing = old[~np.isin(old["id"], new["id"]) & (old["time"] > now - MISSING_S) & (not has_restarted)]
    readings = np.concatenate([new[is_counter], missing[: limits.SCRAPED_SERIES]])
    readings = readings[np.argsort(readings["id"])]
    return Position(target, now, found.started, readings.tobytes(), list(found.taken), list(found.skipped)), rises


def _id(series: Series) -> int:
    text = repr((series.name, sorted(series.labels.items())))
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


def _rises(old: Array, new: Array, is_followed: Array, last_scrape: float, started: float) -> Rises:
    """A counter is from zero if it is new, has fallen, or has a new date of creation.

    That its process has restarted proves nothing: an exporter of another program's counters keeps their values.
    """
    old = np.append(old, np.zeros(1, READING))  # what a search past the end finds
    before = old[np.searchsorted(old["id"][:-1], new["id"])]
    is_known = before["id"] == new["id"]
    is_from_zero = ~is_known | (new["value"] < before["value"]) | (new["created"] > before["created"])
    # Taking whole parts first carries a fraction over to the next scrape.
    events = np.floor(new["value"]) - np.where(is_from_zero, 0, np.floor(before["value"]))
    events = np.where(is_followed & (events > 0) & (events <= LARGEST_RISE), events, 0)
    # A counter's own date is that of its first event. The process was there, and quiet, before that.
    since = np.where(is_known, before["time"], last_scrape)
    since = np.where(is_from_zero, np.fmax(since, started), since)
    return Rises(events.astype(np.int64), np.minimum(since, new["time"]))


def spread(rises: Rises, now: float, usual_s: float) -> tuple[Ints, Ints, Floats]:
    """Rows of events: the counter, the count and the time of each.

    A rise that took longer than usual is shared evenly over its time, or the first scrape after a gap would be a spike.
    The newest pieces are the shortest, since alerts look at those.
    """
    risen = np.flatnonzero(rises.events)
    is_long = now - rises.since[risen] > usual_s
    short, long = risen[~is_long], risen[is_long]
    pieces = min(max(MOST_ROWS // max(1, len(long)), 2), MOST_PIECES)
    edges = np.linspace(0, 1, pieces + 1) ** 2  # as shares of the time, back from now
    # Each counter is rounded at a phase of its own, or all the rare events would fall on the same moments.
    phases = np.random.default_rng(0).uniform(0, 0.99, (len(long), 1))
    counts = np.diff(np.floor(rises.events[long, None] * edges + phases)).astype(np.int64)
    times = now - (now - rises.since[long, None]) * (edges[:-1] + edges[1:]) / 2
    counter, piece = np.nonzero(counts)
    return (
        np.concatenate([short, long[counter]]),
        np.concatenate([rises.events[short], counts[counter, piece]]),
        np.concatenate([np.full(len(short), now), times[counter, piece]]),
    )
