"""The sentence that every notice carries as its `text`."""

import json
from collections.abc import Mapping
from typing import Any

from updater.query.units import units_of
from updater.state.stream import Stream

LABEL_CHARACTERS = 80
HISTORY = "Its data is old, and history pages nobody."
UNSEEN = "But its input cannot reach its source, so it is not judged for now; see `updater status`."
NO_DATA = "has no recent data, and was not seen to recover"


def sentence(notice: Mapping[str, Any], is_mix: bool, saying: str) -> str:
    subject = notice["stream"]
    if "category" in notice:
        subject = f"the share of {quoted(notice['category'])} in {subject}"
    elif is_mix:
        subject = f"the mix of {subject}"
    if notice["labels"]:
        subject += f" ({', '.join(f'{name}={quoted(value)}' for name, value in notice['labels'].items())})"
    return f"{notice['alert']} is {notice['state']}: {subject} {saying}."


def level(value: float, stream: Stream) -> str:
    """A share as a percentage, and a rate by the clock with its unit."""
    if stream.family.bounded:
        return percent(value)
    return _digits(value, 4) + (f" {units_of(stream.config).rate}" if stream.config.per else "")


def percent(share: float) -> str:
    return f"{_digits(100 * share, 5 if share > 0.99 else 3)}%"


def number(value: float) -> str:
    return _digits(value, 3)


def learning(steps: int, needed: int) -> str:
    return f"It is still learning what is usual: it has had {steps} of the {needed} steps that it needs."


def held(hold_s: float) -> str:
    """The end of a rule that has `for`."""
    return f", and has been for {span(hold_s)}" if hold_s else ""


def span(seconds: float) -> str:
    """A length of time, to the second or by its two largest units.

    >>> span(0.25), span(45.2), span(200), span(7200), span(90_061)
    ('250ms', '45s', '3m 20s', '2h', '1d 1h')
    """
    if seconds < 1:
        return f"{round(1000 * seconds)}ms" if seconds >= 0.001 else "0s"
    minutes, rest = divmod(round(seconds), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s")]
    largest = next(place for place, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count}{unit}" for count, unit in parts[largest : largest + 2] if count)


def _digits(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"


def quoted(text: str) -> str:
    """Labels come from outside: one must not pass for more of the sentence, or for another line of a log."""
    return json.dumps(text if len(text) <= LABEL_CHARACTERS else text[:LABEL_CHARACTERS] + "…", ensure_ascii=False)
