"""An alert on an error budget: a threshold alert with two thresholds, a fast burn and a slow one.

A burn begins when both of its windows are past its rate. It is over only on evidence, since on thin traffic a short
window without a failure says little, and each further failure would page again. So the short window must be back, and:

- it, or the run of successes since the last failure, rules out the long window's share of failures; or
- the long window is down to half of the burn's rate.

The windows end at the group's latest report, so that a source that runs late does not find the short one empty.
"""

import numpy as np

from updater.arrays.types import Flags, Floats, Ints
from updater.config import AlertConfig
from updater.inference.detection import budgets
from updater.inference.detection.budgets import Burn
from updater.inference.detection.thresholds import Threshold, Verdict, judge
from updater.inference.numerics import known
from updater.ingest.delta import Rows
from updater.monitors.alerts import wording
from updater.monitors.alerts.base import Notice
from updater.monitors.alerts.feeds import LATE_S
from updater.monitors.alerts.groups import Columns
from updater.monitors.alerts.memory import Windowed
from updater.monitors.alerts.threshold import ThresholdAlert
from updater.state.stream import Stream


class BudgetAlert(ThresholdAlert):
    """The threshold alert's own `memory` is the slow burn's long window. The three `shorter` ones are kept here."""

    identity = (*ThresholdAlert.identity, "period_s")

    def __init__(self, config: AlertConfig, stream: Stream) -> None:
        self.fast, self.slow = budgets.burns(config.period_s)
        lengths = {"fast_short_": self.fast.short_s, "fast_long_": self.fast.long_s, "slow_short_": self.slow.short_s}
        self.shorter = [Windowed(length_s, stream, prefix) for prefix, length_s in lengths.items()]
        self.dates = (*ThresholdAlert.dates, *(window.dated for window in self.shorter))
        super().__init__(config, stream)
        self.windows = {window.length_s: window for window in (*self.shorter, self.memory)}

    @property
    def step_s(self) -> float:
        return self.shorter[0].step_s(self.config.step)

    @property
    def history_s(self) -> float:
        return max(LATE_S, self.slow.short_s)

    @property
    def allowed(self) -> float:
        """The share of failures that would just use up the budget."""
        assert self.config.objective
        return round(1 - self.config.objective, 15)

    @property
    def thresholds(self) -> list[Threshold]:
        return list(self.burns)

    @property
    def burns(self) -> dict[Threshold, Burn]:
        config = self.config
        return {
            Threshold(
                "above",
                round(burn.rate * self.allowed, 15),
                budgets.probability_of_each(config.probability, burn, config.period_s),
                None,
            ): burn
            for burn in (self.fast, self.slow)
        }

    def columns(self) -> Columns:
        columns = {**super().columns(), "successes": (float, 0)}  # since the last step that had a failure
        for window in self.shorter:
            columns |= window.columns()
        return columns

    def remember(self, rows: Rows) -> None:
        groups = self.groups
        for window in self.shorter:
            window.add(groups, Rows(rows.key, rows.time + self.step_s / 2, rows.stats))
        trials, failures = self.family.counts(rows.stats)
        is_recent = rows.time > groups["latest"][rows.key] - self.slow.short_s
        run = np.where(failures > 0, 0, groups["successes"][rows.key] + trials)
        groups["successes"][rows.key[is_recent]] = run[is_recent]
        super().remember(rows)

    def read(self, length_s: float, rows: Ints) -> Floats:
        """The statistics of the window of this length."""
        end = self.cadence.end(rows)
        return self.windows[length_s].read(self.groups, rows, np.where(np.isfinite(end), end, 0))

    def judge(self, threshold: Threshold, rows: Ints, at: Floats) -> Verdict:
        """Its `probability` is that of missing the objective, and its `past` says whether the burn is going on."""
        burn = self.burns[threshold]
        long = judge(self.prior_of(rows), threshold._replace(value=self.allowed), self.read(burn.long_s, rows))
        is_firing = self.groups["firing"][rows]
        is_burning = long.estimate > threshold.value
        goes_on = np.zeros(len(rows), bool)
        if (is_burning | is_firing).any():  # Most groups are well most of the time.
            short = self.read(burn.short_s, rows)
            is_burning &= self.family.mle(short) > threshold.value
            goes_on = is_firing & ~self._is_over(threshold, rows, long.estimate, short)
        past = is_burning | goes_on
        is_remembered = at - self.cadence.end(rows) < burn.long_s
        return long._replace(threshold=threshold, past=past, likely=past & is_remembered, sure=is_burning & long.sure)

    def _is_over(self, threshold: Threshold, rows: Ints, long_share: Floats, short: Floats) -> Flags:
        trials, failures = self.family.counts(short)
        share = np.fmin(np.fmax(long_share, threshold.value), 1)
        probability = self.config.probability
        has_mended = budgets.rules_out(failures, trials, share, probability)
        has_mended |= budgets.rules_out(np.zeros(len(rows)), self.groups["successes"][rows], share, probability)
        return (has_mended & (failures <= threshold.value * trials)) | ~(long_share > threshold.value / 2)

    def firing_details(self, verdict: Verdict, rows: Ints, places: Ints) -> list[tuple[Notice, str]]:
        burn = self.burns[verdict.threshold]
        details = []
        for fields, _ in super().firing_details(verdict, rows, places):
            rate = fields["estimate"] / self.allowed
            saying = (
                f"is burning its error budget {wording.number(rate)} times too fast: "
                f"{self.shown(fields['estimate'])} failed in the last {wording.span(burn.long_s)}, "
                f"against an objective of {self.shown(1 - self.allowed)}"
            )
            details.append(
                (fields | {"objective": self.config.objective, "burn": burn.name, "burn_rate": rate}, saying)
            )
        return details

    def resolved_details(self, verdict: Verdict, places: Ints, cause: str) -> list[tuple[Notice, str]]:
        details = super().resolved_details(verdict, places, cause)
        mended = "is no longer burning its error budget fast enough to page"
        return [(fields, mended if cause == "recovered" else saying) for fields, saying in details]

    def rule(self) -> str:
        fast, slow = (
            f"above {self.shown(threshold.value)} (a burn rate of {burn.rate:g}) "
            f"over both {wording.span(burn.long_s)} and {wording.span(burn.short_s)}"
            for threshold, burn in self.burns.items()
        )
        objective = f"{self.shown(1 - self.allowed)} over {wording.span(self.config.period_s)}"
        return (
            f"It fires when the objective of {objective} is surely being missed, "
            f"and the share of failures is {fast}, or {slow}{wording.held(self.config.hold)}."
        )

    def position(self, row: int, verdict: Verdict, figures: Notice, now: float) -> tuple[str, Notice]:
        rates = {}
        for length_s in (self.fast.short_s, self.slow.short_s, self.fast.long_s, self.slow.long_s):
            share = self.family.mle(self.read(length_s, np.array([row])))[0]
            rates[wording.span(length_s)] = known(share / self.allowed)
        listed = ", ".join(f"{wording.number(rate or 0)} over {length}" for length, rate in rates.items())
        length = wording.span(self.burns[verdict.threshold].long_s)
        counts = f"{figures['total']:,.0f} of {figures['n']:,.0f} failed in {length}"
        silence_s = now - self.cadence.end(np.array([row]))[0]
        until = f", up to its last report {wording.span(silence_s)} ago" if silence_s > self.fast.short_s else ""
        return f"Its burn rate is {listed}; {counts}{until}.", {"burn_rates": rates}
