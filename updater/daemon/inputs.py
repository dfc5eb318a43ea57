"""The inputs that the config declares: made at the start, replaced by a reload, and closed in the end."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from updater.config import Config, ConfigError
from updater.config.inputs import StatsdConfig
from updater.config.settings import InputConfig
from updater.inputs.base import Host, Input
from updater.inputs.follow.follower import Follower
from updater.inputs.scrape import Scrape
from updater.state.records import Tick


def _statsd(settings: StatsdConfig, host: Host) -> Input:
    from updater.inputs.statsd import Statsd  # Only a daemon that needs pyarrow pays for importing it.

    return Statsd(settings, host)


MAKERS: dict[str, Callable[[Any, Host], Input]] = {  # by the `kind` of their settings
    "follow": Follower,
    "scrape": Scrape,
    "statsd": _statsd,
}


class Inputs:
    """An input whose settings a reload leaves as they were goes on undisturbed."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._running: dict[InputConfig, Input] = {}

    def __iter__(self) -> Iterator[Input]:
        return iter(self._running.values())

    def open(self, config: Config) -> None:
        with self.changing_to(config):
            pass

    @contextmanager
    def changing_to(self, config: Config) -> Iterator[None]:
        """Makes the new inputs first. If that or the block fails, the old ones stay."""
        wanted: dict[InputConfig, Input] = {}
        with ExitStack() as undo:
            for settings in config.inputs.values():
                if settings in self._running:
                    wanted[settings] = self._running[settings]
                else:
                    wanted[settings] = self._make(settings)
                    undo.callback(wanted[settings].close)
            yield
            undo.pop_all()
        for settings in self._running.keys() - wanted.keys():
            self._running[settings].close()
        self._running = wanted

    def _make(self, settings: InputConfig) -> Input:
        try:
            return MAKERS[settings.kind](settings, self._host)
        except ConfigError as error:
            raise ConfigError(*(f"inputs.{settings.name}: {fault}" for fault in error.faults)) from None

    def tick(self, since: float, now: float) -> Tick:
        """The record of a watch, less what the inputs cannot see."""
        blind = {it.name: source.streams() for it, source in self._running.items() if source.is_blind}
        seeing = (source.streams() for source in self if blind and not source.is_blind)
        unseen = set[str]().union(*blind.values()).difference(*seeing)
        return Tick(time=now, since=since, blind_inputs=tuple(blind), blind_streams=tuple(unseen))

    def status(self) -> dict[str, Any]:
        return {it.name: {"kind": it.kind, "error": None} | source.status() for it, source in self._running.items()}

    def close(self) -> None:
        for source in self:
            source.close()
