"""An alert on a parameter that is past a threshold.

It fires once that has been sure for the whole of `for`, and resolves only once it is less likely than not. A group is
looked at when it has new data, and otherwise only while time alone could turn it.
"""

import math

import numpy as np

from updater.config import AlertConfig
from updater.core.alerts import wording
from updater.core.alerts.base import Alert, Notice
from updater.core.alerts.groups import Columns
from updater.core.alerts.memory import Fading, Memory, Windowed
from updater.core.alerts.steps import OpenSteps
from updater.core.records import Rows, decay
from updater.core.stream import Stream
from updater.inference.arrays import Floats, Ints
from updater.inference.detection import clumping
from updater.inference.detection.thresholds import Threshold, Verdict, judge, pick

SETTLING = 1 / 4  # of the memory must be watched before a rate is low: after a restart, sources need time to report


class ThresholdAlert(Alert):
    dates = (*Alert.dates, "dated", "first", "since")

    def __init__(self, config: AlertConfig, stream: Stream) -> None:
        self.memory = _memory(config, stream)
        super().__init__(config, stream)
        self.steps = OpenSteps(self)

    @property
    def step_s(self) -> float:
        return self.memory.step_s(self.config.step)

    def columns(self) -> Columns:
        return {
            **OpenSteps.columns(1),
            **self.memory.columns(self.stream.family.width),
            "clumping": (clumping.CLUMPING, 0),
            "span": (float, 0),  # about how many steps are remembered
            "first": (float, math.inf),  # the end of the group's first step
            "since": (float, math.inf),  # from when it has been sure without a break
        }

    def take(self, rows: Rows, now: float) -> None:
        groups, at = self.groups, rows.key
        self._close(at[groups["is_open"][at] & (rows.time > groups["opened"][at])])
        self.steps.add(rows)
        self.memory.add(groups, self.stream.family, Rows(at, rows.time + self.step_s / 2, rows.stats))
        end = self.step_start(rows.time, 1)
        groups["first"][at] = np.minimum(groups["first"][at], end)
        # What is older than the last review is a backlog, and is judged by what is left of it now.
        groups["due"][at] = np.where(end <= self.reviewed, now, np.minimum(end, now))

    def _close(self, rows: Ints) -> None:
        if not len(rows):
            return
        family, end = self.stream.family, self.step_start(self.groups["opened"][rows], 1)
        self.groups["span"][rows] *= decay(end - self.groups["ended"][rows], self.memory.length_s)
        self.groups["span"][rows] += 1
        y, t, _ = self.steps.close(rows, end)
        telling = t > 0
        rows, variance = rows[telling], None
        if not family.counts_events:
            variance = family.value_variance(self.memory.read(self.groups, family, rows, end[telling]))
        series = self.groups["clumping"][rows]
        clumping.measure(series, y[telling, 0], t[telling], family.bounded, variance, self.groups["span"][rows])
        self.groups["clumping"][rows] = series

    def look(self, rows: Ints, until: Floats) -> None:
        groups, config = self.groups, self.config
        at = groups["due"][rows]
        was_firing, is_news = groups["firing"][rows], at >= groups["told"][rows]
        verdicts = [self._judge(threshold, rows, at) for threshold in self._thresholds()]
        sure, likely = verdicts[0].sure | verdicts[-1].sure, verdicts[0].likely | verdicts[-1].likely
        groups["since"][rows] = since = np.where(sure, np.minimum(groups["since"][rows], at), math.inf)
        fires = is_news & ~was_firing & (at >= since + config.hold)
        for verdict in verdicts if fires.any() else ():
            own = np.flatnonzero(fires & verdict.sure)
            self.tell(rows[own], "firing", at[own], self._firing_details(verdict, since, own))
        resolves = is_news & was_firing & ~likely
        if resolves.any():
            self.tell(rows[resolves], "resolved", at[resolves], self._resolved_details(verdicts[0].stats[resolves]))
        groups["due"][rows] = self._next_look(rows, at, until)

    def _thresholds(self) -> list[Threshold]:
        config = self.config
        sides = ("above", config.above), ("below", config.below)
        return [Threshold(side, value, config.probability, self.category) for side, value in sides if value is not None]

    def _judge(self, threshold: Threshold, rows: Ints, at: Floats) -> Verdict:
        groups, memory, prior, per = self.groups, self.memory, self.stream.prior, self.stream.config.per
        recent = memory.read(groups, self.stream.family, rows, at)
        series, firing = groups["clumping"][rows], groups["firing"][rows]
        if not per:
            return judge(prior, threshold, recent, None, series, firing)
        # Nobody knows whether a group existed before its first event. Each side takes the view that does not alarm.
        start = self.began if threshold.side == "above" else groups["first"][rows]
        seconds = self.steps.watched(np.maximum(memory.start(at), start), at, memory.half_life_s)
        verdict = judge(prior, threshold, recent, np.maximum(seconds, self.step_s) / per, series, firing)
        if threshold.side == "above":
            return verdict
        is_early = seconds < SETTLING * memory.length_s
        return verdict._replace(sure=verdict.sure & ~is_early, likely=verdict.likely | is_early)

    def _next_look(self, rows: Ints, at: Floats, until: Floats) -> Floats:
        groups, part_s = self.groups, self.memory.part_s
        firing, since = groups["firing"][rows], groups["since"][rows]
        can_turn = firing | np.isfinite(since)
        if self.stream.uptime:
            wait = self.steps.wait_in_silence(rows, at, until, part_s)
            can_turn |= self.config.below is not None
        else:
            wait = np.maximum(part_s, (at - groups["opened"][rows]) / 8)
            if not self.memory.half_life_s:  # good data may leave the window before bad data does
                can_turn |= groups["dated"][rows].max(axis=1) >= self.memory.start(at)
        held = since + self.config.hold
        return np.minimum(np.where(can_turn, at + wait, math.inf), np.where(~firing & (held > at), held, math.inf))

    def _figures(self, stats: Floats) -> list[Notice]:
        family = self.stream.family
        n, total = family.counts(stats)
        columns = pick(family.mle(stats), self.category), n, pick(total, self.category)
        return [
            {"estimate": estimate if math.isfinite(estimate) else None, "n": n, "total": total}
            for estimate, n, total in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _firing_details(self, verdict: Verdict, since: Floats, own: Ints) -> list[tuple[Notice, str]]:
        threshold, stats = verdict.threshold, verdict.stats
        limit = f"is {threshold.side} {wording.level(threshold.value, self.stream)}"
        found = zip(self._figures(stats[own]), verdict.probability[own].tolist(), since[own].tolist(), strict=True)
        return [
            (
                {threshold.side: threshold.value, "probability": probability, "since": start, **figures},
                f"{limit}, at about {wording.level(figures['estimate'], self.stream)}",
            )
            for figures, probability, start in found
        ]

    def _resolved_details(self, stats: Floats) -> list[tuple[Notice, str]]:
        above, below = self.config.above, self.config.below

        def saying(estimate: float | None) -> str:
            if estimate is None or (above is not None and estimate > above) or (below is not None and estimate < below):
                return "is no longer shown by recent data to be past its threshold"
            return f"is back at about {wording.level(estimate, self.stream)}"

        return [(figures, saying(figures["estimate"])) for figures in self._figures(stats)]

    def redeclare(self, config: AlertConfig, moved: Ints | None) -> None:
        super().redeclare(config, moved)
        groups, self.memory = self.groups, _memory(config, self.stream)
        if moved is not None:
            groups["stats"] = self.stream.widened(groups["stats"], moved)
        if groups["dated"].shape[1] != self.memory.slots:  # a window and a half-life cannot read each other's data
            for name, (kind, blank) in self.memory.columns(self.stream.family.width).items():
                groups[name] = np.zeros(len(groups["due"]), kind) + blank
            self.began = groups["first"][:] = self.reviewed
        if math.isfinite(self.reviewed):  # the threshold or the prior may be new
            known = np.isfinite(groups["opened"])
            groups["due"][known] = np.minimum(groups["due"][known], self.reviewed)


def _memory(config: AlertConfig, stream: Stream) -> Memory:
    half_life = config.half_life or stream.config.half_life
    return Fading(half_life) if half_life else Windowed(stream.config.window or math.inf)
