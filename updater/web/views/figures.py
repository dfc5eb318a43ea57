"""Statistics to the figures, lines and curves that pages draw."""

from typing import Any

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.inference import questions
from updater.inference.detection.thresholds import pick
from updater.inference.families import Family
from updater.inference.priors import Posterior
from updater.jobs import Job, slices
from updater.query.selection import slice_keys
from updater.query.summary import percentile_names, plain
from updater.query.units import units_of
from updater.state.state import State
from updater.state.stream import Stream
from updater.web.reader import ESTIMATES, estimates, parted
from updater.web.views.past import Track

Plain = dict[str, Any]
LINES = 6  # in one chart


def category_names(stream: Stream) -> list[str]:
    """What a page can choose among. It shows a histogram's quantiles as it would categories."""
    return [*stream.config.categories, *percentile_names(stream)]


def columns(stream: Stream, stats: Floats, cohorts: Ints, category: int | None) -> Plain:
    """Counts and estimates for each of a reader's rows; with a category or a quantile, those of that one."""
    stats, quantiles = parted(stream, stats)
    n, total = stream.family.counts(stats)
    if stream.sketches:
        chosen = dict(zip(ESTIMATES, quantiles[:, category].T, strict=True))
        average = np.where(stream.exposure.is_forgotten(stats), np.nan, stream.family.mle(stats))
        found = {"n": n, "total": total, "average": average, "quantiles": quantiles[:, :, 0], **chosen}
        return {name: plain(column) for name, column in found.items()}
    posterior = stream.prior_of(cohorts).posterior(stats).share(category)
    found = {"n": n, "total": pick(total, category), **estimates(stream, posterior), **stream.family.extras(stats)}
    return {name: plain(column) for name, column in found.items()}


def rows(stream: Stream, stats: Floats, cohorts: Ints, category: int | None) -> list[Plain]:
    found = columns(stream, stats, cohorts, category) if len(stats) else {}
    return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]


def line(stream: Stream, track: Track, stats: Floats, cohort: Ints, category: int | None) -> Job[Plain]:
    """The present figures of one row of statistics, with their past under "history"."""
    history: Plain = {"time": track.times.tolist()} | {name: [] for name in ESTIMATES}
    for part in slices(len(track.times), max(8, slice_keys(stream) // 4)):
        found = columns(stream, track.rows[part], cohort, category)
        for name in ESTIMATES:
            history[name] += found[name]
        yield
    named = {} if category is None else {"category": category_names(stream)[category]}
    return named | rows(stream, stats[None], cohort, category)[0] | {"history": history}


def commonest(stream: Stream, stats: Floats) -> list[int]:
    """The categories that are worth a line, in the order of the config, so that each keeps its colour."""
    if stream.sketches:
        return list(range(len(stream.config.shown_quantiles)))[-LINES:]
    totals = stream.family.counts(stats[None])[1][0]
    return sorted(np.argsort(-totals, kind="stable")[:LINES].tolist())


def curve(posterior: Posterior) -> Plain:
    """The density, or why there is none. Hypotheses have weights instead."""
    try:
        return questions.density(posterior) | {"is_discrete": posterior.atoms is not None}
    except questions.QuestionError as error:
        return {"problem": str(error)}


def about(state: State, stream: Stream) -> Plain:
    config = stream.config
    settings = ("name", "family", "labels", "level", "half_life", "window", "per")
    counts = {"keys": stream.size, "accepted": stream.accepted}
    words = {"units": units_of(config)._asdict(), "example": None if stream.size else _example(state, stream)}
    return {name: getattr(config, name) for name in settings} | of_family(stream.family) | counts | words


def _example(state: State, stream: Stream) -> Plain:
    """An event that the stream would take, and that gives none of its tests a stray arm."""
    config = stream.config
    value = config.categories[0] if config.categories else True if stream.family.takes_booleans else 1
    texts = dict.fromkeys(filter(None, [*config.labels, config.unit, *state.plans[config.name].units]), "example")
    tests = [it.config for it in state.monitors.values() if it.kind == "experiment" and it.stream is stream]
    return {"value": value} | texts | {test.arm: test.control for test in tests if test.control}


def of_family(family: Family) -> Plain:
    return {"is_share": family.bounded, "counts_events": family.counts_events, "is_histogram": family.has_sketch}
