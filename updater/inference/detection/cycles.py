"""The daily or weekly cycle of a series, so that a step is judged against what is usual at its hour.

Each hour's level (its log rate, or log odds) is kept for three weeks. As a day begins, its hours get the median of the
same hours on earlier days or in earlier weeks, so one outage, holiday or change of level leaves no echo.

- A series has no cycle until hours a period apart have been far more alike than hours half a period apart. Noise,
  bursts, drift and growth are all less alike the further apart they are.
- A cycle that has been found is kept. If it fades, the medians go flat.
- A step of many hours, such as a silent night, is spread evenly over them.

A series is a record of `CYCLE`, and a record of zeros is a new series.
"""

from typing import NamedTuple

import numpy as np

from updater.arrays.types import Array, Flags, Floats, Ints
from updater.inference.numerics import TINY, clipped, floats

HOUR_S = 3600
DAY = 24
WEEK = 168  # hours
PAST = 3 * WEEK
ADDED = 0.5  # events, to each hour's, so that an empty hour has a logarithm
FEW_EVENTS = 5  # An hour that had fewer is a precedent for none at all.
FEWEST_PERIODS = 3
LONGEST_LULL = 4 * DAY  # a longer time without events is an outage, and no part of a cycle
SMALLEST_SWING = 0.15  # in the log; less would not be reported as a change anyway
LIKENESS = 0.5  # the log of how many times more alike the hours must be
LUCK = 5.5  # and at least this much over the root of the number of pairs, which is some four standard errors

CYCLE = np.dtype(
    [
        ("hour", np.int64),  # of the latest step, since 1970
        ("first", np.int64),  # the hour since which levels have been kept
        ("busy", np.int64),  # the last hour that had events
        ("y", np.float64),  # so far in that hour
        ("t", np.float64),
        ("centre", np.float32),  # where in an hour the data lies: 0 for hourly rows, ½ for a steady flow
        ("steps", np.float32),
        ("is_even", np.bool_),  # a week has shown the days to be alike
        ("period", np.int16),  # 0 for none
        ("usual", np.float16, (DAY + 2,)),  # today's hours and one more at each end, relative to the whole period
        ("levels", np.float16, (PAST + DAY,)),  # ending with today's; NaN for an hour without data
    ],
    align=True,
)


class Period(NamedTuple):
    """A length of cycle, and how it is recognised."""

    hours: int
    kept: int  # so many of them make the medians
    other_lag: int  # hours this far apart differ, if there is such a cycle
    quantile: float  # of the differences: one that a working day or a weekend moves, and a short job does not


DAILY = Period(DAY, kept=9, other_lag=DAY // 2, quantile=0.75)
WEEKLY = Period(WEEK, kept=3, other_lag=3 * DAY, quantile=0.9)
PERIODS = DAILY, WEEKLY


class Usual(NamedTuple):
    """The factor on each series' rate or odds, and the least and most that an hour sooner or later would bring."""

    factor: Floats
    least: Floats
    most: Floats

    def widened(self, margin: Floats) -> Usual:
        """With at least this ratio between the factor and either end of the range."""
        least = np.minimum(self.least, self.factor / margin)
        return Usual(self.factor, least, np.maximum(self.most, self.factor * margin))


def follow(series: Array, y: Floats, t: Floats, began: Floats, ended: Floats, bounded: bool) -> Usual:
    """Add one step, with t > 0, to each series, and say what is usual for it.

    >>> series, one = np.zeros(1, CYCLE), np.ones(1)
    >>> for hour in range(4 * 24 + 16):  # nine times as busy after noon
    ...     y, time = one * (900 if hour % 24 >= 12 else 100), one * hour * 3600
    ...     factor = follow(series, y, one, time, time, bounded=False).factor
    >>> factor.round(1)
    array([1.8])
    """
    hours = (ended - began) / HOUR_S
    pieces = np.where(hours > LONGEST_LULL, 1, np.maximum(np.rint(hours), 1))
    y = y / pieces
    t = t / pieces
    piece_s = (ended - began) / pieces
    time = began + piece_s / 2
    _learn(series, y, t, time, bounded)
    factor, least, most = usual(series, time)
    for piece in range(1, int(pieces.max(initial=0))):
        rows = np.flatnonzero(pieces > piece)
        own = series[rows]
        time = began[rows] + (piece + 0.5) * piece_s[rows]
        _learn(own, y[rows], t[rows], time, bounded)
        series[rows] = own
        for total, more in zip((factor, least, most), usual(own, time), strict=True):
            total[rows] += more
    return Usual(factor / pieces, least / pieces, most / pieces)


def usual(series: Array, time: Floats) -> Usual:
    """At a time in or near the hour of each series' latest step."""
    if not series["period"].any():
        return Usual(*np.ones((3, len(series))))
    near = floats(series["usual"][np.arange(len(series)), series["hour"] % DAY + np.arange(3)[:, None]])
    is_unknown = np.isnan(near) | (series["period"] == 0)
    before, own, after = np.where(is_unknown, np.where(is_unknown[1], 0, near[1]), near)
    offset = clipped(time / HOUR_S - series["hour"] - series["centre"], -1.0, 1.0)
    rise = own - before
    next_rise = after - own
    # There is no slope at a peak, and little beside a cliff such as opening time.
    steepest = np.where(rise * next_rise > 0, 2 * np.minimum(np.abs(rise), np.abs(next_rise)), 0)
    between = own + offset * clipped((rise + next_rise) / 2, -steepest, steepest)
    least = np.minimum(np.minimum(before, after), own)
    most = np.maximum(np.maximum(before, after), own)
    return Usual(np.exp(between), np.exp(least), np.exp(most))


def age(series: Array) -> Ints:
    """The hours for which each series' levels have been kept."""
    return np.asarray(series["hour"] - series["first"])


def is_learning(series: Array, period: Period) -> Flags:
    """Whether a series may have this cycle, and be too young for it to have been found."""
    return np.asarray((age(series) < FEWEST_PERIODS * period.hours + DAY) & (series["period"] < period.hours))


def is_unknown(series: Array) -> Flags:
    """Whether a series may yet be surprised by an evening or a weekend.

    That ends two days after a weekly cycle is found, which is time to measure what the cycle leaves unexplained.
    """
    return np.asarray((age(series) < PAST + 2 * DAY) & ~series["is_even"])


def mean_before(series: Array, time: Floats) -> Floats:
    """The mean rate, or odds, over the last whole period before a time. It is NaN if no hour of that is known."""
    hours = (series["hour"] // DAY * DAY - PAST)[:, None] + np.arange(PAST + DAY)
    hours_before = (time // HOUR_S)[:, None] - hours
    counts = (hours_before > 0) & (hours_before <= series["period"][:, None]) & ~np.isnan(series["levels"])
    total = np.where(counts, np.exp(floats(series["levels"])), 0).sum(axis=1)
    return np.where(counts.any(axis=1), total / np.maximum(counts.sum(axis=1), 1), np.nan)


def has_precedent(series: Array, rates: Floats, hourly_t: Floats) -> Flags:
    """Whether each rate is one that its series had around this hour a day or a week ago.

    A period counts only until the series is old enough to have learned it. Before that, one earlier day or week cannot
    say what is usual, but it does say what is no surprise. `hourly_t` is the exposure of an hour.
    """
    found = np.zeros(len(series), bool)
    around = PAST + series["hour"][:, None] % DAY + np.arange(-1, 2)
    log_rates = np.log(np.maximum(rates, TINY))
    for period in PERIODS:
        levels = floats(np.take_along_axis(series["levels"], around - period.hours, axis=1))
        least = np.fmin.reduce(levels, axis=1) - SMALLEST_SWING
        most = np.fmax.reduce(levels, axis=1) + SMALLEST_SWING
        least[least < np.log(FEW_EVENTS / hourly_t)] = -np.inf
        found |= is_learning(series, period) & (least <= log_rates) & (log_rates <= most)
    return found


def _learn(series: Array, y: Floats, t: Floats, time: Floats, bounded: bool) -> None:
    hours = time / HOUR_S
    hour = np.floor(hours)
    if len(turning := ((hour != series["hour"]) | (series["t"] == 0)).nonzero()[0]):
        _turn_hour(series, turning, hour[turning].astype(np.int64), bounded)
    series["y"] += y
    series["t"] += t
    series["steps"] = np.minimum(series["steps"] + 1, 2**16)
    series["centre"] += (hours - hour - series["centre"]) / series["steps"]


def _turn_hour(series: Array, rows: Ints, hour: Ints, bounded: bool) -> None:
    """Store the level of the hour that has ended. The hours of too long a lull are struck out."""
    last, y, t = (series[name][rows] for name in ("hour", "y", "t"))
    series["levels"][rows, PAST + last % DAY] = np.log((y + ADDED) / np.maximum(t - y + ADDED if bounded else t, TINY))
    busy = np.select([t == 0, y > 0], [hour, last], series["busy"][rows])
    series["busy"][rows] = busy
    if len(out := np.flatnonzero(last - busy > LONGEST_LULL)):
        hours = (last[out] // DAY * DAY - PAST)[:, None] + np.arange(PAST + DAY)
        series["levels"][rows[out]] = np.where(hours > busy[out, None], np.nan, series["levels"][rows[out]])
    series["hour"][rows] = hour
    series["y"][rows] = series["t"][rows] = 0
    days = hour // DAY - last // DAY
    days[t == 0] = PAST  # A new series has nothing to keep.
    series["first"][rows] = np.where(np.abs(days) * DAY > PAST, hour, np.minimum(series["first"][rows], hour))
    if days.any():
        _turn_day(series, rows[days != 0], days[days != 0])


def _turn_day(series: Array, rows: Ints, days: Ints) -> None:
    """Move the levels on by so many days, or back if data that was held up arrives, and work out today's shape."""
    source = np.arange(PAST + DAY) + days[:, None] * DAY
    moved = np.take_along_axis(series["levels"][rows], np.clip(source, 0, PAST + DAY - 1), axis=1)
    levels = np.where((source >= 0) & (source < PAST + DAY), moved, np.nan).astype(np.float32)
    series["levels"][rows] = levels
    past = levels[:, :PAST]
    before = series["period"][rows]
    for period in PERIODS:
        has_enough = ~np.isnan(past[:, : PAST - FEWEST_PERIODS * period.hours + DAY]).all(axis=1)
        open_to = np.flatnonzero((before < period.hours) & has_enough)
        series["period"][rows[open_to[_repeats(past[open_to], period)]]] = period.hours
    # Without a daily cycle to explain them, hours half a day apart must be alike as well.
    swing = np.fmax(_swing(past, WEEKLY), np.where(series["period"][rows] > 0, 0, _swing(past, DAILY)))
    series["is_even"][rows] = (age(series)[rows] >= WEEK) & (swing <= SMALLEST_SWING)
    for hours, kept, *_ in PERIODS:
        own = series["period"][rows] == hours
        periods = past[own].reshape(-1, PAST // hours, hours)
        latest = np.argsort(~np.isnan(periods).all(axis=2), kind="stable")[:, -kept:]  # that have data
        shape = _shape(np.take_along_axis(periods, latest[:, :, None], axis=1))
        series["usual"][rows[own]] = shape[:, np.arange(-1, DAY + 1) % hours]


def _repeats(past: Array, period: Period) -> Array:
    """Whether hours a period apart are clearly more alike than others."""
    levels = past[:, -period.kept * period.hours :]
    alike = np.abs(levels[:, period.hours :] - levels[:, : -period.hours])
    pairs = np.maximum((~np.isnan(alike)).sum(axis=1), 1)
    swing = _swing(past, period)
    needed = np.exp(np.maximum(LIKENESS, LUCK / np.sqrt(pairs)))
    return np.asarray((swing > SMALLEST_SWING) & (swing > needed * _quantile(alike, period.quantile)))


def _swing(past: Array, period: Period) -> Array:
    """How much hours differ that would be unlike under this cycle."""
    levels = past[:, -period.kept * period.hours :]
    return _quantile(np.abs(levels[:, period.other_lag :] - levels[:, : -period.other_lag]), period.quantile)


def _shape(levels: Array) -> Array:
    """Tukey's median polish of periods by hours: what is left for each hour once each period has its own level."""
    of_hours = _quantile(levels.swapaxes(1, 2), 0.5)
    of_periods = _quantile(levels - of_hours[:, None], 0.5)
    of_hours = _quantile((levels - of_periods[:, :, None]).swapaxes(1, 2), 0.5)
    # They are relative to the mean rate. The mean of the logs would move with every hour that is nearly empty.
    of_hours = of_hours - np.fmax.reduce(of_hours, axis=1, keepdims=True)
    known = (~np.isnan(of_hours)).sum(axis=1, keepdims=True)
    mean = np.maximum(np.nansum(np.exp(of_hours), axis=1, keepdims=True), 1) / np.maximum(known, 1)
    return np.asarray(of_hours - np.log(mean))


def _quantile(values: Array, share: float) -> Array:
    """Along the last axis, leaving out NaN. np.nanquantile takes the rows one at a time."""
    ordered = np.sort(values)
    place = np.maximum((~np.isnan(values)).sum(axis=-1, keepdims=True) - 1, 0) * share
    low, high = (np.take_along_axis(ordered, whole(place).astype(int), -1)[..., 0] for whole in (np.floor, np.ceil))
    return np.asarray((low + high) / 2)
