"""Finding a single step that is beyond anything recent, with no level given and no model of the noise.

A step is a spike if it beats the record of the last three weeks by more than chance would explain.

- **The margin.** Under an exponential tail, the greatest of n steps lies above the mean by an amount that grows as ln n
  (Gumbel, 1958, "Statistics of Extremes"). So the record's height is scaled from the steps that were seen to those of
  `RETURN_S`. That is a wide margin for a new series, and a narrow one for a series with three weeks behind it.
- **Few events.** An exact test must rule out that the step's true level was within the limit, so surely that noise
  alone would pass it once in `RETURN_S`. And a step sets a record only by its lower confidence bound. So one failure in
  one request is neither a spike nor a record that hides others.
- **No deafness.** What was reached on two days is usual. What was reached on only one fades, so that one huge spike
  does not hide all others for three weeks.

    State   What happens                    Turn
    closed  a step is over the limit        OPENED
    open    steps stay under it for a while RECOVERED, and closed
    open    a day passes                    SETTLED, and closed

`RETURN_S` and `HALF_LIFE_S` were chosen on simulated series.

A series is a record of `SPIKES`, and a record of zeros is a new series.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrik, pdtrik

from updater.arrays.types import Array, Floats, Ints
from updater.inference.detection.changes import Steps
from updater.inference.detection.incidents import DAY_S, SETTLE_S, SETTLE_STEPS, Turn
from updater.inference.detection.thresholds import exact_law
from updater.inference.families import Family
from updater.inference.numerics import TINY, floats, quietly

DAYS = 21  # that had data
RETURN_S = 90 * DAY_S  # Chance alone should pass the limit about once in this time,
FEWEST_RETURN_STEPS = 1000  # or in so many steps, if they are far apart.
HALF_LIFE_S = DAY_S  # of a record that only one day reached
SPIKE_MARGIN = 1.25  # about that of a series with a week behind it
LEARNING_STEPS = 30
DOUBT = 0.01  # of a confidence bound
SMALL_STEP = 0.1  # of the usual trials; a share of fewer counts for less as a record
ROUNDING = 1e-9  # The means of a constant differ in their last digits.
CALM_S = 300.0  # Bursts that are closer than this are one spike.

SPIKES = np.dtype(
    [
        ("age", np.int32),  # in steps, up to `LEARNING_STEPS`
        ("day", np.int32),  # of the latest step, since 1970
        ("days", np.int32),  # how many of the peaks are in use
        ("peaks", np.float64, (DAYS,)),  # each day's highest step, the latest first
        ("peaked_at", np.float64, (DAYS,)),
        ("was_spike", np.bool_, (DAYS,)),
        ("ended", np.float64),  # the latest step
        ("level", np.float64),  # its y / t
        ("size", np.float64),  # its t
        *((name, np.float64) for name in ("y", "t", "steps", "seconds")),  # sums that fade over `DAYS`
        ("is_open", np.bool_),
        *((name, np.float64) for name in ("found_at", "found_level", "usual", "record", "limit")),  # as it opened
        ("open_steps", np.int32),
        ("over_at", np.float64),  # the end of the latest step that was over the limit
    ],
    align=True,
)


class Bar(NamedTuple):
    """What a step of each series is measured against."""

    usual: Floats
    record: Floats
    limit: Floats


@quietly
def bar(series: Array) -> Bar:
    usual = series["y"] / series["t"]
    peaks = np.where(np.arange(DAYS) < series["days"][:, None], series["peaks"], -np.inf)
    peaks = np.maximum(peaks, usual[:, None])
    second, highest = np.partition(peaks, DAYS - 2, axis=1)[:, -2:].T
    top = np.arange(len(series)), peaks.argmax(axis=1)
    age_s = np.maximum(series["ended"] - series["peaked_at"][top], 0)
    record = second + (highest - second) * 0.5 ** (age_s / HALF_LIFE_S)
    margin = np.maximum(np.log(_return_steps(series)) / np.log(np.maximum(series["steps"], 2)), 1)
    # A spike is no sample of the ordinary tail, so it is not scaled as one.
    top_margin = np.where(series["was_spike"][top], np.minimum(margin, SPIKE_MARGIN), margin)
    return Bar(usual, record, usual + margin * (second - usual) + top_margin * (record - second))


@quietly
def least_spike(series: Array, family: Family) -> Floats:
    """The level that a step as large as the latest must reach to be over the limit. It is for telling people."""
    limit = np.where(series["is_open"], series["limit"], _limit(series, bar(series), family))
    if not family.counts_events:
        return limit
    sure = 1 - 1 / _return_steps(series)
    size = series["size"]
    most = bdtrik(sure, np.maximum(size, 1), limit) if family.bounded else pdtrik(sure, limit * size)
    return np.fmax(limit, (np.ceil(most) + 1) / size)


def follow(series: Array, steps: Steps, family: Family) -> Ints:
    """Add a step to each series, and give the `Turn` that it takes.

    >>> from updater.inference.families import make_family
    >>> series, one = np.zeros(1, SPIKES), np.ones(1)
    >>> for minute, y in enumerate([100, 120, 90] * 20 + [400] + [100] * 10):
    ...     step = Steps(y * one, one, 60 * minute * one, 60 * (minute + 1) * one)
    ...     if turn := follow(series, step, make_family("poisson", ()))[0]:
    ...         print(minute, Turn(turn).name)
    60 OPENED
    65 RECOVERED
    """
    level = steps.y / steps.t
    was_open = series["is_open"].copy()
    before = bar(series)
    is_over = level - ROUNDING * np.abs(level) > np.where(was_open, series["limit"], before.limit)
    if is_over.any() and family.counts_events:
        before = before._replace(limit=np.where(was_open, series["limit"], _limit(series, before, family)))
        is_over &= _p_value(steps, before.limit, family.bounded) < 1 / _return_steps(series)
    opens = is_over & ~was_open & (series["age"] >= LEARNING_STEPS)
    if opens.any():
        found = {"found_at": steps.ended, "found_level": level, **before._asdict()}
        for name, values in found.items():
            series[name][opens] = values[opens]

    series["over_at"] = np.where(is_over, steps.ended, series["over_at"])
    series["open_steps"] = np.where(was_open, series["open_steps"] + 1, 0)
    has_recovered = was_open & (steps.ended - series["over_at"] >= CALM_S)
    has_settled = was_open & (steps.ended - series["found_at"] >= SETTLE_S) & (series["open_steps"] >= SETTLE_STEPS)
    series["is_open"] = opens | (was_open & ~has_recovered & ~has_settled)
    series["level"] = level
    series["size"] = steps.t
    _turn_day(series, steps.ended)
    _note_peaks(series, steps, family)
    _learn(series, steps)
    return np.select([opens, has_recovered, has_settled], [Turn.OPENED, Turn.RECOVERED, Turn.SETTLED], Turn.NONE)


def _turn_day(series: Array, ended: Floats) -> None:
    day = ended // DAY_S
    # A short spike that spans midnight was still reached only once. One that has settled must count as usual.
    is_in_spike = (series["open_steps"] > 0) & (ended - series["found_at"] < SETTLE_S / 2)
    is_new_day = ((day != series["day"]) & ~is_in_spike) | (series["days"] == 0)
    if len(rows := np.flatnonzero(is_new_day)):
        for name in ("peaks", "peaked_at", "was_spike"):
            series[name][rows] = np.roll(series[name][rows], 1, axis=1)
        series["peaks"][rows, 0] = -np.inf
        series["days"][rows] = np.minimum(series["days"][rows] + 1, DAYS)
        series["day"][rows] = day[rows]
        for name in ("y", "t", "steps", "seconds"):
            series[name][rows] *= 1 - 1 / DAYS


def _note_peaks(series: Array, steps: Steps, family: Family) -> None:
    rows = np.flatnonzero(series["level"] > series["peaks"][:, 0])
    height = series["level"][rows]
    if family.counts_events and height.any():
        law = exact_law(np.maximum(steps.y[rows], 1), steps.t[rows], family.bounded, "above")
        height = np.minimum(height, law.quantile(floats(DOUBT)))
    if family.bounded:  # Even its bound makes much of a step with a few trials, among steps with thousands.
        height *= np.minimum(
            steps.t[rows] * series["steps"][rows] / np.maximum(SMALL_STEP * series["t"][rows], TINY), 1
        )
    is_higher = height > series["peaks"][rows, 0]
    rows = rows[is_higher]
    series["peaks"][rows, 0] = height[is_higher]
    series["peaked_at"][rows, 0] = steps.ended[rows]
    series["was_spike"][rows, 0] = series["is_open"][rows]


def _learn(series: Array, steps: Steps) -> None:
    """A spike enters the mean only as far as the limit."""
    series["y"] += np.where(series["is_open"], np.minimum(steps.y, series["limit"] * steps.t), steps.y)
    series["t"] += steps.t
    series["steps"] += 1
    series["seconds"] += np.where(series["age"] > 0, np.clip(steps.ended - series["ended"], 0, DAY_S), 0)
    series["age"] = np.minimum(series["age"] + 1, LEARNING_STEPS)
    series["ended"] = steps.ended


def _return_steps(series: Array) -> Floats:
    return np.maximum(RETURN_S * series["steps"] / np.maximum(series["seconds"], 1e-3), FEWEST_RETURN_STEPS)


@quietly
def _limit(series: Array, found: Bar, family: Family) -> Floats:
    """The mean of a series that has had few events may well be higher than they show."""
    if not family.counts_events:
        return found.limit
    highest_mean = exact_law(series["y"], series["t"], family.bounded, "below").quantile(floats(1 - DOUBT))
    return np.fmax(found.limit, highest_mean)


@quietly
def _p_value(steps: Steps, level: Floats, bounded: bool) -> Floats:
    return exact_law(steps.y, steps.t, bounded, "above").cdf(level)
