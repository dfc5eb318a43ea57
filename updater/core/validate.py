"""Columns to a Batch: filter, check and convert, rejecting each bad event alone."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from updater import limits
from updater.config import StreamConfig
from updater.config.settings import Range
from updater.config.values import as_text
from updater.core.batch import Batch
from updater.core.columns import Coded, Column, Columns, constant, distinct, missing, numbers, texts
from updater.core.faults import Faults
from updater.core.keys import KeyList
from updater.core.labels import number_coded, number_rare
from updater.core.times import EARLIEST, seconds
from updater.inference.arrays import Array, Flags, Floats, Ints
from updater.inference.families import Family
from updater_client.errors import shown

WHERE = "where:"  # before the name of a column that the stream's `where` looks at
ONLY_KEY = KeyList.of([])


def validate(config: StreamConfig, family: Family, faults: Faults, outside: bool, now: float) -> Batch:
    """The good events of `faults.columns`. An outside source is subject to `where`, `success` and constants."""
    columns = faults.columns
    if columns.malformed:
        faults.reject("malformed", np.fromiter(columns.malformed, np.intp), columns.malformed.__getitem__)
    if outside:
        constants = {name: source.constant for name, source in config.fields.items() if not source.path}
        columns.fields |= {name: constant(value, columns.size) for name, value in constants.items()}
        for name, wanted in config.where.items():
            faults.ignore(~_one_of(_column(columns, WHERE + name), wanted))
    events, who = _events(config, family, faults, outside)
    if config.unit:
        who = _text(faults, config.unit, "unit")
    excused = events["value"] == 1 if config.unit else None  # a conversion needs no labels
    numbered = number_rare([_column(columns, label) for label in config.labels])
    labels = [] if numbered else [_text(faults, label, "label", excused) for label in config.labels]
    time_format = None if columns.in_seconds else config.time_format
    stamp = _stamps(faults, time_format, now) if "time" in columns.fields else None
    time = columns.arrived if stamp is None else np.where(np.isnan(stamp), columns.arrived, np.minimum(stamp, now))

    key, keys = numbered or (labels[0].codes if labels else np.zeros(columns.size, np.intp), ONLY_KEY)
    weight = None if columns.repeats is None else columns.repeats.astype(float)
    batch = Batch(keys, key, events, time, now, stamp, weight, who=who)
    if not faults.good.all():
        rows = np.flatnonzero(faults.good)
        batch, labels = batch.take(rows), [distinct(Coded(label.codes[rows], label.values)) for label in labels]
    if labels:
        batch.key, batch.keys = number_coded(labels, may_lack=excused is not None)
        return batch
    return batch if 0 < len(batch) == columns.size else batch.trimmed()


def _column(columns: Columns, name: str) -> Column:
    return columns.fields[name] if name in columns.fields else constant(None, columns.size)


def _one_of(column: Column, wanted: list[str]) -> Flags:
    allowed = set(wanted)
    return distinct(column).map(lambda value: ("" if value is None else as_text(value)) in allowed, bool)


def _complaint(faults: Faults, name: str, problem: str) -> Callable[[int], str]:
    return lambda row: f"{name} {problem}, got {shown(faults.columns.cell(name, row))}"


def _events(
    config: StreamConfig, family: Family, faults: Faults, outside: bool
) -> tuple[dict[str, Array], Coded | None]:
    fields, who = faults.columns.fields, None
    events: dict[str, Array]
    if family.categories:
        who = _text(faults, "value", "value")
        events = {"value": _categories(config, faults, who)}
    elif outside and config.success is not None:
        events = {"value": _successes(faults, config.success)}
    else:
        events = {"value": _numbers(faults, "value", family.takes_booleans, 1 if config.per else np.nan)}
    for name in () if config.unit or config.per else family.optional:
        required = bool(config.cumulative) and family.bounded
        if name in fields or required:
            events[name] = _numbers(faults, name, default=np.nan if required else 1)
    for reason, message, rows in family.faults(events):
        if not (config.cumulative is True and reason == "above_trials"):  # counters are not read at one instant
            faults.reject(reason, rows, _with_values(faults, message, list(events)))
    return events, who if config.cumulative else None


def _with_values(faults: Faults, message: str, names: list[str]) -> Callable[[int], str]:
    def describe(row: int) -> str:
        cells = {name: faults.columns.cell(name, row) for name in names}
        return f"{message} ({', '.join(f'{name} {shown(cell)}' for name, cell in cells.items() if cell is not None)})"

    return describe


def _numbers(faults: Faults, name: str, booleans: bool = False, default: float = np.nan) -> Array:
    column = _column(faults.columns, name)
    found = numbers(column, booleans, default)
    if found.dtype.kind != "f":
        return found
    found = found.astype(float, copy=False)
    usable = np.abs(found) <= limits.LARGEST_VALUE
    if usable.all():
        return found
    faults.reject("missing_value", ~usable & missing(column), lambda row: f"{name} is missing")
    wanted = "true, false or a number" if booleans else "a number"
    faults.reject("not_a_number", np.isnan(found), _complaint(faults, name, f"must be {wanted}"))
    faults.reject("too_large", ~usable, _complaint(faults, name, f"must be within ±{limits.LARGEST_VALUE:g}"))
    return np.where(usable, found, 1.0)


def _text(faults: Faults, name: str, role: str, excused: Flags | None = None) -> Coded:
    column = _column(faults.columns, name)
    coded, bad = texts(column)
    if bad is not None:
        absent = missing(column)
        faults.reject(
            f"missing_{role}", absent if excused is None else absent & ~excused, lambda _: f"{name} is missing"
        )
        problem = f"must be a number, or text of at most {limits.LABEL_CHARACTERS} characters with no NUL"
        faults.reject(f"bad_{role}", bad & ~absent, _complaint(faults, name, problem))
    return coded


def _categories(config: StreamConfig, faults: Faults, given: Coded) -> Ints:
    places = {category: place for place, category in enumerate(config.categories)}
    fallback = -1 if config.other is None else places[config.other]
    found = given.map(lambda text: places.get(text, fallback), np.intp)
    if not places.keys() >= set(given.values):
        problem = "must be one of the stream's categories (set `other` to take the rest)"
        faults.reject("unknown_category", found < 0, _complaint(faults, "value", problem))
        np.maximum(found, 0, out=found)
    return found


def _successes(faults: Faults, success: list[str] | Range) -> Flags:
    if isinstance(success, list):
        return _text(faults, "value", "value").map(set(success).__contains__, bool)
    found = numbers(_column(faults.columns, "value"))
    # Text may spell a number, and a float32 is meant as it prints.
    if found.dtype != float or not np.isfinite(found).all():
        found = _text(faults, "value", "value").map(_as_number, float)
        faults.reject("not_a_number", ~np.isfinite(found), _complaint(faults, "value", "must be a number"))
    return (found >= success.at_least) & (found < success.below)


def _as_number(text: Any) -> float:
    with suppress(TypeError, ValueError):
        return float(text)
    return np.nan


def _stamps(faults: Faults, time_format: str | None, now: float) -> Floats:
    column = faults.columns.fields["time"]
    found = seconds(column, time_format)
    if not (found >= EARLIEST).all():
        wanted = (
            f"match time_format {time_format!r}" if time_format else "be Unix seconds or ISO 8601 (or set time_format)"
        )
        faults.reject("bad_time", ~(found >= EARLIEST) & ~missing(column), _complaint(faults, "time", f"must {wanted}"))
    problem = 'is more than a day ahead (for milliseconds, set time_format = "ms")'
    faults.reject("future_time", found > now + limits.AHEAD_S, _complaint(faults, "time", problem))
    return found
