"""An alert on a group that had events, and has had none for some time.

A silence runs from when the group's last event arrived, so a source that is always late, or whose clock is wrong, is
not absent. A replay has no arrivals, and goes by the end of the event's step.

Only time in which the daemon was up counts. History, such as an old log that is loaded, neither begins a watch nor
ends an alarm. But a backlog that is being worked through does put off the alarm, since its end may be live.
"""

import math

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.clock import moment_text
from updater.config import AlertConfig
from updater.inference.numerics import known
from updater.ingest.delta import Rows
from updater.monitors.alerts import feeds, wording
from updater.monitors.alerts.base import ROUNDING_S, Alert
from updater.monitors.alerts.groups import Columns
from updater.monitors.alerts.memory import PARTS
from updater.monitors.alerts.standing import Standing
from updater.state.stream import Stream
from updater.state.uptime import Uptime

LONGEST_GRACE_S = 600.0  # for a report that may have been lost while the daemon was down


class AbsentAlert(Alert):
    """Keeps its own record of when the daemon was up, since only a stream with `per` has one."""

    dates = ("told", "heard", "heard_live", "newest", "arrived", "history_until")
    saves = (*Alert.saves, "_uptime")

    def __init__(self, config: AlertConfig, stream: Stream) -> None:
        super().__init__(config, stream)
        self._uptime = Uptime()

    @property
    def absent_s(self) -> float:
        assert self.config.absent
        return self.config.absent + self.config.hold

    @property
    def step_s(self) -> float:
        return min(self.config.step, self.absent_s / PARTS)

    @property
    def uptime(self) -> Uptime | None:
        return None if self.retrospective else self._uptime

    @property
    def needs_ticks(self) -> bool:
        return True

    def tick(self, since: float, now: float) -> None:
        self._uptime.watch(min(since, now), now)

    def columns(self) -> Columns:
        return {
            **feeds.COLUMNS,
            "heard": (float, -math.inf),  # when the silence began
            "heard_live": (float, -math.inf),  # when data last came that was not history
        }

    def arrive(self, rows: Rows, now: float) -> None:
        if self.retrospective:
            return
        groups = self.groups
        rows = rows.take(np.flatnonzero(self.has_data(rows.stats)))
        is_newest = rows.time >= groups["newest"][rows.key]
        feeds.note_arrival(groups, rows, self.step_s, now)
        is_live = now - rows.time - self.step_s <= feeds.LATE_S
        is_live |= is_newest & (rows.time > groups["history_until"][rows.key])
        groups["heard"][rows.key[is_live | is_newest]] = now
        groups["heard_live"][rows.key[is_live]] = now

    def take(self, rows: Rows, now: float) -> None:
        groups = self.groups
        rows = rows.take(np.flatnonzero(self.has_data(rows.stats)))
        if self.retrospective:
            groups["heard"][rows.key] = self.step_start(rows.time, 1)
            groups["heard_live"][rows.key] = self.step_start(rows.time, 1)
        # After a crash, steps come again from before the alarm.
        has_returned = groups["firing"][rows.key] & (groups["heard_live"][rows.key] >= groups["told"][rows.key])
        if len(back := rows.key[has_returned]):
            details = [({"cause": "recovered"}, "has events again")] * len(back)
            self.tell(back, "resolved", groups["heard_live"][back], details)
        self._schedule(rows.key, groups["heard"][rows.key] + self.absent_s)

    def _schedule(self, rows: Ints, times: Floats) -> None:
        is_watched = np.isfinite(self.groups["heard_live"][rows]) & ~self.groups["firing"][rows]
        self.groups["due"][rows] = np.where(is_watched, times, math.inf)

    def silence_s(self, rows: Ints, at: Floats) -> Floats:
        return self.watched(self.groups["heard"][rows], at)

    def needed_s(self, rows: Ints, at: Floats) -> Floats:
        """The silence that fires. If the daemon was down in it, the source gets time for one more report."""
        was_down = at - self.groups["heard"][rows] > self.silence_s(rows, at) + ROUNDING_S
        return self.absent_s + np.where(was_down, min(self.absent_s, LONGEST_GRACE_S), 0)

    def look(self, rows: Ints, until: Floats) -> None:
        groups = self.groups
        at = groups["due"][rows]
        left_s = self.needed_s(rows, at) - self.silence_s(rows, at)
        fires = (left_s <= ROUNDING_S) & ~groups["firing"][rows]
        details = [
            ({"since": since}, f"has had no events for {wording.span(silence_s)}, since {moment_text(since)}")
            for since, silence_s in zip(
                groups["heard"][rows[fires]].tolist(), self.silence_s(rows[fires], at[fires]).tolist(), strict=True
            )
        ]
        self.tell(rows[fires], "firing", at[fires], details)
        self._schedule(rows, at + np.maximum(left_s, self.stride_s(at, until)))

    def rule(self) -> str:
        return f"It fires when a group that had events has had none for {wording.span(self.absent_s)}."

    def nearness(self, rows: Ints, now: float) -> Floats:
        return np.where(np.isfinite(self.groups["heard_live"][rows]), -self.groups["heard"][rows], math.nan)

    def standings(self, rows: Ints, now: float) -> list[Standing]:
        at = np.full(len(rows), now)
        columns = (rows, self.silence_s(rows, at), self.needed_s(rows, at))
        return [self._standing(*own) for own in zip(*(column.tolist() for column in columns), strict=True)]

    def _standing(self, row: int, silence_s: float, needed_s: float) -> Standing:
        heard = float(self.groups["heard"][row])
        figures = {"last_event": known(heard), "silence": silence_s if math.isfinite(heard) else None}
        if math.isinf(heard):
            return Standing("learning", "It has reported, but has had no event yet.", figures)
        if math.isinf(self.groups["heard_live"][row]):
            return Standing("history", wording.HISTORY, figures)
        silent = f"It has had no events for {wording.span(silence_s)}"
        if needed_s > self.absent_s:
            silent += ", not counting the time that the daemon was down"
        if self.groups["firing"][row]:
            return Standing("firing", f"{silent}. It resolves with its next live event.", figures)
        return Standing("ok", f"{silent}, and fires after {wording.span(needed_s)}.", figures)

    def redeclare(self, config: AlertConfig, moved: Ints | None) -> None:
        super().redeclare(config, moved)
        rows = np.flatnonzero(self.groups["members"])
        self._schedule(rows, np.maximum(self.groups["heard"][rows] + self.absent_s, self.reviewed))
