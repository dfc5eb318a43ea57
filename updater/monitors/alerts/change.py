"""An alert on a change of level. Each group's closed steps go to the detector, and its incidents become notices.

- A step is closed by the group's next one, or by the clock after a grace for stragglers.
- On a stream with `per`, a silence becomes a step of its own once it is twice the group's usual gap between steps. A
  source that reports every five minutes is thus not silent in between.
- Without `category`, each category's share is a series. A group is firing while any of them has an incident.
- History goes to the detector like live data, but fires nothing. An incident that outlasts it is then reported.
"""

import math

import numpy as np

from updater.arrays.types import Array, Flags, Floats, Ints
from updater.clock import moment_text
from updater.config import AlertConfig
from updater.inference.detection import changes, incidents
from updater.inference.detection.incidents import Turn
from updater.ingest.delta import Rows
from updater.monitors.alerts import feeds, steps, wording
from updater.monitors.alerts.base import BACKOFF, Alert, Notice
from updater.monitors.alerts.groups import Columns
from updater.state.stream import Stream

GRACE_S = 5.0
FEWEST_EVENTS = 10  # of a group whose silence is timed; after fewer, no silence would amount to a change
LONGEST_WAIT_S = 600.0  # between looks at a silent group that is firing, or whose morning may fail to come
LONG_SILENCE = 8  # usual gaps
OUTDATED_S = 86_400.0  # What history shows of a time longer ago than this says nothing about the present.


class ChangeAlert(Alert):
    """Fires when a group's level changes, and resolves when it returns or has become the new normal."""

    identity = (*Alert.identity, "step")
    dates = ("told", "opened", "ended", "next_look", "newest", "arrived", "history_until")

    def __init__(self, config: AlertConfig, stream: Stream) -> None:
        super().__init__(config, stream)
        self.steps = steps.OpenSteps(self)

    @property
    def step_s(self) -> float:
        return self.config.step

    @property
    def width(self) -> int:
        """The series of each group."""
        return len(self.stream.family.categories) if self.stream.family.categories and self.category is None else 1

    def columns(self) -> Columns:
        return {
            **steps.columns(self.width),
            **feeds.COLUMNS,
            "next_look": (float, math.inf),  # in the data's time; `due` adds the feed's delay
            "series": ((changes.SERIES, (self.width,)), 0),
            "incidents": ((incidents.INCIDENT, (self.width,)), 0),
            "has_settled": (bool, 0),  # some part of what is firing has ended without a return
        }

    def horizon(self, now: float, is_last: bool = False) -> float:
        return float(self.step_start(now, 1)) if is_last else now - min(GRACE_S, self.step_s)

    def arrive(self, rows: Rows, now: float) -> None:
        if not self.retrospective:
            feeds.note_arrival(self.groups, rows, self.step_s, now)
            self._schedule(rows.key, self.groups["next_look"][rows.key])

    def _schedule(self, rows: Ints, times: Floats) -> None:
        groups = self.groups
        groups["next_look"][rows] = times
        groups["due"][rows] = times + np.where(self._is_history(rows), 0, groups["delay_s"][rows])

    def _is_history(self, rows: Ints) -> Flags:
        """Whether each group's latest step was history when it arrived."""
        return np.asarray(self.groups["opened"][rows] <= self.groups["history_until"][rows])

    def take(self, rows: Rows, now: float) -> None:
        groups = self.groups
        if (is_late := self.steps.is_too_late(rows)).any():
            # The history that taught the level was only a part of it, such as the first of several files.
            self._forget_level(rows.key[is_late & (rows.time <= groups["history_until"][rows.key])])
            rows = rows.take(np.flatnonzero(~is_late))
            if not len(rows.key):
                return
        is_later = np.isfinite(groups["opened"][rows.key]) & (rows.time > groups["opened"][rows.key])
        self._move_on(rows.key[is_later], rows.time[is_later])
        self.steps.add(rows, self.category)
        self._schedule(rows.key, self.step_start(groups["opened"][rows.key], 1))

    def _move_on(self, rows: Ints, times: Floats) -> None:
        """Close all that lies before these groups' next steps, which begin at these times."""
        groups = self.groups
        if len(unclosed := rows[groups["is_open"][rows]]):
            self._close(unclosed, self.step_start(groups["opened"][unclosed], 1))
        # The time from the end of a history to the live data was not silent. It is merely unknown.
        skipped_s = times - groups["opened"][rows]
        resumes = self._is_history(rows) & (times > groups["history_until"][rows])
        resumes &= skipped_s > np.maximum(feeds.LATE_S, 2 * groups["gap"][rows])
        if resumes.any():
            groups["ended"][rows[resumes]] = -math.inf
            has_incident = groups["incidents"]["is_open"][rows].any(axis=1)
            spacing_s = changes.spacing(groups["series"][rows, 0])
            is_outdated = skipped_s > np.maximum(OUTDATED_S, LONG_SILENCE * spacing_s)
            self._forget_level(rows[resumes & (is_outdated | has_incident & (skipped_s > 2 * spacing_s))])
        if self.stream.uptime:
            self._end_silence(rows[~resumes], times[~resumes])

    def _end_silence(self, rows: Ints, times: Floats) -> None:
        """Learn the usual gap. A far longer one is a step by itself, or the return would be lost in it."""
        gap_s = self.watched(self.groups["opened"][rows], times)
        usual_s = self.groups["gap"][rows]
        self.steps.learn_gap(rows, gap_s)
        end = self.step_start(times - usual_s + self.step_s / 2, 1)
        is_long = (usual_s > 0) & (gap_s > LONG_SILENCE * usual_s) & (end > self.groups["ended"][rows])
        if is_long.any():
            self._close(rows[is_long], np.minimum(end, times)[is_long])

    def _forget_level(self, rows: Ints) -> None:
        """Drop what history said of the level of these groups, unless they are firing. They keep their cycles."""
        rows = rows[~self.groups["firing"][rows]]
        changes.set_level(self.groups["series"], rows)
        self.groups["incidents"][rows] = 0
        self.groups["ended"][rows] = -math.inf  # With `per`, the step at hand then only starts the clock again.

    def look(self, rows: Ints, until: Floats) -> None:
        groups = self.groups
        # The clock says nothing about history: the rest of its last step, or its next one, may be on the way.
        waits = self._is_history(rows) & (until > groups["history_until"][rows])
        groups["due"][rows[waits]] = math.inf
        rows = rows[~waits]
        until = until[~waits]
        end = groups["next_look"][rows]
        had_data = groups["is_open"][rows]
        self._close(rows, end)
        next_look = np.full(len(rows), math.inf)
        if self.stream.uptime:
            has_incident = groups["incidents"]["is_open"][rows, 0]
            has_cycle = groups["series"]["cycle"]["period"][rows, 0] > 0
            timed = has_incident | (groups["series"]["y"][rows, 0] >= FEWEST_EVENTS)
            most_s = np.where(has_incident | has_cycle, LONGEST_WAIT_S, math.inf)
            least_s = groups["gap"][rows] * np.where(had_data, 2, 1)
            wait_s = np.minimum(BACKOFF * self.watched(groups["opened"][rows], end), most_s)
            wait_s = np.maximum(wait_s, np.maximum(least_s, self.stride_s(end, until)))
            wait_steps = np.maximum(np.ceil(wait_s / self.step_s - 0.01), 1)
            next_look[timed] = self.step_start(end, wait_steps)[timed]
        self._schedule(rows, next_look)

    def _close(self, rows: Ints, end: Floats) -> None:
        groups, width = self.groups, self.width
        y, t, began = self.steps.close(rows, end)
        tells = t > 0
        if not tells.any():
            return
        rows = rows[tells]
        end = end[tells]
        closed = changes.Steps(y[tells].ravel(), *(column.repeat(width) for column in (t[tells], began[tells], end)))
        series = groups["series"].take(rows, axis=0)
        own = groups["incidents"].take(rows, axis=0)
        threshold = changes.THRESHOLD + math.log(width)
        bounded = self.stream.family.bounded
        turns = incidents.follow(series.ravel(), own.ravel(), closed, bounded, threshold, self.config.hold)
        groups["series"][rows] = series
        groups["incidents"][rows] = own
        # Steps that are gone through again after a crash have been told of already.
        matters = (groups["firing"][rows] | own["is_open"].any(axis=1)) & (end > groups["told"][rows])
        if matters.any():
            turns = turns.reshape(-1, width)[matters]
            self._fire(rows[matters], end[matters], turns)
            self._resolve(rows[matters], end[matters], turns)

    def _fire(self, rows: Ints, end: Floats, turns: Ints) -> None:
        groups = self.groups
        is_live = ~self._is_history(rows)
        rows = rows[is_live]
        end = end[is_live]
        turns = turns[is_live]
        own = groups["incidents"][rows]
        is_firing = groups["firing"][rows][:, None]
        own["is_open"] &= is_firing | (end[:, None] - own["found_at"] < OUTDATED_S)
        groups["incidents"]["is_open"][rows] = own["is_open"]
        # One category's change moves the others' shares too, so a group that is firing needs more to fire again.
        is_worse = np.isin(turns, (Turn.OPENED, Turn.WORSENED)) & (np.abs(own["shift"]) >= incidents.SEVERE)
        is_worse &= (turns == Turn.WORSENED) | (own["changed_at"] >= groups["told"][rows][:, None])
        is_news = own["is_open"] & np.where(is_firing, is_worse, own["score"] == 0)
        fires = np.flatnonzero(is_news.any(axis=1))
        largest = np.where(is_news, np.abs(own["shift"]), -1)[fires].argmax(axis=1)
        details = [
            self._firing_details(own[place, series], series) for place, series in zip(fires, largest, strict=True)
        ]
        self.tell(rows[fires], "firing", end[fires], details)

    def _firing_details(self, incident: Array, series: int) -> tuple[Notice, str]:
        fields: Notice = {name: float(incident[name]) for name in ("changed_at", "before", "after")}
        if self.width > 1:
            fields["category"] = self.stream.family.categories[series]
        way = "rose" if fields["after"] > fields["before"] else "fell"
        levels = f"from {self._shown(fields['before'])} to {self._shown(fields['after'])}"
        return fields, f"{way} {levels} at about {moment_text(fields['changed_at'])}"

    def _resolve(self, rows: Ints, end: Floats, turns: Ints) -> None:
        groups = self.groups
        is_firing = groups["firing"][rows]
        groups["has_settled"][rows] |= is_firing & (turns == Turn.SETTLED).any(axis=1)
        resolves = is_firing & ~groups["incidents"]["is_open"][rows].any(axis=1)
        rows = rows[resolves]
        end = end[resolves]
        self.tell(rows, "resolved", end, [self._resolved_details(row) for row in rows])
        groups["has_settled"][rows] = False

    def _resolved_details(self, row: int) -> tuple[Notice, str]:
        series = self.groups["series"][row]
        bounded = self.stream.family.bounded
        incident = self.groups["incidents"][row]
        # A mix has no one level, and an incident that began before a crash may have left none.
        knows_level = self.width == 1 and incident["shift"][0] != 0
        before = self._shown(incidents.baseline(series, incident, bounded)[0]) if knows_level else "what it was"
        if not self.groups["has_settled"][row]:
            return {"cause": "recovered"}, f"has returned to about {before}"
        now = self._shown(changes.level(series, bounded)[0]) if knows_level else "this"
        return {"cause": "settled"}, f"has not returned to {before}, and {now} is taken as the new normal"

    def _shown(self, level: float) -> str:
        return wording.level(level, self.stream)

    def redeclare(self, config: AlertConfig, moved: Ints | None) -> None:
        super().redeclare(config, moved)
        if moved is not None and self.category is None:
            # A new category takes its share from the others. That is no change, but no share can return from it.
            groups = self.groups
            shape = len(groups["t"]), self.width
            groups["series"] = np.zeros(shape, changes.SERIES)
            groups["incidents"] = np.zeros(shape, incidents.INCIDENT)
            groups["y"] = np.zeros(shape)
            groups["t"][:] = 0
            groups["has_settled"][:] = groups["firing"]
