"""The first page: what is wrong now, and each experiment and stream at a glance."""

from collections import Counter

from updater.jobs import Job
from updater.state.stream import Stream
from updater.web.reader import cohorts_of
from updater.web.recorder import Recorder
from updater.web.views.choice import Choice, Period
from updater.web.views.experiment import experiment_card
from updater.web.views.figures import LINES, Plain, about, category_names, commonest, line
from updater.web.views.health import health
from updater.web.views.notices import firing_on, latest_firing, notice_row, with_present
from updater.web.views.past import SPARK_POINTS, present_rates, rates_over_time, stream_track


def overview(recorder: Recorder, choice: Choice) -> Job[Plain]:
    reader = recorder.reader
    streams = []
    experiments = []
    rates = yield from present_rates(reader)
    past_rates = yield from rates_over_time(reader, choice.period)
    firing = yield from reader.ask("alerts")
    counts = Counter(notice["stream"] for notice in firing)
    for name, stream in list(reader.state.streams.items()):
        card = yield from _stream_card(recorder, stream, choice.period)
        streams.append(card | {"rate": rates.get(name, 0.0), "firing_count": counts[name]})
    for name in reader.state.of_kind("experiment"):
        experiments.append((yield from experiment_card(recorder, name, choice.period)))
    status = yield from reader.ask("status")
    last = next((notice for notice in reversed(reader.state.past.notices) if notice["state"] == "resolved"), None)
    return {
        "streams": streams,
        "experiments": experiments,
        "alerts": len(status["alerts"]),
        **(yield from latest_firing(reader, firing)),
        "resolved": (yield from with_present(reader, [notice_row(last, False)] if last else [])),
        **health(recorder, status),
        "rate": sum(rates.values()),
        "rates": {"time": past_rates.times.tolist(), "mean": past_rates.rows.tolist()},
    }


def _stream_card(recorder: Recorder, stream: Stream, period: Period) -> Job[Plain]:
    """A line for each category or quantile, or for each key if they are few, or else one for all the keys pooled."""
    reader = recorder.reader
    lines = []
    if stream.config.labels and not category_names(stream) and 0 < stream.size <= LINES:
        keys, stats = reader.statistics(stream, sorted((yield from reader.order(stream)).keys[:LINES]))
        for key, row in zip(keys, stats, strict=True):
            track = yield from stream_track(reader, stream, key, period, SPARK_POINTS)
            drawn = yield from line(stream, track, row, cohorts_of(stream, [key]), None)
            lines.append(drawn | {"key": key, "firing": firing_on(reader, stream)(key)})
    elif stream.size:
        (total,), cohort = yield from reader.pooled(stream)
        track = yield from stream_track(reader, stream, None, period, SPARK_POINTS)
        for category in commonest(stream, total) if category_names(stream) else [None]:
            lines.append((yield from line(stream, track, total, cohort, category)))
    return about(reader.state, stream) | {"lines": lines}
