"""The sentence that every notice carries as its `text`."""

import json
from collections.abc import Mapping
from typing import Any

from updater.config.values import duration_text
from updater.inference.families import Family
from updater.state.stream import Stream

LABEL_CHARACTERS = 80


def sentence(notice: Mapping[str, Any], family: Family, saying: str) -> str:
    subject = notice["stream"]
    if "category" in notice:
        subject = f"the share of {_quoted(notice['category'])} in {subject}"
    elif family.categories:
        subject = f"the mix of {subject}"
    if notice["labels"]:
        subject += f" ({', '.join(f'{name}={_quoted(value)}' for name, value in notice['labels'].items())})"
    return f"{notice['alert']} is {notice['state']}: {subject} {saying}."


def level(value: float, stream: Stream) -> str:
    """A share as a percentage, and a rate by the clock with its unit."""
    if stream.family.bounded:
        return f"{_digits(100 * value, 5 if value > 0.99 else 3)}%"
    per = stream.config.per
    return _digits(value, 4) + (f" per {duration_text(per)}" if per else "")


def _digits(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"


def _quoted(text: str) -> str:
    """Labels come from outside: one must not pass for more of the sentence, or for another line of a log."""
    return json.dumps(text if len(text) <= LABEL_CHARACTERS else text[:LABEL_CHARACTERS] + "…", ensure_ascii=False)
