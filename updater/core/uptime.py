"""When a stream with `per` was being watched. That time is its exposure.

Time while the daemon was down is no exposure, since silence then is no evidence. But if events dated in such a gap do
arrive, held by a client or loaded from a file, the gap counts from the first of them to the last: otherwise they would
be events without exposure, and a spike.
"""

import math
from typing import Any

import numpy as np

from updater.inference.arrays import Floats

MOST_SPANS = 1000
UNFILLED = (math.inf, -math.inf)


class Uptime:
    def __init__(self) -> None:
        self._live: list[tuple[float, float]] = []
        self._filled: list[tuple[float, float]] = []  # in the gap before each live span

    def watch(self, since: float, now: float) -> None:
        if self._live and since <= self._live[-1][1]:
            self._live[-1] = (self._live[-1][0], max(now, self._live[-1][1]))
            return
        self._live.append((since, now))
        self._filled.append(UNFILLED)
        if len(self._live) > MOST_SPANS:  # close the oldest gap by moving what lies before it, keeping its length
            start, end = self._live[1]
            self._live[:2] = [(start - float(self.seconds(-math.inf, start)), end)]
            self._filled[:2] = [UNFILLED]

    def cover(self, times: Floats, is_unbroken: bool = False) -> None:
        """Events arrived with these times, in order. Running totals account for all the time between them too."""
        if not self._live or times[-1] > self._live[-1][1]:  # the daemon is taking them, so it is watching
            self.watch(self._live[-1][1] if self._live else float(times[-1]), float(times[-1]))
        starts, ends = np.array(self._live).T
        lows = np.append(-math.inf, ends[:-1])
        for gap in np.flatnonzero((times[0] < starts) & (times[-1] > lows)).tolist():
            own = times if is_unbroken else times[(times > lows[gap]) & (times < starts[gap])]
            if len(own):
                first, last = self._filled[gap]
                self._filled[gap] = (min(first, float(own[0])), max(last, float(own[-1])))

    def seconds(self, start: Any, end: Any, half_life_s: float | None = None) -> Floats:
        """Watched seconds from each start to each end; with a half-life, weighted by their age at that end."""
        lows, highs = self._spans()
        start, end = np.asarray(start, float)[..., None], np.asarray(end, float)[..., None]
        lows, highs = np.clip(lows, start, end), np.clip(highs, start, end)
        if half_life_s is None:
            return np.asarray((highs - lows).sum(axis=-1))
        rate = math.log(2) / half_life_s
        return np.asarray((np.exp(rate * (highs - end)) * -np.expm1(rate * (lows - highs))).sum(axis=-1) / rate)

    def _spans(self) -> Floats:
        edges = [-math.inf, *(edge for span in self._live for edge in span)][:-1]
        gaps = zip(self._filled, edges[::2], edges[1::2], strict=True)
        filled = [(max(first, low), min(last, high)) for (first, last), low, high in gaps]
        return np.array([span for span in self._live + filled if span[0] < span[1]]).reshape(-1, 2).T

    def save(self) -> list[Any]:
        return [list(self._live), list(self._filled)]

    def restore(self, saved: list[Any]) -> None:
        self._live, self._filled = ([(first, last) for first, last in spans] for spans in saved)
