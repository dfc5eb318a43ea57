"""Change detection: a quiet month, and against river's ADWIN and Page-Hinkley and a CUSUM that is told both rates.

Every figure is a count from seeded data, so it is the same on any machine. Delays can only be compared at one rate of
false alarms, and the default's is too low to count in a minute. So every detector is set to one false alarm in a
million steady trials. `python -m benchmarks.changes` counts the false alarms at those `SETTINGS`. It is slow.
"""

import csv
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from river import drift

from benchmarks.harness import Row
from tests.situations import quiet_month
from updater.inference.detection import changes, incidents

STEP_TRIALS = 32  # ADWIN, too, looks once in 32 trials
STEADY_TRIALS = 48_000  # before each change
CHANGED_TRIALS = 12_800
RUNS = 300
ROUNDS = {"updater": 10, "ADWIN": 10, "Page-Hinkley": 1, "CUSUM": 10}  # of so many runs; Page-Hinkley is slow
SETTINGS = {
    (0.01, 0.02): {"updater": 9.15, "ADWIN": 0.047, "Page-Hinkley": 10.3, "CUSUM": 7.73},
    (0.10, 0.05): {"updater": 9.85, "ADWIN": 0.0148, "Page-Hinkley": 18.3, "CUSUM": 9.44},
}
BREAK_HOURS = 1, 30, 130, 200, 290, 560  # the second hour and day, a weekend, week two, its quietest hour, week four

type Alarms = list[list[int]]  # for each run, how many values had been seen at each alarm


def ours(y: np.ndarray, size: int, bounded: bool, threshold: float = changes.THRESHOLD, step_s: float = 10) -> Alarms:
    """An alarm is what would make an alert fire."""
    series = np.zeros(len(y), changes.SERIES)
    own_incidents = np.zeros(len(y), incidents.INCIDENT)
    t = np.full(len(y), float(size))
    alarms: Alarms = [[] for _ in y]
    for seen, step in enumerate(y.T.astype(float), 1):
        ended = np.full(len(y), float(seen * step_s))
        turns = incidents.follow(
            series, own_incidents, changes.Steps(step, t, ended - step_s, ended), bounded, threshold
        )
        for run in np.flatnonzero((turns == incidents.Turn.OPENED) | (turns == incidents.Turn.WORSENED)):
            alarms[run].append(seen * size)
    return alarms


def rivers(make: Callable[[], drift.ADWIN | drift.PageHinkley], runs: np.ndarray) -> Alarms:
    alarms: Alarms = []
    for values in runs:
        detector = make()
        alarms.append([])
        for seen, value in enumerate(values.astype(float).tolist(), 1):
            detector.update(value)
            if detector.drift_detected:
                alarms[-1].append(seen)
    return alarms


def cusum(trials: np.ndarray, before: float, after: float, threshold: float) -> Alarms:
    scores = np.log([(1 - after) / (1 - before), after / before])
    alarms: Alarms = [[] for _ in trials]
    for own, run in zip(alarms, trials, strict=True):
        start = 0
        while start < len(run):
            walk = scores[run[start:].view(np.uint8)].cumsum()
            over = np.flatnonzero(walk - np.minimum.accumulate(np.minimum(walk, 0)) >= threshold)
            if not len(over):
                break
            start += int(over[0]) + 1
            own.append(start)
    return alarms


def detect(name: str, setting: float, trials: np.ndarray, before: float, after: float) -> Alarms:
    if name == "updater":
        return ours(trials.reshape(len(trials), -1, STEP_TRIALS).sum(axis=2), STEP_TRIALS, True, setting)
    if name == "ADWIN":
        return rivers(lambda: drift.ADWIN(delta=setting), trials)
    if name == "Page-Hinkley":  # told the size of the change, and made to forget nothing: both are in its favour
        return rivers(lambda: drift.PageHinkley(delta=abs(after - before) / 2, threshold=setting, alpha=1), trials)
    return cusum(trials, before, after, setting)


def draw(rates: np.ndarray, runs: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return np.array([rng.random(len(rates)) < rates for _ in range(runs)])


def simulate(name: str, setting: float, rates: np.ndarray, change: tuple[float, float], seed: int) -> Alarms:
    """Every detector sees the same trials."""
    rounds = (draw(rates, RUNS, seed + number) for number in range(ROUNDS[name]))
    return [run for trials in rounds for run in detect(name, setting, trials, *change)]


def mean_delay(name: str, setting: float, change: tuple[float, float]) -> float:
    """Over the runs with no false alarm before the change. A miss counts as the whole length."""
    alarms = simulate(name, setting, np.repeat(change, [STEADY_TRIALS, CHANGED_TRIALS]), change, seed=100)
    clean = [run for run in alarms if not run or run[0] > STEADY_TRIALS]
    assert len(clean) > 0.88 * len(alarms), "these settings give far more false alarms than they were chosen for"
    return float(np.mean([run[0] - STEADY_TRIALS if run else CHANGED_TRIALS for run in clean]))


def stepping_rates() -> Iterator[Row]:
    for change, settings in SETTINGS.items():
        delays = {name: mean_delay(name, setting, change) for name, setting in settings.items()}
        work = "Delay in finding {:.0%} to {:.0%}".format(*change)
        for peer, target in (("ADWIN", 1), ("Page-Hinkley", None), ("CUSUM", 1 / 1.5)):
            yield Row(work, delays["updater"], "trials", peer, delays[peer], target and round(target, 3))
        yield Row(f"{work}, at the default threshold", mean_delay("updater", changes.THRESHOLD, change), "trials")


def numenta(folder: Path) -> Iterator[Row]:
    """Both detectors at their defaults. An alarm outside the windows that Numenta labelled is false."""
    found, false, windows = np.zeros(2, int), np.zeros(2, int), 0
    for name, labels in json.loads((folder / "nab_labels.json").read_text()).items():
        with (folder / name).open() as file:
            rows = list(csv.DictReader(file))
        times = np.array([row["timestamp"] for row in rows], "datetime64[s]")
        values = np.array([[float(row["value"]) for row in rows]])
        starts, ends = np.array(labels["windows"], "datetime64[us]").T
        windows += len(starts)
        step_s = np.median(np.diff(times).astype(float))
        for detector, (alarms,) in enumerate([ours(values, 1, False, step_s=step_s), rivers(drift.ADWIN, values)]):
            raised = times[np.array(alarms, int) - 1, None]
            inside = (starts <= raised) & (raised <= ends)
            found[detector] += inside.any(axis=0).sum()
            false[detector] += (~inside.any(axis=1)).sum()
    work = f"Numenta windows missed, of {windows}; ADWIN misses {windows - found[1]}"
    yield Row(work, windows - found[0], "windows", target=(windows - 1) // 2)
    yield Row("Numenta false alarms", false[0], "alarms", "ADWIN", false[1], 10)


def quiet_services() -> Iterator[Row]:
    """200 services that report each minute, with an alert on their traffic and one on their errors."""
    notices = np.zeros(4, int)
    for on_errors, incident in ((False, "traffic falls to a quarter"), (True, "errors rise tenfold")):
        own, delays = quiet_month.measure(on_errors, BREAK_HOURS, services=200)
        notices += own
        for hour, delay in delays.items():
            yield Row(f"Median delay when {incident} after {hour:g} hours", delay, "steps", target=15)
    for week, (count, most) in enumerate(zip(notices, (100, 20, 20, 20), strict=True), 1):
        yield Row(f"Notices in week {week} of a quiet month", count, "notices", target=most)


def run() -> Iterator[Row]:
    yield from quiet_services()
    yield from stepping_rates()
    if folder := os.environ.get("UPDATER_TEST_DATA"):
        yield from numenta(Path(folder))


def count_false_alarms() -> None:
    for change, settings in SETTINGS.items():
        for name, setting in settings.items():
            alarms = simulate(name, setting, np.full(4 * STEADY_TRIALS, change[0]), change, seed=200)
            count, trials = sum(map(len, alarms)), 4 * STEADY_TRIALS * len(alarms)
            print(f"{name} at {setting}: {count} false alarms in {trials:,} trials at {change[0]:.0%}", flush=True)


if __name__ == "__main__":
    count_false_alarms()
