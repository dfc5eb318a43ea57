"""Streams, and their parts of a delta."""

import math
from typing import Any

import numpy as np

from updater.arrays.types import Array

type Saved = dict[str, Any]


def stream(saved: Saved, config: Saved) -> Saved:
    counts = dict(zip(("generation", "accepted", "ignored", "rejected", "notes"), saved["counts"], strict=True))
    runs = [
        {"start": start, "rows": rows, "stats": stats} for start, own in saved.get("window", ()) for rows, stats in own
    ]
    if config["cumulative"]:
        _rename_waiting(saved["recall"]["table"]["columns"])
    return counts | {
        "table": saved["table"],
        "increments": _users(saved["recall"]) if config["unit"] else saved.get("recall", {}),
        "retention": {"runs": runs},
        "exposure": _uptime(*saved["uptime"]) if config["per"] else {},
    }


def _rename_waiting(counters: Saved) -> None:
    counters["waiting"] = counters.pop("owed")


def name_key_lists(saved: Any) -> None:
    """Wherever there is a table, its keys were a list of their three parts."""
    if isinstance(saved, dict) and "index" in saved and "columns" in saved:
        index = saved["index"]
        index["keys"] = dict(zip(("labels", "words", "offsets"), index["keys"], strict=True))
    elif isinstance(saved, dict | list):
        for part in saved.values() if isinstance(saved, dict) else saved:
            name_key_lists(part)


def _uptime(live: list[list[float]], filled: list[list[float]]) -> Saved:
    """Each gap had one span of events, which could reach beyond it. How many events they held was not kept."""
    previous_ends = [-math.inf, *(end for _, end in live)]
    runs = [
        [max(first, previous_end), min(last, start), 0]
        for (first, last), previous_end, (start, _) in zip(filled, previous_ends, live, strict=False)
        if first <= last
    ]
    spans = [[start, end, 0] for start, end in live]
    return {"live": np.array(spans, float).reshape(-1, 3), "runs": np.array(runs, float).reshape(-1, 3)}


def _users(saved: Saved) -> Saved:
    """A row had `origin` 0 if its user had only converted, and else one more than the row of their key."""
    ids = saved["table"]["index"]["keys"]["words"].reshape(-1, 2)
    columns = saved["table"]["columns"]
    is_exposed = columns["origin"] > 0
    waits = ~is_exposed & columns["converted"]
    enrolments = {name: columns[name][is_exposed] for name in ("time", "generation", "converted", "crossed")}
    enrolments["origin"] = columns["origin"][is_exposed] - 1
    enrolments["arrived"] = columns["written"][is_exposed]
    return {
        "table": table_of_users(ids[is_exposed], enrolments),
        "origins": saved["origins"],
        "waiting": {"users": ids[waits, 0], "times": columns["time"][waits], "arrived": columns["written"][waits]},
        "pruned": saved["oldest"],
    }


def table_of_users(ids: Array, columns: Saved) -> Saved:
    """Its hash index is built when it is restored."""
    keys = {"labels": 0, "words": ids.ravel(), "offsets": np.arange(0, ids.size + 1, 2)}
    return {"index": {"keys": keys, "hashes": None, "seed": None, "slots": None}, "columns": columns}


def delta(part: Saved, config: Saved) -> Saved:
    if part["times"] is not None:
        part["events_at"] = np.ones(len(part["times"]))
    tables = {_table_name(name): rows for name, rows in part["tables"].items()}
    if config["per"] and config["cumulative"]:
        tables |= {f"{name} live_only=True": rows for name, rows in tables.items()}
    part["tables"] = tables
    if config["cumulative"] and part["memory"]:
        _rename_waiting(part["memory"]["columns"])
    if config["unit"] and part["memory"]:
        part["users"] = _user_events(part["keys"], part.pop("memory"))
    return part


def _table_name(name: str) -> str:
    """It was the value of every field of the table's spec, between slashes."""
    fields = zip(("bucket_s", "half_life_s", "start", "moments", "generation"), name.split("/"), strict=True)
    return " ".join(f"{field}={value}" for field, value in fields if value not in ("None", "False", "0"))


def _user_events(keys: Saved, memory: Saved) -> Saved:
    """The log held each changed user's row. One event at the row's time and in its key leads to the same row."""
    ids = memory["keys"]["words"].reshape(-1, 2)
    columns = memory["columns"]
    return {
        "ids": ids,
        "keys": keys,
        "user": np.arange(len(ids)),
        "key": columns["origin"] - 1,
        "time": columns["time"],
        "converted": columns["converted"],
        "counted": True,
    }
