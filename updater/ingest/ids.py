"""Who an event is about: the `unit` of a stream or an experiment, or else an id under a usual name."""

from collections.abc import Sequence
from hashlib import blake2s

import numpy as np

from updater import limits
from updater.arrays.keys import KeyList
from updater.arrays.types import Array, Floats
from updater.config import StreamConfig
from updater.inference.families import Family
from updater.ingest.batch import Batch
from updater.ingest.columns import Column, Columns, distinct, numbers, texts
from updater.ingest.delta import IdEvents, UnitEvents, UserEvents

ID = "id:"  # before the name of a column that is used if it is there
NO_USER = 0  # in place of the hash, for an event that names nobody
HASHED = np.dtype("V8")  # of a column of ids that are hashes already. No message can spell it.
USUAL_IDS = (
    *("user", "user_id", "userId", "userid", "uid", "user_pseudo_id"),
    *("visitor", "visitor_id", "visitorId", "customer_id", "customerId", "account_id", "accountId"),
    *("anonymous_id", "anonymousId", "distinct_id", "device_id", "deviceId", "session_id", "sessionId"),
)


def user_events(batch: Batch) -> UserEvents:
    assert batch.who is not None
    user, names = distinct(batch.who)
    digests = np.frombuffer(b"".join(map(blake2s.digest, map(blake2s, map(str.encode, names)))), "<u8")
    return UserEvents(
        ids=digests.reshape(-1, 4)[:, :2].copy(),
        keys=batch.keys,
        user=user,
        key=batch.key,
        time=np.array(batch.times()),
        converted=batch.events["value"] == 1,
        may_wait=not batch.is_frugal,
    )


def id_events(batch: Batch, columns: Columns, family: Family) -> IdEvents | None:
    """From the first of the usual fields that the events have."""
    column = next((columns.fields[ID + name] for name in USUAL_IDS if ID + name in columns.fields), None)
    if column is None:
        return None
    hashes = _of_batch(batch, columns.once(_hashes, column))
    rows = np.flatnonzero(hashes != NO_USER)
    trials = np.ones(len(batch)) if batch.weight is None else batch.weight
    if family.bounded:
        trials = trials * batch.events.get(family.optional[0], 1)
    return IdEvents(hashes[rows], batch.key[rows], trials[rows])


def unit_events(
    batch: Batch, columns: Columns, config: StreamConfig, units: Sequence[str], covariates: Sequence[str]
) -> UnitEvents:
    events = batch.events
    repeats = np.ones(len(batch)) if batch.weight is None else batch.weight
    values = repeats * events.get("sample_size", 1)  # A row that sums up many values has their mean as its value.
    count = values * events.get("trials", 1) * events.get("count", 1)
    return UnitEvents(
        labels=config.labels,
        keys=batch.keys,
        key=batch.key,
        time=np.array(batch.times()),
        users={name: unit_hashes(batch, columns, name) for name in units},
        covariates={name: _of_batch(batch, _covariate(columns.column(name))) for name in covariates},
        total=values * events["value"],
        size=count * events.get("exposure", 1),
        count=count,
        may_wait=not batch.is_frugal,
    )


def unit_hashes(batch: Batch, columns: Columns, unit: str) -> Array:
    return _of_batch(batch, columns.once(_hashes, columns.column(unit)))


def _of_batch(batch: Batch, column: Array) -> Array:
    return column if batch.rows is None else column[batch.rows]


def hashed(column: Column) -> Array:
    """A column that stands for this one wherever ids are only told apart."""
    return _hashes(column).view(HASHED)


def _hashes(column: Column) -> Array:
    if isinstance(column, np.ndarray) and column.dtype == HASHED:
        return column.view(np.uint64)
    if isinstance(column, np.ndarray) and column.dtype.kind == "S":  # from a file, whose reader has checked them
        return np.where(column == b"", np.uint64(NO_USER), KeyList.of_bytes(column).hashes(seed=0))
    codes, names = texts(column)[0]
    hashes = KeyList.of([[name or "" for name in names]]).hashes(seed=0)
    hashes[~np.fromiter(map(bool, names), bool, len(names))] = NO_USER
    return hashes.take(codes)


def _covariate(column: Column) -> Floats:
    """Zero where there is no usable number. Any stand-in is sound, since it does not depend on the arm."""
    found = numbers(column, booleans=True).astype(float)
    return np.where(np.abs(found) <= limits.LARGEST_VALUE, found, 0.0)
