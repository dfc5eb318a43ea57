"""Columns to a Batch: select, check and convert, rejecting each bad event alone."""

from collections.abc import Callable, Collection

import numpy as np

from updater import limits
from updater.arrays.grouping import number_integers, number_pairs
from updater.arrays.keys import KeyList
from updater.arrays.types import Array, Flags, Floats, Ints
from updater.config import StreamConfig
from updater.config.settings import Range
from updater.config.values import as_text
from updater.inference.families import Family
from updater.ingest import numerals
from updater.ingest.batch import Batch
from updater.ingest.columns import Coded, Column, constant, distinct, missing, numbers, texts
from updater.ingest.faults import Faults
from updater.ingest.plan import WHERE, Plan
from updater.ingest.rewrite import rewrite
from updater.ingest.times import EARLIEST, seconds
from updater_client.errors import shown

ONLY_KEY = KeyList.of([])


def validate(plan: Plan, faults: Faults, now: float) -> Batch:
    """The good events of `faults.columns`."""
    config = plan.config
    columns = faults.columns
    if columns.malformed:
        faults.reject("malformed", np.fromiter(columns.malformed, np.intp), columns.malformed.__getitem__)
    if columns.outside:
        _select(config, faults)
    events, who = _events(config, plan.family, faults)
    excused = None
    if config.unit:
        who = _text(faults, config.unit, "unit")
        excused = events["value"] == 1  # A conversion needs no labels.
    labels = [_text(faults, label, "label", excused) for label in config.labels]
    key, keys = columns.once(_number_keys, *labels) if labels else (np.zeros(columns.size, np.intp), ONLY_KEY)

    batch = Batch(keys, key, events, columns.arrived, now, who=who)
    time_format = None if columns.in_seconds else config.time_format
    if "time" in columns.fields and not plan.needs_time:
        batch.stamp = columns.once(seconds, columns.fields["time"], time_format, columns.loose)
    elif "time" in columns.fields:
        batch.stamp = _stamps(faults, time_format, now)
        batch.time = columns.once(_times, batch.stamp, columns.arrived, now)
    if columns.repeats is not None:
        batch.weight = columns.repeats.astype(float)
    if columns.sample_rates is not None:
        batch.weight = (1 if batch.weight is None else batch.weight) / columns.sample_rates
        batch.sample_rate = float(columns.sample_rates.min(where=faults.good, initial=1))
    if columns.size and faults.good.all():
        return batch
    return batch.take(np.flatnonzero(faults.good)).trimmed()


def _select(config: StreamConfig, faults: Faults) -> None:
    columns = faults.columns
    for name, source in config.fields.items():
        if not source.path:
            columns.fields[name] = constant(source.constant, columns.size)
    for name, wanted in config.where.items():
        cells = columns.once(distinct, columns.column(WHERE + name))
        faults.ignore(~cells.map(_is_listed(wanted, (bool,)), bool))
    for name, source in config.fields.items():
        rewrite(name, source, faults)


def _is_listed(listed: Collection[str], spelled: tuple[type, ...]) -> Callable[[object], bool]:
    """A listed "" matches an absent field. Text also matches by what it spells, if that is one of these kinds."""
    allowed = set(listed)

    def matches(cell: object) -> bool:
        if isinstance(cell, str):
            return cell in allowed or numerals.respelled(cell, spelled) in allowed
        return ("" if cell is None else as_text(cell)) in allowed

    return matches


def _complaint(faults: Faults, name: str, problem: str) -> Callable[[int], str]:
    return lambda row: f"{name} {problem}, got {shown(faults.columns.cell(name, row))}"


def _events(config: StreamConfig, family: Family, faults: Faults) -> tuple[dict[str, Array], Coded | None]:
    """The value and the optional fields; and for running totals of categories, each category as it was written."""
    who = None
    events: dict[str, Array]
    if family.categories:
        who = _text(faults, "value", "value")
        events = {"value": _categories(config, faults, who)}
    elif faults.columns.outside and config.success is not None:
        events = {"value": _successes(faults, config.success)}
    else:
        events = {"value": _numbers(faults, "value", family.takes_booleans, 1 if config.per else np.nan)}
    is_required = config.cumulative and family.bounded
    for name in () if config.unit or config.per else family.optional:
        if name in faults.columns.fields or is_required:
            events[name] = _numbers(faults, name, default=np.nan if is_required else family.defaults.get(name, 1))
    for reason, message, rows in family.faults(events):
        if not (config.cumulative is True and reason == "above_trials"):  # Counters are not read at one instant.
            faults.reject(reason, rows, _with_values(faults, message, list(events)))
    return events, who if config.cumulative else None


def _with_values(faults: Faults, message: str, names: list[str]) -> Callable[[int], str]:
    def describe(row: int) -> str:
        cells = {name: faults.columns.cell(name, row) for name in names}
        return f"{message} ({', '.join(f'{name} {shown(cell)}' for name, cell in cells.items() if cell is not None)})"

    return describe


def _numbers(faults: Faults, name: str, booleans: bool = False, default: float = np.nan) -> Array:
    column = faults.columns.column(name)
    found = faults.columns.once(numbers, column, booleans, default)
    if found.dtype.kind != "f":
        return found
    if faults.columns.loose and np.isnan(found).any():
        column = _spelled_out(column)
        found = numbers(column, booleans, default)
    found = found.astype(float, copy=False)
    usable = np.abs(found) <= limits.LARGEST_VALUE
    if usable.all():
        return found
    faults.reject("missing_value", ~usable & missing(column), lambda row: f"{name} is missing")
    wanted = "true, false or a number" if booleans else "a number"
    faults.reject("not_a_number", np.isnan(found), _complaint(faults, name, f"must be {wanted}"))
    faults.reject("too_large", ~usable, _complaint(faults, name, f"must be within ±{limits.LARGEST_VALUE:g}"))
    return np.where(usable, found, 1.0)


def _spelled_out(column: Column) -> Coded:
    codes, values = distinct(column)
    return Coded(codes, list(map(numerals.read_unambiguous, values)))


def _text(faults: Faults, name: str, role: str, excused: Flags | None = None) -> Coded:
    column = faults.columns.column(name)
    coded, bad = faults.columns.once(texts, column)
    if bad is not None:
        absent = missing(column)
        lacking = absent if excused is None else absent & ~excused
        faults.reject(f"missing_{role}", lacking, lambda _: f"{name} is missing")
        problem = f"must be a number, or text of at most {limits.LABEL_CHARACTERS} characters with no NUL"
        faults.reject(f"bad_{role}", bad & ~absent, _complaint(faults, name, problem))
    return coded


def _number_keys(*labels: Coded) -> tuple[Ints, KeyList]:
    """Each row's number among the distinct combinations of labels, or -1 if it lacks one; and those combinations."""
    key = labels[0].codes
    picks: list[Ints] = [np.arange(len(labels[0].values))]  # for each label, its value in each combination
    for label in labels[1:]:
        key, earlier, own = number_pairs(key, label.codes, max(1, len(label.values)))
        picks = [*(pick[earlier] for pick in picks), own]
    whole = np.ones(len(picks[0]), bool)
    for label, pick in zip(labels, picks, strict=True):
        if None in label.values:
            whole &= pick != label.values.index(None)
    if not whole.all():
        key = number_integers(np.where(whole[key], key, -1))[0] - 1
        picks = [pick[whole] for pick in picks]
    elif len(labels) == 1:
        return key, KeyList.of([labels[0].values])
    columns = [np.array(label.values, object)[pick].tolist() for label, pick in zip(labels, picks, strict=True)]
    return key, KeyList.of(columns)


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
        return _text(faults, "value", "value").map(_is_listed(success, (bool, float)), bool)
    found = faults.columns.once(numbers, faults.columns.column("value"), False, np.nan)
    # Text may spell a number, and a float32 is meant as it prints.
    if found.dtype != float or not np.isfinite(found).all():
        found = numbers(_spelled_out(_text(faults, "value", "value")))
        faults.reject("not_a_number", ~np.isfinite(found), _complaint(faults, "value", "must be a number"))
    return (found >= success.at_least) & (found < success.below)


def _stamps(faults: Faults, time_format: str | None, now: float) -> Floats:
    """The time that each event gives, or NaN."""
    column = faults.columns.fields["time"]
    found = faults.columns.once(seconds, column, time_format, faults.columns.loose)
    if not (found >= EARLIEST).all():
        wanted = "be Unix seconds or ISO 8601 (or set time_format)"
        if time_format:
            wanted = f"match time_format {time_format!r}"
        faults.reject("bad_time", ~(found >= EARLIEST) & ~missing(column), _complaint(faults, "time", f"must {wanted}"))
    problem = 'is more than a day ahead (for milliseconds, set time_format = "ms"; there are "us" and "ns" too)'
    faults.reject("future_time", found > now + limits.AHEAD_S, _complaint(faults, "time", problem))
    return found


def _times(stamps: Floats, arrived: Floats | float, now: float) -> Floats:
    times: Floats = np.minimum(stamps, now)
    np.copyto(times, arrived, where=np.isnan(stamps))
    return times
