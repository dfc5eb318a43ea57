"""Many equations solved at once, by secants that are kept inside a bracket."""

from collections.abc import Callable

import numpy as np

from updater.inference.arrays import Floats, Ints
from updater.inference.numerics import quietly

ROUNDS = 120
PATIENCE = 8  # after so many rounds every other one halves the bracket, which bounds the slowest case


@quietly
def solve(move: Callable[[Ints, Floats], Floats], start: Floats, tolerance: Floats) -> Floats:
    """Where each `move` is zero. `move(rows, x)` is a rough step from x towards the root, and has the right sign.

    >>> solve(lambda rows, x: 2 - x**2, np.array([1.0]), np.array([1e-9])).round(8)
    array([1.41421356])
    """
    roots = start.copy()
    rows = np.flatnonzero(np.isfinite(start))
    x, tolerance = start[rows], tolerance[rows]
    low, high = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
    last_x = last_step = x
    for turn in range(ROUNDS):
        if not len(rows):
            break
        step = move(rows, x)
        low, high = np.where(step > 0, x, low), np.where(step < 0, x, high)
        guess = x + step
        if turn:
            gain, boldest = (x - last_x) / (last_step - step), 4.0**turn
            guess = x + step * np.where((gain > 0) & (gain < boldest), gain, boldest)
            middle = (low + high) / 2
            astray = (guess < low) | (guess > high) | (turn >= PATIENCE and turn % 2 == 0)
            guess = np.where(astray & np.isfinite(middle), middle, guess)
        roots[rows] = guess
        last_x, last_step, x = x, step, guess
        going = np.abs(x - last_x) > tolerance
        if not going.all():
            rows = rows[going]
            x, last_x, last_step, low, high, tolerance = np.array([x, last_x, last_step, low, high, tolerance])[
                :, going
            ]
    return roots
