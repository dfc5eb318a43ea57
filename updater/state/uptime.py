"""When a stream with `per` was being watched. That time is its exposure.

Time while the daemon was down is no exposure, since silence then is no evidence. But if events dated in such a gap do
arrive, held by a client or loaded from a file, the gap counts from the first of them to the last: otherwise they would
be events without exposure, and a spike.

A few events with a wrong date would stretch that over years, and all keys share the exposure. So a hole between events
in a gap is left out if it is an outlier: far longer than the time in which the middle half of all events fell, and far
longer than the usual hole. This is judged anew at each reading, so the order of arrival does not matter.
"""

import math
from typing import Any

import numpy as np

from updater.arrays.saving import Saved
from updater.arrays.types import Flags, Floats
from updater.inference.numerics import clipped

MOST_SPANS = 1000  # of live time
MOST_RUNS = 16  # of events in one gap
OUTLIER = 10  # times the usual length
MOST_OUTLIERS = 3  # more holes of such a length are the way that the stream is
SHORTEST_USUAL_S = 360.0  # so that a hole of under an hour is never an outlier
START, END, EVENTS = range(3)  # the columns of a span


class Uptime(Saved):
    """Spans of time in order: those in which the daemon was live, and runs of events in the gaps before them."""

    saves = ("_live", "_runs")

    def __init__(self, of_counters: bool = False) -> None:
        self.of_counters = of_counters
        self._live: Floats = np.zeros((0, 3))
        self._runs: Floats = np.zeros((0, 3))

    def watch(self, since: float, now: float) -> None:
        if len(self._live) and since <= self._live[-1, END]:
            self._live[-1, END] = max(now, self._live[-1, END])
            return
        self._live = np.vstack([self._live, [since, now, 0]])
        if len(self._live) > MOST_SPANS:  # close the oldest gap by moving what lies before it, keeping its length
            start = self._live[1, START]
            self._live[1, START] -= self.exposure(-math.inf, start)
            self._live = self._live[1:]
            self._runs = self._runs[self._runs[:, START] > start]

    def cover(self, times: Floats, events: Floats) -> None:
        """So many events arrived with these times, in order. Running totals account for the time between them too."""
        if not len(self._live) or times[-1] > self._live[-1, END]:  # the daemon is taking them, so it is watching
            self.watch(self._live[-1, END] if len(self._live) else times[-1], times[-1])
        live = self._live
        span = np.searchsorted(live[:, END], times)  # the live span that each is in, or before
        in_gap = times < live[span, START]
        live[:, EVENTS] += np.bincount(span[~in_gap], events[~in_gap], len(live))
        new = np.column_stack([times, times, events])[in_gap]
        if self.of_counters:
            gaps = self._gap_spans().clip(times[0], times[-1])
            new = np.column_stack([gaps, np.bincount(span[in_gap], events[in_gap], len(live))])
            new = new[new[:, START] < new[:, END]]
        if len(new):
            self._runs = self._merged(np.vstack([self._runs, new]))

    def _merged(self, runs: Floats) -> Floats:
        """Each gap keeps only its longest holes. No shorter one could be an outlier."""
        runs = runs[np.argsort(runs[:, START], kind="stable")]
        runs[:, END] = np.maximum.accumulate(runs[:, END])
        gap = self._gaps(runs)
        holes = np.where(np.diff(gap, prepend=-1) > 0, math.inf, runs[:, START] - np.roll(runs[:, END], 1))
        longest_first = np.lexsort((-holes, gap))
        is_long = np.arange(len(runs)) - np.searchsorted(gap, gap) < MOST_RUNS
        firsts = np.sort(longest_first[is_long & (holes[longest_first] > 0)])
        ends = np.maximum.reduceat(runs[:, END], firsts)
        return np.column_stack([runs[firsts, START], ends, np.add.reduceat(runs[:, EVENTS], firsts)])

    def _gaps(self, runs: Floats) -> Any:
        return np.searchsorted(self._live[:, START], runs[:, START], side="right")

    def exposure(self, start: Any, end: Any, half_life_s: float | None = None) -> Floats:
        """The seconds that count from each start to each end; with a half-life, weighted by their age at that end."""
        return _overlap(self._spans(), start, end, half_life_s)

    def seconds(self, start: Any, end: Any, half_life_s: float | None = None) -> Floats:
        """The same for alerts. A counter tells how much came during a downtime but not when, so they pass over that."""
        return _overlap(self._live[:, :EVENTS] if self.of_counters else self._spans(), start, end, half_life_s)

    def downtime(self, start: Floats, end: Floats) -> Floats:
        return _overlap(self._gap_spans(), start, end)

    def _gap_spans(self) -> Floats:
        return np.column_stack([np.append(-math.inf, self._live[:, END])[:-1], self._live[:, START]])

    def _spans(self) -> Floats:
        runs = self._runs
        if not len(runs):
            return self._live[:, :EVENTS]
        holes = np.column_stack([runs[:-1, END], runs[1:, START]])[np.diff(self._gaps(runs)) == 0]
        is_outlier = outliers(holes[:, END] - holes[:, START], self._interquartile_s())
        return np.vstack([self._live[:, :EVENTS], runs[:, :EVENTS], holes[~is_outlier]])

    def _interquartile_s(self) -> float:
        """The time in which the middle half of all events fell, taking them as even within each span."""
        spans = np.vstack([self._live, self._runs])
        spans = spans[np.argsort(spans[:, START])]
        before = np.append(0, spans[:, EVENTS].cumsum())
        quartiles = np.interp(before[-1] * np.array([0.25, 0.75]), before.repeat(2)[1:-1], spans[:, :EVENTS].ravel())
        return float(quartiles[1] - quartiles[0])


def outliers(holes_s: Floats, interquartile_s: float) -> Flags:
    """Which holes between events are so long that the events beyond them must have a wrong date."""
    usual_s = np.sort(holes_s)[:-MOST_OUTLIERS].max(initial=max(interquartile_s, SHORTEST_USUAL_S))
    return holes_s > OUTLIER * usual_s


def _overlap(spans: Floats, start: Any, end: Any, half_life_s: float | None = None) -> Floats:
    start = np.asarray(start, float)[..., None]
    end = np.asarray(end, float)[..., None]
    lows = clipped(spans[:, START], start, end)
    highs = clipped(spans[:, END], start, end)
    if half_life_s is None:
        return np.asarray((highs - lows).sum(axis=-1))
    rate = math.log(2) / half_life_s
    return np.asarray((np.exp(rate * (highs - end)) * -np.expm1(rate * (lows - highs))).sum(axis=-1) / rate)
