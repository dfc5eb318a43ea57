"""Spike and change alerts on three series of the Numenta Anomaly Benchmark, beside the simple record rule.

The figures are the same on any machine. `UPDATER_TEST_DATA` names the folder with the series.
`python -m benchmarks.numenta` scores the simulated series on which the spike alert's constants were chosen.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from tests.situations import numenta


def simulated() -> Iterator[Row]:
    series = list(numenta.simulated())
    for name, alarms in {
        "The record rule": map(numenta.record_alarms, series),
        "A spike alert": numenta.spike_alarms(series),
    }.items():
        total = numenta.score(zip(series, alarms, strict=True))
        yield Row(f"{name} on simulated series: {_counts(total)}", total.score, "points")


def _counts(total: numenta.Score) -> str:
    return f"{total.found} of {total.windows} windows, {total.false_alarms} false alarms"


def run() -> Iterator[Row]:
    if folder := os.environ.get("UPDATER_TEST_DATA"):
        yield from real(Path(folder))


def real(folder: Path) -> Iterator[Row]:
    series = list(numenta.read(folder))
    spikes = [numenta.our_alarms(own, folder, "spike = true") for own in series]
    changes = [numenta.our_alarms(own, folder, "change = true") for own in series]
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
        yield Row(f"{name}: {_counts(total)}; {each}", total.score, "points")


if __name__ == "__main__":
    print(*simulated(), sep="\n")
