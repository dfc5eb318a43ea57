"""What every benchmark shares: rounds, medians and the row that is printed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

ROUNDS = 5


@dataclass
class Row:
    """One measurement. Units that end in "/s" are rates, where more is better; all others are costs."""

    work: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    target: float | None = None  # a ratio to the peer; without a peer, a bound on our own figure

    def __str__(self) -> str:
        is_rate = self.unit.endswith("/s")
        peer = ratio = target = ""
        if self.theirs is not None:
            times = self.ours / self.theirs if is_rate else self.theirs / self.ours
            peer, ratio = f"{self.peer}, {_figure(self.theirs)} {self.unit}", f"{times:,.2f}×"
            if self.target is not None:
                target = f"{self.target:g}×, {'met' if times >= self.target else 'missed'}"
        elif self.target is not None:
            met = self.ours >= self.target if is_rate else self.ours <= self.target
            target = f"{self.target:g} {self.unit}, {'met' if met else 'missed'}"
        return f"| {self.work} | {_figure(self.ours)} {self.unit} | {peer} | {ratio} | {target} |"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def median(measure: Callable[[], float], rounds: int = ROUNDS) -> float:
    return statistics.median(measure() for _ in range(rounds))


def side_by_side(*measures: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    """The median of each measure, taken in turns so that all of them meet the same noise."""
    figures = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*figures, strict=True)]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
