"""The wall clock, less its jumps. A clock set a year ahead for a moment would make every stream forget for good."""

import math
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

JUMP_S = 2.0
RECHECK_S = 0.01
BELIEVED_AFTER_S = 300.0

_steady = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))  # counts suspended time


class Clock:
    """Follows small corrections at once, and a jump only when it has lasted."""

    def __init__(self, wall: Callable[[], float] = time.time, steady: Callable[[], float] = _steady) -> None:
        self._wall = wall
        self._steady = steady
        self._offset = wall() - steady()
        self._jumped = 0.0
        self._checked = math.inf

    def __call__(self) -> float:
        wall = self._wall()
        if 0 <= wall - self._checked < RECHECK_S:
            return wall
        steady = self._steady()
        self._checked = math.inf
        if abs(wall - steady - self._offset) > JUMP_S:
            self._jumped = self._jumped or steady
            if steady - self._jumped < BELIEVED_AFTER_S:
                return steady + self._offset
        self._offset = wall - steady
        self._jumped = 0.0
        self._checked = wall
        return wall


def moment_text(seconds: float) -> str:
    """
    >>> moment_text(-2461449600.0)
    '1892-01-01 00:00:00 UTC'
    """
    return f"{datetime(1970, 1, 1) + timedelta(seconds=int(seconds))} UTC"
