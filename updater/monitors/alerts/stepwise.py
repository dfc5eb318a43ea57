"""What change and spike alerts share: each group's data is cut into steps, which are judged once they are closed.

- A step is closed by the group's next one, or by the clock after a grace for stragglers.
- On a stream with `per`, a silence becomes a step of its own once it is twice the group's usual gap between steps. A
  source that reports every five minutes is thus not silent in between.
- History is judged like live data, so that it teaches the alert, but it must fire nothing.
"""

import math
from abc import abstractmethod

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.config import AlertConfig
from updater.ingest.delta import Rows
from updater.monitors.alerts import feeds, steps
from updater.monitors.alerts.base import BACKOFF, Alert
from updater.monitors.alerts.groups import Columns
from updater.state.stream import Stream

GRACE_S = 5.0
LONGEST_WAIT_S = 600.0  # between looks at a silent group that is firing, or whose morning may fail to come
LONG_SILENCE = 8  # usual gaps


class StepwiseAlert(Alert):
    """Without `category`, each category's share of a categorical stream is a series of its own."""

    identity = (*Alert.identity, "step")
    dates: tuple[str, ...] = ("told", "opened", "ended", "next_look", "newest", "arrived", "history_until")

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
        }

    @abstractmethod
    def follow(self, rows: Ints, closed: steps.Closed, end: Floats) -> None:
        """Judge a step of each of these groups. After a crash, steps come again that have been told of already."""

    @abstractmethod
    def longest_wait_s(self, rows: Ints) -> Floats:
        """With `per`, how long each group's silence may go unjudged. NaN if it need not be judged at all."""

    def forget_level(self, rows: Ints) -> None:
        """What history taught of these groups' levels is not to be trusted."""

    def resume(self, rows: Ints, skipped_s: Floats) -> None:
        """Live data has come for these groups, so long after the end of their history."""

    def horizon(self, now: float, is_last: bool = False) -> float:
        return float(self.step_start(now, 1)) if is_last else now - min(GRACE_S, self.step_s)

    def arrive(self, rows: Rows, now: float) -> None:
        if not self.retrospective:
            feeds.note_arrival(self.groups, rows, self.step_s, now)
            self.schedule(rows.key, self.groups["next_look"][rows.key])

    def schedule(self, rows: Ints, times: Floats) -> None:
        groups = self.groups
        groups["next_look"][rows] = times
        groups["due"][rows] = times + np.where(self.is_history(rows), 0, groups["delay_s"][rows])

    def is_history(self, rows: Ints) -> Flags:
        """Whether each group's latest step was history when it arrived."""
        return np.asarray(self.groups["opened"][rows] <= self.groups["history_until"][rows])

    def take(self, rows: Rows, now: float) -> None:
        groups = self.groups
        if (is_late := self.steps.is_too_late(rows)).any():
            # The history that taught the level was only a part of it, such as the first of several files.
            self.forget_level(rows.key[is_late & (rows.time <= groups["history_until"][rows.key])])
            rows = rows.only(~is_late)
            if not len(rows.key):
                return
        opened = groups["opened"][rows.key]
        is_later = np.isfinite(opened) & (rows.time > opened)
        self._move_on(rows.key[is_later], rows.time[is_later])
        self.steps.add(rows, self.category)
        self.schedule(rows.key, self.step_start(groups["opened"][rows.key], 1))

    def _move_on(self, rows: Ints, times: Floats) -> None:
        """Close all that lies before these groups' next steps, which begin at these times."""
        groups = self.groups
        if len(unclosed := rows[groups["is_open"][rows]]):
            self._close(unclosed, self.step_start(groups["opened"][unclosed], 1))
        # The time from the end of a history to the live data was not silent. It is merely unknown.
        resumes = self.is_history(rows)
        if resumes.any():
            skipped_s = times - groups["opened"][rows]
            resumes &= times > groups["history_until"][rows]
            resumes &= skipped_s > np.maximum(feeds.LATE_S, 2 * groups["gap"][rows])
        if resumes.any():
            groups["ended"][rows[resumes]] = -math.inf
            self.resume(rows[resumes], skipped_s[resumes])
        if self.stream.uptime:
            self._end_silence(rows[~resumes], times[~resumes])

    def _end_silence(self, rows: Ints, times: Floats) -> None:
        """Learn the usual gap. A far longer one is a step by itself, or the return would be lost in it."""
        gap_s = self.watched(self.groups["opened"][rows], times)
        usual_s = self.groups["gap"][rows]
        self.steps.learn_gap(rows, gap_s)
        is_long = (usual_s > 0) & (gap_s > LONG_SILENCE * usual_s)
        if not is_long.any():
            return
        end = self.step_start(times - usual_s + self.step_s / 2, 1)
        is_long &= end > self.groups["ended"][rows]
        if is_long.any():
            self._close(rows[is_long], np.minimum(end, times)[is_long])

    def look(self, rows: Ints, until: Floats) -> None:
        groups = self.groups
        # The clock says nothing about history: the rest of its last step, or its next one, may be on the way.
        waits = self.is_history(rows) & (until > groups["history_until"][rows])
        if waits.any():
            groups["due"][rows[waits]] = math.inf
            rows = rows[~waits]
            until = until[~waits]
        end = groups["next_look"][rows]
        had_data = groups["is_open"][rows]
        self._close(rows, end)
        next_look = np.full(len(rows), math.inf)
        if self.stream.uptime:
            most_s = self.longest_wait_s(rows)
            least_s = groups["gap"][rows] * np.where(had_data, 2, 1)
            wait_s = np.minimum(BACKOFF * self.watched(groups["opened"][rows], end), most_s)
            wait_s = np.maximum(wait_s, np.maximum(least_s, self.stride_s(end, until)))
            wait_steps = np.maximum(np.ceil(wait_s / self.step_s - 0.01), 1)
            next_look = np.where(np.isnan(most_s), math.inf, self.step_start(end, wait_steps))
        self.schedule(rows, next_look)

    def _close(self, rows: Ints, end: Floats) -> None:
        closed = self.steps.close(rows, end)
        if len(tells := (closed.t > 0).nonzero()[0]):
            self.follow(rows[tells], steps.Closed(*(column.take(tells, axis=0) for column in closed)), end[tells])
