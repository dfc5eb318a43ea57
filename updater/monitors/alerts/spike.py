"""An alert on a single step that is beyond anything recent. Each group's closed steps go to the detector."""

import math

import numpy as np

from updater.arrays.types import Array, Floats, Ints
from updater.inference.detection import changes, spikes
from updater.inference.detection.incidents import Turn
from updater.monitors.alerts import wording
from updater.monitors.alerts.base import Notice
from updater.monitors.alerts.groups import Columns
from updater.monitors.alerts.steps import Closed
from updater.monitors.alerts.stepwise import LONG_SILENCE, StepwiseAlert

LEAST_PATIENCE_S = 3600.0  # with a group that fell silent in a spike


class SpikeAlert(StepwiseAlert):
    """Fires at the end of the step, and resolves once the steps have been back under the limit for a while."""

    def columns(self) -> Columns:
        return {**super().columns(), "series": (spikes.SPIKES, 0)}

    def longest_wait_s(self, rows: Ints) -> Floats:
        """A silence is no spike, but it ends one."""
        return np.where(self.groups["firing"][rows] | self.groups["series"]["is_open"][rows], spikes.CALM_S, math.nan)

    def follow(self, rows: Ints, closed: Closed, end: Floats) -> None:
        groups = self.groups
        series = groups["series"][rows]
        turns = spikes.follow(series, changes.Steps(closed.y[:, 0], closed.t, closed.began, end), self.stream.family)
        groups["series"][rows] = series
        is_news = end > groups["told"][rows]
        was_firing = groups["firing"][rows]
        # A spike that began in history is reported if a live step is still over the limit.
        fires = is_news & ~was_firing & series["is_open"] & (series["over_at"] == end) & ~self.is_history(rows)
        if fires.any():
            self.tell(rows[fires], "firing", end[fires], [self._firing_details(own) for own in series[fires]])
        ends = is_news & was_firing & ~series["is_open"]
        if ends.any():
            details = [self._resolved_details(own, turn) for own, turn in zip(series[ends], turns[ends], strict=True)]
            self.tell(rows[ends], "resolved", end[ends], details)

    def look(self, rows: Ints, until: Floats) -> None:
        """Without `per` a silence makes no step, so a group that stops in a spike would be firing for ever."""
        groups = self.groups
        at = groups["due"][rows]
        was_silent = ~groups["is_open"][rows]
        super().look(rows, until)
        if self.stream.uptime:
            return
        is_firing = groups["firing"][rows]
        if len(lost := rows[is_firing & was_silent]):
            groups["series"]["is_open"][lost] = False
            details = [({"cause": "expired"}, wording.NO_DATA)] * len(lost)
            self.tell(lost, "resolved", np.maximum(at[is_firing & was_silent], groups["told"][lost]), details)
        if len(waiting := rows[is_firing & ~was_silent]):
            series = groups["series"][waiting]
            patience_s = LONG_SILENCE * series["seconds"] / np.maximum(series["steps"], 1)
            self.schedule(waiting, groups["ended"][waiting] + np.maximum(patience_s, LEAST_PATIENCE_S))

    def _firing_details(self, series: Array) -> tuple[Notice, str]:
        fields = {
            "estimate": float(series["level"]),
            "usual": float(series["usual"]),
            "record": float(series["record"]),
        }
        level, usual = (wording.level(fields[name], self.stream) for name in ("estimate", "usual"))
        return fields, f"spiked to {level}, beyond anything recent; its mean is {usual}"

    def _resolved_details(self, series: Array, turn: int) -> tuple[Notice, str]:
        level = wording.level(float(series["level"]), self.stream)
        if turn == Turn.SETTLED:
            return {"cause": "settled"}, f"has not come down, and {level} no longer counts as a spike"
        return {"cause": "recovered"}, f"has come down to {level}"
