"""The pages of a summary as one JSON list of rows, or as CSV; and the dashboard's other lists as CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from updater.clock import moment_text
from updater.jobs import Job, slices
from updater_client.protocol import percentile_name
from updater_client.verbs import as_rows

Page = dict[str, Any]
NOT_CELLS = ("posterior", "problem", "statistics")
SLICE_ROWS = 500
ENDINGS = {"": "median", "_lower": "lower", "_upper": "upper"}
FORMULA = re.compile(r"[\t\r\n']|\s*[-=+@＝＋－＠]")


class Format(NamedTuple):
    """How to write a summary, one page at a time."""

    media: str
    head: Callable[[Page], bytes]
    rows: Callable[[Page], bytes]
    separator: bytes = b""
    tail: bytes = b""


def as_text(label: str) -> str:
    """A spreadsheet would run a label that starts like a formula. An apostrophe stops that, and can be undone.

    >>> [as_text(label) for label in ("DE", "=1+1", " @cmd", "'quoted")]
    ['DE', "'=1+1", "' @cmd", "''quoted"]
    """
    return "'" + label if FORMULA.match(label) else label


def _csv_head(page: Page) -> bytes:
    category = ["category"] if page["categories"] else []
    return _heading([*page["labels"], *category, *_figures(page)])


def _heading(names: Sequence[str]) -> bytes:
    return "\ufeff".encode() + _csv([list(map(as_text, names))])  # without the mark, Excel does not take it for UTF-8


def _csv_rows(page: Page) -> bytes:
    """A categorical stream has a row for each key and category."""
    columns = [*(list(map(as_text, column)) for column in page["labels"].values()), *_figures(page).values()]
    if categories := list(map(as_text, page["categories"])):
        columns.insert(len(page["labels"]), [categories] * len(columns[0] if columns else ()))
        cells = ([it if isinstance(it, list) else [it] * len(categories) for it in column] for column in columns)
        columns = [list(chain.from_iterable(column)) for column in cells]
    return _csv(zip(*columns, strict=True))


def _figures(page: Page) -> dict[str, list[Any]]:
    """A histogram has three columns for each quantile: p99, p99_lower and p99_upper."""
    figures = {name: column for name, column in page["columns"].items() if name not in NOT_CELLS}
    quantiles = page["quantiles"] if "quantiles" in figures else ()
    cells = figures.pop("quantiles", [])
    for quantile in quantiles:
        for ending, figure in ENDINGS.items():
            figures[percentile_name(quantile) + ending] = [cell[str(quantile)][figure] for cell in cells]
    return figures


def listed_csv(table: dict[str, Any]) -> Job[bytes]:
    """Of a view's `listing`."""
    labels, fields, rows = table["labels"], table["fields"], table["rows"]

    def cells(row: dict[str, Any]) -> list[Any]:
        key = row["key"] or [""] * len(labels) if labels else ()
        values = [*key, *(moment_text(row[name]) if name == "time" else row[name] for name in fields)]
        return [as_text(value) if isinstance(value, str) else value for value in values]

    pieces = [_heading([*labels, *fields])]
    for part in slices(len(rows), SLICE_ROWS):
        pieces.append(_csv(map(cells, rows[part])))
        yield
    return b"".join(pieces)


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    """All text is quoted, so that a spreadsheet which splits at semicolons finds no formula inside a label either."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue().encode()


FORMATS = {
    "json": Format(
        "application/json", lambda _: b"[", lambda page: msgspec.json.encode(as_rows(page))[1:-1], b",", b"]"
    ),
    "csv": Format("text/csv; charset=utf-8", _csv_head, _csv_rows),
}
