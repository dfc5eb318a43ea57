"""Whether an error budget is burning, by a long and a short window together.

The windows and rates are those of Beyer et al., 2018, "The Site Reliability Workbook", chapter 5. That rule pages for
one failure among a few requests. So it must also be sure that the objective is being missed, allowing for the number of
windows in a period. With plenty of traffic that is always sure by the time the rule is met, and costs no delay.
"""

from typing import NamedTuple

from updater.arrays.types import Flags, Floats
from updater.inference.detection.thresholds import exact_law
from updater.inference.numerics import quietly

SHORT_WINDOWS = 12  # in a long one


class Burn(NamedTuple):
    """Failures at `rate` times the share that the objective allows, in both windows."""

    name: str
    rate: float
    long_s: float

    @property
    def short_s(self) -> float:
        return self.long_s / SHORT_WINDOWS


def burns(period_s: float) -> tuple[Burn, Burn]:
    """The fast one spends 2% of the budget within its long window, and the slow one 5%.

    >>> burns(30 * 86_400)
    (Burn(name='fast', rate=14.4, long_s=3600.0), Burn(name='slow', rate=6.0, long_s=21600.0))
    """
    return Burn("fast", 14.4, period_s / 720), Burn("slow", 6.0, period_s / 120)


def probability_of_each(probability: float, burn: Burn, period_s: float) -> float:
    """How sure one window must be, with the doubt shared among all those of a period (Bonferroni's correction)."""
    return 1 - (1 - probability) * burn.long_s / period_s


@quietly
def rules_out(failures: Floats, trials: Floats, share: Floats, probability: float) -> Flags:
    """Whether so few failures show that they are now rarer than this share."""
    return (trials > failures) & (exact_law(failures, trials, True, "below").cdf(share) >= probability)
