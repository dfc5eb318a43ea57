"""Single values as users write them: labels, durations, filters and sources. Each raises ValueError in plain words."""

import math
import re
from datetime import UTC, date, datetime
from typing import Any
from urllib.parse import urlsplit

import msgspec

from updater import limits
from updater.config.settings import Range, Source, Where
from updater.memory import LEAST_BYTES
from updater_client.errors import shown, unknown

TIME_UNITS = {"ms": 1e3, "us": 1e6, "ns": 1e9}  # in a second, by `time_format`
SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86_400.0}


def as_text(value: object) -> str | None:
    """The text that a label or category stands for, or None if it has none.

    >>> [as_text(value) for value in (200, 200.0, "200", "1.10", 1.10, True, [1])]
    ['200', '200', '200', '1.10', '1.1', 'true', None]
    """
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        return str(int(value)) if value.is_integer() and abs(value) < 1e21 else repr(value)
    return None


def text(value: object) -> str:
    found = as_text(value)
    if found is None:
        raise ValueError(f"expected text or a number, got {shown(value)}")
    return found


def texts(value: object) -> list[str]:
    return [text(item) for item in (value if isinstance(value, list | tuple) else [value])]


def names(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ValueError(f'expected a list, such as ["a", "b"], got {shown(value)}')
    found = texts(value)
    if len(set(found)) < len(found):
        raise ValueError(f"{next(name for name in found if found.count(name) > 1)!r} is listed twice")
    return tuple(found)


def duration(value: object) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)", value) if isinstance(value, str) else None
    if not match:
        raise ValueError(f'expected a duration such as "250ms", "10s", "5m", "1h" or "7d", got {shown(value)}')
    return float(match[1]) * SECONDS[match[2]]


def duration_text(seconds: float) -> str:
    """
    >>> duration_text(2_592_000), duration_text(90), duration_text(0.25)
    ('30d', '90s', '250ms')
    """
    unit = next((unit for unit in ("d", "h", "m", "s") if seconds % SECONDS[unit] == 0), "ms")
    return f"{round(seconds / SECONDS[unit])}{unit}"


def positive_duration(value: object) -> float:
    seconds = duration(value)
    if seconds < 0.001:
        raise ValueError('must be at least "1ms"')
    return seconds


def duration_or_false(value: object) -> float:
    if value is True:
        raise ValueError('expected a duration such as "30d", or false for none')
    return 0.0 if value is False else positive_duration(value)


def size(value: object) -> int:
    """In bytes.

    >>> size("600MB"), size("1.5 GiB"), size(4096)
    (600000000, 1610612736, 4096)
    """
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(value).lower())
    if not match:
        raise ValueError(f'expected a size such as "500MB" or "2GB", got {shown(value)}')
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def memory(value: object) -> int:
    if size(value) < LEAST_BYTES:
        raise ValueError(f'the daemon needs at least "{LEAST_BYTES // 10**6}MB", got {shown(value)}')
    return size(value)


def number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"expected a finite number, got {shown(value)}")
    return float(value)


def moment(value: object) -> float:
    """Unix seconds, from those or from an ISO 8601 date or time, in UTC when no zone is given."""
    if not isinstance(value, str | date):
        return number(value)
    parsed = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


def where(value: object) -> Where:
    if not isinstance(value, dict):
        raise ValueError(f'expected a table such as {{ country = "DE" }}, got {shown(value)}')
    return {text(name): texts(wanted) for name, wanted in value.items()}


def sources(value: object) -> dict[str, Source]:
    return {name: _source(name, place) for name, place in msgspec.convert(value, dict[str, Any]).items()}


def _source(name: str, place: object) -> Source:
    if isinstance(place, dict) and list(place) == ["is"] and as_text(place["is"]) is not None:
        return Source(constant=place["is"])
    if isinstance(place, str | list) and place:
        return Source(tuple(texts(place)))
    if isinstance(place, dict) and place and "is" not in place:
        return _rewritten_source(name, place)
    kinds = 'a name, a list of nested names, a constant such as { is = "A" }, or a table of from, patterns and default'
    raise ValueError(f"each is {kinds}, not {shown(place)}")


def _rewritten_source(name: str, table: dict[str, Any]) -> Source:
    keys = ("from", "patterns", "default")
    for key in table.keys() - keys:
        raise ValueError(f"{name}: {unknown('key', key, keys)}")
    origin = table.get("from", name)
    if not (isinstance(origin, str | list) and origin):
        raise ValueError(f"{name}: from is a name or a list of nested names, not {shown(origin)}")
    if "default" in table and as_text(table["default"]) is None:
        raise ValueError(f"{name}: default is text, a number, true or false, not {shown(table['default'])}")
    if name == "time" and table.keys() != {"from"}:
        raise ValueError("time takes neither patterns nor a default; an event without one is dated when it arrives")
    patterns = names(table.get("patterns", []))
    if "patterns" in table and not 0 < len(patterns) <= limits.PATTERNS:
        raise ValueError(f"{name}: list from 1 to {limits.PATTERNS:,} patterns")
    return Source(tuple(texts(origin)), patterns=patterns, default=table.get("default"))


def success(value: object) -> list[str] | Range:
    if not value and isinstance(value, list | dict):
        raise ValueError("names no value, so nothing could succeed")
    if not isinstance(value, dict):
        return texts(value)
    for key in value.keys() - Range.__struct_fields__:
        raise ValueError(unknown("key", key, Range.__struct_fields__))
    bounds = Range(**{key: number(bound) for key, bound in value.items()})
    if bounds.at_least >= bounds.below:
        raise ValueError("at_least must be less than below")
    return bounds


def split(value: object) -> str | dict[str, float]:
    if value in ("equal", "any"):
        return str(value)
    if not isinstance(value, dict) or len(value) < 2 or min(map(number, value.values())) <= 0:
        raise ValueError('expected "equal", "any", or a positive share for each arm, such as { A = 9, B = 1 }')
    return {arm: float(share) for arm, share in value.items()}


def webhook(value: object) -> str:
    """The address is a secret, so no message repeats it."""
    try:
        address = urlsplit(str(value))
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return str(value)
    except ValueError:
        pass
    raise ValueError("expected an address that starts with http:// or https://")


def addresses(value: object) -> tuple[str, ...]:
    return tuple(map(webhook, value if isinstance(value, list) else [value]))


def annotations(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError(f'expected a table such as {{ runbook = "https://example.com/errors" }}, got {shown(value)}')
    found = {name: text(own) for name, own in value.items()}
    if sum(map(len, (*found, *found.values()))) > limits.LABEL_CHARACTERS:
        raise ValueError(f"at most {limits.LABEL_CHARACTERS:,} characters are allowed, since every notice carries them")
    return found
