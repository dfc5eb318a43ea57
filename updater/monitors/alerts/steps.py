"""Each group's open step, which gathers data until a later step comes or the alert closes it.

A step without data is no step, so rows a year apart are neighbours. On a stream with `per`, a step's exposure is all
the time watched since the group's last step: silence counts, and downtime does not.
"""

import math
from typing import NamedTuple

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.ingest.delta import Rows
from updater.monitors.alerts.base import Alert
from updater.monitors.alerts.feeds import LATE_S
from updater.monitors.alerts.groups import Columns

LATE_STEPS = 6


class Closed(NamedTuple):
    """A step of each of some groups: y events of each series in t trials or exposure, and when it began."""

    y: Floats
    t: Floats
    began: Floats


def columns(series: int) -> Columns:
    return {
        "is_open": (bool, 0),
        "opened": (float, -math.inf),  # the start of the latest step with data
        "ended": (float, -math.inf),  # the end of the last step that was closed
        "gap": (float, 0),  # the usual seconds from one step with data to the next, on a stream with `per`
        "y": ((float, (series,)), 0),
        "t": (float, 0),
    }


class OpenSteps:
    """The steps of an alert's groups, kept in their `columns`."""

    def __init__(self, alert: Alert) -> None:
        self.groups = alert.groups
        self.stream = alert.stream
        self.step_s = alert.step_s
        self.watched = alert.watched

    def is_too_late(self, rows: Rows) -> Flags:
        """Whether data is too old to join its group's present step.

        With `per`, its time has been counted without it, so even a minute's worth would be a spike.
        """
        allowed_s = LATE_STEPS * self.step_s
        if not self.stream.uptime:
            allowed_s = max(allowed_s, LATE_S)
        return np.asarray(rows.time < self.groups["opened"][rows.key] - allowed_s)

    def add(self, rows: Rows, category: int | None) -> None:
        """Put data in the open step, or open one. Late data joins it too."""
        groups = self.groups
        at = rows.key
        # Data from a time that has passed for silence was only held up, and takes its own place after all.
        opened = groups["opened"][at]
        if len(held := ((rows.time > opened) & (rows.time < groups["ended"][at])).nonzero()[0]):
            groups["ended"][at[held]] = rows.time[held] - np.maximum(groups["gap"][at[held]] - self.step_s, 0)
        start = np.where(groups["is_open"][at], opened, np.maximum(rows.time, groups["ended"][at]))
        t, y = self.stream.family.counts(rows.stats)
        groups["is_open"][at] = True
        groups["opened"][at] = start
        groups["y"][at] += y.reshape(len(at), -1) if category is None else y[:, [category]]
        groups["t"][at] += t

    def close(self, rows: Ints, end: Floats) -> Closed:
        """End a step, which may be silent. A step with t = 0 tells nothing."""
        groups = self.groups
        closed = Closed(groups["y"][rows], groups["t"][rows], groups["opened"][rows])
        if per := self.stream.config.per:
            has_data = groups["is_open"][rows]
            began = groups["ended"][rows]
            silent_s = self.watched(began, np.where(has_data, closed.began, end))
            seconds = silent_s + np.where(has_data, self.step_s, 0)
            # A group's first step only starts its clock.
            closed = Closed(closed.y, np.where(np.isfinite(began), seconds / per, 0), began)
        for name in ("is_open", "y", "t"):
            groups[name][rows] = 0
        groups["ended"][rows] = end
        return closed

    def learn_gap(self, rows: Ints, gap_s: Floats) -> None:
        """A running mean over some eight gaps, in which an outage counts for no more than four usual ones."""
        usual_s = self.groups["gap"][rows]
        step_s = (np.minimum(gap_s, 4 * usual_s) - usual_s) / 8
        self.groups["gap"][rows] = np.where(usual_s > 0, usual_s + step_s, gap_s)
