"""An alert on a change of level. Each group's closed steps go to the change detector.

- A step is closed by the group's next one, or by the clock after a grace for stragglers.
- On a stream with `per`, a silence becomes a step of its own once it is twice the group's usual gap between steps. A
  source that reports every five minutes is thus not silent in between.
- Without `category`, each category's share is a series, and the one with the most evidence is reported.
- A change is firing until the new level has stood for `SETTLED_STEPS`, or another change takes its place.
"""

import math

import numpy as np

from updater.arrays.types import Array, Floats, Ints
from updater.clock import moment_text
from updater.config import AlertConfig
from updater.inference.detection import changes
from updater.ingest.delta import Rows
from updater.monitors.alerts import wording
from updater.monitors.alerts.base import Alert, Notice
from updater.monitors.alerts.groups import Columns
from updater.monitors.alerts.steps import OpenSteps
from updater.state.stream import Stream

GRACE_S = 5.0
SETTLED_STEPS = 360
FEWEST_EVENTS = 10  # of a group whose silence is timed; after fewer, no silence would amount to a change
CYCLIC_WAIT_S = 600.0  # between looks at a silent group with a cycle, whose morning may fail to come
LONG_SILENCE = 8  # usual gaps


class ChangeAlert(Alert):
    identity = (*Alert.identity, "step")

    def __init__(self, config: AlertConfig, stream: Stream) -> None:
        super().__init__(config, stream)
        self.steps = OpenSteps(self)

    @property
    def step_s(self) -> float:
        return self.config.step

    @property
    def width(self) -> int:
        """The series of each group."""
        return len(self.stream.family.categories) if self.stream.family.categories and self.category is None else 1

    def columns(self) -> Columns:
        return {**OpenSteps.columns(self.width), "series": ((changes.SERIES, (self.width,)), 0), "gap": (float, 0)}

    def horizon(self, now: float, is_last: bool = False) -> float:
        return float(self.step_start(now, 1)) if is_last else now - self.lag - min(GRACE_S, self.step_s)

    def take(self, rows: Rows, now: float) -> None:
        if self.stream.uptime:
            self._end_silence(rows)
        taken = self.steps.add(rows)
        self.groups["due"][taken] = self.step_start(self.groups["opened"][taken], 1)

    def _end_silence(self, rows: Rows) -> None:
        """Learn the usual gap. A far longer one is a step by itself, or the return would be lost in it."""
        groups = self.groups
        again = np.isfinite(groups["opened"][rows.key]) & (rows.time >= groups["ended"][rows.key])
        again &= ~groups["is_open"][rows.key]
        at, time = rows.key[again], rows.time[again]
        gap, usual = self.steps.watched(groups["opened"][at], time), groups["gap"][at]
        groups["gap"][at] = np.where(usual > 0, usual + (np.minimum(gap, 4 * usual) - usual) / 8, gap)
        end = self.step_start(time - usual + self.step_s / 2, 1)
        long = (usual > 0) & (gap > LONG_SILENCE * usual) & (end > groups["ended"][at])
        if long.any():
            self._close(at[long], np.minimum(end, time)[long])

    def look(self, rows: Ints, until: Floats) -> None:
        groups = self.groups
        end, had_data = groups["due"][rows], groups["is_open"][rows]
        self._close(rows, end)
        groups["due"][rows] = math.inf
        if self.stream.uptime:
            timed = groups["series"]["y"][rows, 0] >= FEWEST_EVENTS
            rows, end = rows[timed], end[timed]
            least_s = groups["gap"][rows] * (1 + had_data[timed])
            most_s = np.where(groups["series"]["cycle"]["period"][rows, 0], CYCLIC_WAIT_S, math.inf)
            wait = self.steps.wait_in_silence(rows, end, until[timed], least_s, most_s)
            groups["due"][rows] = self.step_start(end, np.maximum(np.ceil(wait / self.step_s - 0.01), 1))

    def _close(self, rows: Ints, end: Floats) -> None:
        y, t, began = self.steps.close(rows, end)
        telling, width = t > 0, self.width
        rows, end = rows[telling], end[telling]
        series = self.groups["series"].take(rows, axis=0)
        steps = changes.Steps(y[telling].ravel(), *(it.repeat(width) for it in (t[telling], began[telling], end)))
        threshold = changes.THRESHOLD + math.log(width)
        found = changes.detect(series.ravel(), steps, self.stream.family.bounded, threshold, self.config.hold)
        if found:
            self._fire(rows, end, series, found)
        self.groups["series"][rows] = series
        settled = self.groups["firing"][rows] & (series["steps"][:, 0] >= SETTLED_STEPS)
        settled &= end > self.groups["told"][rows]
        if settled.any():
            levels = changes.level(series[settled, 0], self.stream.family.bounded).tolist()
            sayings = [f"has settled at {self._shown(level)}" if width == 1 else "has settled" for level in levels]
            self.tell(rows[settled], "resolved", end[settled], [({}, saying) for saying in sayings])

    def _fire(self, rows: Ints, end: Floats, series: Array, found: changes.Changes) -> None:
        width = self.width
        order = np.argsort(-found.evidence, kind="stable")
        places, first = np.unique(found.rows[order] // width, return_index=True)
        changes.restart(series.ravel(), (places[:, None] * width + np.arange(width)).ravel())
        is_news = found.began[order[first]] >= self.groups["told"][rows[places]]
        is_news |= ~self.groups["firing"][rows[places]] & (end[places] > self.groups["told"][rows[places]])
        places, best = places[is_news], order[first][is_news]
        details = [self._details(*change) for change in zip(*(column[best].tolist() for column in found), strict=True)]
        self.tell(rows[places], "firing", end[places], details)

    def _details(self, series: int, began: float, before: float, after: float, evidence: float) -> tuple[Notice, str]:
        fields: Notice = {"changed_at": began, "before": before, "after": after}
        if self.width > 1:
            fields["category"] = self.stream.family.categories[series % self.width]
        way = "rose" if after > before else "fell"
        return fields, f"{way} from {self._shown(before)} to {self._shown(after)} at about {moment_text(began)}"

    def _shown(self, level: float) -> str:
        return wording.level(level, self.stream)

    def redeclare(self, config: AlertConfig, moved: Ints | None) -> None:
        super().redeclare(config, moved)
        if moved is not None and self.category is None:  # a new category takes its share from the others: no change
            size = len(self.groups["t"])
            self.groups["series"] = np.zeros((size, self.width), changes.SERIES)
            self.groups["y"], self.groups["t"] = np.zeros((size, self.width)), np.zeros(size)
