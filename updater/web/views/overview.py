"""The first page: what is firing, each experiment and stream at a glance, and what has been rejected."""

from updater.jobs import Job
from updater.state.stream import Stream
from updater.web.reader import cohorts_of
from updater.web.recorder import Recorder
from updater.web.views.choice import Choice
from updater.web.views.experiment import experiment_card
from updater.web.views.figures import LINES, Plain, about, category_names, commonest, latest_firing, line
from updater.web.views.past import SPARK_POINTS, present_rates, rates_over_time, stream_track

RESOLVED = 2
REJECTIONS = 20


def overview(recorder: Recorder, choice: Choice) -> Job[Plain]:
    """Of `status`, only counts are passed on: its addresses and paths have no place on a wall."""
    reader = recorder.reader
    streams = []
    experiments = []
    rates = yield from present_rates(reader)
    past_rates = yield from rates_over_time(reader, choice.seconds)
    for name, stream in list(reader.state.streams.items()):
        streams.append((yield from _stream_card(recorder, stream, choice.seconds)) | {"rate": rates.get(name, 0.0)})
    for name in reader.names("experiment"):
        results = yield from reader.results(name)
        busiest = next(iter(results), None)
        experiments.append((yield from experiment_card(recorder, name, results, busiest, choice.seconds)))
    firing = yield from reader.ask("alerts")
    status = yield from reader.ask("status")
    rejections = _rejections(recorder, status)
    return {
        "streams": streams,
        "experiments": experiments,
        "alerts": len(status["alerts"]),
        **latest_firing(firing),
        "resolved": [notice for notice in reader.state.past.notices if notice["state"] == "resolved"][-RESOLVED:],
        "rejections": rejections[:REJECTIONS],
        "rejected": sum(rejection["count"] for rejection in rejections),
        "rate": sum(rates.values()),
        "rates": {"time": past_rates.times.tolist(), "mean": past_rates.rows.tolist()},
        "reload_failed": bool(status.get("reload", {}).get("error")),
    }


def _stream_card(recorder: Recorder, stream: Stream, seconds: float) -> Job[Plain]:
    """A line for each category or quantile, or for each key if they are few, or else one for all the keys pooled."""
    reader = recorder.reader
    lines = []
    if stream.config.labels and not category_names(stream) and 0 < stream.size <= LINES:
        keys, stats = reader.statistics(stream, sorted((yield from reader.order(stream)).keys[:LINES]))
        for key, row in zip(keys, stats, strict=True):
            track = yield from stream_track(reader, stream, key, seconds, SPARK_POINTS)
            drawn = yield from line(stream, track, row, cohorts_of(stream, [key]), None)
            lines.append(drawn | {"key": key})
    elif stream.size:
        (total,), cohort = yield from reader.pooled(stream)
        track = yield from stream_track(reader, stream, None, seconds, SPARK_POINTS)
        for category in commonest(stream, total) if category_names(stream) else [None]:
            lines.append((yield from line(stream, track, total, cohort, category)))
    return about(stream) | {"lines": lines}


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
