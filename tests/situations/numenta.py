"""The Numenta Anomaly Benchmark's score under its standard profile, and the alarms to be scored.

Lavin and Ahmad, 2015, "Evaluating real-time anomaly detection algorithms". The rules were checked against the
benchmark's own `nab/sweeper.py` and `nab/runner.py`. Alarms and windows are given as row numbers.
"""

import csv
import json
import math
from typing import NamedTuple

import numpy as np

from updater.config import parse_config
from updater.replay import Replay

FALSE_ALARM = 0.11  # A window that is found at its start gains 1, and one that is missed loses 1.
RECORD_S = 21 * 86_400


class Series(NamedTuple):
    name: str
    times: np.ndarray
    values: np.ndarray
    windows: list[tuple[int, int]]  # the first and last row of each

    @property
    def step_s(self):
        return int(np.median(np.diff(self.times)))


class Score(NamedTuple):
    """0 is that of no alarms, and 100 that of one at the start of each window."""

    score: float
    found: int
    windows: int
    false_alarms: int


def read(folder):
    for name, labels in json.loads((folder / "nab_labels.json").read_text()).items():
        with (folder / name).open() as file:
            rows = list(csv.DictReader(file))
        times = np.array([row["timestamp"] for row in rows], "datetime64[s]").astype(int)
        edges = np.array(labels["windows"], "datetime64[us]").astype("datetime64[s]").astype(int)
        windows = [(int(first), int(last)) for first, last in np.searchsorted(times, edges)]
        yield Series(name, times, np.array([float(row["value"]) for row in rows]), windows)


def weight(position):
    """Nearly 1 at the start of a window, where the position is -1; 0 at its end; and nearly -1 long after."""
    return -math.tanh(2.5 * position)


def score(alarms_of_each):
    """Of pairs of a series and its alarms. Those among the first 15% of its rows, up to 750, do not count."""
    total = found = windows = false_alarms = 0
    for series, alarms in alarms_of_each:
        counted = {row for row in alarms if row >= min(int(0.15 * len(series.times)), 750)}
        for first, last in series.windows:
            inside = {row for row in counted if first <= row <= last}
            counted -= inside
            total += weight((min(inside) - last - 1) / (last - first + 1)) / weight(-1) if inside else -1
            found += bool(inside)
        for row in counted:
            earlier = [(row - last) / (last - first) for first, last in series.windows if last < row]
            total += FALSE_ALARM * weight(earlier[-1] if earlier else math.inf)
        windows += len(series.windows)
        false_alarms += len(counted)
    return Score(100 * (total + windows) / (2 * windows), found, windows, false_alarms)


def record_alarms(series):
    """The simple rule: a row that is greater than any of the three weeks before it."""
    starts = np.searchsorted(series.times, series.times - RECORD_S)
    return [row for row in range(1, len(starts)) if series.values[row] > series.values[starts[row] : row].max()]


def our_alarms(series, folder, setting):
    """The rows at which a replay fires, with nothing set but that one line."""
    config = parse_config(f"""
        [streams.counts]
        family = "poisson"
        fields = {{ time = "timestamp" }}
        [alerts.page]
        stream = "counts"
        {setting}
    """)
    fired = [
        notice["time"] for notice in Replay(config, [folder / series.name]).alerts() if notice["state"] == "firing"
    ]
    return (np.searchsorted(series.times, fired, side="right") - 1).tolist()
