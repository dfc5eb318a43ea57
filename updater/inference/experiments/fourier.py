"""Quantiles of the logarithm of a ratio of two conjugate posteriors, from its characteristic function.

That function is a ratio of gamma functions, and Gil-Pelaez' inversion by the midpoint rule converges geometrically.
This is the quick way for small counts. It checks itself, and gives NaN where it has not converged.
"""

import math
from functools import cache

import numpy as np

from updater.arrays.types import Array, Floats, Ints
from updater.inference.laws.curves import ConjugateCurves
from updater.inference.numerics import floats

MOST_TERMS = 200
LOG_LAST_TERM = math.log(1e-6)
STEPS, LAST_STEP = 4, 0.01  # Halley's method leaves about the cube of its last step, in standard deviations


@cache
def _series(terms: int) -> tuple[Array, Array]:
    """For a period of 1: zero and the imaginary powers, and the weights that turn terms into F - 1/2, F' and F''/2."""
    turns = 2j * np.pi * (np.arange(terms) + 0.5)
    return np.r_[0, turns], np.pad(np.array([2 / turns, np.full(terms, 2), -turns]).T, [(1, 0), (0, 0)])


def polish(curves: ConjugateCurves, rows: Ints, guesses: Floats, sd: Floats, chances: Floats, terms: int) -> Floats:
    """Rows are (2, pairs), the control first. Guesses are (pairs, chances), and sd is (pairs, 1)."""
    turns, weights = _series(terms)
    lengths = curves.tail_length.take(rows)
    period = 8.0 * sd + 17.0 * np.maximum(lengths[0], lengths[1])[:, None]  # the sum repeats only beyond both tails
    powers = turns / period
    own = curves.log_moments(rows, powers)
    logs = own[1] + own[0].conj()
    logs -= logs[:, :1]
    last = logs.real[:, -1:]
    is_sound, found = last < LOG_LAST_TERM, guesses
    for _ in range(STEPS):
        sums = (np.exp(logs[:, None] - found[..., None] * powers[:, None]) @ weights).real
        newton = (chances - 0.5 + sums[..., 0]) / sums[..., 1]
        found = found + period * newton / (1.0 + newton * sums[..., 2] / sums[..., 1])
        # Judged by Newton's step, since Halley's is also small where the density vanishes.
        is_solved = is_sound & (np.abs(newton) < LAST_STEP * sd / period)
        if np.count_nonzero(is_solved) == is_solved.size:
            return floats(found)
        if (is_solved == is_sound).all():
            break
        found = found.clip(guesses - 2 * sd, guesses + 2 * sd)  # the sum has false roots a period away
    found[~is_solved] = np.nan
    nearly = np.flatnonzero(~is_sound & (last < LOG_LAST_TERM * 0.6))
    if len(nearly) and 3 * terms <= MOST_TERMS:
        found[nearly] = polish(curves, rows[:, nearly], guesses[nearly], sd[nearly], chances, 3 * terms)
    return found
