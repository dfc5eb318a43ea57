"""How often each group of a threshold alert reports, which says when its silence is out of the ordinary.

A report is a step that has data. Two things make a healthy source look silent:

- The `gap` between its reports, in event time. The usual gap is a slowly falling maximum of the recent ones. It at most
  doubles with each report, so that an outage is not taken for the source's habit.
- The `delay` with which its events arrive, as from a source that sends the last five minutes in one batch.
"""

import math

import numpy as np

from updater.core.alerts.groups import Columns, Groups
from updater.inference.arrays import Floats, Ints

OVERDUE = 2.5  # Usual gaps. One report may be missed, and the next a little late.
PAUSE_S = 60.0  # A shorter pause is ordinary for any source: a deploy, a lost connection.
PAUSE_STEPS = 6  # An alert with steps so short that this is less than `PAUSE_S` wants to know sooner.
REPORTS_REMEMBERED = 200  # Enough to meet the longest gaps of events that come at random.
UNKNOWN_GAP_S = 600.0  # Assumed after a first report, until the gaps have been seen.
DELIVERY_S = 60.0  # What arrives this close together is one delivery, whose oldest event gives the delay.


class Cadence:
    """The columns of `groups` that follow each group's reports."""

    def __init__(self, groups: Groups, step_s: float, memory_s: float) -> None:
        self.groups = groups
        self.step_s = step_s
        self.memory_s = memory_s

    @staticmethod
    def columns() -> Columns:
        return {
            "latest": (float, -math.inf),  # the start of the latest report
            "reports": (np.int32, 0),  # how many there were, up to `REPORTS_REMEMBERED`
            "gap": (float, 0),
            "delay": (float, 0),
            "delivered": (float, -math.inf),  # when that delay was seen
        }

    def end(self, rows: Ints) -> Floats:
        """The end of each group's latest report."""
        return np.asarray(self.groups["latest"][rows] + self.step_s)

    def report(self, rows: Ints, start: Floats, gap_s: Floats) -> None:
        """Note a report that is later than any before it. The gap of a group's first report is 0."""
        groups = self.groups
        believed = np.minimum(gap_s, 2 * np.maximum(self.usual_gap(rows), self.step_s))
        self.count(rows)
        groups["gap"][rows] = np.maximum(groups["gap"][rows] * (1 - 1 / groups["reports"][rows]), believed)
        groups["latest"][rows] = start

    def count(self, rows: Ints) -> None:
        """Note that these groups were heard from, which makes them less new."""
        self.groups["reports"][rows] = np.minimum(self.groups["reports"][rows] + 1, REPORTS_REMEMBERED)

    def deliver(self, rows: Ints, delay_s: Floats, now: float) -> None:
        """Note how old some groups' new data was when it arrived."""
        groups = self.groups
        replaces = (delay_s >= groups["delay"][rows]) | (np.abs(now - groups["delivered"][rows]) > DELIVERY_S)
        groups["delay"][rows[replaces]] = delay_s[replaces]
        groups["delivered"][rows[replaces]] = now

    def usual_gap(self, rows: Ints) -> Floats:
        """The gap that was seen, or for a new group a generous guess, which a few reports outweigh."""
        guess = max(UNKNOWN_GAP_S, self.memory_s / 4) / np.maximum(self.groups["reports"][rows], 1) ** 2
        return np.asarray(np.maximum(self.groups["gap"][rows], guess))

    def patience(self, rows: Ints, gap_s: Floats) -> Floats:
        """The longest silence that is ordinary for groups with these gaps."""
        pause_s = min(PAUSE_S, PAUSE_STEPS * self.step_s)
        return np.asarray(np.maximum(OVERDUE * np.maximum(gap_s, self.groups["delay"][rows]), pause_s))
