"""Reading the tables that describe priors, with a plain cause for each mistake."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from updater_client.errors import unknown

# Wide enough for any posterior that can be exported, narrow enough that sums of parameters stay finite.
LARGEST_PARAMETER = 1e250


class PriorError(ValueError):
    """A prior that makes no sense. The message gives the cause."""


def check_known(spec: Mapping[str, Any], known: Collection[str]) -> None:
    for key in spec:
        if key not in known:
            raise PriorError(unknown("key", key, known))


def check_alone(spec: Mapping[str, Any], kind: str) -> None:
    if others := [key for key in spec if key != kind]:
        raise PriorError(f"a prior with {kind!r} takes no other key, but has {others[0]!r}")


def choose_form(spec: Mapping[str, Any], *forms: tuple[str, ...]) -> tuple[str, ...]:
    """The one of `forms` that has exactly the keys of `spec`."""
    check_known(spec, dict.fromkeys(key for form in forms for key in form))
    for form in forms:
        if set(form) == set(spec):
            return form
    choices = " or ".join(f"{{ {', '.join(form)} }}" for form in forms)
    raise PriorError(f"give {choices}, not {{ {', '.join(spec)} }}")


def number(value: object, what: str, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise PriorError(f"{what} must be a number, not {value!r}")
    if not abs(value) <= LARGEST_PARAMETER:
        raise PriorError(f"{what} must be finite and at most {LARGEST_PARAMETER:g} in size, not {value!r}")
    if low == 0 and value < 0:
        raise PriorError(f"{what} must not be negative, but is {value!r}")
    if not low <= value <= high:
        raise PriorError(f"{what} is {value!r}, outside the range {low:g} to {high:g}")
    return float(value)


def positive(value: object, what: str) -> float:
    amount = number(value, what)
    if amount <= 0:
        raise PriorError(f"{what} must be positive, not {value!r}")
    if amount < 1 / LARGEST_PARAMETER:
        raise PriorError(f"{what} must be at least {1 / LARGEST_PARAMETER:g}, not {value!r}")
    return amount


def items(value: object, what: str, length: int | None = None, most: float = math.inf) -> list[Any]:
    if not isinstance(value, list | tuple) or not value:
        raise PriorError(f"{what} must be a list that is not empty, not {value!r}")
    if length is not None and len(value) != length:
        raise PriorError(f"{what} has the wrong length: {len(value)} values where {length} are needed")
    if len(value) > most:
        raise PriorError(f"{what} has {len(value):,} entries, and at most {most:,} are allowed")
    return list(value)


def weighted[Part](
    spec: Mapping[str, Any], kind: str, most: int, read: Callable[[dict[str, Any]], Part]
) -> tuple[list[float], list[Part]]:
    """The list of tables under `kind`: their weights, scaled to sum to 1, and what `read` makes of the rest of each."""
    check_alone(spec, kind)
    weights, parts = [], []
    for place, entry in enumerate(items(spec[kind], kind, most=most), 1):
        try:
            if not isinstance(entry, Mapping):
                raise PriorError(f"must be a table with a weight, not {entry!r}")
            weights.append(number(entry.get("weight", 1), "weight", 0))
            parts.append(read({key: value for key, value in entry.items() if key != "weight"}))
        except PriorError as error:
            raise PriorError(f"entry {place} of {kind}: {error}") from None
    total = math.fsum(weights)
    if total == 0:
        raise PriorError(f"{kind} has zero mass: at least one weight must be positive")
    return [weight / total for weight in weights], parts
