"""How far each group's own clock runs behind. Without it, a memory would lose a late feed's data as it arrives.

A feed that is late but keeps pace with the clock, as from a replica or a slow queue, is judged as of its own latest
data. Its lag stays when it falls silent, so that its clock goes on and the silence shows. A load never keeps pace.
"""

import numpy as np

from updater.ingest.delta import Rows
from updater.monitors.alerts import feeds
from updater.monitors.alerts.groups import Columns, Groups

COLUMNS: Columns = {**feeds.PACE_COLUMNS, "lag_s": (float, 0)}


def note_lag(groups: Groups, rows: Rows, step_s: float, least_s: float, now: float) -> None:
    """A lag is a whole number of steps. One under `least_s` counts as none."""
    is_late = now - rows.time - step_s > least_s
    if not is_late.any() and not groups["steady_s"][rows.key].any() and not groups["lag_s"][rows.key].any():
        return
    is_new = rows.time > np.maximum(groups["newest"][rows.key], groups["latest"][rows.key])
    keys = rows.key[is_new]
    moved = np.unique(keys)
    times = np.minimum(rows.time[is_new], now)
    steady_s = groups["steady_s"][moved]
    feeds.note_pace(groups, moved, keys, times, now)
    # A batch that spans much of the memory shows no pace. The wait for the next one would pass for a silence.
    is_batch = np.isin(moved, keys[groups["newest"][keys] - times > least_s])
    groups["steady_s"][moved[is_batch]] = np.minimum(groups["steady_s"][moved], steady_s)[is_batch]
    lateness_s = now - groups["newest"][moved] - step_s
    groups["steady_s"][moved[lateness_s <= least_s]] = 0
    seen_s = np.where(lateness_s > least_s, lateness_s // step_s * step_s, 0)
    is_steady = groups["steady_s"][moved] >= feeds.STEADY_S
    before_s = groups["lag_s"][moved]
    lag_s = groups["lag_s"][moved] = np.where(is_steady, seen_s, np.minimum(before_s, seen_s))
    # What has become lag is no longer a delay for which a silence must allow.
    groups["delay"][moved] = np.maximum(groups["delay"][moved] - np.maximum(lag_s - before_s, 0), 0)
