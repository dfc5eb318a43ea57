"""Whether each group's data is live or is history, and how late it runs.

Data is live if it arrives within `LATE_S` of its own time. So is a feed that is always later than that, but keeps pace
with the clock. All else is history: a load or a backfill, whose time passes far faster than the clock's.

This depends only on when each step arrived, which the log records. So a crash changes none of it.
"""

import math

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.ingest.delta import Rows
from updater.monitors.alerts.groups import Columns, Groups

LATE_S = 900.0
FASTEST_PACE = 2  # seconds of data for each second of the clock
STEADY_S = 300.0  # of keeping pace, after which a late feed is live
LARGEST_CREDIT_S = 60.0  # for one arrival, so that a pause in a load does not pass for a steady feed
DELAY_HALF_LIFE_S = 30.0  # A feed that has just been late may be so again.

PACE_COLUMNS: Columns = {
    "newest": (float, -math.inf),  # the start of the latest step that has arrived
    "arrived": (float, -math.inf),  # when it did
    "steady_s": (np.float32, 0),
}
COLUMNS: Columns = {
    **PACE_COLUMNS,
    "delay_s": (np.float32, 0),  # how long to wait for a step before it is taken to be complete, or silent
    "history_until": (float, -math.inf),  # the start of the latest step that was history when it arrived
}


def note_arrival(groups: Groups, rows: Rows, step_s: float, now: float) -> None:
    """Learn from the steps that are newer than any that their group had."""
    is_new = rows.time > groups["newest"][rows.key]
    if not is_new.any():
        return
    keys = rows.key[is_new]
    times = np.minimum(rows.time[is_new], now)
    moved, place = np.unique(keys, return_inverse=True)
    waited_s = note_pace(groups, moved, keys, times, now)

    lateness_s = now - times - step_s
    is_history = (lateness_s > LATE_S) & (groups["steady_s"][moved] < STEADY_S)[place]
    np.maximum.at(groups["history_until"], keys[is_history], times[is_history])
    groups["delay_s"][moved] *= 0.5 ** (waited_s / DELAY_HALF_LIFE_S)
    np.maximum.at(groups["delay_s"], keys, np.where(is_history, LATE_S, lateness_s).astype(np.float32))


def note_pace(groups: Groups, moved: Ints, keys: Ints, times: Floats, now: float) -> Floats:
    """The groups that have `moved` got new steps, by `keys` and `times`. Returns how long each had waited for one."""
    previous = groups["newest"][moved]
    np.maximum.at(groups["newest"], keys, times)

    waited_s: Floats = np.maximum(now - groups["arrived"][moved], 0)
    advance_s = groups["newest"][moved] - previous
    credit_s = np.minimum(FASTEST_PACE * waited_s, advance_s + LARGEST_CREDIT_S)
    credit_s = np.subtract(credit_s, advance_s, out=np.zeros(len(moved)), where=np.isfinite(previous))
    groups["steady_s"][moved] = np.clip(groups["steady_s"][moved] + credit_s, 0, 2 * STEADY_S)
    groups["arrived"][moved] = now
    return waited_s
