"""Each group's open step, which gathers data until a later step comes or the alert closes it.

A step without data is no step, so rows a year apart are neighbours. On a stream with `per`, a step's exposure is all
the time watched since the group's last step: silence counts, and downtime does not.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.ingest.delta import Rows
from updater.monitors.alerts.groups import Columns

if TYPE_CHECKING:
    from updater.monitors.alerts.base import Alert

LATE_STEPS = 6


class OpenSteps:
    def __init__(self, alert: Alert) -> None:
        self.alert, self.groups, self.stream = alert, alert.groups, alert.stream

    @staticmethod
    def columns(series: int) -> Columns:
        return {
            "is_open": (bool, 0),
            "opened": (float, -math.inf),  # the start of the latest step with data
            "ended": (float, -math.inf),  # the end of the last step that was closed
            "y": ((float, (series,)), 0),
            "t": (float, 0),
        }

    def add(self, rows: Rows) -> Ints:
        """Put data in the open step, or open one. Late data joins it too. Returns the groups that took any."""
        groups, at = self.groups, rows.key
        start = np.where(groups["is_open"][at], groups["opened"][at], np.maximum(rows.time, groups["ended"][at]))
        t, y = self.stream.family.counts(rows.stats)
        y = y.reshape(len(at), -1) if self.alert.category is None else y[:, [self.alert.category]]
        if self.stream.uptime:  # its time has been counted without it, so it would now be a spike
            timely = rows.time >= start - LATE_STEPS * self.alert.step_s
            at, start, y, t = at[timely], start[timely], y[timely], t[timely]
        groups["is_open"][at], groups["opened"][at] = True, start
        groups["y"][at] += y
        groups["t"][at] += t
        return at

    def close(self, rows: Ints, end: Floats) -> tuple[Floats, Floats, Floats]:
        """End a step, which may be silent, and give its y, t and beginning. A step with t = 0 tells nothing."""
        groups, per = self.groups, self.stream.config.per
        y, t, began = groups["y"][rows], groups["t"][rows], groups["opened"][rows]
        if per:
            has_data = groups["is_open"][rows]
            silence_end, began = np.where(has_data, began, end), groups["ended"][rows]
            seconds = self.watched(began, silence_end) + has_data * self.alert.step_s
            t = seconds * np.isfinite(began) / per  # a group's first step only starts its clock
        groups["is_open"][rows], groups["y"][rows], groups["t"][rows], groups["ended"][rows] = False, 0, 0, end
        return y, t, began

    def watched(self, start: Floats, end: Floats, half_life_s: float | None = None) -> Floats:
        assert self.stream.uptime
        return self.stream.uptime.seconds(np.minimum(start, end), end, half_life_s)

    def wait_in_silence(
        self, rows: Ints, at: Floats, until: Floats, least_s: Floats | float, most_s: Floats | float = math.inf
    ) -> Floats:
        """How long after `at` to look again at a silent group: ever more rarely, and in strides through downtime."""
        wait = np.maximum(least_s, np.minimum(self.watched(self.groups["opened"][rows], at) / 8, most_s))
        is_down: Flags = self.watched(at - self.alert.step_s, at) == 0
        return np.maximum(wait, is_down * (until - at) / 2)
