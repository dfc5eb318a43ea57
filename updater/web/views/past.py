"""What the charts draw, read from the history."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from updater.arrays.types import Floats
from updater.config.settings import Where
from updater.jobs import Job, slices
from updater.query.ranges import Range
from updater.query.selection import Selection, slice_keys
from updater.state.history import past, tiers
from updater.state.history.reading import edges_of, gather
from updater.state.stream import Stream
from updater.web.reader import Key, Reader, joined, row_width
from updater.web.views.choice import Period
from updater_client.errors import RequestError

SPARK_POINTS = 120
CHART_POINTS = 1500  # a day by the minute
FEWEST_POINTS = 8
ENOUGH = 20  # observations in a step, below which a line would show little but the prior and noise
ENOUGH_FOR_A_SHARE = 200
REPORTS_A_STEP = 3
STEPS_S = np.array([5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400], float)


class Track(NamedTuple):
    """A row of figures for each time."""

    times: Floats
    rows: Floats


def stream_track(reader: Reader, stream: Stream, key: Key | None, period: Period, points: int) -> Job[Track]:
    """A reader's rows for one key or for all, each from the events of the step that ends at its time."""
    name = "track", stream.config.name, key, period, points
    return reader.memo.get(name, lambda: _stream_track(reader, stream, key, period, points))


def _stream_track(reader: Reader, stream: Stream, key: Key | None, period: Period, points: int) -> Job[Track]:
    where = _where(stream.config.labels, key or ())
    carried = (past.CARRIED_KEYS if key else past.CARRIED_TOTAL) + stream.config.name
    times, rows = yield from _track(reader, carried, where, period, points, row_width(stream))
    try:
        found = yield from steps_of(reader, stream, where, period, points)
    except RequestError:  # The stream keeps no history, or none of this time.
        return Track(times, rows)
    for part in slices(len(found), slice_keys(stream)):
        data = found.read(part, reader.clock())
        assert data.spans is not None
        times = np.append(times, data.spans[:, 1])
        rows = np.vstack([rows, joined(stream, data)])
        yield
    return Track(times, rows)


def steps_of(reader: Reader, stream: Stream, where: Where, period: Period, points: int) -> Job[Selection]:
    """The keys that `where` picks, pooled, in as many steps as the chart has room for and the data can fill."""
    archive = reader.dispatcher.node.archive
    now = reader.clock()
    since, end = period.ends(now)
    until = end if end < now else None
    since = max(since, Range(archive, stream, None, None, now).covered["since"])
    whole = yield from Range(archive, stream, since, until, now).select(where, (), one_prior=True)
    stats = whole.read(slice(1), now).stats
    observations = (stream.family.counts(stats)[1] if stream.uptime else stream.family.observations(stats)).sum()
    enough = ENOUGH_FOR_A_SHARE if stream.family.bounded or stream.config.categories or stream.sketches else ENOUGH
    step_s = _step(end - since, min(points, max(FEWEST_POINTS, observations / enough)))

    def select(step_s: float) -> Job[Selection]:
        steps = Range(archive, stream, since, until, now, step_s)
        if len(steps.edges) > 2 and end - steps.edges[-2] < step_s / 2:  # A step just begun would jump about.
            steps.edges = np.delete(steps.edges, -2)
        return (yield from steps.select(where, (), one_prior=True)).in_order_of_time()

    found = yield from select(step_s)
    if stream.uptime and (gap_s := _usual_gap(found, now)):
        return (yield from select(_step(REPORTS_A_STEP * gap_s, 1)))
    return found


def _usual_gap(found: Selection, now: float) -> float:
    """Between reports, if most have a silent step between them, which `per` would draw as a fall to zero. Else 0."""
    data = found.read(slice(None), now)
    assert data.spans is not None
    reports = np.flatnonzero(found.stream.family.counts(data.stats)[1])
    if len(reports) <= FEWEST_POINTS or np.median(np.diff(reports)) <= 1:
        return 0.0
    return float(np.median(np.diff(data.spans[reports, 0])))


def _step(seconds: float, points: float) -> float:
    least = seconds / points
    return (
        float(STEPS_S[STEPS_S.searchsorted(least)])
        if least <= tiers.DAY_S
        else math.ceil(least / tiers.DAY_S) * tiers.DAY_S
    )


def lift_track(reader: Reader, experiment: str, test: Key, arm: str, period: Period, points: int) -> Job[Track]:
    """The figures of LIFT, as they stood."""
    name = past.LIFTS + experiment
    where = _where(reader.state.past.shapes[name].labels, (*test, arm))
    asked = name, test, arm, period, points
    return reader.memo.get(asked, lambda: _track(reader, name, where, period, points, len(past.LIFT)))


def _track(reader: Reader, name: str, where: Where, period: Period, points: int, width: int) -> Job[Track]:
    """The pooled rows of a history as they are, each dated at the start of its step, up to the present step."""
    edges = _edges(reader, name, period, points)
    if not len(edges):
        return Track(edges, np.zeros((0, width)))
    found = yield from gather(
        reader.dispatcher.node.archive.library, reader.state.past.histories[name], edges, where, ()
    )
    order = np.argsort(found.step)
    order = order[found.step[order] < len(edges) - 2]
    return Track(edges[found.step[order]], found.stats[order])


def _edges(reader: Reader, name: str, period: Period, points: int) -> Floats:
    history = reader.state.past.histories.get(name)
    now = reader.clock()
    since, end = period.ends(now)
    if history is None or (since := max(since, history.earliest())) > end:
        return np.zeros(0)
    step_s = _step(end - since, points)
    return edges_of(history, since, end + step_s, step_s, now)  # Its readers leave out the last step.


def rates_over_time(reader: Reader, period: Period) -> Job[Track]:
    """Events a second in all streams, at the end of each step."""
    return reader.memo.get(("rates", period), lambda: _rates_over_time(reader, period))


def _rates_over_time(reader: Reader, period: Period) -> Job[Track]:
    edges = _edges(reader, past.ACCEPTED, period, SPARK_POINTS)
    if not len(edges):
        return Track(edges, edges)
    history = reader.state.past.histories[past.ACCEPTED]
    found = yield from gather(reader.dispatcher.node.archive.library, history, edges, {}, ())
    counts = np.bincount(found.step, found.stats[:, 0], len(edges) - 1)
    return Track(edges[1:-1], counts[:-1] / np.diff(edges[:-1]))  # The last step is not over.


def present_rates(reader: Reader) -> Job[dict[str, float]]:
    """Events a second in each stream, over the last few seconds."""
    now = reader.clock()
    history = reader.state.past.histories[past.ACCEPTED]
    since = (now // tiers.FINEST_S - 1) * tiers.FINEST_S
    edges = np.array([since, math.inf])
    found = yield from gather(reader.dispatcher.node.archive.library, history, edges, {}, history.shape.labels)
    (streams,) = found.groups.keys().take(found.group).columns()
    return dict(zip(streams, (found.stats[:, 0] / (now - since)).tolist(), strict=True))


def _where(labels: Sequence[str], key: Key) -> Where:
    return {label: [value] for label, value in zip(labels, key, strict=False)}
