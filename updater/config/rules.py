"""Settings that are each well formed but make no sense together."""

import ipaddress
import re
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from updater import limits
from updater.config import alerts, experiments
from updater.config.settings import AlertConfig, Config, ExperimentConfig, StreamConfig
from updater.config.values import TIME_UNITS
from updater.inference.families import Family
from updater.inference.priors import PriorError
from updater_client.errors import unknown


def faults(config: Config, stream_names: list[str]) -> Iterator[str]:
    yield from (f"daemon.{fault}" for fault in _addresses(config))
    yield from (f"access: {fault}" for fault in _access(config))
    families = {}
    for name, stream in config.streams.items():
        try:
            families[name] = stream.make_family()
        except ValueError as error:
            yield f"streams.{name}: {error}"
        else:
            yield from (f"streams.{name}: {fault}" for fault in _stream(stream, families[name], config))
    monitors: list[ExperimentConfig | AlertConfig] = [*config.experiments.values(), *config.alerts.values()]
    for monitor in monitors:
        place = f"{'alerts' if isinstance(monitor, AlertConfig) else 'experiments'}.{monitor.name}"
        if monitor.stream not in stream_names:
            yield f"{place}: {unknown('stream', monitor.stream, stream_names)}"
        elif family := families.get(monitor.stream):
            stream = config.streams[monitor.stream]
            if isinstance(monitor, AlertConfig):
                own = alerts.faults(monitor, stream, family)
            else:
                own = experiments.faults(monitor, family, config, stream_names)
            yield from (f"{place}: {fault}" for fault in own)
    for name in config.experiments.keys() & config.streams.keys():
        yield f"experiments.{name}: a stream has this name too, so `show` and `reset` could not tell them apart"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host in ("localhost", "lo")


def _addresses(config: Config) -> Iterator[str]:
    daemon, access = config.daemon, config.access
    bound = {"serve": daemon.serve, "listen": daemon.listen, "publish": daemon.publish, "http": daemon.http}
    for key, address in [*bound.items(), *(("subscribe", address) for address in daemon.subscribe)]:
        scheme = "" if key == "http" else "tcp://"
        if (not address and key not in ("serve", "subscribe")) or (scheme and re.fullmatch("ipc://.+", address)):
            continue
        match = re.fullmatch(scheme + r"([^/\s]+):(\d{1,5})", address)
        if not match or int(match[2]) > 65535:
            yield f'{key}: expected an address such as "{scheme}127.0.0.1:7400", got {address!r}'
        elif key != "subscribe" and not (is_loopback(match[1]) or daemon.insecure):
            needs, has = ("tokens", access.tokens) if key == "http" else ("key and clients", access.clients)
            if not any(has.values()):
                yield f"{key}: {address} is open to other machines; give [access] {needs}, or set insecure = true"
    if daemon.public_url is not None and not re.fullmatch(r"https?://[^/\s#?]+[^\s#?]*", daemon.public_url):
        yield f'public_url: expected an address such as "https://example.com/updater/", got {daemon.public_url!r}'
    for origin in daemon.origins:
        if not re.fullmatch(r"https?://[^/\s]+", origin):
            yield f'origins: expected a site such as "https://example.com", with no path, got {origin!r}'


def _access(config: Config) -> Iterator[str]:
    if bool(config.access.key) != any(config.access.clients.values()):
        yield "key and clients go together: the daemon's own key, and the public keys that it lets in"


def _stream(stream: StreamConfig, family: Family, config: Config) -> Iterator[str]:
    try:
        stream.make_prior()
        for label in stream.learned_by or ():
            if label not in stream.labels:
                yield f"prior: {unknown('label', label, stream.labels)}"
        if stream.learned_by is not None and set(stream.learned_by) == set(stream.labels):
            yield "prior: it is learned from how keys differ, so the stream needs a label that is not in learned_by"
    except PriorError as error:
        yield f"prior: {error}"
    own = ["value", "time", *family.optional]
    for label in stream.labels:
        if label in own or label == stream.unit:
            yield f"{label!r} cannot be a label, as it is a field of the event; rename it with fields"
    if stream.unit in own:
        yield f"unit cannot be {stream.unit!r}, as that is a field of the event"
    known = [*own, *stream.labels, *filter(None, [stream.unit])]
    known += experiments.joined_fields(config, stream.name)
    yield from (f"fields: {unknown('field', name, known)}" for name in stream.fields if name not in known)
    if len(stream.labels) > limits.LABELS:
        yield f"at most {limits.LABELS} labels are allowed"
    if len(stream.categories) > limits.CATEGORIES:
        yield f"at most {limits.CATEGORIES:,} categories are allowed"
    if stream.other is not None and stream.other not in stream.categories:
        yield f"other = {stream.other!r} must be listed in categories"
    if stream.quantiles and not family.has_sketch:
        yield 'quantiles needs family = "histogram"'
    if stream.prior is not None and family.has_sketch:
        yield "a histogram stream takes no prior, since its quantiles come from the values alone; remove it"
    if not family.takes_booleans:
        yield from (f"{key} needs a bernoulli stream" for key in ("success", "unit") if getattr(stream, key))
    if stream.per and (family.bounded or not family.counts_events):
        yield "per needs a poisson stream"
    if stream.per and "exposure" in stream.fields:
        yield "with per the exposure is elapsed time; remove exposure from fields"
    if stream.cumulative and not family.counts_events and (stream.cumulative, family.name) != ("latest", "normal"):
        yield 'cumulative needs a bernoulli, poisson or categorical stream; "latest" also serves a normal one'
    if stream.cumulative and (stream.unit or stream.success):
        yield "running totals cannot be combined with unit or success"
    if stream.cumulative == "latest" and (stream.half_life or stream.window or stream.per):
        yield 'with cumulative = "latest" an event is a whole total, so half_life, window and per do not apply'
    if stream.half_life and stream.window:
        yield "choose half_life or window, not both"
    if stream.unit and stream.expire and stream.expire < stream.convert_within:
        yield "expire must be at least convert_within (30d by default), or users would be counted again"
    if stream.time_format not in (None, *TIME_UNITS) and not _reads_a_year(str(stream.time_format)):
        yield 'time_format is "ms", "us", "ns" or a strptime pattern with a year and no part twice, such as "%d/%m/%Y"'
    try:
        msgspec.msgpack.encode(stream)
    except OverflowError:
        yield "a whole number here has too many digits; write it as text, or as 1e20"


def _reads_a_year(pattern: str) -> bool:
    example = datetime(2021, 3, 4, tzinfo=UTC)
    try:
        with warnings.catch_warnings(action="ignore"):  # Python's own warning, for a pattern with no year
            return datetime.strptime(example.strftime(pattern), pattern).year == example.year
    except ValueError, re.error:
        return False
