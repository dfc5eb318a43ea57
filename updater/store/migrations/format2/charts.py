"""The dashboard of format 2 kept tracks of its own: figures as they stood, at up to 256 moments each."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from updater.arrays.keys import KeyList
from updater.state.history import past
from updater.state.history.cells import Cells
from updater.state.history.history import History
from updater.state.state import State

SHARDS = 16
KINDS = {"key": past.CARRIED_KEYS, "total": past.CARRIED_TOTAL, "lift": past.LIFTS}


def carry_over(read: Callable[[str], Any], state: State) -> None:
    """A track is named by its kind, its owner, a stamp of the data that it follows, and its labels."""
    for shard in range(SHARDS):
        for name, width, data, _ in read(f"history/{shard}") or ():
            rows = np.frombuffer(data).reshape(-1, width + 1)
            match name:
                case ["accepted", stream, _]:
                    _add(state, past.ACCEPTED, [stream], rows[1:, 0], np.diff(rows[:, 1:], axis=0))
                case [kind, owner, stamp, *labels] if _still_applies(state, kind, owner, stamp):
                    _add(state, KINDS[kind] + owner, labels, rows[:, 0], rows[:, 1:].copy())


def _still_applies(state: State, kind: str, owner: str, stamp: str) -> bool:
    if kind == "lift":
        monitor = state.monitors.get(("experiment", owner))
        return monitor is not None and stamp.startswith(f"{monitor.stream.data_id}/")
    stream = state.streams.get(owner)
    return bool(stream and stamp == f"{stream.data_id}/{zlib.crc32(repr(stream.config.categories).encode())}")


def _add(state: State, name: str, labels: list[str], times: Any, figures: Any) -> None:
    histories = state.past.histories
    history = histories.setdefault(name, History(state.past.shapes[name], histories[past.ACCEPTED].seed))
    if len(times) and (len(labels), figures.shape[1]) == (len(history.shape.labels), history.shape.width):
        keys = KeyList.of([[label] for label in labels])
        history.add(Cells(keys, np.zeros(len(times), np.intp), times.copy(), figures), times[-1])
