"""What is given up when memory is short, so that the events of known keys and users still count.

It is decided before the commit and is part of the delta, so a replay gives the same. `status` counts each in a note.
"""

from dataclasses import replace

import numpy as np

from updater.arrays.grouping import latest, number_integers, number_pairs
from updater.ingest.batch import Batch
from updater.ingest.fold import bucket_times
from updater.ingest.plan import Plan

UNBINNED = "values left out of the quantiles for want of memory"
UNKEPT = "events not kept for a late exposure, for want of memory"
REDATED = "events dated coarsely for want of memory"


def frugal(batch: Batch, has_sketches: bool) -> Batch:
    """Bins, and events that wait for an exposure, are all that can outgrow what a key or a user was charged."""
    return _noted(replace(batch, is_frugal=True), UNBINNED if has_sketches else UNKEPT)


def in_few_rows(batch: Batch, plan: Plan, most: int, window_start: float) -> Batch:
    """Dated events fold into a row for each key and step of time. Past the `most`, steps are made longer.

    A key's events in such a step are filed under the latest of them. No step spans the start of the stream's window,
    and tables without buckets keep the true times, so the key's figures are exact.
    """
    finest_s = min((spec.bucket_s for spec in plan.specs.values() if spec.bucket_s), default=None)
    times = bucket_times(plan, batch)
    if finest_s is None or not isinstance(times, np.ndarray) or len(batch) <= most:
        return batch
    origin = max(window_start, 0.0)
    step_s = finest_s
    while True:
        step, steps = number_integers(np.floor((times - origin) / step_s).astype(np.int64))
        row, keys, _ = number_pairs(batch.key + 1, step, len(steps))
        if len(keys) <= most or len(steps) <= 2:
            break
        step_s *= 2
    if step_s == finest_s:
        return batch
    return _noted(replace(batch, filed_at=latest(times, row, len(keys))[row]), REDATED)


def _noted(batch: Batch, note: str) -> Batch:
    events = len(batch) if batch.weight is None else round(batch.weight.sum())
    return replace(batch, notes=batch.notes | {note: events})
