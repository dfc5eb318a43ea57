"""A round to one delta. A worker does this without `admit`; the daemon, with it, when a round comes unfolded."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from updater.arrays.grouping import latest, number_integers, number_pairs
from updater.arrays.keys import KeyList
from updater.arrays.table import Table
from updater.arrays.types import Ints
from updater.cluster.wire import Round
from updater.inference.families import Family
from updater.ingest.delta import (
    Delta,
    IdEvents,
    Rejections,
    Rows,
    Span,
    StreamDelta,
    TableSpec,
    UnitEvents,
    add_rejections,
    decay,
)
from updater.ingest.fold import binned
from updater.ingest.pipeline import Message, Pipeline
from updater.ingest.plan import Plan


def spans_of(events: Round) -> list[Span]:
    return [Span(producer, held[0].sequence, held[-1].sequence) for producer, held in events.messages.items()]


def fold_round(pipeline: Pipeline, events: Round, now: float) -> Delta:
    """A stream may have several parts, in the order in which they were admitted."""
    spans = spans_of(events)
    messages = [
        Message(held.stream, held.body, held.is_columns, held.events, held.time, span)
        for span in spans
        for held in events.messages[span.producer]
    ]
    delta = replace(pipeline.sent(messages, now), spans=spans, numbers=events.numbers)
    add_rejections(delta.rejected, events.rejected)
    for published in events.published:
        delta.streams += pipeline.published(published, now)
    return delta


def merged(plans: Mapping[str, Plan], parts: Sequence[StreamDelta]) -> list[StreamDelta]:
    """One part for each stream. The daemon's work grows with the keys of every part, and not with their events."""
    by_stream = defaultdict(list)
    for part in parts:
        by_stream[part.stream].append(part)
    return [own[0] if len(own) == 1 else _merge(plans[name], own) for name, own in by_stream.items()]


def _merge(plan: Plan, parts: list[StreamDelta]) -> StreamDelta:
    keys, places = _united([part.keys for part in parts])
    tables = {}
    for name, spec in plan.specs.items():
        pieces = [(place, part.tables[name]) for place, part in zip(places, parts, strict=True)]
        columns = zip(*((place[rows.key], rows.time, rows.stats) for place, rows in pieces), strict=True)
        key, time, stats = map(np.concatenate, columns)
        bins = np.concatenate([rows.bin for _, rows in pieces if rows.bin is not None]) if spec.bins else None
        tables[name] = _pooled(Rows(key, time, stats, bins), spec.family(plan.family), spec)
    rejected: Rejections = {}
    for part in parts:
        add_rejections(rejected, part.rejected)
    whole = StreamDelta(
        stream=plan.config.name,
        keys=keys,
        tables=tables,
        accepted=sum(part.accepted for part in parts),
        ignored=sum(part.ignored for part in parts),
        rejected=rejected,
        backfill=any(part.backfill for part in parts),
    )
    if dated := [(part.times, part.events_at) for part in parts if part.times is not None]:
        times, events = map(np.concatenate, zip(*dated, strict=True))
        whole.times, place = np.unique(times, return_inverse=True)
        whole.events_at = np.bincount(place, events)
    found = zip(places, (part.ids for part in parts), strict=True)
    if named := [(own.ids, place[own.key], own.trials) for place, own in found if own]:
        whole.ids = IdEvents(*map(np.concatenate, zip(*named, strict=True)))
    if joined := [(place, part.units) for place, part in zip(places, parts, strict=True) if part.units]:
        whole.units = _in_a_row(plan, keys, joined)
    return whole


def _in_a_row(plan: Plan, keys: KeyList, parts: list[tuple[Ints, UnitEvents]]) -> UnitEvents:
    """The events of all the parts, each of which comes with the places of its keys among `keys`."""
    events = [own for _, own in parts]
    return UnitEvents(
        labels=plan.config.labels,
        keys=keys,
        key=np.concatenate([place[own.key] for place, own in parts]),
        users={name: np.concatenate([own.users[name] for own in events]) for name in plan.units},
        covariates={name: np.concatenate([own.covariates[name] for own in events]) for name in plan.covariates},
        time=np.concatenate([own.time for own in events]),
        total=np.concatenate([own.total for own in events]),
        size=np.concatenate([own.size for own in events]),
        count=np.concatenate([own.count for own in events]),
    )


def _united(lists: list[KeyList]) -> tuple[KeyList, list[Ints]]:
    """The distinct keys, and where those of each list are among them."""
    table = Table(lists[0].labels)
    places = [table.add(keys) for keys in lists]
    return table.keys(), places


def _pooled(rows: Rows, family: Family, spec: TableSpec) -> Rows:
    """The rows that `fold` would have made of all their events at once."""
    group, key = number_integers(rows.key)
    stats, moments = rows.stats[:, : family.width], rows.stats[:, family.width :]
    if spec.bucket_s is None:
        time = latest(rows.time, group, len(key))
        if spec.half_life_s:
            left = decay(time[group] - rows.time, spec.half_life_s)
            stats = stats * left[:, None] if spec.bins else family.scale(stats, left)
            moments = moments * left[:, None]
    else:
        starts = np.unique(rows.time)
        group, own, place = number_pairs(group, np.searchsorted(starts, rows.time), max(1, len(starts)))
        key, time = key[own], starts[place]
    if rows.bin is not None:
        return binned(key, time, group, rows.bin, stats[:, 0])
    sums = [np.bincount(group, column, len(key)).astype(float) for column in moments.T]
    return Rows(key.astype(np.int32), time, np.column_stack([family.pool(stats, group, len(key)), *sums]))
