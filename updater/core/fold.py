"""A Batch to the rows of a table. This needs no state, so it can run anywhere."""

import numpy as np

from updater.core.batch import Batch
from updater.core.grouping import latest, number_integers, number_pairs
from updater.core.records import Rows, TableSpec, decay
from updater.inference.arrays import Floats, Ints
from updater.inference.families import Family


def fold(batch: Batch, family: Family, spec: TableSpec) -> Rows:
    batch, dense = _within(batch, spec)
    group, key = (batch.key, np.arange(len(batch.keys))) if dense else number_integers(batch.key)
    weight = batch.weight
    if spec.bucket_s is None:
        time = latest(batch.time, group, len(key))
        if spec.half_life_s and isinstance(batch.time, np.ndarray):
            left = decay(time[group] - batch.time, spec.half_life_s)
            weight = left if weight is None else weight * left
    elif isinstance(batch.time, np.ndarray):
        place, buckets = number_integers(np.floor(batch.time / spec.bucket_s).astype(np.int64))
        group, own, place = number_pairs(group, place, max(1, len(buckets)))
        key, time = key[own], buckets[place].astype(float) * spec.bucket_s
    else:
        time = np.full(len(key), np.floor(batch.time / spec.bucket_s) * spec.bucket_s)
    stats = family.fold(batch.events, group, len(key), weight)
    if spec.moments:
        stats = np.column_stack([stats, *_moments(batch, family, group, len(key), weight)])
    return Rows(key.astype(np.int32), time, stats)


def _within(batch: Batch, spec: TableSpec) -> tuple[Batch, bool]:
    """The events that the table takes, and whether every key is sure to have one."""
    conditions = []
    if spec.start is not None:
        conditions.append(batch.times() >= spec.start)
    if batch.generation is not None:
        conditions.append(batch.generation >= spec.generation)
    if spec.live_only and batch.is_live is not None:
        conditions.append(batch.is_live)
    if not conditions:
        return batch, True
    return batch.take(np.flatnonzero(np.all(conditions, axis=0))), False


def moments(y: Floats, t: Floats) -> list[Floats]:
    """For records of y events in t: the terms whose sums measure their scatter."""
    return [np.ones(len(y)), y * y, y * t, t * t]


def _moments(batch: Batch, family: Family, group: Ints, groups: int, weight: Floats | None) -> list[Floats]:
    ones = np.ones(len(batch))
    terms = moments(batch.events["value"] * ones, batch.events.get(family.optional[0], 1) * ones)
    return [np.bincount(group, term if weight is None else term * weight, groups).astype(float) for term in terms]
