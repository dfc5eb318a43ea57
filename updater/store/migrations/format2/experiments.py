"""Experiments."""

from typing import Any

type Saved = dict[str, Any]


def experiment(saved: Saved, config: Saved, stream: Saved) -> Saved:
    return saved


def decision(record: Saved) -> Saved:
    return record
