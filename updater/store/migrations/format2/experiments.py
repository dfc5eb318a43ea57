"""Experiments. Format 2 kept each decision for good, so it has none that was withdrawn."""

from copy import deepcopy
from typing import Any

import msgspec
import numpy as np

from updater.store.migrations.format2.streams import table_of_users

type Saved = dict[str, Any]


def experiment(saved: Saved, users: Saved | None, generation: int) -> Saved:
    """`users` are those of its stream, already converted."""
    tests = saved["roster"]["tests"]
    columns = dict(tests["columns"])
    columns["unpublished"] = columns.pop("untold")
    verdicts = [{"labels": labels, "record": _record(decided)} for labels, decided in saved["decided"]]
    feed = users and {"users": _enrolled(deepcopy(users), generation), "generation": generation}
    return {"roster": saved["roster"] | {"tests": tests | {"columns": columns}}, "feed": feed, "verdicts": verdicts}


def _enrolled(users: Saved, generation: int) -> Saved:
    """An experiment had no users of its own. It took those whom its stream had first seen since it began."""
    ids = users["table"]["index"]["keys"]["words"].reshape(-1, 2)
    columns = users["table"]["columns"] | {"enrolments": np.ones(len(ids), np.uint32)}
    takes_part = columns["generation"] >= generation
    own = {name: column[takes_part] for name, column in columns.items()}
    return users | {"table": table_of_users(ids[takes_part], own)}


def decision(record: Saved) -> Saved:
    return record | {"data": record["data"] | {"withdrawal": None, "final": None}}


def _record(decided: bytes) -> bytes:
    return msgspec.msgpack.encode({"decided": msgspec.msgpack.decode(decided), "withdrawn": []})
