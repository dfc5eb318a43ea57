"""A long list as a page shows it: searched, filtered, sorted, and cut to one page."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from operator import itemgetter
from typing import Any

from updater.jobs import Job, slices
from updater.query.search import holding
from updater.web.views.choice import PAGE_ROWS, Choice
from updater.web.views.figures import Plain
from updater_client.errors import RequestError, unknown

SLICE_ROWS = 2048


def in_slices[T](make: Callable[[T], Plain], items: Sequence[T]) -> Job[list[Plain]]:
    rows: list[Plain] = []
    for part in slices(len(items), SLICE_ROWS):
        rows += map(make, items[part])
        yield
    return rows


def listing(
    rows: list[Plain],
    labels: Sequence[str],
    fields: Sequence[str],
    choice: Choice,
    searched: Callable[[Plain], Iterable[str]] = itemgetter("key"),
) -> Job[Plain]:
    """The rows come in their default order. Each has the `fields`, a `status`, and a `key` that holds the `labels`."""
    found: list[Plain] = []
    for part in slices(len(rows), SLICE_ROWS):
        found += compress(rows[part], holding(choice.search, map(searched, rows[part])))
        yield
    tally = Counter(row["status"] for row in found)
    if choice.only:
        found = [row for row in found if row["status"] == choice.only]
    if choice.sort:
        yield
        value = _column(labels, fields, choice.sort.removeprefix("-"))
        known = [row for row in found if value(row) is not None]
        known.sort(key=value, reverse=choice.sort.startswith("-"))
        found = known + [row for row in found if value(row) is None]
    shown = found if choice.format == "csv" else found[choice.offset : choice.offset + PAGE_ROWS]
    about = {"labels": labels, "fields": fields, "sort": choice.sort, "page": choice.page, "page_rows": PAGE_ROWS}
    return about | {"rows": shown, "matched": len(found), "tally": tally}


def _column(labels: Sequence[str], fields: Sequence[str], name: str) -> Callable[[Plain], Any]:
    if name in fields:
        return itemgetter(name)
    if name not in labels:
        raise RequestError("bad_request", unknown("column", name, [*labels, *fields]))
    place = labels.index(name)
    return lambda row: row["key"][place] if row["key"] else None
