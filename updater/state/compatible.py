"""Which changes of settings would misread stored data."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from updater.config import Config, StreamConfig
from updater.config.values import duration_text
from updater.state.monitor import Monitor
from updater.state.stream import Stream

WAY_FORWARD = "Put it back, or use a new name; to drop the data, take it out of the config and run `updater reset {}`"


def misreadings(old: StreamConfig, new: StreamConfig) -> Iterator[str]:
    for setting in ("family", "labels", "unit"):
        if getattr(old, setting) != getattr(new, setting):
            yield f"{setting} = {json.dumps(getattr(old, setting), ensure_ascii=False)}"
    if old.window != new.window:
        yield f'window = "{duration_text(old.window)}"' if old.window else "no window"
    if bool(old.per) != bool(new.per):
        yield "per" if old.per else "no per"
    if (old.cumulative == "latest") != (new.cumulative == "latest"):
        yield f"cumulative = {json.dumps(old.cumulative)}"
    if lost := set(old.categories) - set(new.categories):
        yield f"the category {min(lost)!r}"


def changed_identity(monitor: Monitor[Any], settings: Any) -> list[str]:
    return [name for name in monitor.identity if getattr(monitor.config, name) != getattr(settings, name)]


def refusals(config: Config, streams: Mapping[str, Stream], experiments: Mapping[str, Monitor[Any]]) -> Iterator[str]:
    """Why this config cannot be put on these stored streams and experiments."""
    for name, settings in config.streams.items():
        stream = streams.get(name)
        if name in experiments:
            yield f"streams.{name}: a stored experiment has this name. {WAY_FORWARD.format(name)}"
        if stream is None:
            continue
        tested = any(test.stream is stream and not test.is_empty() for test in experiments.values())
        if (stream.size or tested) and (was := list(misreadings(stream.config, settings))):
            yield f"streams.{name}: its data was stored with {' and '.join(was)}. {WAY_FORWARD.format(name)}"
        if stream.size and stream.data_id == settings.prior_data_id != stream.config.prior_data_id:
            yield (
                f"streams.{name}: this prior was exported from the data that the stream still holds, which would "
                f"count twice. Keep the earlier prior, or run `updater reset {name}` first"
            )
    for name, test in config.experiments.items():
        known = experiments.get(name)
        if name in streams:
            yield f"experiments.{name}: a stored stream has this name. {WAY_FORWARD.format(name)}"
        if known and not known.is_empty() and (changed := changed_identity(known, test)):
            setting = changed[0].replace("_", " ")
            yield f"experiments.{name}: its data was gathered under another {setting}. {WAY_FORWARD.format(name)}"
