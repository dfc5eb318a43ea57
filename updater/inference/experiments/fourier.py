"""Quantiles of the logarithm of a ratio of two conjugate posteriors, from its characteristic function.

That function is a ratio of gamma functions, and Gil-Pelaez' inversion by the midpoint rule converges geometrically.
This is the quick way for small counts. It checks itself, and gives NaN where it has not converged.
"""

import numpy as np
from scipy.special import loggamma

from updater.inference.arrays import Floats

TERMS = np.arange(48) + 0.5
LAST_TERM = 1e-6
HUGE = 1e7  # parameters from which differences of log gamma lose too many digits
STEPS, LAST_STEP = 4, 0.01  # Halley's method leaves about the cube of its last step, in standard deviations
ORDERS = np.array([-1j / TERMS, np.ones(len(TERMS)), -1j * TERMS]).T / np.pi  # give F - 1/2, F' and F''


def polish(guesses: Floats, sd: Floats, chances: Floats, shapes: Floats, totals: Floats, bounded: bool) -> Floats:
    """Guesses are (pairs, chances). Shapes and totals are (2, pairs), the control first: α and α + β of a beta law,
    or the shape and rate of a gamma law."""
    spacing = 2 * np.pi / (8 * sd + 17 / shapes.min(axis=0))[:, None]  # the sum repeats only beyond both tails
    turns = 1j * spacing * TERMS
    logs = loggamma(shapes[..., None] + turns) - loggamma(shapes)[..., None]
    if bounded:
        logs -= loggamma(totals[..., None] + turns) - loggamma(totals)[..., None]
    else:
        logs -= turns * np.log(totals)[..., None]
    logs = logs[1] + logs[0].conj()
    is_sound = (logs[:, -1:].real < np.log(LAST_TERM)) & ((totals if bounded else shapes).max(axis=0) < HUGE)[:, None]
    for _ in range(STEPS):
        sums = (np.exp(logs[:, None] - guesses[..., None] * turns[:, None]) @ ORDERS).real
        newton = (chances - 0.5 + sums[..., 0]) / sums[..., 1]
        step = newton / (1 + newton * sums[..., 2] / (2 * sums[..., 1])) / spacing
        guesses = guesses + step
        is_close = np.abs(step) < LAST_STEP * sd[:, None]
        if (is_close | ~is_sound).all():
            break
    return np.where(is_sound & is_close, guesses, np.nan)
