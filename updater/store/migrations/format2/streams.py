"""Streams."""

from typing import Any

type Saved = dict[str, Any]


def stream(saved: Saved, config: Saved) -> Saved:
    counts = dict(zip(("generation", "accepted", "ignored", "rejected", "notes"), saved["counts"], strict=True))
    return saved | {"counts": counts}
