"""A last line with no line break: the end of a finished file, or a line that is half written.

It counts, because many finished files end so. If it has grown by the next load, what was counted is compared with what
should have been. Statistics are never subtracted, so only a part that is missing can be put right.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from updater.ingest.columns import Columns, constant
from updater.ingest.faults import Faults
from updater.ingest.plan import WHERE
from updater.ingest.validate import validate
from updater.inputs.files.columns import as_coded
from updater.inputs.files.events import Events
from updater.inputs.files.reading import Reading


class Counted(NamedTuple):
    """What a stream makes of one row."""

    whose: list[Any]  # its labels, and its user or category
    amounts: dict[str, float]
    time: float | None


class Correction(NamedTuple):
    """What to do about a row that was sent before its line was whole."""

    read_again: bool = False
    missing_part: Events | None = None
    problem: str | None = None  # why it cannot be put right


def correction(before: Reading, now: Reading, stream: str, line: int) -> Correction:
    """`before` is the file as it was loaded, and `line` is the last that was sent."""
    cut_row = _row_at(before, stream, line)
    if cut_row is None:
        return Correction()
    cut = _counted(cut_row)
    if cut is None:
        return Correction(read_again=True)
    whole_row = _row_at(now, stream, line)
    whole = _counted(whole_row) if whole_row else None
    if whole == cut:
        return Correction()
    if whole_row is None or whole is None or whole.whose != cut.whose:
        return _refusal(stream, "cannot take back an event")
    if whole_row.plan.config.cumulative:
        previous = _previous_reading(before, cut_row)
        if previous is None or _is_below(cut, previous):
            return _refusal(stream, "may have taken the cut reading for the counter's start")
        has_later = any(events.lines[-1] > line for events in _same_counter(now, whole_row))
        return Correction() if has_later else Correction(missing_part=whole_row)  # A later reading makes up for it.
    if whole.time != cut.time:
        return _refusal(stream, "cannot move an event to another time")
    if part := _difference(whole_row, whole, cut):
        return Correction(missing_part=part)
    return _refusal(stream, "cannot change a value without counting another observation")


def doubtful_reading(reading: Reading, stream: str) -> int | None:
    """The last line, if it ends in a counter's reading that is below the one before.

    A reading that is cut short looks like a reset. Once counted as one, it would also make the next reading count from
    almost zero, and neither could be undone.
    """
    if not reading.table.has_open_rows:
        return None
    row = None
    for _, (events,) in reading.events([stream]):
        row = events.take(np.array([len(events) - 1])) if len(events) else row
    if row is None or not (last := _counted(row)) or not reading.ends_with(stream, last.amounts):
        return None
    previous = _previous_reading(reading, row)
    return int(row.lines[0]) if previous and _is_below(last, previous) else None


def _refusal(stream: str, reason: str) -> Correction:
    return Correction(
        problem=f"an earlier load counted this line when it was half written, and the stream {reason}; "
        f"to start over, run `updater reset {stream}` and load its files again"
    )


def _row_at(reading: Reading, stream: str, line: int) -> Events | None:
    for _, (events,) in reading.events([stream]):
        if len(found := np.flatnonzero(events.lines == line)):
            return events.take(found)
    return None


def _counted(row: Events) -> Counted | None:
    """None if the stream rejects the row, or leaves it out."""
    now = time.time()
    batch = validate(row.plan, Faults(Columns(1, dict(row.columns), now, outside=True)), now)
    if not len(batch):
        return None
    whose: list[Any] = batch.keys.columns()
    amounts = {name: float(column[0]) for name, column in batch.events.items()}
    if row.plan.family.categories:
        whose.append(amounts.pop("value"))
    if batch.who:
        whose.append(batch.who.values[batch.who.codes[0]])
    return Counted(whose, amounts, None if batch.stamp is None or not row.plan.needs_time else float(batch.stamp[0]))


def _difference(row: Events, whole: Counted, cut: Counted) -> Events | None:
    """An event that adds what the cut line lacked, if the stream takes such an event."""
    config = row.plan.config
    family = row.plan.family
    if not family.counts_events or config.unit or config.success is not None:
        return None
    amounts = {name: whole.amounts[name] - cut.amounts[name] for name in whole.amounts}
    if not config.per and not amounts.keys() >= set(family.optional):
        return None  # Any event would add a trial, or a unit of exposure.
    part = replace(row, columns=row.columns | {name: constant(amount, 1) for name, amount in amounts.items()})
    return part if _counted(part) else None


def _same_counter(reading: Reading, row: Events) -> Iterator[Events]:
    """All readings of the counter that this row is a reading of."""
    config = row.plan.config
    names = {*config.labels, *(["value"] if config.categories else [])}
    for _, (events,) in reading.events([row.stream]):
        is_same = np.ones(len(events), bool)
        for name in row.columns:
            if name in names or name.startswith(WHERE):
                codes, cells = as_coded(events.columns[name])
                own = as_coded(row.columns[name]).values[0]
                is_same &= np.array([cell == own for cell in cells], bool)[codes]
        if is_same.any():
            yield events.take(np.flatnonzero(is_same))


def _previous_reading(reading: Reading, row: Events) -> Counted | None:
    previous = None
    for events in _same_counter(reading, row):
        above = np.flatnonzero(events.lines < row.lines[0])
        candidates = (_counted(events.take(np.array([at]))) for at in above[::-1])
        previous = next(filter(None, candidates), previous)
    return previous


def _is_below(reading: Counted, previous: Counted) -> bool:
    return any(amount < previous.amounts[name] for name, amount in reading.amounts.items())
