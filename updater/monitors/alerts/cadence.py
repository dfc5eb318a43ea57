"""How often each group of a threshold alert reports, which says when its silence is out of the ordinary.

A report is a step that has data. Two things make a healthy source look silent:

- The `gap` between its reports, in event time. The usual gap is their running mean plus four mean deviations, as in
  TCP's retransmission timer (Jacobson, 1988, "Congestion avoidance and control"). That is the period of a regular
  source, and four mean gaps for events that come at random.
- The `delay` with which its events arrive, as from a source that sends the last five minutes in one batch.
"""

import math

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.inference.numerics import clipped
from updater.monitors.alerts.groups import Columns, Groups

OVERDUE = 2.5  # Usual gaps. One report may be missed, and the next a little late.
PAUSE_S = 60.0  # A shorter pause is ordinary for any source: a deploy, a lost connection.
PAUSE_STEPS = 6  # An alert with steps so short that this is less than `PAUSE_S` wants to know sooner.
DEVIATIONS = 4
GAPS_REMEMBERED = 32  # The running means are over about so many.
MOST_REPORTS = 200  # After so many a group is not new, and they are not counted further.
MOST_TURNS = 5  # More keys than this leave no long gap in their group's reports.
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
            "reports": (np.int32, 0),  # how many there were, up to `MOST_REPORTS`
            "gap": (float, 0),  # the running mean; 0 until there is a gap
            "gap_deviation": (float, 0),
            "delay": (float, 0),
            "delivered": (float, -math.inf),  # when that delay was seen
        }

    def end(self, rows: Ints) -> Floats:
        """The end of each group's latest report."""
        return np.asarray(self.groups["latest"][rows] + self.step_s)

    def report(self, rows: Ints, start: Floats, gap_s: Floats) -> None:
        """Note a report that is later than any before it. The gap of a group's first report is 0."""
        groups = self.groups
        # An outage must not be taken for the source's habit, so no gap counts as more than just overdue.
        gap_s = np.minimum(gap_s, self.patience(rows, self.usual_gap(rows)))
        mean_s = groups["gap"][rows]
        mean_s = np.where(mean_s > 0, mean_s, gap_s)
        # Gaps are whole steps, so those of the most regular source differ by one.
        deviation_s = np.maximum(np.abs(gap_s - mean_s) - self.step_s, 0)
        gain = 1 / clipped(groups["reports"][rows], 1, GAPS_REMEMBERED)
        groups["gap"][rows] = mean_s + gain * (gap_s - mean_s)
        groups["gap_deviation"][rows] += gain * (deviation_s - groups["gap_deviation"][rows])
        self.count(rows)
        groups["latest"][rows] = start

    def count(self, rows: Ints) -> None:
        """Note that these groups were heard from, which makes them less new."""
        self.groups["reports"][rows] = np.minimum(self.groups["reports"][rows] + 1, MOST_REPORTS)

    def deliver(self, rows: Ints, delay_s: Floats, now: float) -> None:
        """Note how old some groups' new data was when it arrived."""
        groups = self.groups
        replaces = (delay_s >= groups["delay"][rows]) | (np.abs(now - groups["delivered"][rows]) > DELIVERY_S)
        groups["delay"][rows[replaces]] = delay_s[replaces]
        groups["delivered"][rows[replaces]] = now

    def seen_gap(self, rows: Ints) -> Floats:
        """A long gap for each group, by those that it has had."""
        return self.groups["gap"][rows] + DEVIATIONS * self.groups["gap_deviation"][rows]

    def usual_gap(self, rows: Ints) -> Floats:
        """The gap that was seen, or for a new group a generous guess, which a few reports outweigh."""
        reports = self.groups["reports"][rows]
        is_new = reports < MOST_REPORTS
        if not np.count_nonzero(is_new):
            return self.seen_gap(rows)
        # A group's keys may report one after the other, and then all wait.
        turns = clipped(self.groups["members"][rows], 1, MOST_TURNS)
        rounds = np.maximum(reports / turns, 1)
        guess = max(UNKNOWN_GAP_S, self.memory_s / 4) / rounds**2
        return np.maximum(self.seen_gap(rows), np.where(is_new, guess, 0))

    def patience(self, rows: Ints, gap_s: Floats) -> Floats:
        """The longest silence that is ordinary for groups with these gaps."""
        pause_s = min(PAUSE_S, PAUSE_STEPS * self.step_s)
        return np.asarray(np.maximum(OVERDUE * np.maximum(gap_s, self.groups["delay"][rows]), pause_s))
