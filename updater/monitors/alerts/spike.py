"""An alert on a single step that is beyond anything recent. Each group's closed steps go to the detector."""

import math

import numpy as np

from updater.arrays.types import Array, Floats, Ints
from updater.clock import moment_text
from updater.inference.detection import changes, spikes
from updater.inference.detection.incidents import Turn
from updater.inference.numerics import known, ratio
from updater.monitors.alerts import wording
from updater.monitors.alerts.base import Notice
from updater.monitors.alerts.groups import Columns
from updater.monitors.alerts.standing import Standing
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
        sampled = self.stream.sampling.rate if self.stream.config.per else 1.0  # Other streams are thinned already.
        steps = changes.Steps(sampled * closed.y[:, 0], sampled * closed.t, closed.began, end)
        turns = spikes.follow(series, steps, self.family)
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
        is_lost = is_firing & was_silent & (at > groups["told"][rows])  # After a crash, older silences come again.
        if len(lost := rows[is_lost]):
            groups["series"]["is_open"][lost] = False
            details = [({"cause": "expired"}, wording.NO_DATA)] * len(lost)
            self.tell(lost, "resolved", at[is_lost], details)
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
        level, usual = (self.shown(fields[name]) for name in ("estimate", "usual"))
        return fields, f"spiked to {level}, beyond anything recent; its mean is {usual}"

    def _resolved_details(self, series: Array, turn: int) -> tuple[Notice, str]:
        level = self.shown(series["level"])
        if turn == Turn.SETTLED:
            return {"cause": "settled"}, f"has not come down, and {level} no longer counts as a spike"
        return {"cause": "recovered"}, f"has come down to {level}"

    def rule(self) -> str:
        step = f"a step of {wording.span(self.step_s)}"
        return f"It fires when, in {step}, {self.subject} is well beyond anything in the last {spikes.DAYS} days."

    def nearness(self, rows: Ints, now: float) -> Floats:
        """How far the latest step went from the mean to the limit."""
        series = self.groups["series"][rows]
        bar = spikes.bar(series)
        share = ratio(series["level"] - bar.usual, bar.limit - bar.usual)
        return np.where(series["age"] < spikes.LEARNING_STEPS, math.nan, share)

    def standings(self, rows: Ints, now: float) -> list[Standing]:
        series = self.groups["series"][rows]
        bar = spikes.bar(series)._replace(limit=spikes.least_spike(series, self.family))
        bars = zip(*bar, strict=True)
        flags = zip(self.groups["firing"][rows], self.is_history(rows), strict=True)
        return [self._standing(own, bar, *flag) for own, bar, flag in zip(series, bars, flags, strict=True)]

    def _standing(self, series: Array, bar: tuple[float, ...], is_firing: bool, is_history: bool) -> Standing:
        if series["age"] < spikes.LEARNING_STEPS:
            return Standing("learning", wording.learning(int(series["age"]), spikes.LEARNING_STEPS), {})
        usual, record, limit = bar
        levels = {"estimate": series["level"], "usual": usual, "record": record, "limit": limit}
        figures = {name: known(value) for name, value in levels.items()}
        latest = f"Its latest step was at {self.shown(series['level'])}."
        if is_firing:
            spiked = f"It spiked to {self.shown(series['found_level'])} at {moment_text(float(series['found_at']))}."
            calm = f"It resolves after {wording.span(spikes.CALM_S)} under {self.shown(limit)}."
            return Standing("firing", f"{spiked} {latest} {calm}", figures)
        reason = f"{latest} Its mean is {self.shown(usual)}, and a spike would be {self.shown(limit)} or more."
        if self.family.bounded and limit > 1:
            reason = f"{latest} No step of that size could be a spike now."
        if is_history:
            return Standing("history", f"{reason} {wording.HISTORY}", figures)
        return Standing("ok", reason, figures)
