"""Roots and peaks of many functions at once."""

from collections.abc import Callable

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.inference.numerics import TINY, quietly
from updater.inference.scales import Scale

Miss = Callable[[Floats, Ints], tuple[Floats, Floats]]

MOST_ROUNDS = 200
PATIENCE = 8  # after so many secants every other round halves the bracket, which bounds the slowest case


def newton(miss: Miss, start: Floats, low: Floats, high: Floats, tolerance: Floats) -> Floats:
    """Roots of rising functions by Newton's method, bisecting whenever a step would leave the bracket or dawdle.

    `miss(x, rows)` gives the value and slope of those rows' functions, whose values should be of the order of 1. A root
    is taken once the value is small and the step within `tolerance`; the error left is about the square of that.
    """
    roots = start.copy()
    rows = np.flatnonzero(low < high)
    x, low, high = start[rows], low[rows], high[rows]
    last = np.full(len(rows), np.inf)
    for _ in range(MOST_ROUNDS):
        if not len(rows):
            break
        value, slope = miss(x, rows)
        low, high = np.where(value < 0, x, low), np.where(value < 0, high, x)
        step = np.where(value == 0, 0.0, value / slope)
        trusted = (x - step >= low) & (x - step <= high) & (np.abs(step) <= 0.7 * last) & np.isfinite(slope)
        moved = np.where(trusted, x - step, _between(low, high))
        last = np.where(trusted, np.abs(step), np.inf)
        roots[rows] = moved
        going = ((last > tolerance[rows]) | (np.abs(value) > 3e-4)) & (moved != x)
        rows, x, low, high, last = rows[going], moved[going], low[going], high[going], last[going]
    return roots


def _between(low: Floats, high: Floats) -> Floats:
    """A middle that halves the orders of magnitude first, if the bracket spans many."""
    floor = np.maximum(low, TINY)
    is_wide = high - low > 4 * (1 + np.minimum(np.abs(low), np.abs(high)))
    middle = np.where(is_wide, np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2), low / 2 + high / 2)
    return np.where((low >= 0) & (high > 4 * floor), np.sqrt(floor) * np.sqrt(high), middle)


@quietly
def secant(move: Callable[[Ints, Floats], Floats], start: Floats, tolerance: Floats) -> Floats:
    """Roots of functions whose slope and bracket are unknown. `move(rows, x)` is a rough step from x towards the root,
    and has the right sign.

    >>> secant(lambda rows, x: 2 - x**2, np.array([1.0]), np.array([1e-9])).round(8)
    array([1.41421356])
    """
    roots = start.copy()
    rows = np.isfinite(start).nonzero()[0]
    if not len(rows):
        return roots
    x = start[rows]
    tolerance = tolerance[rows]
    low, high = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
    last_x = last_step = x
    for turn in range(MOST_ROUNDS):
        step = move(rows, x)
        low, high = np.where(step > 0, x, low), np.where(step < 0, x, high)
        guess = x + step
        if turn:
            gain = (x - last_x) / (last_step - step)
            boldest = 4.0**turn
            guess = x + step * np.where((gain > 0) & (gain < boldest), gain, boldest)
            astray = (guess < low) | (guess > high)
            if turn >= PATIENCE and turn % 2 == 0:
                astray |= np.abs(guess - x) > tolerance  # a secant that has arrived is far better than the middle
            if np.count_nonzero(astray):
                middle = (low + high) / 2
                guess = np.where(astray & np.isfinite(middle), middle, guess)
        roots[rows] = guess
        last_x, last_step, x = x, step, guess
        going = np.abs(x - last_x) > tolerance
        if not (left := np.count_nonzero(going)):
            break
        if left < len(rows):
            rows = rows[going]
            state = np.array([x, last_x, last_step, low, high, tolerance])
            x, last_x, last_step, low, high, tolerance = state[:, going]
    return roots


def summit(log_density: Callable[[Floats], Floats], start: Floats, reach: Floats, scale: Scale) -> Floats:
    """The mode of each density, given that it has a peak within `reach` of `start`. `log_density` takes (m, keys)."""
    best, height = start, log_density(start[None])[0]
    for _ in range(25):
        reach = reach / 2
        trials = np.stack([best - reach, best + reach]).clip(*scale.inside)
        for trial, trial_height in zip(trials, log_density(trials), strict=True):
            best, height = np.where(trial_height > height, trial, best), np.fmax(trial_height, height)
    return peak_or_end(log_density, best, scale)


def peak_or_end(log_density: Callable[[Floats], Floats], peak: Floats, scale: Scale) -> Floats:
    """Each peak, or an end of the range that is as high. NaN if both ends are, as for a flat density."""
    heights = log_density(np.stack(np.broadcast_arrays(peak, *scale.inside)))
    at_low, at_high = heights[1:] >= heights[0] - 1e-12
    return np.select([at_low & at_high, at_low, at_high], [np.nan, scale.low, scale.high], peak)
