"""`patterns` and `default` in a stream's `fields`, by which a path becomes a route. Every outside event passes here."""

import fnmatch
import re
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from updater.arrays.types import Ints
from updater.config import Source
from updater.config.values import as_text
from updater.ingest.columns import Coded, Column, distinct, missing
from updater.ingest.faults import Faults
from updater_client.errors import shown


def rewrite(name: str, source: Source, faults: Faults) -> None:
    """Replace that column of `faults.columns`. A value that matches no pattern is rejected if there is no default."""
    columns = faults.columns
    given = columns.column(name)
    if source.patterns:
        found: Column = columns.once(_matched, given, source.default, *source.patterns)
        if source.default is None:
            before = replace(columns, fields={name: given})
            advice = "matches none of its patterns; add one, or a default"
            unmatched = missing(found) & ~missing(given)
            faults.reject("no_pattern", unmatched, lambda row: f"{name} {shown(before.cell(name, row))} {advice}")
        columns.fields[name] = found
    elif source.default is not None:
        columns.fields[name] = columns.once(_filled, given, source.default)


def _matched(column: Column, default: Any, *patterns: str) -> Coded:
    """The first pattern that each value matches, or else the default."""
    codes, values = column if isinstance(column, Coded) else distinct(column)
    pattern = _any_of(patterns)
    try:
        groups = _last_groups(pattern, values)
    except TypeError:
        texts = list(map(as_text, values))
        groups = _last_groups(pattern, [text or "" for text in texts])
        groups[missing(texts)] = pattern.groups
    return distinct(Coded(groups[codes] - 1, [*patterns, default]))


def _last_groups(pattern: re.Pattern[str], texts: list[str]) -> Ints:
    return np.fromiter(map(attrgetter("lastindex"), map(pattern.match, texts)), np.intp, len(texts))


@lru_cache(maxsize=1000)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Each glob ends in an empty group, which tells which one matched, and a last group takes all else.

    `translate` anchors the end, and rules out slow backtracking.
    """
    return re.compile("".join(f"{fnmatch.translate(pattern)}()|" for pattern in patterns) + "()")


def _filled(column: Column, default: Any) -> Column:
    if isinstance(column, Coded):
        return Coded(column.codes, [default if value is None else value for value in column.values])
    if isinstance(column, list):
        return [default if value is None else value for value in column]
    return column
