"""The first page: what is firing, each experiment and stream at a glance, and what has been rejected."""

import numpy as np

from updater.jobs import Job
from updater.state.stream import Stream
from updater.web.reader import cohorts_of
from updater.web.recorder import EVENTS, EVERY_S, Recorder, stream_track
from updater.web.views.choice import Choice
from updater.web.views.experiment import experiment_card
from updater.web.views.figures import LINES, Plain, about, category_names, commonest, latest_firing, line, rate

RESOLVED = 2
REJECTIONS = 20


def overview(recorder: Recorder, choice: Choice) -> Job[Plain]:
    """Of `status`, only counts are passed on: its addresses and paths have no place on a wall."""
    reader = recorder.reader
    streams = []
    experiments = []
    for stream in list(reader.state.streams.values()):
        streams.append((yield from _stream_card(recorder, stream, choice.seconds)))
    for name in reader.names("experiment"):
        results = yield from reader.results(name)
        experiments.append(experiment_card(recorder, name, results, next(iter(results), None), choice.seconds))
    firing = yield from reader.ask("alerts")
    status = yield from reader.ask("status")
    rejections = _rejections(recorder, status)
    return {
        "streams": streams,
        "experiments": experiments,
        "alerts": len(status["alerts"]),
        **latest_firing(firing),
        "resolved": [notice for notice in recorder.notices if notice["state"] == "resolved"][-RESOLVED:],
        "rejections": rejections[:REJECTIONS],
        "rejected": sum(rejection["count"] for rejection in rejections),
        "rate": rate(recorder, EVENTS, recorder.events),
        "rates": _rates(recorder, choice.seconds),
        "reload_failed": bool(status.get("reload", {}).get("error")),
    }


def _rates(recorder: Recorder, seconds: float) -> Plain:
    """Each rate holds for the whole stretch between two points, so that a long silence is drawn flat."""
    now = recorder.reader.clock()
    times, counts = recorder.history.read(EVENTS, now - seconds, now, [recorder.events])[:-1].T
    ends = np.column_stack([np.minimum(times[:-1] + EVERY_S, times[1:]), times[1:]])
    return {"time": ends.ravel().tolist(), "mean": (np.diff(counts) / np.diff(times)).repeat(2).tolist()}


def _stream_card(recorder: Recorder, stream: Stream, seconds: float) -> Job[Plain]:
    """A line for each category or quantile, or for each key if they are few, or else one for all the keys pooled."""
    reader = recorder.reader
    lines = []
    if stream.config.labels and not category_names(stream) and 0 < stream.size <= LINES:
        keys, stats = reader.statistics(stream, sorted((yield from reader.order(stream)).keys[:LINES]))
        for key, row in zip(keys, stats, strict=True):
            cohort = cohorts_of(stream, [key])
            drawn = yield from line(recorder, stream, stream_track("key", stream) + key, row, cohort, None, seconds)
            lines.append(drawn | {"key": key})
    elif stream.size:
        (total,), cohort = yield from reader.pooled(stream)
        track = stream_track("total", stream)
        for category in commonest(stream, total) if category_names(stream) else [None]:
            lines.append((yield from line(recorder, stream, track, total, cohort, category, seconds)))
    return about(stream) | {"lines": lines, "rate": rate(recorder, stream_track("accepted", stream), stream.accepted)}


def _rejections(recorder: Recorder, status: Plain) -> list[Plain]:
    """The latest first."""
    found = [
        {
            "stream": name,
            "reason": reason,
            "count": count,
            "example": counts["examples"][reason],
            "time": recorder.rejected_at.get((name, reason)),
        }
        for name, counts in [(None, status), *status["streams"].items()]
        for reason, count in counts["rejected"].items()
    ]
    return sorted(found, key=lambda rejection: -(rejection["time"] or 0))
