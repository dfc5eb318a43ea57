"""A stream's page: one page of its keys, and a closer look at one key or at all of them pooled."""

import numpy as np

from updater.jobs import Job, done
from updater.query.learned import learned_prior
from updater.state.stream import Stream
from updater.web.reader import BLOCK, busiest_first, cohorts_of
from updater.web.recorder import Recorder
from updater.web.views.choice import PAGE_ROWS, Choice
from updater.web.views.figures import (
    LINES,
    Plain,
    about,
    category_names,
    commonest,
    curve,
    line,
    rows,
)
from updater.web.views.health import rejections
from updater.web.views.notices import firing_on, latest_firing
from updater.web.views.past import CHART_POINTS, present_rates, stream_track
from updater_client.errors import RequestError, unknown


def stream_view(recorder: Recorder, name: str, choice: Choice) -> Job[Plain]:
    reader = recorder.reader
    stream = reader.dispatcher.stream(name)
    category = _category(stream, choice)
    firing = [notice for notice in (yield from reader.ask("alerts")) if notice["stream"] == name]
    return about(reader.state, stream) | {
        "rate": (yield from present_rates(reader)).get(name, 0.0),
        "categories": category_names(stream),
        "category": None if category is None else category_names(stream)[category],
        **(yield from latest_firing(reader, firing)),
        "rejections": [it for it in rejections(recorder) if it["stream"] == name or not (it["stream"] or stream.size)],
        "table": (yield from keys_table(recorder, stream, choice)) if stream.config.labels else None,
        "subject": (yield from _subject(recorder, stream, choice, category)) if stream.size else None,
    }


def _category(stream: Stream, choice: Choice) -> int | None:
    names = category_names(stream)
    if choice.category is None and stream.sketches:
        return len(names) - 1
    if choice.category is None:
        return 0 if names else None
    if choice.category not in names:
        raise RequestError("not_found", unknown("category", choice.category, names))
    return names.index(choice.category)


def keys_table(recorder: Recorder, stream: Stream, choice: Choice, size: int = PAGE_ROWS) -> Job[Plain]:
    """The order may be older than the figures, which are cheap."""
    reader = recorder.reader
    category = _category(stream, choice)
    within = choice.offset % BLOCK
    categories = stream.config.categories
    by_category = categories[category] if categories and category is not None and choice.sort else None
    order = yield from reader.order(
        stream, choice.offset - within, search=choice.search, sort=choice.sort, category=by_category
    )
    keys, stats = reader.statistics(stream, order.keys[within : within + size])
    found = rows(stream, stats, cohorts_of(stream, keys), category)
    firing = firing_on(reader, stream)
    return {
        "rows": [row | {"key": key, "firing": firing(key)} for key, row in zip(keys, found, strict=True)],
        "sort": choice.sort or busiest_first(stream),
        "matched": order.matched,
        "age": order.age_s(stream, reader.clock()),
        "page": choice.page,
        "page_rows": PAGE_ROWS,
    }


def _subject(recorder: Recorder, stream: Stream, choice: Choice, category: int | None) -> Job[Plain | None]:
    """None if there is no such key."""
    reader = recorder.reader
    key = choice.key
    if key is None:
        stats, cohort = yield from reader.pooled(stream)
    else:
        present, stats = reader.statistics(stream, [key] if choice.key_of(stream.config.labels) else [])
        if not present:
            return None
        cohort = cohorts_of(stream, present)
    track = yield from stream_track(reader, stream, key, choice.period, CHART_POINTS)
    drawn: list[int | None] = [None] if category is None else [*commonest(stream, stats[0])]
    lines = []
    for shown in drawn if category in drawn else [*drawn[: LINES - 1], category]:
        lines.append((yield from line(stream, track, stats[0], cohort, shown)))
    if stream.sketches:
        return {"key": key, "lines": lines}
    own_prior = stream.prior_of(cohort)
    prior = yield from reader.memo.get(
        ("prior", stream.config.name, category, stream.cohorts.place(cohort).item(), stream.cohorts.version),
        lambda: done(curve(own_prior.posterior(np.zeros_like(stats)).share(category))),
        version="fixed",
    )
    posterior = curve(own_prior.posterior(stats).share(category))
    learned = learned_prior(stream, cohort)
    return {"key": key, "lines": lines, "prior": prior, "posterior": posterior, "learned": learned}
