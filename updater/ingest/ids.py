"""Who an event is about: the `unit` of a stream that has one, or else an id that events carry under a usual name."""

from hashlib import blake2s

import numpy as np

from updater.arrays.keys import KeyList
from updater.inference.families import Family
from updater.ingest.batch import Batch
from updater.ingest.columns import Columns, distinct, texts
from updater.ingest.delta import IdEvents, UserEvents

ID = "id:"  # before the name of a column that is used if it is there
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
    )


def id_events(batch: Batch, columns: Columns, family: Family) -> IdEvents | None:
    """From the first of the usual fields that the events have."""
    column = next((columns.fields[ID + name] for name in USUAL_IDS if ID + name in columns.fields), None)
    if column is None:
        return None
    codes, names = texts(column)[0]
    codes = codes if batch.rows is None else codes[batch.rows]
    rows = np.flatnonzero(np.array(list(map(bool, names)), bool)[codes])
    hashes = KeyList.of([[name or "" for name in names]]).hashes(seed=0)
    trials = np.ones(len(batch)) if batch.weight is None else batch.weight
    if family.bounded:
        trials = trials * batch.events.get(family.optional[0], 1)
    return IdEvents(hashes[codes[rows]], batch.key[rows], trials[rows])
