"""Read a config file. Each setting is converted on its own, so that one run reports every fault."""

import tomllib
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast, get_args

import msgspec
from msgspec.structs import fields, replace

from updater import limits
from updater.config import experiments, inputs, rules, values
from updater.config.settings import (
    AccessConfig,
    AlertConfig,
    Config,
    DaemonConfig,
    ExperimentConfig,
    InputConfig,
    MetricConfig,
    StreamConfig,
)
from updater_client.errors import UpdaterError, shown, unknown

DURATIONS = ("publish_every", "convert_within", "half_life", "window", "per", "expire", "stratum", "step")
READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys((*DURATIONS, "within", "before", "every", "absent", "period"), values.positive_duration),
    **dict.fromkeys(("labels", "categories", "each", "segments", "by", "subscribe", "origins"), values.names),
    **dict.fromkeys(("other", "control", "category", "severity"), values.text),
    **dict.fromkeys(("above", "below", "objective"), values.number),
    **dict.fromkeys(("for", "min_runtime"), values.duration),
    **dict.fromkeys(("start", "end"), values.moment),
    "history": values.duration_or_false,
    "history_bytes": values.size,
    "max_memory": values.memory,
    "where": values.where,
    "fields": values.sources,
    "success": values.success,
    "split": values.split,
    "webhook": values.webhook,
    "alertmanager": values.addresses,
    "annotations": values.annotations,
}
# The settings whose values are compared with events' text, after the section and the name.
TEXTS = {("categories",), ("other",), ("success",), ("control",), ("category",)}
TEXT_TABLES = {("where",)}
MISSING = {
    "family": "family is missing: choose bernoulli, poisson, categorical, exponential, normal or histogram",
    "goal": experiments.GOAL_MISSING,
}


class Spelling(str):
    """A TOML float as it was written."""


class ConfigError(UpdaterError, ValueError):
    """A config that cannot be used, with one line for each fault."""

    def __init__(self, *faults: str) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults


def load_config(path: str | Path) -> Config:
    path = Path(path)
    try:
        return parse_config(path.read_text("utf-8-sig"), path.parent)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ConfigError as error:
        raise ConfigError(*(f"{path}: {fault}" for fault in error.faults)) from None


def parse_config(text: str, folder: Path = Path()) -> Config:
    """Settings from TOML text, with paths taken from `folder`."""
    try:
        raw = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The line is not quoted, since it may hold a webhook's address.
        odd = error.doc[error.pos : error.pos + 1]
        hint = "" if odd.isascii() else f"; there stands a {unicodedata.name(odd, 'control character').lower()}"
        raise ConfigError(f"not valid TOML: {error}{hint}") from None
    except RecursionError as error:
        raise ConfigError(f"not valid TOML: {error}") from None
    sections = Config.__struct_fields__
    faults = [unknown("section", name, sections) for name in raw if name not in sections]
    config = Config(
        daemon=_table(DaemonConfig, "daemon", raw.get("daemon", {}), faults) or DaemonConfig(),
        access=_table(AccessConfig, "access", raw.get("access", {}), faults) or AccessConfig(),
        inputs=_section(InputConfig, "inputs", raw.get("inputs", {}), faults),
        streams=_section(StreamConfig, "streams", raw.get("streams", {}), faults),
        experiments=_section(ExperimentConfig, "experiments", raw.get("experiments", {}), faults),
        alerts=_section(AlertConfig, "alerts", raw.get("alerts", {}), faults),
    )
    declared = raw["streams"] if isinstance(raw.get("streams"), dict) else {}
    if not declared:
        faults.append('no streams are declared; add one, such as [streams.checkout] with family = "bernoulli"')
    faults += rules.faults(config, list(declared))
    faults += inputs.faults(config)
    faults += _respelled_numbers(tomllib.loads(text, parse_float=Spelling))
    if faults:
        raise ConfigError(*faults)
    return _with_paths_from(folder.absolute(), experiments.with_defaults(config))


def _respelled_numbers(value: object, place: tuple[str, ...] = ()) -> Iterator[str]:
    """TOML reads 1.10 as a number, whose text is "1.1". Where text is meant, that would match other events."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _respelled_numbers(inner, (*place, key))
    elif isinstance(value, list):
        for inner in value:
            yield from _respelled_numbers(inner, place)
    elif isinstance(value, Spelling) and (place[2:] in TEXTS or _is_in_text_table(place)):
        text = values.as_text(float(value))
        if text not in (value, None):
            yield f'{".".join(place)}: {value} would be read as "{text}"; put it in quotes, as "{value}"'


def _is_in_text_table(place: tuple[str, ...]) -> bool:
    setting = place[4:5] if place[2:3] == ("metrics",) else place[2:3]
    return setting in TEXT_TABLES


def _section[T: msgspec.Struct](kind: type[T], section: str, tables: object, faults: list[str]) -> dict[str, T]:
    if not isinstance(tables, dict):
        faults.append(f"{section}: write each as a table of its own, [{section}.NAME]")
        return {}
    found = {}
    for name, table in tables.items():
        if not name or "/" in name or not name.isprintable() or len(name) > limits.NAME_CHARACTERS:
            rule = f'a name has 1 to {limits.NAME_CHARACTERS} printable characters, and no "/"'
            faults.append(f"{section}.{shown(name)}: {rule}")
        elif settings := _table(kind, f"{section}.{name}", table, faults, name=name):
            found[name] = settings
    return found


def _table[T: msgspec.Struct](kind: type[T], place: str, raw: object, faults: list[str], **given: Any) -> T | None:
    """The table's good settings, or None if one that it cannot do without is missing or bad."""
    if not isinstance(raw, dict):
        faults.append(f"{place}: expected a table, [{place}]")
        return None
    if kind is InputConfig:
        try:
            kind = cast(type[T], inputs.kind_of(raw))
        except ValueError as error:
            faults.append(f"{place}: {error}")
            return None
    given = {key: value for key, value in given.items() if key in kind.__struct_fields__}
    known = {field.encode_name: field for field in fields(kind) if field.name not in given}
    for key, value in raw.items():
        if key not in known:
            faults.append(f"{place}: {unknown('setting', key, known)}")
            continue
        if key == "metrics":
            given[key] = _section(MetricConfig, f"{place}.metrics", value, faults)
            if not isinstance(value, dict) or len(given[key]) < len(value):
                return None  # The rules would only report what follows from the lack of that metric.
            continue
        try:
            given[known[key].name] = READERS[key](value) if key in READERS else _typed(value, known[key].type)
        except (ValueError, OverflowError, msgspec.ValidationError) as error:
            faults.append(f"{place}.{key}: {error}")
    lacking = [key for key, field in known.items() if field.required and field.name not in given]
    faults += [f"{place}: {MISSING.get(key, f'{key} is missing')}" for key in lacking if key not in raw]
    return None if lacking else kind(**given)


def _typed(value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        choices = _choices(kind)
        if choices and str(error).startswith("Invalid enum"):
            wrong = next(key for key in value if key not in choices) if isinstance(value, dict) else value
            raise ValueError(unknown("choice", wrong, choices)) from None
        raise ValueError(str(error).replace("`", "").replace(" | null", "").replace("Expected", "expected")) from None


def _choices(kind: Any) -> list[str]:
    """The texts that the literals within a type allow."""
    return [text for part in get_args(kind) for text in ([part] if isinstance(part, str) else _choices(part))]


def _with_paths_from(folder: Path, config: Config) -> Config:
    def placed(files: dict[Any, tuple[str, ...]]) -> dict[Any, tuple[str, ...]]:
        return {role: tuple(str(folder / name) for name in names) for role, names in files.items()}

    def anchored(address: str) -> str:
        """A name that begins with `@` is no file, and ZeroMQ picks the one for `*`."""
        path = address.removeprefix("ipc://")
        return address if path == address or path.startswith(("@", "*")) else f"ipc://{folder / path}"

    access = config.access
    daemon = config.daemon
    bound = {name: anchored(address) for name in ("serve", "listen", "publish") if (address := getattr(daemon, name))}
    subscribe = tuple(map(anchored, daemon.subscribe))
    return replace(
        config,
        daemon=replace(daemon, state_dir=str(folder / daemon.state_dir), subscribe=subscribe, **bound),
        inputs={name: it.with_paths_from(folder) for name, it in config.inputs.items()},
        access=AccessConfig(
            key=access.key and str(folder / access.key), clients=placed(access.clients), tokens=placed(access.tokens)
        ),
    )
