"""A grid that finds the mass: adaptive integration of one function for each key, all keys at once.

- The function is a measure, which all keys share, times a factor for each key. Both are given in logs.
- It is integrated on the line (see scales.py), in panels that start at the measure's edges and the factor's landmarks.
- A panel is halved while the polynomial through its nodes is a poor fit, judged against its key's whole mass. The
  panel with the highest node always counts, so the grid homes in on mass that no landmark pointed to.
- Nodes lie a hair inside both ends of a panel. So a step cannot hide there, and a jump at an edge does no harm.
- Mass nearer an end of the range than floats can go is carried by one flat panel beyond each end.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.polynomial import chebyshev, legendre

from updater.arrays.types import Floats, Ints
from updater.inference.numerics import floats
from updater.inference.scales import Scale

ORDER = 16
TOLERANCE = 1e-10
MOST_SPLITS = 600  # for each key; only a function that is mostly rounding noise gets there
EPSILON = float(np.finfo(np.float64).eps)

NODES = floats(np.r_[-1, legendre.Legendre.basis(ORDER - 1).deriv().roots().real, 1] * (1 - 1e-9))
TO_SERIES = floats(np.linalg.inv(chebyshev.chebvander(NODES, ORDER - 1)))  # values at the nodes to Chebyshev terms
WEIGHTS = floats(chebyshev.chebval(1, chebyshev.chebint(TO_SERIES, lbnd=-1)))


@dataclass(frozen=True)
class Measure:
    """The part of an integrand that all keys share, such as a prior."""

    scale: Scale
    log_density: Callable[[Floats], Floats] = np.zeros_like
    edges: Floats = field(default_factory=lambda: np.empty(0))  # its corners, and values around its mass
    log_beyond: tuple[float, float] = (-np.inf, -np.inf)  # its mass outside scale.inside


@dataclass(frozen=True)
class Integrand:
    """A measure times a factor for each key, such as its likelihood."""

    measure: Measure
    log_factor: Callable[[Floats, Ints], Floats]  # takes x as (m, n), and the key of each of the n columns
    landmarks: Floats  # (keys, any number)

    def log_density(self, x: Floats, keys: Ints) -> Floats:
        logs = self.measure.log_density(x) + self.log_factor(x, keys)
        return np.where(np.isnan(logs), -np.inf, logs)

    def on_line(self, t: Floats, keys: Ints) -> tuple[Floats, Floats]:
        """The x of each t, and the log of the function's density on the line."""
        measure = self.measure
        scale = self.measure.scale
        x = scale.from_line(t).clip(*scale.inside)
        first, last = scale.to_line(scale.inside)
        logs = measure.log_density(x) + scale.log_slope(x)
        logs[t < first], logs[t > last] = measure.log_beyond
        logs += self.log_factor(x, keys)
        logs[~(logs < np.inf)] = -np.inf  # a pole that a node has hit exactly holds no mass
        return x, logs


@dataclass
class Grid:
    """Panels in no particular order, along the last axis of every field."""

    row: Ints
    low: Floats
    high: Floats
    x: Floats  # (ORDER, panels)
    logs: Floats
    log_mass: Floats  # (powers, panels): of the function times each power of x
    log_error: Floats

    def take(self, index: Ints) -> Grid:
        return Grid(*(values.take(index, axis=-1) for values in vars(self).values()))

    def join(self, other: Grid) -> Grid:
        return Grid(*(np.concatenate(pair, -1) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def log_totals(self, rows: int) -> Floats:
        """(powers, rows)"""
        totals = np.full((len(self.log_mass), rows), -np.inf)
        for total, log_mass in zip(totals, self.log_mass, strict=True):
            np.maximum.at(total, self.row, log_mass)
            shares = np.exp(log_mass - np.where(np.isfinite(total), total, 0)[self.row])
            total += np.log(np.bincount(self.row, shares, rows))
        return totals


def weighted_sum(weights: Floats, values: Floats) -> Floats:
    """Along the first axis. Unlike a matrix product, it starts no threads."""
    return floats(np.einsum("n,np->p", weights, values))


def _measured(integrand: Integrand, keys: Ints, row: Ints, low: Floats, high: Floats, powers: int) -> Grid:
    half = (high - low) / 2
    x, logs = integrand.on_line(low + half * (1 + NODES[:, None]), keys[row])
    # How far rounding moves a node, as a share of the panel. No amount of halving cures the noise that this causes.
    grain = EPSILON * (np.abs(x[ORDER // 2]) / (x[-1] - x[0]) + np.abs(low) / half)
    log_mass, log_error = np.empty((2, powers, len(row)))
    tilted = logs
    for power in range(powers):
        tilted = tilted + np.log(np.abs(x)) if power else logs
        top = tilted.max(axis=0)
        drop = top - tilted.min(axis=0)
        blur = 8 * EPSILON * np.abs(top)
        noise = 4 * grain * np.minimum(drop + 1, 40) + np.where(drop > 100 * (1 + blur), 0, blur)
        values = np.exp(np.fmax(tilted - top, -700))
        misfit = np.abs(weighted_sum(TO_SERIES[-1], values)) + np.abs(weighted_sum(TO_SERIES[-2], values))
        log_mass[power] = top + np.log(half * weighted_sum(WEIGHTS, values))
        log_error[power] = top + np.log(half * np.where(misfit > noise, misfit, 0))
    return Grid(row, low, high, x, logs, log_mass, log_error)


def refine(integrand: Integrand, keys: Ints, powers: int = 1, within: tuple[Floats, Floats] | None = None) -> Grid:
    """A grid with a row for each of `keys`, right for the function times x⁰, x¹, … and `within` limits on the line."""
    scale = integrand.measure.scale
    shared = integrand.measure.edges
    first, last = scale.to_line(scale.inside)
    marks = np.hstack([np.broadcast_to(shared, (len(keys), len(shared))), integrand.landmarks[keys]])
    inner = np.fmin(np.fmax(scale.to_line(marks.clip(*scale.inside)), first), last)
    edges = np.sort(np.hstack([inner, np.broadcast_to([first - 1, first, last, last + 1], (len(keys), 4))]))
    if within is not None:
        edges = edges.clip(within[0][:, None], within[1][:, None])
    row, column = np.nonzero(edges[:, 1:] > edges[:, :-1])
    grid = _measured(integrand, keys, row, edges[row, column], edges[row, column + 1], powers)
    splits = np.zeros(len(keys), np.intp)
    while True:
        allowed = grid.log_totals(len(keys))[:, grid.row] + np.log(TOLERANCE)
        is_rough = (grid.log_error >= allowed).any(axis=0, where=grid.log_error > -np.inf)
        is_rough &= splits[grid.row] < MOST_SPLITS
        if not is_rough.any():
            return grid
        row, low, high = grid.row[is_rough], grid.low[is_rough], grid.high[is_rough]
        splits += np.bincount(row, minlength=len(keys))
        middle = (low + high) / 2
        halves = np.tile(row, 2), np.concatenate([low, middle]), np.concatenate([middle, high])
        grid = grid.take(np.flatnonzero(~is_rough)).join(_measured(integrand, keys, *halves, powers))
