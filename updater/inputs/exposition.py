"""Prometheus's text format to series. prometheus_client parses the samples, but only those that some stream takes."""

import io
import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from updater import limits
from updater_client.errors import shown

ACCEPT = "text/plain; version=0.0.4"
NAME = re.compile(r"([a-zA-Z_:][a-zA-Z0-9_:]*)[{ \t]")
PROCESS_START = "process_start_time_seconds"
COUNTED_PARTS = ("total", "count", "sum", "bucket")  # how the name of a family's counter may end
LONGEST_LINE = 2**16
BREATH_S = 0.0005


class ExpositionError(Exception):
    """An answer that cannot be used. None of it is, since a series that was missed would later seem to be new."""


class Series(NamedTuple):
    """`created` is when a counter began at zero, or NaN if the target does not say."""

    name: str
    labels: dict[str, str]
    value: float
    is_counter: bool
    created: float


@dataclass
class Exposition:
    """One answer of a target."""

    series: list[Series] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)  # the metrics that were wanted, even if they have no series yet
    skipped: set[str] = field(default_factory=set)
    started: float = math.nan  # when its process did


def politely[T](items: Iterator[T] | list[T]) -> Iterator[T]:
    """Lets go of the interpreter often. Otherwise the daemon's thread would wait 5 ms for it after each system call."""
    pause_at = 0.0
    for item in items:
        if time.monotonic() >= pause_at:
            time.sleep(0)
            pause_at = time.monotonic() + BREATH_S
        yield item


def read_exposition(body: bytes, is_wanted: Callable[[str], bool]) -> Exposition:
    found = Exposition()
    types: dict[str, str] = {}
    samples: dict[tuple[str, frozenset[tuple[str, str]]], float] = {}
    for line in politely(iter(io.TextIOWrapper(io.BytesIO(body), "utf-8", "replace", newline="\n"))):
        line = line.strip()
        if not line or line.startswith("#"):
            if len(words := line.split(maxsplit=4)) == 4 and words[1] == "TYPE":
                types[words[2]] = words[3]
            continue
        match = NAME.match(line)
        if not match or len(line) > LONGEST_LINE:
            raise ExpositionError(f"the answer is not in Prometheus's text format: {shown(line)}")
        name = match[1]
        (found.taken if is_wanted(name) else found.skipped).add(name)
        dates_wanted = name.endswith("_created") and any(is_wanted(f"{_stem(name)}_{it}") for it in COUNTED_PARTS)
        if name in found.taken or name == PROCESS_START or dates_wanted:
            labels, value = _sample(line)
            samples[name, frozenset(labels.items())] = value
        if max(len(samples) / 2, len(found.skipped)) > limits.SCRAPED_SERIES:  # Each series may have a date too.
            raise _too_many()

    found.taken.update(filter(is_wanted, types))
    found.started = samples.get((PROCESS_START, frozenset()), math.nan)
    for (name, pairs), value in politely(list(samples.items())):
        if name in found.taken and math.isfinite(value):
            own = frozenset(pair for pair in pairs if pair[0] != "le") if name.endswith("_bucket") else pairs
            created = samples.get((f"{_stem(name)}_created", own), math.nan)
            found.series.append(Series(name, dict(pairs), value, _is_counter(name, types), created))
    if len(found.series) > limits.SCRAPED_SERIES:
        raise _too_many()
    return found


def _sample(line: str) -> tuple[dict[str, str], float]:
    """Given a counter's `# TYPE` line too, the parser would rename a counter that does not end in `_total`."""
    from prometheus_client.parser import text_fd_to_metric_families  # A daemon that never scrapes is spared it.

    try:
        [family] = text_fd_to_metric_families([line])  # type: ignore[arg-type]
        return family.samples[0].labels, float(family.samples[0].value)
    except Exception:  # The parser has no error of its own.
        raise ExpositionError(f"the answer has a line that is not a sample: {shown(line)}") from None


def _stem(name: str) -> str:
    return name.rpartition("_")[0]


def _is_counter(name: str, types: dict[str, str]) -> bool:
    if types.get(name, "untyped") != "untyped":
        return types[name] == "counter"
    is_part = types.get(_stem(name)) in ("histogram", "summary") and name.rpartition("_")[2] in COUNTED_PARTS
    return is_part or name.endswith("_total")


def _too_many() -> ExpositionError:
    return ExpositionError(f"the answer has more than {limits.SCRAPED_SERIES:,} series to follow; narrow the topics")
