"""One group of an alert: its level against the threshold, when it fired, which keys moved, and its error budget."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from updater.arrays.table import Table
from updater.arrays.types import Floats
from updater.config.settings import Where
from updater.inference import sketch
from updater.inference.detection.thresholds import pick
from updater.jobs import Job, slices
from updater.monitors.alerts import Alert
from updater.monitors.alerts.budget import BudgetAlert
from updater.monitors.alerts.threshold import ThresholdAlert
from updater.query.ranges import Range
from updater.query.selection import Slice, by_value, prior_of, slice_keys
from updater.query.summary import plain
from updater.query.units import units_of
from updater.state.labels import as_tuples
from updater.state.stream import Stream
from updater.web.reader import ESTIMATES, Key, Reader, key_of
from updater.web.views.choice import Choice, Period
from updater.web.views.figures import Plain
from updater.web.views.notices import all_notices, standing_of
from updater.web.views.past import CHART_POINTS, steps_of
from updater_client.errors import RequestError
from updater_client.protocol import percentile_name

HOUR_S = 3600.0
MOVED = 100  # keys
LEAST_SHARE = 1e-4  # of a group's move, for a key to be listed
NOTICES = 200


class Watched(NamedTuple):
    """The figure that an alert judges: of which keys, and of which category or quantile."""

    stream: Stream
    where: Where
    category: int | None
    quantile: float | None

    @property
    def name(self) -> str:
        if self.quantile:
            return percentile_name(self.quantile)
        if self.category is not None:
            return f"Share of {self.stream.config.categories[self.category]}"
        return "Rate" if self.stream.family.bounded or units_of(self.stream.config).rate else "Mean"

    def level(self, data: Slice) -> Floats:
        """The data's own, as in the alert's notices: no prior moves it."""
        if self.quantile:
            return self._quantile(data)[0]
        return pick(self.stream.family.mle(data.stats), self.category)

    def bounds(self, data: Slice) -> Floats:
        if self.quantile:
            return self._quantile(data)[1:]
        posterior = prior_of(self.stream, data).posterior(data.stats).share(self.category)
        found = posterior.figures(("lower", "upper"), self.stream.config.level)
        return np.array([found["lower"], found["upper"]])

    def _quantile(self, data: Slice) -> Floats:
        assert data.counts and self.quantile
        level = self.stream.config.level
        return sketch.quantile_figures(data.counts(), len(data.keys), (self.quantile,), level)[:, 0].T


def group_view(reader: Reader, alert: Alert, key: Key, choice: Choice) -> Job[Plain]:
    """It is about the last firing before the end of the period, which by default reaches back past that."""
    now = reader.clock()
    name = alert.config.name
    past = [it for it in reader.state.past.notices if it["alert"] == name and key_of(it) == key]
    firing = [it for it in (yield from alert.results(now)) if key_of(it) == key]
    standing = standing_of(alert, key, now)
    if standing is None and not past:
        return {}
    firings = _firings(past or firing)
    end = choice.period.ends(now)[1]
    fired, over = next(((it, over) for it, over in reversed(firings) if it["time"] <= end), ({}, None))
    period = Period(choice.seconds or max(HOUR_S, 2 * (end - fired.get("time", end))), choice.until)
    figures = (standing.figures if standing else {}) | fired
    watched = _watched(alert, key, figures)
    history = yield from reader.memo.get(("level", name, key, choice.period), lambda: _history(reader, watched, period))
    group = {
        "key": key,
        "status": standing and standing.state,
        "reason": standing and standing.reason,
        "figure": watched.name,
        "burn_rates": figures.get("burn_rates"),
        "fired": fired and {"time": fired["time"], "text": fired["text"]},
        "firings": [(it["time"], over) for it, over in firings],
        "marks": _marks(alert, figures),
        "history": history,
        "notices": (yield from all_notices(past[-NOTICES:], firing)),
    }
    if fired and watched.stream.config.labels and not alert.config.absent:
        onset = _onset(alert, fired)
        asked = "moved", name, key, onset, over
        group["moved"] = yield from reader.memo.get(asked, lambda: _moved(reader, watched, onset, over))
    if alert.config.objective:
        group["budget"] = (yield from budgets(reader, alert, [key])).get(key)
    return {"group": group, "span": period.ends(now)}


def _firings(notices: list[Plain]) -> list[tuple[Plain, float | None]]:
    """Each notice of firing, with when that ended."""
    ends = [*(it["time"] for it in notices[1:]), None]
    return [(it, end) for it, end in zip(notices, ends, strict=False) if it["state"] == "firing"]


def _watched(alert: Alert, key: Key, figures: Plain) -> Watched:
    """An alert on a whole mix is shown by the category that moved."""
    config = alert.config
    categories = alert.stream.config.categories
    category = config.category or figures.get("category")
    place = categories.index(category) if category in categories else 0 if categories else None
    return Watched(alert.stream, _where(alert, [key]), place, config.quantile)


def _where(alert: Alert, keys: Sequence[Key]) -> Where:
    own = {label: sorted({key[place] for key in keys}) for place, label in enumerate(alert.groups.by)}
    return {**alert.config.where, **own}


def _marks(alert: Alert, figures: Plain) -> list[Plain]:
    """The levels that the alert compares with."""
    levels: dict[str, float | None]
    if isinstance(alert, BudgetAlert):
        levels = {f"{burn.name.capitalize()} burn": threshold.value for threshold, burn in alert.burns.items()}
    else:
        levels = {"Fires above": alert.config.above, "Fires below": alert.config.below}
        levels |= {"Before": figures.get("before"), "A spike is above": figures.get("limit")}
    return [{"name": f"{name} {alert.shown(it)}", "value": it} for name, it in levels.items() if it is not None]


def _history(reader: Reader, watched: Watched, period: Period) -> Job[Plain]:
    history: Plain = {name: [] for name in ("time", *ESTIMATES)}
    with suppress(RequestError):  # The stream keeps no history, or none of this time.
        found = yield from steps_of(reader, watched.stream, watched.where, period, CHART_POINTS)
        for part in slices(len(found), max(8, slice_keys(watched.stream) // 4)):
            data = found.read(part, reader.clock())
            assert data.spans is not None
            for name, column in zip(
                history, (data.spans[:, 1], watched.level(data), *watched.bounds(data)), strict=True
            ):
                history[name] += plain(column)
            yield
    return history


def _onset(alert: Alert, fired: Plain) -> float:
    """The start of the data that made it fire."""
    memory_s = min(alert.memory.length_s, HOUR_S) if isinstance(alert, ThresholdAlert) else alert.step_s
    return float(fired.get("changed_at") or min(fired.get("since", math.inf), fired["time"]) - memory_s)


def _moved(reader: Reader, watched: Watched, onset: float, over: float | None) -> Job[Plain | None]:
    """Each key's level while it fired and for as long before, ranked by how much of the group's move is its own."""
    stream = watched.stream
    archive = reader.dispatcher.node.archive
    now = reader.clock()
    try:
        during = Range(archive, stream, onset, over, now)
        both = Range(archive, stream, onset - max(HOUR_S, (over or now) - onset), over, now)
    except RequestError:
        return None
    both.edges = np.unique([both.edges[0], *during.edges])
    found = yield from both.select(watched.where, stream.config.labels)
    keys = Table(len(stream.config.labels), level=(float, (2,)), n=(float, (2,)))  # before, and during
    for part in slices(len(found), slice_keys(stream)):
        data = found.read(part, now)
        assert data.spans is not None
        levels = watched.level(data)
        sizes = stream.family.counts(data.stats)[0]
        for side in (0, 1):
            own = np.flatnonzero((data.spans[:, 0] >= during.edges[0]) == side)
            rows = keys.add(data.keys.take(own))
            keys["level"][rows, side] = levels[own]
            keys["n"][rows, side] = sizes[own]
        yield
    return during.covered | {"keys": len(keys), "rows": _ranked(keys)}


def _ranked(keys: Table) -> list[Plain]:
    """A key that is new is compared with the group as it was."""
    level, n = keys["level"], keys["n"]
    is_known = (n > 0) & np.isfinite(level)
    before, during = np.where(is_known, level, np.nan).T
    had_data = is_known[:, 0]
    usual = np.average(before[had_data], weights=n[had_data, 0]) if had_data.any() else 0.0
    excess = np.nan_to_num((during - np.where(had_data, before, usual)) * n[:, 1])
    excess *= -1 if excess.sum() < 0 else 1
    share = np.maximum(excess, 0) / (np.maximum(excess, 0).sum() or 1)
    first = by_value(share, True, MOVED)
    first = first[share[first] >= LEAST_SHARE]
    columns = {"before": before, "during": during, "n": n[:, 1], "share": share}
    figures = zip(*(plain(column[first]) for column in columns.values()), strict=True)
    labels = as_tuples(keys.keys().take(first))
    return [dict(zip(columns, row, strict=True), key=key) for key, row in zip(labels, figures, strict=True)]


def budgets(reader: Reader, alert: Alert, keys: Sequence[Key]) -> Job[dict[Key, Plain]]:
    """What is left of the failures that each group's traffic allows, over as much of the period as the history has."""
    assert isinstance(alert, BudgetAlert)
    return reader.memo.get(("budgets", alert.config.name, frozenset(keys)), lambda: _budgets(reader, alert, keys))


def _budgets(reader: Reader, alert: BudgetAlert, keys: Sequence[Key]) -> Job[dict[Key, Plain]]:
    now = reader.clock()
    by = alert.groups.by
    try:
        period = Range(reader.dispatcher.node.archive, alert.stream, now - alert.config.period_s, None, now)
    except RequestError:
        return {}
    found = yield from period.select(_where(alert, keys), by)
    wanted = set(keys)
    seconds = min(alert.config.period_s, now - period.covered["since"])
    budgets = {}
    for part in slices(len(found)):
        data = found.read(part, now)
        labels = as_tuples(data.keys)
        trials, failures = alert.family.counts(data.stats)
        for key, allowed, failed in zip(labels, (trials * alert.allowed).tolist(), failures.tolist(), strict=True):
            if key in wanted and allowed:
                counts = {"allowed": allowed, "failed": failed, "period": seconds}
                budgets[key] = counts | {"left": 1 - failed / allowed}
        yield
    return budgets
