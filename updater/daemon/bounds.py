"""What the daemon does to stay within `max_memory`, beside what the budget and the gate refuse by themselves."""

import logging
from collections.abc import Sequence
from typing import Any

from updater.ingest.delta import Delta, StreamDelta
from updater.jobs import Job
from updater.memory import release_free_memory, size_text
from updater.sockets.gate import Gate
from updater.state.budget import Budget
from updater.state.records import AnyRecord
from updater.state.state import State

log = logging.getLogger("updater")

MOST_STAGED_ROWS = 2**15  # Applying so many takes some 10 ms, or 30 ms if they are users.
STREAM_ROWS = 200  # Each stream in a round costs as much as so many.


class Bounds:
    """Puts the state under a budget, and tells the operator when that or the queues' share is passed."""

    def __init__(self, state: State, gate: Gate) -> None:
        self._gate = gate
        self.allowance = gate.allowance
        self.budget = state.budget = Budget(state, self.allowance)
        self._hung_up = 0
        self._note_excess()

    def resize(self, limit: int | None) -> None:
        self.allowance.resize(limit)
        self._note_excess()

    def _note_excess(self) -> None:
        allowance = self.allowance
        allowance.excess = max(0, allowance.needed - allowance.state)
        if allowance.excess:
            log.warning(
                "the state needs %s, and max_memory (%s) leaves it %s; new keys and users are rejected",
                *map(size_text, (allowance.needed, allowance.limit, allowance.state)),
            )

    def is_commit_due(self, staged: Sequence[AnyRecord]) -> bool:
        """Rounds share a commit, unless they hold memory that is needed or would together be long to apply."""
        parts = (part for record in staged if isinstance(record, Delta) for part in record.streams)
        return bool(staged) and (self.allowance.is_tight or sum(map(_rows, parts)) > MOST_STAGED_ROWS)

    def copying(self, checkpoint: Job[None]) -> Job[None]:
        """A checkpoint takes the memory that is otherwise kept free for it."""
        self.allowance.is_copied = True
        try:
            yield from checkpoint
        finally:
            self.allowance.is_copied = False

    def attend(self) -> None:
        """Once a second."""
        release_free_memory()
        self._gate.unread.count()
        if more := self._gate.flood_watch.hung_up - self._hung_up:
            self._hung_up += more
            log.warning("short of memory, hung up on %d connections that sent more than could be taken", more)

    def status(self) -> dict[str, Any]:
        gate = self._gate
        return self.budget.status() | {
            "unread": gate.unread.count(),
            "hung_up": gate.unread.hung_up + gate.flood_watch.hung_up,
        }


def _rows(delta: StreamDelta) -> int:
    events = (part for part in (delta.users, delta.ids, delta.units) if part)
    return STREAM_ROWS + sum(len(part.key) for part in (*delta.tables.values(), *events))
