"""An alert on a parameter that is past a threshold.

| A group | When |
|---|---|
| Fires | Its estimate has been past the threshold for the whole of `for`, and there has been enough data to be sure |
| Has recovered | Its estimate has been back for as long, or for the length of the memory if that is shorter |
| Has expired | Its next report is overdue, and what is remembered no longer shows that it is past the threshold |

A group is looked at when it has new data, and otherwise only while time alone could turn it. `due` and `told`
are by the daemon's clock. All its other times are by its own, which is behind that if its source lags.
"""

import math

import numpy as np

from updater.arrays.grouping import earliest, latest, number_integers
from updater.arrays.types import Flags, Floats, Ints
from updater.clock import moment_text
from updater.config import AlertConfig
from updater.inference.detection.thresholds import Threshold, Verdict, judge, pick
from updater.inference.families.base import widened
from updater.inference.numerics import known
from updater.inference.priors import Prior
from updater.ingest.delta import Rows
from updater.jobs import Job
from updater.monitors.alerts import lag, wording
from updater.monitors.alerts.base import BACKOFF, ROUNDING_S, Alert, Notice
from updater.monitors.alerts.cadence import Cadence
from updater.monitors.alerts.feeds import LATE_S
from updater.monitors.alerts.groups import Columns
from updater.monitors.alerts.memory import Memory, make_memory
from updater.monitors.alerts.standing import Standing, State
from updater.state.cohorts import NONE
from updater.state.records import Decision
from updater.state.stream import Stream

REPLAY_SLICES = 16  # taken as one
LONGEST_DELAY = 3  # Times `history_s`. A delivery that reaches further back is a backfill, not the source's habit.


class ThresholdAlert(Alert):
    """A threshold on a stream whose events bring their own trials or exposure, so that a silence says nothing."""

    dates: tuple[str, ...] = (
        *("told", "dated", "latest", "newest", "arrived"),
        *("since", "sure_since", "back_since", "late_until"),
    )
    sealed = ("stats",)

    def __init__(self, config: AlertConfig, stream: Stream) -> None:
        self.memory = make_memory(config, stream)
        self.started: float | None = None  # when this process first reviewed the alert
        super().__init__(config, stream)

    @property
    def step_s(self) -> float:
        return self.memory.step_s(self.config.step)

    @property
    def slice_groups(self) -> int:
        """A slice waits for whichever group needs the most looks. In a replay nothing waits for a slice."""
        return super().slice_groups * (REPLAY_SLICES if self.retrospective else 1)

    @property
    def cadence(self) -> Cadence:
        return Cadence(self.groups, self.step_s, self.memory.length_s)

    @property
    def history_s(self) -> float:
        """The age on arrival from which data is history, which pages nobody."""
        return max(LATE_S, self.memory.length_s)

    @property
    def thresholds(self) -> list[Threshold]:
        config = self.config
        thresholds = []
        if config.above is not None:
            thresholds.append(Threshold("above", config.above, config.probability, self.category))
        if config.below is not None:
            thresholds.append(Threshold("below", config.below, config.probability, self.category))
        return thresholds

    def columns(self) -> Columns:
        return {
            **self.memory.columns(),
            **Cadence.columns(),
            **lag.COLUMNS,
            "since": (float, math.inf),  # from when the estimate has been past the threshold without a break
            "sure_since": (float, math.inf),  # from when that has been sure
            "back_since": (float, math.inf),  # from when the estimate has not been past it
            "late_until": (float, -math.inf),  # the end of the latest step that arrived over `LATE_S` late
            "is_live": (bool, 0),  # whether the group has ever had data that was not history
        }

    def arrive(self, rows: Rows, now: float) -> None:
        groups = self.groups
        if self.retrospective:  # A replay's data is never late, however it is cut into batches.
            groups["is_live"][rows.key] = True
            return
        lag.note_lag(groups, rows, self.step_s, min(LATE_S, self.memory.length_s / 2), now)
        end = rows.time + self.step_s
        is_late = now - end > LATE_S
        np.maximum.at(groups["late_until"], rows.key[is_late], end[is_late])
        end += groups["lag_s"][rows.key]
        is_new = self.has_data(rows.stats) & (rows.time > groups["latest"][rows.key])
        if is_new.any():
            self._note_delay(rows.key[is_new], end[is_new], now)
        groups["is_live"][rows.key[now - end <= self.history_s]] = True

    def _note_delay(self, step_rows: Ints, end: Floats, now: float) -> None:
        place, rows = number_integers(step_rows)
        oldest = earliest(end, place, len(rows))
        delay_s = self.watched(oldest, now)
        longest_s = LONGEST_DELAY * self.history_s
        # A group that is first heard of through a backfill has shown no delay yet.
        delay_s = np.where(delay_s > longest_s, np.where(self.groups["is_live"][rows], longest_s, 0), delay_s)
        # What a live source queued up while the daemon was down is no backfill, however long that was.
        newest = latest(end, place, len(rows))
        is_recent = np.where(self.groups["is_live"][rows], self.watched(newest, now), now - newest) <= self.history_s
        self.cadence.deliver(rows[is_recent], delay_s[is_recent], now)

    def review(self, now: float) -> Job[list[Decision]]:
        if self.started is None and not self.retrospective:
            self.started = now
        return super().review(now)

    def take(self, rows: Rows, now: float) -> None:
        self.remember(rows)
        end = self.step_start(rows.time, 1)
        # A backlog is not gone through turn by turn. It is judged once, by what is left of it now.
        is_backlog = end <= np.maximum(self.reviewed, self.groups["late_until"][rows.key])
        self.groups["due"][rows.key] = np.where(
            is_backlog, self.soonest_look(now), np.minimum(end, self.soonest_look(now))
        )

    def soonest_look(self, now: float) -> float:
        return now

    def remember(self, rows: Rows) -> None:
        """Add a step to the memory and to the cadence."""
        self.memory.add(self.groups, Rows(rows.key, rows.time + self.step_s / 2, rows.stats))
        is_report = self.has_data(rows.stats) & (rows.time > self.groups["latest"][rows.key])
        reports = rows.only(is_report)
        self.cadence.report(reports.key, reports.time, self.gap_before(reports))

    def gap_before(self, reports: Rows) -> Floats:
        """The watched time from the start of each group's last report to the start of this one; 0 for a first."""
        last = self.groups["latest"][reports.key]
        return self.watched(np.where(np.isfinite(last), last, reports.time), reports.time)

    def look(self, rows: Ints, until: Floats) -> None:
        groups = self.groups
        due = groups["due"][rows]
        lag_s = groups["lag_s"][rows]
        at = due - lag_s
        verdicts = [self.judge(threshold, rows, at) for threshold in self.thresholds]
        is_lost = self.is_lost(rows, at, verdicts)
        self._time(rows, at, verdicts, is_lost)

        # After a crash, steps are gone through again whose turns have been told already.
        is_news = due >= groups["told"][rows]
        was_firing = groups["firing"][rows]
        has_lasted = self._left_to_fire_s(rows, at) <= ROUNDING_S
        for verdict in verdicts:
            fires = (is_news & ~groups["firing"][rows] & has_lasted & verdict.sure).nonzero()[0]
            if len(fires):
                self.tell(rows[fires], "firing", due[fires], self.firing_details(verdict, rows, fires))
        if was_firing.any():
            has_recovered = self._left_s(rows, groups["back_since"][rows], self._recovery_s, at) <= ROUNDING_S
            has_expired = is_lost & np.isinf(groups["back_since"][rows])
            if self.started is not None:  # Nobody could report while the daemon was down.
                has_expired &= due - self.started >= self.cadence.patience(rows, self.cadence.seen_gap(rows))
            for cause, has_ended in (("recovered", has_recovered), ("expired", has_expired)):
                ends = np.flatnonzero(is_news & was_firing & has_ended)
                if len(ends):
                    self.tell(rows[ends], "resolved", due[ends], self.resolved_details(verdicts[-1], ends, cause))
        groups["due"][rows] = self.next_look(rows, at, until - lag_s) + lag_s

    def own_time(self, rows: Ints, now: float) -> Floats:
        return np.asarray(now - self.groups["lag_s"][rows])

    def watched_by(self, rows: Ints, start: Floats, end: Floats) -> Floats:
        """Between two times of each group's own, less the downtime in which their data would have arrived."""
        lag_s = self.groups["lag_s"][rows]
        return self.watched(start + lag_s, end + lag_s)

    def judge(self, threshold: Threshold, rows: Ints, at: Floats) -> Verdict:
        return judge(self.prior_of(rows), threshold, self.memory.read(self.groups, rows, at))

    def prior_of(self, rows: Ints) -> Prior:
        """A learned prior serves groups of one key. It would slow the page for a pool that one broken key has moved."""
        cohorts = self.stream.cohorts
        if cohorts.fitted is None:
            return self.prior
        groups = self.groups
        own = cohorts.named(groups.keys(rows), groups.by, self.config.where)
        return self.stream.prior_of(np.where(groups["members"][rows] == 1, own, NONE))

    def is_lost(self, rows: Ints, at: Floats, verdicts: list[Verdict]) -> Flags:
        """Which groups have stopped reporting, and left too little in the memory to say that anything is wrong."""
        cadence = self.cadence
        is_overdue = at - cadence.end(rows) >= cadence.patience(rows, cadence.seen_gap(rows))
        return is_overdue & ~(verdicts[0].likely | verdicts[-1].likely)

    def onset(self, rows: Ints, at: Floats, verdicts: list[Verdict]) -> Floats:
        """From when a group that is found past the threshold counts as such. History alone begins nothing."""
        return np.where(at - self.cadence.end(rows) <= self.history_s, at, math.inf)

    def _time(self, rows: Ints, at: Floats, verdicts: list[Verdict], is_lost: Flags) -> None:
        """Start and stop the clocks. An empty memory, as between two reports, leaves them as they are."""
        since = self.groups["since"][rows]
        back_since = self.groups["back_since"][rows]
        is_past = verdicts[0].past | verdicts[-1].past
        is_back = ~is_past & np.isfinite(verdicts[-1].estimate)
        onset = self.onset(rows, at, verdicts) if is_past.any() else math.inf
        since = np.where(is_past, np.minimum(since, onset), since)
        back_since = np.where(is_back, np.minimum(back_since, at), back_since)
        self.groups["since"][rows] = np.where(is_back | is_lost, math.inf, since)
        is_sure = verdicts[0].sure | verdicts[-1].sure
        sure_since = np.minimum(self.groups["sure_since"][rows], np.minimum(onset, at))
        # What one report made sure is unmade by the next, and not by the fading of the data in between.
        awaits_report = (self.groups["sure_since"][rows] >= self.groups["latest"][rows]) & ~is_back & ~is_lost
        kept = np.where(awaits_report, self.groups["sure_since"][rows], math.inf)
        self.groups["sure_since"][rows] = np.where(is_sure, sure_since, kept)
        self.groups["back_since"][rows] = np.where(is_past, math.inf, back_since)

    @property
    def _recovery_s(self) -> float:
        return min(self.config.hold, self.memory.length_s)

    def _left_to_fire_s(self, rows: Ints, at: Floats) -> Floats:
        """How much longer each group must stay as it is to fire.

        A level that hovers near the threshold is looked at so often that one report will now and then make it sure. So
        it must stay sure until the next report has had its say, if `for` allows that much time.
        """
        groups = self.groups
        next_report_s = np.minimum(np.maximum(groups["gap"][rows], self.step_s), self.config.hold)
        return np.maximum(
            self._left_s(rows, groups["since"][rows], self.config.hold, at),
            self._left_s(rows, groups["sure_since"][rows], next_report_s, at),
        )

    def _left_s(self, rows: Ints, since: Floats, needed_s: Floats | float, at: Floats) -> Floats:
        """How much longer a state that began at `since` must last. Infinite if it has not begun."""
        has_begun = np.isfinite(since)
        if not has_begun.any():
            return since
        return np.where(has_begun, needed_s - self.watched_by(rows, since, at), math.inf)

    def next_look(self, rows: Ints, at: Floats, until: Floats) -> Floats:
        """When to look again if no data comes."""
        groups = self.groups
        can_turn = groups["firing"][rows] | np.isfinite(groups["since"][rows])
        if self.memory.slots > 1:  # Good data may leave a window before bad data does.
            can_turn |= at - self.cadence.end(rows) <= self.memory.length_s
        wait_s = np.maximum(self.memory.part_s, BACKOFF * (at - groups["latest"][rows]))
        return at + np.minimum(np.where(can_turn, wait_s, math.inf), self.time_to_turn(rows, at))

    def time_to_turn(self, rows: Ints, at: Floats) -> Floats:
        """The seconds until `for` has run out, on the way to firing or to recovery."""
        firing = self.groups["firing"][rows]
        left_s = self._left_to_fire_s(rows, at)
        if firing.any():
            left_s = np.where(firing, self._left_s(rows, self.groups["back_since"][rows], self._recovery_s, at), left_s)
        return np.where(left_s > ROUNDING_S, left_s, math.inf)

    def figures(self, verdict: Verdict, places: Ints) -> list[Notice]:
        sizes, totals = self.family.counts(verdict.stats[places])
        columns = (verdict.estimate[places], sizes, pick(totals, self.category))
        return [
            {"estimate": known(estimate), "n": size, "total": total}
            for estimate, size, total in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def firing_details(self, verdict: Verdict, rows: Ints, places: Ints) -> list[tuple[Notice, str]]:
        threshold = verdict.threshold
        limit = f"is {threshold.side} {self.shown(threshold.value)}"
        details = []
        for place, figures in zip(places.tolist(), self.figures(verdict, places), strict=True):
            fields = {
                threshold.side: threshold.value,
                "probability": float(verdict.probability[place]),
                "since": float(self.groups["since"][rows[place]]),
            }
            details.append((fields | figures, f"{limit}, {self.level_text(figures)}"))
        return details

    def level_text(self, figures: Notice) -> str:
        """The end of a firing notice's sentence."""
        return f"at about {self.shown(figures['estimate'])}"

    def resolved_details(self, verdict: Verdict, places: Ints, cause: str) -> list[tuple[Notice, str]]:
        return [
            ({"cause": cause} | figures, wording.NO_DATA if cause == "expired" else self.recovery(figures))
            for figures in self.figures(verdict, places)
        ]

    def recovery(self, figures: Notice) -> str:
        """The end of the sentence for a group that has recovered."""
        estimate = figures["estimate"]
        return "is back" if estimate is None else f"is back at about {self.shown(estimate)}"

    def rule(self) -> str:
        sure = f"with a probability of {wording.percent(self.config.probability)}"
        return f"It fires when {self.condition()} {self.memory}, {sure}{wording.held(self.config.hold)}."

    def condition(self) -> str:
        return f"{self.subject} is " + " or ".join(f"{it.side} {self.shown(it.value)}" for it in self.thresholds)

    def nearness(self, rows: Ints, now: float) -> Floats:
        """The probability where the estimate is past a threshold, and otherwise minus its relative distance."""
        nearness = np.full(len(rows), math.nan)
        for threshold in self.thresholds:
            verdict = self.judge(threshold, rows, self.own_time(rows, now))
            distance = np.abs(verdict.estimate - threshold.value) / (abs(threshold.value) or 1)
            nearness = np.fmax(nearness, np.where(verdict.past, verdict.probability + verdict.sure, -distance))
        return nearness

    def standings(self, rows: Ints, now: float) -> list[Standing]:
        at = self.own_time(rows, now)
        verdicts = [self.judge(threshold, rows, at) for threshold in self.thresholds]
        is_history = np.isinf(self.onset(rows, at, verdicts)) & np.isinf(self.groups["since"][rows])
        left_s = self.time_to_turn(rows, at)
        standings = []
        for place, row in enumerate(rows.tolist()):
            verdict = max(reversed(verdicts), key=lambda it: (it.sure[place], it.past[place]))
            (figures,) = self.figures(verdict, np.array([place]))
            figures["probability"] = known(verdict.probability[place]) if verdict.past[place] else None
            state, why = self._why(row, verdict, place, bool(is_history[place]), float(left_s[place]))
            has_data = math.isfinite(verdict.estimate[place])
            position, more = self.position(row, verdict, figures, now) if has_data else ("It has no recent data.", {})
            if lag_s := float(self.groups["lag_s"][row]):
                position += f" That is as of its source, which runs {wording.span(lag_s)} late."
            standings.append(Standing(state, f"{position} {why}".strip(), figures | more))
        return standings

    def position(self, row: int, verdict: Verdict, figures: Notice, now: float) -> tuple[str, Notice]:
        """Where a group is with respect to its thresholds, and any further figures that say so."""
        if figures["probability"] is not None:
            where = f"{verdict.threshold.side} {self.shown(verdict.threshold.value)}"
        else:
            where = " and ".join(f"not {it.side} {self.shown(it.value)}" for it in self.thresholds)
        return f"It is {where}, {self.level_text(figures)}.", {}

    def _why(self, row: int, verdict: Verdict, place: int, is_history: bool, left_s: float) -> tuple[State, str]:
        stays = f"if it stays so for another {wording.span(left_s)}" if math.isfinite(left_s) else "shortly"
        if self.groups["firing"][row]:
            if verdict.past[place] or math.isnan(verdict.estimate[place]):
                fired = moment_text(self.groups["told"][row])
                return "firing", f"It fired at {fired}, and has not been seen to recover."
            return "firing", f"It resolves {stays}."
        if not verdict.past[place]:
            return "ok", ""
        if is_history:
            return "history", wording.HISTORY
        if verdict.sure[place]:
            return "pending", f"That is sure, and it fires {stays}."
        reached, needed = verdict.probability[place], verdict.threshold.probability
        odds = f": the probability is {wording.percent(reached)}, and must be {wording.percent(needed)}"
        return "unsure", f"There is too little data to be sure{odds if reached < needed else ''}."

    def redeclare(self, config: AlertConfig, moved: Ints | None) -> None:
        groups = self.groups
        if moved is not None:
            groups["stats"] = widened(groups["stats"], moved, self.family.width)
        rows = np.flatnonzero(np.isfinite(groups["latest"]))
        end = self.cadence.end(rows)
        old = self.memory
        super().redeclare(config, moved)
        self.memory = make_memory(config, self.stream)
        if type(old) is not type(self.memory) or old.length_s != self.memory.length_s:
            self.carry_over(old, rows, end)
        if math.isfinite(self.reviewed):  # The threshold or the prior may be new.
            groups["due"][rows] = np.minimum(groups["due"][rows], self.soonest_look(self.reviewed))

    def carry_over(self, old: Memory, rows: Ints, end: Floats) -> None:
        """Move each group's data into a memory of another length or kind, as if it had come evenly up to `end`."""
        self.refill(Rows(rows, end, old.read(self.groups, rows, end)), np.full(len(rows), old.length_s))

    def refill(self, rows: Rows, span_s: Floats) -> None:
        """Replace the memory's columns with ones that hold only this data."""
        size = len(self.groups["due"])
        for name, (kind, blank) in self.memory.columns().items():
            self.groups[name] = np.zeros(size, kind) + blank
        self.memory.spread(self.groups, rows, span_s)
