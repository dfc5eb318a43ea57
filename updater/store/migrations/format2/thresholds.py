"""Threshold alerts, and what all alerts share."""

import math
from typing import Any

import numpy as np

type Saved = dict[str, Any]

ESTABLISHED = 200  # So many reports make a group's gaps count as known.
RECOVERED = " is back at about "


def any_alert(saved: Saved) -> Saved:
    began, _, reviewed = saved.pop("times")
    unsent = saved.pop("untold")
    return saved | {
        "began": began,
        "reviewed": reviewed,
        "inbox": [{"key": key, "time": time, "stats": stats} for key, time, stats in saved["inbox"]],
        "firing": [notice for _, notice in saved["firing"]],
        "pending": [notice for _, notice in unsent],
    }


def alert(saved: Saved, config: Saved, stream: Saved) -> Saved:
    """The memory keeps its layout. The gaps between reports were not kept, so each group learns them anew."""
    columns = saved["groups"]["groups"]["columns"]
    size = len(columns["opened"])
    columns["latest"] = columns["opened"]
    columns["is_live"] = np.ones(size, bool)
    # A group that is firing for its silence must not be given the time that a new one gets to report.
    columns["reports"] = np.where(columns["firing"], ESTABLISHED, 2 * np.isfinite(columns["opened"])).astype(np.int32)
    columns["span"] = np.zeros(size)  # The name had another meaning.
    columns["sure_since"] = columns["since"].copy()
    columns["back_since"] = np.full(size, math.inf)
    for name in ("delivered", "late_until", "kept_from"):
        columns[name] = np.full(size, -math.inf)
    return saved | {"pending": [_with_cause(notice) for notice in saved["pending"]]}


def decision(record: Saved) -> Saved:
    return record | {"notice": _with_cause(record["notice"])}


def _with_cause(notice: Saved) -> Saved:
    if notice["state"] == "firing":
        return notice
    return notice | {"cause": "recovered" if RECOVERED in notice["text"] else "expired"}
