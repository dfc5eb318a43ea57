"""Each key's n and total since it first appeared, which only rise however much the stream forgets."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from updater.arrays.types import Floats, Ints
from updater.ingest.delta import Rows, TableSpec
from updater.state.retention import Retention

UNWEIGHTED = TableSpec()


class Totals:
    """A stream that has never forgotten has them in its statistics. Only the others pay for the column `totals`."""

    def __init__(self, retention: Retention) -> None:
        self._table = retention.table
        self._family = retention.family
        self._is_kept = retention.forgets
        self._declare()

    def _declare(self) -> None:
        """A row is n and the total or, for categories, the total of each."""
        if self._is_kept:
            self._table.declare("totals", (float, (len(self._family.categories) or 2,)))
            self._table.seal("totals")

    def _rows_of(self, stats: Floats) -> Floats:
        return stats if self._family.categories else np.column_stack(self._family.counts(stats))

    def specs(self) -> list[TableSpec]:
        return [UNWEIGHTED] if self._is_kept else []

    def add(self, rows: Ints, tables: Mapping[str, Rows]) -> None:
        """`rows` are those of the delta's keys. A delta from the log of an older version may lack the table."""
        if self._is_kept and (new := tables.get(UNWEIGHTED.name)):
            rows = rows[new.key]
            self._table.put("totals", rows, self._table["totals"].take(rows, axis=0) + self._rows_of(new.stats))

    def read(self, rows: Ints) -> tuple[Floats, Floats]:
        """As `Family.counts` gives them."""
        if not self._is_kept:
            return self._family.counts(self._table["stats"][rows])
        totals = self._table["totals"][rows]
        return self._family.counts(totals) if self._family.categories else (totals[:, 0], totals[:, 1])

    def redeclare(self, retention: Retention, widened: Callable[[Floats], Floats] | None) -> None:
        """The totals carry on when a reload adds categories, or adds a half-life or takes it away."""
        self._family = retention.family
        if self._is_kept and widened:
            self._table["totals"] = widened(self._table["totals"])
        if retention.forgets and not self._is_kept:
            self._is_kept = True
            self._table["totals"] = self._rows_of(self._table["stats"]).copy()
            self._declare()

    def save(self) -> dict[str, Any]:
        return {"is_kept": self._is_kept}

    def restore(self, saved: dict[str, Any]) -> None:
        """Before the table is, since that drops a column which is not declared."""
        self._is_kept |= saved.get("is_kept", False)
        self._declare()
