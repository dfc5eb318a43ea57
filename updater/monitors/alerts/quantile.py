"""A threshold on a quantile of a histogram stream.

"p99 is above 300" says the same as "more than 1% of the values are over 300". So this is a threshold alert on that
share. Each value is compared with the threshold as it is folded, which makes the counts exact: no bins are involved.
"""

from msgspec.structs import replace

from updater.arrays.types import Floats, Ints
from updater.inference.detection.thresholds import FEWEST_VALUES, Threshold, Verdict
from updater.ingest.delta import TableSpec
from updater.monitors.alerts import wording
from updater.monitors.alerts.base import Notice
from updater.monitors.alerts.threshold import ThresholdAlert
from updater_client.protocol import percentile_name


class QuantileAlert(ThresholdAlert):
    """Its `thresholds` and estimates are shares of the values. Its notices give the limit as the config does."""

    identity = (*ThresholdAlert.identity, "cut")

    @property
    def quantile(self) -> float:
        assert self.config.quantile
        return self.config.quantile

    @property
    def thresholds(self) -> list[Threshold]:
        return [threshold._replace(value=round(1 - self.quantile, 15)) for threshold in super().thresholds]

    @property
    def limit(self) -> float:
        return super().thresholds[0].value

    def tables(self) -> dict[str, TableSpec]:
        return {name: replace(spec, above=self.config.cut) for name, spec in super().tables().items()}

    def judge(self, threshold: Threshold, rows: Ints, at: Floats) -> Verdict:
        """One slow value is never enough, although it may be half of a quiet key's: that is any cold start."""
        verdict = super().judge(threshold, rows, at)
        if threshold.side == "below":
            return verdict
        return verdict._replace(sure=verdict.sure & (self.family.counts(verdict.stats)[1] >= FEWEST_VALUES))

    def figures(self, verdict: Verdict, places: Ints) -> list[Notice]:
        """`estimate` is left for figures in the unit of the threshold, which a share is not."""
        return [
            {"quantile": self.quantile, "share": it["estimate"], "n": it["n"], "total": it["total"]}
            for it in super().figures(verdict, places)
        ]

    def firing_details(self, verdict: Verdict, rows: Ints, places: Ints) -> list[tuple[Notice, str]]:
        side = verdict.threshold.side
        claim = f"has its {percentile_name(self.quantile)} {side} {self.shown(self.limit)}"
        return [
            (fields | {side: self.limit}, f"{claim}: {self.level_text(fields)}")
            for fields, _ in super().firing_details(verdict, rows, places)
        ]

    def level_text(self, figures: Notice) -> str:
        limit = self.shown(self.limit)
        beyond = f"{limit} or more" if self.config.above is None else f"over {limit}"
        return f"{wording.percent(figures['share'])} of {figures['n']:,.0f} recent values are {beyond}"

    def recovery(self, figures: Notice) -> str:
        back = f"has its {percentile_name(self.quantile)} back"
        return back if figures["share"] is None else f"{back}: {self.level_text(figures)}"

    def condition(self) -> str:
        limit = f"{self.thresholds[0].side} {self.shown(self.limit)}"
        return f"the {percentile_name(self.quantile)} of {self.subject} is {limit}"

    def position(self, row: int, verdict: Verdict, figures: Notice, now: float) -> tuple[str, Notice]:
        side = verdict.threshold.side if figures["probability"] is not None else f"not {verdict.threshold.side}"
        return (
            f"Its {percentile_name(self.quantile)} is {side} {self.shown(self.limit)}: {self.level_text(figures)}.",
            {},
        )
