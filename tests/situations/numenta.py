"""The Numenta Anomaly Benchmark's score under its standard profile, and the alarms to be scored.

Lavin and Ahmad, 2015, "Evaluating real-time anomaly detection algorithms". The rules were checked against the
benchmark's own `nab/sweeper.py` and `nab/runner.py`. Alarms and windows are given as row numbers.
"""

import csv
import json
import math
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from tests.situations.telemetry import MONDAY
from updater.config import parse_config
from updater.inference.detection import spikes
from updater.inference.detection.changes import Steps
from updater.inference.detection.incidents import Turn
from updater.inference.families import make_family
from updater.replay import Replay

FALSE_ALARM = 0.11  # A window that is found at its start gains 1, and one that is missed loses 1.
RECORD_S = 21 * 86_400


class Series(NamedTuple):
    name: str
    times: np.ndarray
    values: np.ndarray
    windows: list[tuple[int, int]]  # the first and last row of each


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


def simulated(each=30):
    """Five weeks of smooth, noisy, thin and heavy-tailed counts, with three spikes in each series.

    The spike alert's constants were chosen on these, before it was scored on any real series.
    """
    rng = np.random.default_rng(7)
    times = MONDAY + 300 * np.arange(35 * 288)
    day = 1 + 0.6 * np.sin(2 * np.pi * times / 86_400)

    def wander(spread, kept):
        return np.exp(spread * lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=(each, len(times)))))

    smooth = 1000 * wander(0.1, 0.9)
    noisy = 50 * wander(0.6, 0.3)
    heavy = 30 * wander(0.3, 0.9) * (1 + rng.pareto(3, smooth.shape))
    for rate in day * np.vstack([smooth, noisy, np.full(smooth.shape, 0.5), heavy]):
        top = np.quantile(rng.poisson(rate), 0.999)
        starts = np.sort(rng.choice(np.arange(1000, len(times) - 400, 400), 3, replace=False)).tolist()
        for start in starts:
            height = top * np.exp(rng.uniform(np.log(1.2), np.log(30)))
            rate[start : start + 60] += height * np.exp(-np.arange(60) / rng.uniform(0.3, 6))
        yield Series("", times, rng.poisson(rate).astype(float), [(start - 150, start + 150) for start in starts])


def spike_alarms(series):
    """The detector by itself, on many series with the same times."""
    state = np.zeros(len(series), spikes.SPIKES)
    ones = np.ones(len(series))
    family = make_family("poisson", ())
    turns = [
        spikes.follow(state, Steps(values, ones, time * ones, (time + 10) * ones), family)
        for time, values in zip(series[0].times, np.transpose([own.values for own in series]), strict=True)
    ]
    return [np.flatnonzero(own == Turn.OPENED).tolist() for own in np.transpose(turns)]
