"""Spike and change alerts on three series of the Numenta Anomaly Benchmark, beside the simple record rule.

The figures are the same on any machine. `UPDATER_TEST_DATA` names the folder with the series.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from tests.situations import numenta


def run() -> Iterator[Row]:
    if not (folder := os.environ.get("UPDATER_TEST_DATA")):
        return
    series = list(numenta.read(Path(folder)))
    spikes = [numenta.our_alarms(own, Path(folder), "spike = true") for own in series]
    changes = [numenta.our_alarms(own, Path(folder), "change = true") for own in series]
    detectors = {
        "The record rule": [numenta.record_alarms(own) for own in series],
        "A spike alert": spikes,
        "A change alert": changes,
        "Both alerts": [[*first, *second] for first, second in zip(spikes, changes, strict=True)],
    }
    for name, alarms in detectors.items():
        pairs = list(zip(series, alarms, strict=True))
        total = numenta.score(pairs)
        each = ", ".join(f"{own.name} {numenta.score([(own, rows)]).score:.0f}" for own, rows in pairs)
        counts = f"{total.found} of {total.windows} windows, {total.false_alarms} false alarms"
        yield Row(f"{name}: {counts}; {each}", total.score, "points")
