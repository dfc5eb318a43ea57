"""A test's figures for each value of a label. They describe, and decide nothing."""

from typing import Any

import numpy as np

from updater.arrays.types import Ints
from updater.monitors.experiments.life import Stage
from updater.monitors.experiments.look import Look
from updater.monitors.experiments.report import Report
from updater.monitors.experiments.tally import Tally

ARMS_AT_ONCE = 96


def segments_of(tally: Tally, test: int, is_last: bool, now: float) -> dict[str, dict[str, Any]]:
    """By label and value, the `arms` and the `split`. Intervals and statuses are corrected for the number of values."""
    own: dict[str, Ints] = {label: np.flatnonzero(tally.parents(label) == test) for label in tally.segments}
    count = max(1, sum(map(len, own.values())))
    level = 1 - (1 - tally.stream.config.level) / count
    found = {}
    for label, part in tally.segments.items():
        values = {}
        for tests in part.roster.batches(own[label], ARMS_AT_ONCE):
            never = np.zeros(len(tests), bool)
            stage = Stage(is_young=never, is_over=np.full(len(tests), is_last), awaits_files=never)
            report = Report(part, Look(part, tests, [], stage, part.roster.config.alpha / count), {}, level, now)
            for row, labels in enumerate(report.labels):
                values[labels[-1]] = {"arms": report.arms(row), "split": report.split(row)}
        found[label] = dict(sorted(values.items()))
    return found
