"""Questions about a range of time, which are answered from the history and not from the stream's present statistics."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np

from updater import limits
from updater.arrays.keys import KeyList
from updater.arrays.pages import Pages
from updater.arrays.table import Table
from updater.arrays.types import Ints
from updater.clock import moment_text
from updater.config import values
from updater.config.settings import Where
from updater.inference.priors.summed import KEYS
from updater.inference.sketch import BINS
from updater.jobs import Job, slices
from updater.query.selection import Selection, Slice, no_key
from updater.state.cohorts import NONE, shared
from updater.state.history.archive import Archive
from updater.state.history.history import History
from updater.state.history.past import SKETCHES, STATISTICS
from updater.state.history.reading import Steps, TooMuch, edges_of, gather
from updater.state.history.tiers import FINEST_S
from updater.state.stream import Stream
from updater_client.errors import RequestError, shown

LATEST = 1e11  # in Unix seconds, the year 5138: beyond it a number is likely in milliseconds


def moment(name: str, given: Any, now: float) -> float | None:
    """
    >>> [moment("since", given, now=10_000.0) for given in ("2h", 60, "60", "1970-01-02", None)]
    [2800.0, 60.0, 60.0, 86400.0, None]
    """
    if given is None:
        return None
    with suppress(ValueError):
        return now - values.duration(given)
    with suppress(ValueError, OverflowError):
        found = values.moment(_as_number(given))
        if abs(found) < LATEST:
            return found
    wanted = 'Unix seconds, ISO 8601, or an age such as "2h"'
    raise RequestError(
        "bad_request", f"{name} must be {wanted}, got {shown(str(given) if isinstance(given, date) else given)}"
    )


def _as_number(given: Any) -> Any:
    """In an address or a command, a number comes as text."""
    with suppress(ValueError):
        return float(given) if isinstance(given, str) else given
    return given


def span(since: Any, until: Any, now: float) -> tuple[float | None, float]:
    start = moment("since", since, now)
    end = moment("until", until, now)
    if start is not None and end is not None and start >= end:
        raise RequestError("bad_request", 'since must be before until; as ages, that is since="2h" and until="1h"')
    return start, math.inf if end is None else end


def step_seconds(given: Any) -> float:
    with suppress(ValueError):
        step = _as_number(given)
        seconds = values.duration(step) if isinstance(step, str) else values.number(step)
        if seconds >= FINEST_S:
            return min(seconds, LATEST)
    wanted = f'a duration such as "5m", or seconds, and at least {FINEST_S:g} seconds'
    raise RequestError("bad_request", f"step must be {wanted}, got {shown(given)}")


class Range:
    """The steps of time that a request asks about, as far as the stream's history covers them."""

    def __init__(
        self, archive: Archive, stream: Stream, since: Any, until: Any, now: float, step_s: float | None = None
    ) -> None:
        self._archive = archive
        self._stream = stream
        self._now = now
        self._history = _history_of(archive, stream)
        start, end = span(since, until, now)
        try:
            self.edges = edges_of(self._history, start, end, step_s, now)
        except TooMuch:
            advice = "give a longer step, or a later since"
            raise RequestError("bad_request", f"a series has at most {limits.SERIES_STEPS:,} steps; {advice}") from None
        if not len(self.edges) and start is not None and start > now:
            raise RequestError("bad_request", "since is in the future")
        if not len(self.edges):
            raise RequestError("not_found", self._reach)
        self.covered = {"since": float(self.edges[0]), "until": min(float(self.edges[-1]), now)}
        self._is_cut_short = start is not None and start < self.edges[0]

    @property
    def _reach(self) -> str:
        earliest = edges_of(self._history, None, math.inf, None, self._now)
        start = moment_text(earliest[0] if len(earliest) else self._now)
        return f"the history of stream {self._stream.config.name!r} reaches back only to {start}"

    def check_whole(self) -> None:
        """For an answer that has no place to say which range it covers."""
        if self._is_cut_short:
            raise RequestError("not_found", f"{self._reach}; give that as since")

    def select(
        self, where: Where, by: Sequence[str], most: float = math.inf, one_prior: bool = False
    ) -> Job[Selection]:
        """A row for each group and step that has data.

        With `per`, a silence is data, and pooled keys each bring a prior. `one_prior` spares the work of counting them.
        """
        stream = self._stream
        try:
            counts_keys = stream.uptime and len(by) < len(stream.config.labels) and not one_prior
            groups = (yield from self._groups(where, by, stream.config.labels)) if counts_keys else None
            found = yield from gather(self._archive.library, self._history, self.edges, where, by, most, groups)
            found = self._with_silences(found, most) if stream.uptime else found
        except TooMuch:
            advice = "give a longer step or a shorter range, or fewer keys by `where` or `by`"
            raise RequestError("bad_request", f"a series has at most {most:,} rows; {advice}") from None
        steps = len(self.edges) - 1
        table = Table(len(by))
        if steps == 1:  # The rows are those of the groups, whose index is ready, however many they are.
            table.index = found.groups.index
            rows = found.group
        else:
            table.rename(found.groups.keys().take(found.group))
            rows = np.arange(len(found.group))
        ends = np.minimum(self.edges, self._now)
        spans = np.column_stack([ends[found.step], ends[found.step + 1]])
        for name, column in (("stats", found.stats), ("spans", spans)):
            table[name] = np.zeros((len(table), column.shape[1]))
            table[name][rows] = column
        table["updated"] = np.full(len(table), np.nan)
        sketches = (yield from self._sketches(table, rows, found, where, by)) if stream.sketches else None
        is_pooled = tuple(by) != stream.config.labels and stream.cohorts.by is not None
        cohorts = (yield from self._cohorts(table.keys(), where, by, groups)) if is_pooled else None
        return Selection(stream, tuple(by), table.index, rows, table, sketches, is_past=True, cohorts=cohorts)

    def pool_one(self, where: Where) -> Job[Slice]:
        """All the keys that `where` picks, as one row."""
        total = yield from self.select(where, ())
        if len(total):
            return total.read(slice(1), self._now)
        spans = np.array([list(self.covered.values())])
        nothing = self._stream.exposure.during(np.zeros((1, self._stream.family.width)), spans)
        return no_key(self._stream, where, nothing)

    def _cohorts(self, keys: KeyList, where: Where, by: Sequence[str], groups: Table | None) -> Job[Ints]:
        """Which learned prior these groups have. Where their labels do not say, their keys in the range do."""
        cohorts = self._stream.cohorts
        named = cohorts.named(keys, by, where)
        if cohorts.fitted is None or (named != NONE).all():
            return named
        if groups is None:
            groups = yield from self._groups(where, by, list(dict.fromkeys([*by, *(cohorts.by or ())])))
        return np.append(groups["cohort"], NONE)[groups.find(keys)]

    def _groups(self, where: Where, by: Sequence[str], labels: Sequence[str]) -> Job[Table]:
        """Each group in the whole range: how many `keys` of these labels it has, and the `cohort` that they share."""
        whole = yield from gather(self._archive.library, self._history, self.edges[[0, -1]], where, labels)
        groups = Table(len(by), keys=float, cohort=np.int64)
        for part in slices(len(whole.group)):
            members = whole.groups.keys().take(whole.group[part])
            group, distinct = members.project(labels, by, {})
            known = len(groups)
            rows = groups.add(distinct)
            groups["keys"][rows] += np.bincount(group)
            cohorts = self._stream.cohorts.of(members, labels)
            groups["cohort"][rows] = shared(cohorts, group, groups["cohort"][rows], rows >= known)
            yield
        return groups

    def _with_silences(self, found: Steps, most: float) -> Steps:
        assert self._stream.uptime
        steps = len(self.edges) - 1
        if len(found.groups) * steps > most:
            raise TooMuch
        stats = np.zeros((len(found.groups), steps, self._stream.family.width))
        stats[found.group, found.step] = found.stats
        is_known = stats.any(axis=2) | (self._stream.uptime.exposure(self.edges[:-1], self.edges[1:]) > 0)
        found.groups.declare("keys", float)
        stats[:, :, KEYS] = np.maximum(found.groups["keys"], 1)[:, None]
        group, step = np.nonzero(is_known)
        return Steps(found.groups, group, step, np.zeros_like(step), stats[group, step])

    def _sketches(self, table: Table, rows: Ints, found: Steps, where: Where, by: Sequence[str]) -> Job[Pages]:
        history = self._archive.past.histories[SKETCHES + self._stream.config.name]
        counts = yield from gather(self._archive.library, history, self.edges, where, by, groups=found.groups)
        sketches = Pages(table, BINS)
        steps = len(self.edges) - 1
        order = np.argsort(found.group * steps + found.step)
        places = (found.group * steps + found.step)[order]
        for part in slices(len(counts.group) if len(places) else 0):
            own = counts.group[part] * steps + counts.step[part]
            at = places.searchsorted(own).clip(max=len(places) - 1)
            has_row = places[at] == own  # It lacks one if its first value came while the statistics were being read.
            sketches.add(rows[order[at[has_row]]], counts.bin[part][has_row], counts.stats[part, 0][has_row])
            yield
        return sketches


def _history_of(archive: Archive, stream: Stream) -> History:
    config = stream.config
    if config.keeps_history:
        return archive.past.histories[STATISTICS + config.name]
    cause = "its events are whole totals" if config.history else 'turn it on with a setting such as history = "30d"'
    raise RequestError("bad_request", f"stream {config.name!r} keeps no history: {cause}")
