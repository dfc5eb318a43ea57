"""How finely each age is kept."""

import math

import numpy as np

from updater.arrays.types import Floats

MINUTE_S, HOUR_S, DAY_S = 60.0, 3600.0, 86_400.0

# From the newest tier to the oldest. Each step and each slot is a whole number of the one before it.
STEPS_S = np.array([5.0, MINUTE_S, 5 * MINUTE_S, HOUR_S])
SLOTS_S = np.array([10 * MINUTE_S, 2 * HOUR_S, 6 * HOUR_S, DAY_S])  # the time that one segment covers
AGES_S = np.array([-math.inf, HOUR_S, 2 * DAY_S, 8 * DAY_S])  # A slot joins a tier once all of it is this old.
FINEST_S = float(STEPS_S[0])


def slots(times: Floats, now: float) -> tuple[Floats, Floats, Floats]:
    """For each time, the start and the end of its slot, and the step within that.

    >>> [part.tolist() for part in slots(np.array([7300.0, 100.0]), now=11_000.0)]
    [[7200.0, 0.0], [7800.0, 7200.0], [5.0, 60.0]]
    """
    ends = np.floor((now - AGES_S[1:]) / SLOTS_S[1:]) * SLOTS_S[1:]  # of each tier but the newest
    tier = (times[:, None] < ends).sum(axis=1)
    starts = np.floor(times / SLOTS_S[tier]) * SLOTS_S[tier]
    return starts, starts + SLOTS_S[tier], STEPS_S[tier]
