"""Change alerts. Format 2 knew neither incidents nor history, and resolved a notice without a cause."""

from typing import Any

import numpy as np

from updater.arrays.index import Index
from updater.arrays.keys import KeyList
from updater.arrays.types import Array
from updater.store.migrations.format2.layouts import SERIES, named_fields

type Saved = dict[str, Any]

BUSY_STEP_S = 10  # Format 2 kept the log of a series' spacing relative to this, as its relief.
KEPT_HOURS = 504  # of levels, before today's


def alert(saved: Saved, config: Saved, stream: Saved) -> Saved:
    table = saved["groups"]["groups"]
    columns = table["columns"]
    series = columns["series"] = named_fields(columns["series"], SERIES)
    series["overdispersion"] = series.pop("clumping")
    series["overdispersion"]["recent_ratio"] = series["overdispersion"]["ratio"][..., 0]
    series["log_spacing"] = series.pop("relief") + np.log(BUSY_STEP_S)
    series["cycle"]["first"] = _first_hour(series["cycle"])
    columns["next_look"] = columns["due"].copy()
    columns["newest"] = columns["opened"].copy()
    for name in ("arrived", "history_until"):
        columns[name] = np.full(len(columns["due"]), -np.inf)
    columns["incidents"] = _incidents(saved["firing"], Index.restore(table["index"]), series, stream)
    return saved


def _first_hour(cycle: Saved) -> Array:
    is_known = ~np.isnan(cycle["levels"])
    first = cycle["hour"] // 24 * 24 - KEPT_HOURS + is_known.argmax(axis=-1)
    return np.where(is_known.any(axis=-1), first, cycle["hour"])


def _incidents(firing: list[Any], index: Index, series: Saved, stream: Saved) -> Saved:
    """An open incident for each notice that is firing, so that the level's return resolves it."""
    shape = series["y"].shape
    incidents = {name: np.zeros(shape) for name in ("baseline", "shift", "found_at", "changed_at", "before", "after")}
    incidents["is_open"] = np.zeros(shape, bool)
    incidents["period"] = series["cycle"]["period"]
    incidents |= {name: series["overdispersion"][name] for name in ("excess", "freedom", "drift")}
    for notice in firing:
        row = int(index.find(KeyList.of([[label] for label in notice["labels"].values()]))[0])
        if row < 0:
            continue
        at = row, list(stream["categories"]).index(notice["category"]) if shape[1] > 1 else 0
        log_usual = series["cycle"]["usual"][at][int(notice["time"] // 3600 % 24) + 1]
        incidents["is_open"][at] = True
        incidents["baseline"][at] = notice["before"] / np.exp(np.nan_to_num(float(log_usual)))
        incidents["shift"][at] = np.log(np.clip(notice["after"] / max(notice["before"], 1e-30), 1e-3, 1e3))
        incidents["found_at"][at] = notice["time"]
        for name in ("changed_at", "before", "after"):
            incidents[name][at] = notice[name]
    return incidents | {"target": incidents["baseline"]}


def decision(record: Saved) -> Saved:
    notice = record["notice"]
    if notice["state"] == "resolved":
        notice["cause"] = "expired" if notice["text"].endswith("expired or been reset.") else "settled"
    return record
