"""Change alerts."""

from typing import Any

from updater.store.migrations.format2.layouts import SERIES, named_fields

type Saved = dict[str, Any]


def alert(saved: Saved, config: Saved, stream: Saved) -> Saved:
    columns = saved["groups"]["groups"]["columns"]
    columns["series"] = named_fields(columns["series"], SERIES)
    return saved


def decision(record: Saved) -> Saved:
    return record
