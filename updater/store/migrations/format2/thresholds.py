"""Threshold alerts, and what all alerts share."""

from typing import Any

from updater.store.migrations.format2.layouts import OVERDISPERSION, named_fields

type Saved = dict[str, Any]


def any_alert(saved: Saved) -> Saved:
    return saved


def alert(saved: Saved, config: Saved, stream: Saved) -> Saved:
    columns = saved["groups"]["groups"]["columns"]
    columns["clumping"] = named_fields(columns["clumping"], OVERDISPERSION)
    return saved


def decision(record: Saved) -> Saved:
    return record
