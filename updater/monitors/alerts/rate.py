"""A threshold on a rate by the clock: a stream with `per`, where a silence is evidence and downtime is not.

Between two reports nobody knows what a source has yet to tell, so a group is judged as of its last one. Once the next
is overdue, the silence counts in full: if it alone rules out the `below` threshold, the memory has no say.
"""

import math

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.inference.detection.thresholds import Threshold, Verdict, conclusive_exposure, judge
from updater.inference.priors.summed import KEYS
from updater.ingest.delta import Rows
from updater.monitors.alerts import wording
from updater.monitors.alerts.base import BACKOFF, ROUNDING_S, Notice
from updater.monitors.alerts.cadence import OVERDUE
from updater.monitors.alerts.groups import Columns
from updater.monitors.alerts.memory import Memory
from updater.monitors.alerts.threshold import ThresholdAlert

SETTLING_S = 120.0  # After a start, sources need time to connect. No rate is low before so long, or half of the memory.
BATCH_EVENTS = 10  # A flow that put this many events in one step would not leave the next ones empty by chance.
LONGEST_BATCH_S = 600.0  # Steps that are further apart are bursts, not the totals of a source that reports rarely.


class RateAlert(ThresholdAlert):
    """Keeps only events in the memory. Their exposure is the time watched, forgotten in the same way."""

    dates = (*ThresholdAlert.dates, "first", "kept_from")

    def columns(self) -> Columns:
        return {
            **super().columns(),
            "first": (float, math.inf),  # from when the group is known to have existed
            "kept_from": (float, -math.inf),  # the memory holds nothing from before this time
            "events": (float, 0),  # in the latest report
            "span": (float, 0),  # the seconds before its own step that the latest report stands for
        }

    @property
    def per(self) -> float:
        """The seconds in a unit of exposure. Where events are sampled, only that share of the time is."""
        assert self.stream.config.per
        return self.stream.config.per / self.stream.sampling.rate

    @property
    def conclusive_s(self) -> float:
        """The length of a silence that rules out the `below` threshold."""
        threshold = self.thresholds[-1]
        return self.per * conclusive_exposure(threshold) if threshold.side == "below" else math.inf

    def soonest_look(self, now: float) -> float:
        """The end of the step. Until then its events and its time are out of proportion, by as much as a step."""
        return float(self.step_start(now, 1))

    def horizon(self, now: float, is_last: bool = False) -> float:
        if self.retrospective and self.stream.config.cumulative:
            # A reading is spread over the time before it, so the steps of a replay do not show how rarely readings
            # come. A counter's next one may still be ahead.
            return now - LONGEST_BATCH_S
        return self.soonest_look(now) if is_last else now

    def remember(self, rows: Rows) -> None:
        groups = self.groups
        rows = rows.only(rows.time + self.step_s > groups["kept_from"][rows.key])
        events = self.stream.family.counts(rows.stats)[1]
        last = groups["latest"][rows.key]
        is_later = rows.time > last
        is_report = is_later & ((events > 0) | np.isinf(last))
        self._begin_report(rows.only(is_report))
        self.cadence.count(rows.key[is_later & ~is_report])
        # An empty step is left out, so that the memory can still be read as of the last report.
        self._add_events(rows.only(events != 0))

    def _add_events(self, rows: Rows) -> None:
        """Share each step's events evenly between the step itself and the span before it."""
        groups = self.groups
        is_latest = rows.time == groups["latest"][rows.key]
        groups["events"][rows.key[is_latest]] += self.stream.family.counts(rows.stats)[1][is_latest]
        span_s = np.where(is_latest, groups["span"][rows.key], 0)
        own_share = self.step_s / (self.step_s + span_s)
        scale = self.stream.family.scale
        if span_s.any():
            earlier = Rows(rows.key, rows.time, scale(rows.stats, 1 - own_share))
            self.memory.spread(groups, earlier.only(span_s > 0), span_s[span_s > 0])
        self.memory.add(groups, Rows(rows.key, rows.time + self.step_s / 2, scale(rows.stats, own_share)))

    def _begin_report(self, reports: Rows) -> None:
        """Work out which time a new report stands for, and whether what came before it still counts."""
        groups = self.groups
        rows = reports.key
        gap_s = self.gap_before(reports)
        groups["first"][rows] = np.minimum(groups["first"][rows], reports.time + self.step_s)
        span_s = np.zeros(len(rows))
        if (reports.time - groups["latest"][rows] > 1.5 * self.step_s).any():
            span_s = self._span(reports)
            # The span of a first report was not known, so its events would make the rate too high.
            is_second = (groups["reports"][rows] == 1) & (span_s > 0)
            if is_second.any():
                self._start_afresh(rows[is_second], (reports.time - span_s)[is_second])
            # After a silence that fires, only the traffic since then can show a recovery. So much of the silence is
            # kept that a few stray events do not.
            was_stopped = gap_s - self.step_s >= np.maximum(self._stopped_after(rows), self.config.hold) - ROUNDING_S
            if was_stopped.any():
                start = reports.time - np.maximum(span_s, self.conclusive_s)
                self._start_afresh(rows[was_stopped], start[was_stopped])
                groups["first"][rows[was_stopped]] = reports.time[was_stopped] - self.conclusive_s
        groups["span"][rows] = span_s
        groups["events"][rows] = 0
        self.cadence.report(rows, reports.time, gap_s)

    def _span(self, reports: Rows) -> Floats:
        """A source that reports totals, such as one every five minutes, means the time since its last report."""
        groups = self.groups
        rows = reports.key
        is_second = groups["reports"][rows] == 1
        usual_s = np.where(is_second, math.inf, self.cadence.seen_gap(rows) + self.step_s)
        period_s = np.minimum(reports.time - groups["latest"][rows], usual_s)
        is_total = groups["events"][rows] * self.stream.sampling.rate >= BATCH_EVENTS
        if self.stream.config.cumulative:  # A counter's first reading has no events to go by.
            is_total |= is_second
        is_spread = is_total & (period_s > self.step_s + ROUNDING_S) & (period_s <= LONGEST_BATCH_S)
        return np.where(is_spread, period_s - self.step_s, 0)

    def _start_afresh(self, rows: Ints, start: Floats) -> None:
        for name, (_, blank) in self.memory.columns().items():
            self.groups.put(name, rows, blank)
        self.groups["first"][rows] = start
        self.groups["kept_from"][rows] = start

    def _silence(self, rows: Ints, at: Floats) -> Floats:
        """The seconds since each group's last report, and a hair more, so that a look that was timed for it counts."""
        return self.watched_by(rows, self.cadence.end(rows), at) + ROUNDING_S

    def _overdue_after(self, rows: Ints) -> Floats:
        cadence = self.cadence
        return cadence.patience(rows, cadence.usual_gap(rows))

    def _stopped_after(self, rows: Ints) -> Floats:
        """The length of a silence that settles the matter: both out of the ordinary and conclusive."""
        return np.maximum(self._overdue_after(rows), self.conclusive_s)

    def _exposure_start(self, side: str, rows: Ints) -> Floats:
        """Nobody knows whether a group existed before its first event. Each side takes the view that does not alarm."""
        if side == "below":
            return np.asarray(self.groups["first"][rows])
        return np.asarray(np.maximum(self.groups["kept_from"][rows], self.began))

    def judge(self, threshold: Threshold, rows: Ints, at: Floats) -> Verdict:
        return (
            self._judge_low(threshold, rows, at) if threshold.side == "below" else self._judge_high(threshold, rows, at)
        )

    def _judge_high(self, threshold: Threshold, rows: Ints, at: Floats) -> Verdict:
        groups = self.groups
        end = self.cadence.end(rows)
        # A burst among rare events is over when it is over. Only totals and late data stand until the next ones come.
        stands_s = OVERDUE * np.maximum(groups["span"][rows] + self.step_s, groups["delay"][rows])
        as_of = np.where(self._silence(rows, at) < stands_s, end, at)
        seconds = self.memory.seconds(self._exposure_start("above", rows), as_of)
        # The latest step counts whole, even if the watch began or ended in it.
        unwatched_s = np.where(as_of == end, self.step_s - self.watched(end - self.step_s, end), 0)
        events = self.stream.family.counts(self.memory.read(groups, rows, as_of))[1]
        return self._judge_counts(threshold, rows, events, seconds + unwatched_s)

    def _judge_low(self, threshold: Threshold, rows: Ints, at: Floats) -> Verdict:
        silence_s = self._silence(rows, at)
        overdue_s = self._overdue_after(rows)
        as_of = np.where(silence_s < overdue_s, self.cadence.end(rows), at)
        seconds = self.memory.seconds(self._exposure_start("below", rows), as_of)
        events = self.stream.family.counts(self.memory.read(self.groups, rows, as_of))[1]
        is_settled = seconds >= min(SETTLING_S, self.memory.length_s / 2)
        is_stopped = silence_s >= np.maximum(overdue_s, self.conclusive_s)
        verdict = self._judge_counts(
            threshold, rows, np.where(is_stopped, 0, events), np.where(is_stopped, silence_s, seconds)
        )
        # A silence is tested with no prior, since a strong one would keep a dead source from ever being found.
        return verdict._replace(
            sure=is_stopped | (verdict.sure & is_settled),
            probability=np.where(is_stopped, -np.expm1(-threshold.value * silence_s / self.per), verdict.probability),
        )

    def _judge_counts(self, threshold: Threshold, rows: Ints, events: Floats, seconds: Floats) -> Verdict:
        sampled = events * self.stream.sampling.rate
        stats = self.stream.family.from_counts(sampled, np.maximum(seconds, self.step_s) / self.per)
        stats[:, KEYS] = self.groups["members"][rows]
        return judge(self.prior_of(rows), threshold, stats)

    def is_lost(self, rows: Ints, at: Floats, verdicts: list[Verdict]) -> Flags:
        """A silent group has a rate all the same."""
        return np.zeros(len(rows), bool)

    def onset(self, rows: Ints, at: Floats, verdicts: list[Verdict]) -> Floats:
        onset = super().onset(rows, at, verdicts)
        if verdicts[-1].threshold.side == "below":
            # A group that was live may be silent for any length of time, and has been low since it fell silent.
            is_stopped = self._silence(rows, at) >= self._stopped_after(rows)
            onset = np.where(verdicts[-1].past, np.where(is_stopped, self.cadence.end(rows), at), onset)
        return np.where(self.groups["is_live"][rows], onset, math.inf)

    def next_look(self, rows: Ints, at: Floats, until: Floats) -> Floats:
        groups = self.groups
        silence_s = self._silence(rows, at)
        wait_s = np.maximum(self.memory.part_s, BACKOFF * silence_s)
        can_turn = groups["firing"][rows] | np.isfinite(groups["since"][rows])
        wait_s = np.where(can_turn, wait_s, math.inf)
        if self.config.below is not None:
            overdue_s = self._overdue_after(rows)
            to_stop_s = np.maximum(overdue_s, self.conclusive_s) - silence_s
            backoff_s = np.minimum(np.maximum(self.memory.part_s, BACKOFF * silence_s), to_stop_s + ROUNDING_S)
            wait_s = np.where(silence_s < overdue_s, np.minimum(wait_s, overdue_s - silence_s + ROUNDING_S), backoff_s)
            wait_s = np.where((to_stop_s > 0) & groups["is_live"][rows], wait_s, math.inf)
        wait_s = np.minimum(wait_s, self.time_to_turn(rows, at))
        return at + np.maximum(wait_s, np.maximum(self.stride_s(at, until), self.step_s / 10))

    def level_text(self, figures: Notice) -> str:
        return super().level_text(figures) if figures["total"] else "with no events at all"

    def position(self, row: int, verdict: Verdict, figures: Notice, now: float) -> tuple[str, Notice]:
        position, _ = super().position(row, verdict, figures, now)
        rows = np.array([row])
        silence_s = float(self._silence(rows, self.own_time(rows, now))[0])
        if self.config.below is not None and 2 * self.step_s < silence_s < math.inf:
            needed_s = max(float(self._stopped_after(rows)[0]), self.config.hold)
            position += f" It has been silent for {wording.span(silence_s)}"
            position += f"; a silence alone fires after {wording.span(needed_s)}." if silence_s < needed_s else "."
        return position, {}

    def carry_over(self, old: Memory, rows: Ints, end: Floats) -> None:
        """The events are spread over just the time that they stood for, so the rate stays what it was."""
        groups = self.groups
        began = np.maximum(groups["first"][rows] - self.step_s, groups["kept_from"][rows])
        span_s = np.maximum(old.seconds(began, end), self.step_s)
        self.refill(Rows(rows, end, old.read(groups, rows, end)), span_s)
        groups["kept_from"][rows] = end - np.maximum(old.seconds(self._exposure_start("above", rows), end), span_s)
        groups["first"][rows] = end - span_s
