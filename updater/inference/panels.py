"""The figures of a density that is known only as a function, read from the grid that integrates it."""

import math
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from updater.arrays.types import Floats, Generator, Ints
from updater.inference.integration import ORDER, TO_SERIES, WEIGHTS, Integrand, refine
from updater.inference.numerics import blocks, floats
from updater.inference.search import newton, summit

NEGLIGIBLE = math.log(1e-18)
SMALL_TAIL = 1e-3  # below this a tail gets a grid of its own, to keep its leading digits
HEADROOM = 1.25  # of the envelope in rejection sampling, over the highest node of each panel
BLOCK_NODES = 1 << 14


class Panels:
    """Normalised densities, one for each key. A key whose function has no mass gets NaN for every figure.

    An `x` or `p` has the keys along its last axis.
    """

    def __init__(self, integrand: Integrand) -> None:
        self.integrand = integrand
        self.scale = integrand.measure.scale
        self.keys = np.arange(len(integrand.landmarks))
        # In a range with no end, a tail can hold much of the mean or variance and next to none of the mass.
        grid = refine(integrand, self.keys, powers=3 if math.isinf(self.scale.high) else 1)
        self.log_totals = grid.log_totals(len(self.keys))
        self.log_mass = self.log_totals[0]
        self.exists = np.isfinite(self.log_mass)
        kept = np.flatnonzero((grid.log_mass >= self.log_totals[:, grid.row] + NEGLIGIBLE).any(axis=0))
        self.grid = grid = grid.take(kept[np.lexsort((grid.low[kept], grid.row[kept]))])
        self.first = np.searchsorted(grid.row, self.keys)
        self.last = np.searchsorted(grid.row, self.keys, side="right") - 1
        # The density at the nodes, with each panel running from −1 to 1. It is scaled twice, because the log of a huge
        # mass has too few digits to make it sum to 1.
        heights = np.exp(grid.logs - self.log_mass[grid.row]) * (grid.high - grid.low) / 2
        heights = np.where(self.exists[grid.row], heights, 1.0)
        self.heights = heights / self._by_key(heights * WEIGHTS[:, None])[grid.row]
        self.weights = self.heights * WEIGHTS[:, None]
        self.masses = self.weights.sum(axis=0)

    def _by_key(self, values: Floats) -> Floats:
        return floats(np.bincount(self.grid.row, values.sum(axis=0), len(self.keys)))

    def _existing(self, figure: Floats) -> Floats:
        return np.where(self.exists, figure, np.nan)

    def log_density(self, x: Floats) -> Floats:
        logs = self.integrand.log_density(x, self.keys) - self.log_mass
        return self._existing(np.where((x < self.scale.low) | (x > self.scale.high), -np.inf, logs))

    def mean(self) -> Floats:
        return self._moments[0]

    def sd(self) -> Floats:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """The mean and standard deviation; NaN if the tail is too heavy to have one."""
        grid = self.grid
        mean = self._by_key(self.weights * grid.x)
        moments = [mean, np.sqrt(self._by_key(self.weights * (grid.x - mean[grid.row]) ** 2))]
        far = np.abs(grid.x[-1]) > 1e20 * np.abs(self.heaviest()[grid.row]).clip(1, None)
        for power, log_total in enumerate(self.log_totals[1:], 1):
            diverges = self._by_key(far * np.exp(grid.log_mass[power] - log_total[grid.row])[None]) > 0.1
            moments[power - 1] = np.where(diverges, np.nan, moments[power - 1])
        return self._existing(moments[0]), self._existing(moments[1])

    def heaviest(self) -> Floats:
        """For each key, a value in the thick of its mass."""
        return floats(self.grid.x[ORDER // 2, self._find(self._before, np.full(len(self.keys), 0.5), self.keys)])

    def mode(self) -> Floats:
        x = self.grid.x.T.ravel()
        logs = (self.grid.logs - self.scale.log_slope(self.grid.x)).T.ravel()
        starts, ends = self.first * ORDER, (self.last + 1) * ORDER - 1
        highest = np.maximum.reduceat(logs, starts) if len(starts) else logs
        tops = np.flatnonzero(logs == highest[self.grid.row].repeat(ORDER))
        best = tops[np.searchsorted(tops, starts)]
        reach = x[np.minimum(best + 2, ends)] - x[np.maximum(best - 2, starts)]
        return self._existing(summit(self.log_density, x[best], reach, self.scale))

    @cached_property
    def _before(self) -> Floats:
        """The mass of its key that lies before each panel."""
        place = np.arange(len(self.masses)) - self.first[self.grid.row]
        table = np.zeros((len(self.keys), place.max(initial=0) + 2))
        table[self.grid.row, place + 1] = self.masses
        return floats(table.cumsum(axis=1)[self.grid.row, place])

    def _find(self, starts: Floats, values: Floats, keys: Ints) -> Ints:
        """For each value, the last panel of its key that starts at or before it."""
        panel = np.searchsorted(self.grid.row + 1j * starts, keys + 1j * np.nan_to_num(values), side="right") - 1
        return np.asarray(panel.clip(self.first[keys], self.last[keys]))

    def _series(self, panel: Ints) -> tuple[Floats, Floats]:
        """Chebyshev terms of the density in each panel, and of its integral."""
        density = np.einsum("tn,np->tp", TO_SERIES, self.heights[:, panel])
        return density, chebyshev.chebint(density, lbnd=-1)

    def _spread_out(self, values: Floats) -> tuple[tuple[int, ...], Floats, Ints]:
        values, keys = np.broadcast_arrays(values, self.keys)
        return values.shape, values.ravel(), keys.ravel()

    def quantile(self, p: Floats) -> Floats:
        shape, p, keys = self._spread_out(p)
        x = np.concatenate([self._quantile(p[part], keys[part]) for part in blocks(len(p), BLOCK_NODES)])
        return self._existing(np.select([p <= 0, p >= 1], [self.scale.low, self.scale.high], x).reshape(shape))

    def _quantile(self, p: Floats, keys: Ints) -> Floats:
        panel = self._find(self._before, p, keys)
        mass = self.masses[panel]
        share = ((p - self._before[panel]) / mass).clip(0, 1)
        density, integral = self._series(panel)

        def miss(u: Floats, rows: Ints) -> tuple[Floats, Floats]:
            value, slope = (chebyshev.chebval(u, terms[:, rows], tensor=False) for terms in (integral, density))
            return value / mass[rows] - share[rows], slope / mass[rows]

        ones = np.ones(len(p))
        u = newton(miss, 2 * share - 1, -ones, ones, 1e-5 * ones)
        return self.scale.from_line(self._line(panel, (u + 1) / 2))

    def _line(self, panel: Ints, share: Floats) -> Floats:
        return floats(self.grid.low[panel] + share * (self.grid.high - self.grid.low)[panel])

    def sf(self, x: Floats) -> Floats:
        return self.cdf(x, upper=True)

    def cdf(self, x: Floats, upper: bool = False) -> Floats:
        shape, x, keys = self._spread_out(x)
        t = self.scale.to_line(x.clip(self.scale.low, self.scale.high))
        panel = self._find(self.grid.low, t, keys)
        low, high = self.grid.low[panel], self.grid.high[panel]
        u = (2 * (t - low) / (high - low) - 1).clip(-1, 1)
        below = self._before[panel] + chebyshev.chebval(u, self._series(panel)[1], tensor=False)
        tail = floats(1 - below if upper else below)
        small = np.flatnonzero(tail < SMALL_TAIL)
        for part in blocks(len(small), BLOCK_NODES // (ORDER + len(self.integrand.measure.edges))):
            rows = small[part]
            endless = np.full(len(rows), np.inf)
            grid = refine(self.integrand, keys[rows], within=(t[rows], endless) if upper else (-endless, t[rows]))
            tail[rows] = np.exp(grid.log_totals(len(rows))[0] - self.log_mass[keys[rows]])
        tail[np.isinf(t)] = (t[np.isinf(t)] < 0) == upper
        return self._existing(tail.clip(0, 1).reshape(shape))

    def draw(self, count: int, rng: Generator) -> Floats:
        """Samples for the only key, by rejection under a staircase; by inverting the grid if nothing bounds it."""
        ceilings = self.grid.logs.max(axis=0) + math.log(HEADROOM)
        areas = self.heights.max(axis=0)
        drawn = [np.empty(0)]
        left = count
        while left > 0:
            size = min(4 * left + 16, 4 * BLOCK_NODES)
            panel = rng.choice(len(areas), size, p=areas / areas.sum())
            x, logs = self.integrand.on_line(self._line(panel, rng.random(size))[None], np.zeros(size, np.intp))
            chance = np.exp(logs[0] - ceilings[panel])
            if chance.max() > 1 or chance.mean() < 0.01:
                return self.quantile(rng.random((count, 1)))[:, 0]
            drawn.append(x[0, rng.random(size) < chance][:left])
            left -= len(drawn[-1])
        return np.concatenate(drawn)
