"""Answers that read one stream: summaries, a page at a time, and questions about one posterior."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.types import Ints
from updater.config import values
from updater.config.settings import Where
from updater.inference import questions
from updater.jobs import Job, slices
from updater.query import requests
from updater.query.ranges import Range, step_seconds
from updater.query.selection import (
    Selection,
    Slice,
    by_text,
    by_value,
    narrowed,
    pool,
    pool_one,
    prior_of,
    select,
    slice_keys,
)
from updater.query.summary import field_names, figures, percentile_names, summarise
from updater.state.history.archive import Archive
from updater.state.state import State
from updater.state.stream import Stream
from updater_client.errors import RequestError, unknown

SORTED_BY_DEFAULT = 10_000  # larger summaries come in order of arrival
NO_LAW = (
    "a histogram stream assumes no shape for its values, so it has no prediction and no prior to export; "
    "the quantiles in its summary say what to expect of the next value"
)


def read_where(where: dict[str, Any] | None) -> Where:
    try:
        return values.where(where or {})
    except ValueError as error:
        raise RequestError("bad_request", f"where: {error}") from None


def checked_where(stream: Stream, where: dict[str, Any] | None) -> Where:
    wanted = read_where(where)
    _check("label", wanted, stream.config.labels)
    return wanted


def _check(what: str, names: Iterable[Any], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise RequestError("bad_request", unknown(what, name, known))


def _category(stream: Stream, given: Any) -> int | None:
    if given is None:
        return None
    _check("category", [values.as_text(given)], stream.config.categories)
    return stream.config.categories.index(values.text(given))


def _checked_by(stream: Stream, by: list[str] | None) -> tuple[str, ...]:
    _check("label", by or (), stream.config.labels)
    return stream.config.labels if by is None else tuple(dict.fromkeys(by))


def _checked_fields(stream: Stream, fields: list[str] | None, times: list[str]) -> list[str]:
    """Rows of the past always have the `times` that they cover, and do not say when they were last updated."""
    known = [name for name in field_names(stream) if not (times and name == "updated")]
    _check("field", fields or (), [*known, *times, "statistics"])
    return list(dict.fromkeys([*times, *(known if fields is None else fields)]))


@dataclass
class Cursor:
    """What is left of a summary that is longer than a page: its keys and their order, but not their figures."""

    found: Selection
    names: list[str]
    layout: int
    used: float


class Summaries:
    """Answers summaries, and keeps a cursor for each that has pages left."""

    def __init__(self, state: State, archive: Archive) -> None:
        self._state = state
        self._archive = archive
        self._cursors = dict[str, Cursor]()

    def first_page(self, stream: Stream, request: requests.Summary, now: float) -> Job[dict[str, Any]]:
        names = _checked_fields(stream, request.fields, ["since", "until"] if request.is_past else [])
        by = _checked_by(stream, request.by)
        where = checked_where(stream, request.where)
        covered = {}
        if request.is_past:
            past = Range(self._archive, stream, request.since, request.until, now)
            covered = past.covered
            found = yield from narrowed((yield from past.select(where, by)), {}, request.search)
        else:
            found = yield from select(stream, where, request.search)
            if by != found.labels:
                found = yield from pool(found, by, now)
        matched = len(found)
        end = None if request.limit is None else request.offset + request.limit
        if request.sort is not None or matched <= SORTED_BY_DEFAULT:
            found = found.take((yield from _order(found, request, end, now)))
        cursor = Cursor(found.take(slice(request.offset, end)), names, self._state.layout, now)
        return self._page(secrets.token_hex(8), cursor, 0, now) | {"matched": matched} | covered

    def series(self, stream: Stream, request: requests.Series, now: float) -> Job[dict[str, Any]]:
        """The first page of rows in order of time, and within a step in order of labels."""
        names = _checked_fields(stream, request.fields, ["time", "until"])
        past = Range(self._archive, stream, request.since, request.until, now, step_seconds(request.step))
        most = limits.SERIES_ROWS // max(1, stream.family.width // 4)
        found = yield from past.select(checked_where(stream, request.where), _checked_by(stream, request.by), most)
        if found.labels and len(found) <= SORTED_BY_DEFAULT:
            found = found.take((yield from by_text(found, found.labels, False, None)))
        cursor = Cursor(found.in_order_of_time(), names, self._state.layout, now)
        return self._page(secrets.token_hex(8), cursor, 0, now) | {"matched": len(found)} | past.covered

    def next_page(self, request: requests.Page, now: float) -> dict[str, Any]:
        cursor = self._cursors.pop(request.cursor, None)
        if cursor is None or cursor.layout != self._state.layout:
            raise RequestError("start_over", "the summary took too long, or a reload or reset came between; ask again")
        return self._page(request.cursor, cursor, request.offset, now)

    def expire(self, now: float) -> None:
        self._cursors = {name: cursor for name, cursor in self._cursors.items() if now - cursor.used < 60}

    def shed(self) -> None:
        """For want of memory, the summary that has waited longest for its next page starts over."""
        if len(self._cursors) > 1:
            del self._cursors[next(iter(self._cursors))]

    def _page(self, name: str, cursor: Cursor, offset: int, now: float) -> dict[str, Any]:
        found = cursor.found
        stream = cursor.found.stream
        end = offset + max(1, slice_keys(stream) // 2)
        page = summarise(stream, found.labels, found.read(slice(offset, end), now), cursor.names)
        if end < len(found):
            self._cursors[name] = cursor
            cursor.used = now
            if len(self._cursors) > limits.CURSORS:
                del self._cursors[next(iter(self._cursors))]
        more = {"cursor": name, "offset": end} if end < len(found) else None
        if stream.sketches:
            page["quantiles"] = list(stream.config.shown_quantiles)
        return page | {"categories": list(stream.config.categories), "next": more}


def _order(found: Selection, request: requests.Summary, most: int | None, now: float) -> Job[Ints]:
    stream = found.stream
    sort = request.sort
    if sort is None:
        return (yield from by_text(found, found.labels, False, most))
    descending = sort.startswith("-")
    name = sort.removeprefix("-")
    sortable = [name for name in field_names(stream) if name not in ("posterior", "quantiles")]
    sortable += percentile_names(stream)
    if name in found.labels and name not in sortable:
        return (yield from by_text(found, [name], descending, most))
    _check("field or label", [name], [*sortable, *found.labels])
    category = _category(stream, request.category)
    column = np.full(len(found), np.nan)
    for part in slices(len(found), slice_keys(stream) * 2):
        data = found.read(part, now)
        figure = figures(stream, data, [name])[name]
        if figure.ndim > 1 and category is None:
            raise RequestError("bad_request", f"each category has its own {name}: give the category to sort by")
        column[data.places] = figure if figure.ndim == 1 else figure[:, category]
        yield
    return by_value(column, descending, most)


def ask(stream: Stream, archive: Archive, request: requests.Question, now: float) -> Job[Any]:
    category = _category(stream, request.category)
    if stream.sketches and isinstance(request, requests.Predict | requests.ExportPrior):
        raise RequestError("bad_request", NO_LAW)
    where = checked_where(stream, request.where)
    if not request.is_past:
        return _answer(stream, request, category, (yield from pool_one(stream, where, now)))
    past = Range(archive, stream, request.since, request.until, now)
    has_room = isinstance(request, requests.Predict | requests.Density)  # for the range, beside its figures
    if not has_room:
        past.check_whole()
    answer = _answer(stream, request, category, (yield from past.pool_one(where)))
    return answer | past.covered if has_room else answer


def _answer(stream: Stream, request: requests.Question, category: int | None, data: Slice) -> Any:
    stats = np.zeros_like(data.stats) if getattr(request, "prior", False) else data.stats
    posterior = prior_of(stream, data).posterior(stats)
    try:
        match request:
            case requests.Probability():
                return questions.probability(posterior, request.below, request.above, category)
            case requests.Predict():
                return questions.predict(posterior, request.n, stream.config.level, category)
            case requests.Sample():
                return questions.sample(posterior, request.n, request.seed, category)
            case requests.Density():
                return questions.density(posterior, category)
            case requests.Nodes():
                return questions.nodes(posterior, category)
    except questions.QuestionError as error:
        raise RequestError("bad_request", str(error)) from None
    (prior,) = posterior.as_priors()
    if prior is None:
        cause = (
            "there is too little data" if stream.prior.is_conjugate else "the stream's data is all that describes it"
        )
        reason = posterior.problems().get(0, f"this posterior cannot be written as a prior: {cause}")
        raise RequestError("bad_request", reason)
    return prior | {"data": stream.data_id}
