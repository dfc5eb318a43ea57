"""The `[inputs.NAME]` tables. Each kind of input has a class here, named by the setting that says where it reads."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal, Self

from msgspec.structs import replace

from updater import limits
from updater.config import patterns, values
from updater.config.rules import is_loopback
from updater.config.settings import Config, InputConfig


class FollowConfig(InputConfig, frozen=True, kw_only=True):
    """A log file, or a glob of them."""

    kind: ClassVar[str] = "follow"

    follow: str
    format: Literal["combined", "json"] | None = None
    pattern: str | None = None
    topic: str | None = None  # None: the input's name
    from_start: bool = False

    def faults(self, config: Config) -> Iterator[str]:
        if not self.follow or "\0" in self.follow:
            yield 'follow: expected a file or a glob, such as "/var/log/nginx/access.log"'
        if (self.format is None) == (self.pattern is None):
            yield 'give either format ("combined" or "json") or pattern, a regular expression with named groups'
        if self.pattern is not None:
            yield from (f"pattern: {fault}" for fault in patterns.faults(self.pattern))
        if len((self.topic or "").encode()) > limits.LABEL_CHARACTERS:
            yield f"topic: at most {limits.LABEL_CHARACTERS} bytes are allowed"

    def with_paths_from(self, folder: Path) -> Self:
        return replace(self, follow=str(Path(glob.escape(str(folder))) / self.follow))


class StatsdConfig(InputConfig, frozen=True, kw_only=True):
    """A UDP address to listen on."""

    kind: ClassVar[str] = "statsd"

    statsd: str

    def faults(self, config: Config) -> Iterator[str]:
        match = re.fullmatch(r"([^/\s]+):(\d{1,5})", self.statsd)
        if not match or int(match[2]) > 65535:
            yield f'statsd: expected an address such as "127.0.0.1:8125", got {self.statsd!r}'
        elif not (is_loopback(match[1]) or config.daemon.insecure):
            yield f"statsd: {self.statsd} is open to other machines, and statsd has no keys; set insecure = true"


class ScrapeConfig(InputConfig, frozen=True, kw_only=True):
    """A Prometheus endpoint."""

    kind: ClassVar[str] = "scrape"

    scrape: str
    every: float = 10.0

    def faults(self, config: Config) -> Iterator[str]:
        try:
            values.webhook(self.scrape)
        except ValueError as error:
            yield f"scrape: {error}"


KINDS: dict[str, type[InputConfig]] = {it.kind: it for it in (FollowConfig, StatsdConfig, ScrapeConfig)}


def kind_of(table: dict[str, object]) -> type[InputConfig]:
    named = [kind for kind in KINDS if kind in table]
    if len(named) != 1:
        raise ValueError(f"give exactly one of {', '.join(KINDS)}, to say where it reads")
    return KINDS[named[0]]


def faults(config: Config) -> Iterator[str]:
    for name, settings in config.inputs.items():
        yield from (f"inputs.{name}: {fault}" for fault in settings.faults(config))
