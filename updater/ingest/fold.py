"""A Batch to a delta, whose tables hold its statistics by key and time. This needs no state, so it can run anywhere."""

from collections.abc import Callable
from dataclasses import replace
from operator import call
from typing import Any

import numpy as np

from updater.arrays.grouping import earliest, latest, number_integers, number_pairs
from updater.arrays.types import Array, Floats, Ints
from updater.inference.families import Family
from updater.inference.numerics import floats
from updater.inference.sketch import bins_of, number_cells
from updater.ingest.batch import Batch
from updater.ingest.delta import Rows, StreamDelta, TableSpec, decay
from updater.ingest.faults import Faults
from updater.ingest.ids import id_events, unit_events, user_events
from updater.ingest.plan import Plan

PLAUSIBLE_FROM = 1e9  # in 2001. A smaller `time` is likely how long something took.


def fold_all(plan: Plan, batch: Batch, faults: Faults) -> StreamDelta:
    """Everything that the stream and its monitors need to know about these events."""
    config = plan.config
    columns = faults.columns
    rejected = faults.tally()
    delta = StreamDelta(
        stream=config.name,
        keys=batch.keys,
        tables={} if config.unit else _tables(plan, batch, columns.once),
        accepted=columns.count() - faults.ignored - sum(fault.count for fault in rejected.values()),
        ignored=faults.ignored,
        rejected=rejected,
        notes=batch.notes,
        memory=batch.memory,
        sample_rate=batch.sample_rate,
    )
    if not len(batch):
        return delta
    if config.unit:
        delta.users = user_events(batch)
    if plan.needs_ids:
        delta.ids = id_events(batch, columns, plan.family)
    if plan.units:
        delta.units = unit_events(batch, columns, plan.config, plan.units, plan.covariates)
    if config.per:
        delta.times, delta.events_at = _events_by_second(batch)
    if config.expire and batch.stamp is not None:
        delta.backfill = bool((batch.stamp < np.min(columns.arrived) - config.expire / 2).any())
    return delta


def _tables(plan: Plan, batch: Batch, once: Callable[..., Any]) -> dict[str, Rows]:
    times = bucket_times(plan, batch)
    dated = batch if times is batch.time else replace(batch, time=times)
    return {name: fold(dated if it.bucket_s else batch, plan.family, it, once) for name, it in plan.specs.items()}


def bucket_times(plan: Plan, batch: Batch) -> Floats | float:
    """In a stream that does not go by time, only the history has buckets, and only it heeds the events' own times."""
    if batch.filed_at is not None:
        return batch.filed_at
    if batch.stamp is None or plan.needs_time:
        return batch.time
    return np.where((batch.stamp >= PLAUSIBLE_FROM) & (batch.stamp <= batch.now), batch.stamp, batch.time)


def _events_by_second(batch: Batch) -> tuple[Floats, Floats]:
    times = batch.times()
    events = batch.events["value"] if batch.weight is None else batch.events["value"] * batch.weight
    second, seconds = number_integers(np.floor(times).astype(np.int64))
    firsts = earliest(times, second, len(seconds))
    if batch.since is not None:
        firsts[0] = min(firsts[0], batch.since)
    return np.append(firsts, times.max()), np.append(np.bincount(second, events, len(seconds)), 0.0)


def fold(batch: Batch, family: Family, spec: TableSpec, once: Callable[..., Any] = call) -> Rows:
    """`once` is `Columns.once`, through which the streams of a topic share what they would each work out."""
    batch, dense = _within(batch, spec)
    group, key = (batch.key, np.arange(len(batch.keys))) if dense else number_integers(batch.key)
    weight = batch.weight
    if spec.bucket_s is None:
        time = once(latest, batch.time, group, len(key))
        if spec.half_life_s and isinstance(batch.time, np.ndarray):
            left = once(_weight_left, batch.time, time, group, spec.half_life_s)
            weight = left if weight is None else weight * left
    else:
        group, own, time = once(_in_buckets, batch.time, group, len(key), spec.bucket_s)
        key = key[own]
    if spec.bins and batch.is_frugal:
        return Rows(np.zeros(0, np.int32), np.zeros(0), np.zeros((0, 1)), np.zeros(0, np.intp))
    if spec.bins:
        return binned(key, time, group, bins_of(batch.events["value"]), weight)
    events = batch.events if spec.above is None else {"value": batch.events["value"] > np.float64(spec.above)}
    stats = once(_statistics, spec.family(family), events, group, len(key), weight)
    if spec.moments:
        stats = np.column_stack([stats, *_moments(batch, family, group, len(key), weight)])
    return Rows(key.astype(np.int32), time, stats)


def _statistics(family: Family, events: dict[str, Array], group: Ints, groups: int, weight: Floats | None) -> Floats:
    """A batch seldom spans two buckets, so the history and the totals mostly ask for the same."""
    return family.fold(events, group, groups, weight)


def binned(key: Ints, time: Floats, group: Ints, bins: Ints, weight: Floats | None) -> Rows:
    """A row for each bin that a group has values in. `key` and `time` are those of each group."""
    cell, own, bins = number_cells(group, bins)
    return Rows(key.astype(np.int32)[own], time[own], floats(np.bincount(cell, weight))[:, None], bins)


def _in_buckets(times: Floats | float, group: Ints, groups: int, bucket_s: float) -> tuple[Ints, Ints, Floats]:
    """The groups split by bucket: each event's new group, and for each of those its old group and its start."""
    first, last = np.floor(np.array([np.min(times), np.max(times)]) / bucket_s) if groups else (0, 0)
    if first == last:
        return group, np.arange(groups), np.full(groups, first * bucket_s, float)
    place, buckets = number_integers(np.floor(np.divide(times, bucket_s)).astype(np.int64))
    group, own, place = number_pairs(group, place, len(buckets))
    return group, own, buckets[place].astype(float) * bucket_s


def _weight_left(times: Floats, as_of: Floats, group: Ints, half_life_s: float) -> Floats:
    return decay(as_of[group] - times, half_life_s)


def merge_decayed(family: Family, old: Floats, dated: Floats, new: Rows, half_life_s: float) -> Floats:
    """Statistics as of `dated` and as of `new.time`, together and as of the later of the two."""
    later = np.maximum(dated, new.time)
    old = family.scale(old, decay(later - dated, half_life_s))
    return family.merge(old, family.scale(new.stats, decay(later - new.time, half_life_s)))


def _within(batch: Batch, spec: TableSpec) -> tuple[Batch, bool]:
    """The events that the table takes, and whether every key is sure to have one."""
    conditions = []
    if spec.start is not None:
        conditions.append(batch.times() >= spec.start)
    if spec.end is not None:
        conditions.append(batch.times() < spec.end)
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
