"""Finding a change in the level of a series, with no level given and in constant memory.

Six CUSUMs each suppose that the rate (or the odds) has been multiplied by some ratio. A CUSUM's run is the steps
since it last stood at zero, and it is judged against all the steps before that run.

- One step adds a bounded score, so no single burst is a change, however large.
- A run is judged by the clumping known when it began, or a change would hide behind the variance that it adds.
- A change needs the CUSUM and a two-sample test to reach the threshold. The test allows for a level known from
  little data and, as Student's t does, for clumping known from little data.
- False alarms are rationed by time and not by steps, so a series with few steps has a lower threshold.
- For a share, most false alarms are spent on a doubling of the rarer outcome, which is what people watch for.
- A daily or weekly cycle is taken out of each step. What would be usual an hour sooner or later is no change.
- A series that is always drifting forgets its level at the pace of the drift, and so reports only sudden changes.
- After a change the series starts afresh but for its clumping. A change and its return are kept out of that;
  any more in quick succession are bursts, and are learned.

A series is a record of `SERIES`, and a record of zeros is a new series.
"""

from typing import NamedTuple

import numpy as np

from updater.arrays.types import Array, Floats, Ints
from updater.inference.detection import clumping, cycles
from updater.inference.numerics import floats

THRESHOLD = 14.0  # a log likelihood ratio: each unit more makes false alarms about e times rarer
BUSY_STEP_S = 10.0
MOST_RELIEF = 4.0  # of the threshold, for a series whose steps are further apart than that
RATIOS = np.array([1 / 4, 1 / 2, 4 / 5, 5 / 4, 2, 4])
LEANING = np.array([2.5, 0.4, 1.1, 1.1, -1.4, 2.5])  # added to the threshold, for a share under one half
LARGEST_SCORE = 3.0  # of one step
LONGEST_RUN = 3  # times the steps before it: a run that is still undecided rests on a poorly known level
SHORT_RUN = 16  # steps that any run may last
FREAK = 8  # standard deviations
NEGLIGIBLE = 1e-9  # the weight of a step that is to tell nothing
RARE_CHANGES = 2  # within the memory of the clumping

_LOG_RATIOS = np.log(RATIOS)
_ONE = np.ones(1)
_TOTALS = ("y", "t", "steps")
_RUNS = ("run_y", "run_t", "run_steps", "score")

SERIES = np.dtype(
    [
        ("clumping", clumping.CLUMPING),
        ("cycle", cycles.CYCLE),
        ("recent_changes", np.float32),
        ("relief", np.float32),
        ("ended", np.float64),
        *((name, np.float64) for name in _TOTALS),  # since the last change
        *((name, np.float64, RATIOS.shape) for name in ("y_before", "run_y", "run_t", "run_began")),
        *((name, np.float32, RATIOS.shape) for name in ("run_steps", "score")),
        *((f"run_{name}", np.float32, RATIOS.shape) for name in clumping.FITTED),  # as the run began
    ],
    align=True,
)


class Steps(NamedTuple):
    """One step for each series: y events in t > 0 trials or exposure, between two times."""

    y: Floats
    t: Floats
    began: Floats
    ended: Floats


class Changes(NamedTuple):
    """The series that have changed, with the time of the change, and the level (y / t) now without it and with it."""

    rows: Ints
    began: Floats
    before: Floats
    after: Floats
    evidence: Floats


def detect(
    series: Array, steps: Steps, bounded: bool, threshold: float = THRESHOLD, hold: float = 0.0
) -> Changes | None:
    """Add a step to each series, and report those that changed at least `hold` ago. Then `restart` them.

    >>> series, one = np.zeros(1, SERIES), np.ones(1)
    >>> for time, y in enumerate([10] * 100 + [40] * 10):
    ...     if found := detect(series, Steps(y * one, one, time * one, (time + 1) * one), bounded=False):
    ...         print(time, found.began, found.before, found.after)
    ...         restart(series, found.rows)
    104 [100.] [10.] [40.]
    """
    steps, usual = _without_cycle(series, steps, bounded)
    bursts = series["clumping"]
    fresh = series["score"] == 0
    for name in clumping.FITTED:
        np.copyto(series[f"run_{name}"], bursts[name][:, None], where=fresh)
    np.copyto(series["y_before"], series["y"][:, None], where=fresh)
    np.copyto(series["run_began"], steps.began[:, None], where=fresh)
    clumping.measure(bursts, steps.y, steps.t, bounded)
    factor = np.minimum(series["run_excess"] + 1, clumping.factor(bursts)[:, None])
    factor = np.minimum(factor, clumping.factor_of_runs(bursts, series["run_steps"] + 1))
    factor = np.maximum(factor, clumping.single_step_factor(bursts)[:, None])
    leaning = _leaning(series, bounded) / factor  # bursts are rises, so a clumped share cannot afford it
    bar = threshold - np.minimum(_relief(series, steps.ended)[:, None] - leaning, MOST_RELIEF)
    # With a ceiling on the score, a change that is undone while it is being held falls back at once.
    _extend_runs(series, steps, factor, usual, bounded, ceiling=bar + LARGEST_SCORE)

    ripe = series["score"] >= bar
    if not ripe.any():
        return None
    ripe &= steps.ended[:, None] - series["run_began"] >= hold
    rows = np.flatnonzero(ripe.any(axis=1))
    suspects = series[rows]
    support = _two_sample_support(suspects, bounded)
    freedom = np.maximum(suspects["run_freedom"], 1e-9)
    evidence = freedom / 2 * np.log1p(2 * support / factor[rows] / freedom) * ripe[rows]
    changed = (evidence >= bar[rows]).any(axis=1)
    if not changed.any():
        return None
    found, best = suspects[changed], support[changed].argmax(axis=1)  # the run that splits the data best dates it
    run = np.arange(len(found)), best
    earlier, y, t, began = (found[name][run] for name in ("y_before", "run_y", "run_t", "run_began"))
    now = usual.factor[rows[changed]]
    before, after = _times(earlier / _positive(found["t"] - t), now, bounded), _times(y / t, now, bounded)
    return Changes(rows[changed], began, before, after, evidence[changed].max(axis=1))


def level(series: Array, bounded: bool) -> Floats:
    """y / t since the last change, at the present point of any cycle."""
    return _times(_mean(series), cycles.usual(series["cycle"], series["ended"]).factor, bounded)


def restart(series: Array, rows: Ints) -> None:
    """Forget the level of these series, as after a change."""
    series["recent_changes"][rows] += 1
    rare = rows[series["recent_changes"][rows] <= RARE_CHANGES]
    run = rare, series["score"][rare].argmax(axis=1)
    clumping.disown(series["clumping"], rare, {name: series[f"run_{name}"][run] for name in clumping.FITTED})
    for name in _TOTALS + _RUNS:
        series[name][rows] = 0


def _without_cycle(series: Array, steps: Steps, bounded: bool) -> tuple[Steps, cycles.Usual]:
    """Steps that tell as much as these, of a level that does not follow the cycle."""
    periods = series["cycle"]["period"].copy()
    usual = cycles.follow(series["cycle"], *steps, bounded)
    if (found := series["cycle"]["period"] != periods).any():
        afresh = np.zeros(found.sum(), SERIES)  # all else was learned with the cycle in it, as was part of this step
        afresh["cycle"] = series["cycle"][found]
        series[found] = afresh
        weight = np.where(found, NEGLIGIBLE, 1)
        steps = steps._replace(y=steps.y * weight, t=steps.t * weight)
    if not series["cycle"]["period"].any():
        return steps, usual
    usual = _less_added(series, steps, usual, bounded)
    if not bounded:
        return steps._replace(t=steps.t * usual.factor), usual
    share = (series["y"] + steps.y) / (series["t"] + steps.t)
    weight = 1 / (1 + share * (usual.factor - 1))
    return steps._replace(y=steps.y * weight, t=(steps.t + (steps.t - steps.y) * (usual.factor - 1)) * weight), usual


def _less_added(series: Array, steps: Steps, usual: cycles.Usual, bounded: bool) -> cycles.Usual:
    """The cycle overstates hours that are always empty. Over a weekend, their emptiness would add up to a fall."""
    seconds = np.maximum(steps.ended - steps.began, np.minimum(steps.ended - series["ended"], cycles.HOUR_S))
    added = cycles.ADDED * seconds / cycles.HOUR_S * (series["cycle"]["period"] > 0)
    expected = steps.t * _times(_mean(series), usual.factor, bounded)
    real, rest = (np.maximum(1 - added / _positive(it), NEGLIGIBLE) for it in (expected, steps.t - expected))
    return usual._replace(least=usual.least * real, most=usual.most / rest if bounded else usual.most)


def _mean(series: Array) -> Floats:
    return floats(series["y"] / _positive(series["t"]))


def _times(level: Floats, factor: Floats, bounded: bool) -> Floats:
    """The level once its rate, or its odds, has been multiplied."""
    return level * factor / (1 + level * (factor - 1) if bounded else 1)


def _leaning(series: Array, bounded: bool) -> Floats:
    return np.where((2 * series["y"] > series["t"])[:, None], LEANING[::-1], LEANING) * bounded


def _relief(series: Array, ended: Floats) -> Floats:
    """The mean log of how many times fewer steps, and so chances of a false alarm, it has than a busy series."""
    gaps = series["clumping"]["age"] - 1
    latest = np.minimum(np.log(np.maximum((ended - series["ended"]) / BUSY_STEP_S, 1)), MOST_RELIEF)
    series["relief"] += (
        (latest - series["relief"]) / np.minimum(np.maximum(gaps, 1), clumping.MEMORY_STEPS) * (gaps > 0)
    )
    series["ended"] = ended
    return floats(series["relief"])


def _extend_runs(
    series: Array, steps: Steps, factor: Floats, usual: cycles.Usual, bounded: bool, ceiling: Floats
) -> None:
    y, t = steps.y[:, None], steps.t[:, None]
    y_before, t_before = series["y_before"], series["t"][:, None] - series["run_t"]
    steps_before = series["steps"][:, None] - series["run_steps"]
    doubt = np.where(RATIOS > 1, usual.most[:, None], usual.least[:, None]) / usual.factor[:, None]
    if bounded:  # the level before is its Jeffreys mean, which is never 0
        cost = t * np.log1p(_times(np.minimum((y_before + 0.5) / (t_before + 1), 1), doubt, bounded) * (RATIOS - 1))
    else:
        cost = t / _positive(t_before) * (y_before + 0.5) * doubt * (RATIOS - 1)
    score = series["score"] + np.minimum((y * _LOG_RATIOS - cost) / factor, LARGEST_SCORE)
    longest = np.maximum(LONGEST_RUN * steps_before, SHORT_RUN)
    goes_on = (score > 1e-9) & (steps_before > 0.5) & (series["run_steps"] < longest)
    series["score"] = np.where(goes_on, np.minimum(score, ceiling), 0)
    keep = 1 - floats(series["run_drift"].min(axis=1))
    tamed = _tamed(series, steps, bounded)
    for name, step, to_total in zip(_TOTALS, (steps.y, steps.t, _ONE), (tamed, steps.t, _ONE), strict=True):
        series[name] = series[name] * keep + to_total
        series[f"run_{name}"] = (series[f"run_{name}"] * keep[:, None] + step[:, None]) * goes_on
    series["y_before"] *= keep[:, None]
    series["recent_changes"] *= 1 - 1 / clumping.MEMORY_STEPS


def _tamed(series: Array, steps: Steps, bounded: bool) -> Floats:
    """The step as it enters the level. A freak taken whole would raise that, and make normal steps look like a fall."""
    level = _mean(series)
    expected, factor = level * steps.t, clumping.factor(series["clumping"])
    reach = FREAK * (np.sqrt(factor * expected * (np.abs(1 - level) if bounded else 1)) + 4 * factor)
    tamed = np.minimum(np.maximum(steps.y, expected - reach), expected + reach)
    return np.where(series["steps"] < SHORT_RUN, steps.y, tamed)


def _two_sample_support(series: Array, bounded: bool) -> Floats:
    """The log likelihood ratio of one level in each run and another before it, against one level throughout."""
    t = series["t"][:, None]
    share = series["run_t"] / t

    def support(before: Floats, run: Floats) -> Floats:
        parts = (run, (before + run) * share), (before, (before + run) * (1 - share))
        return np.add(*(seen * np.log(_positive(seen) / _positive(due)) for seen, due in parts))

    found = support(series["y_before"], series["run_y"])
    if bounded:
        found += support(t - series["run_t"] - series["y_before"], series["run_t"] - series["run_y"])
    return np.maximum(found, 0)


def _positive(values: Floats) -> Floats:
    return np.maximum(values, 1e-100)
