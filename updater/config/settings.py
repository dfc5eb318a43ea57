"""The settings, typed. Durations and times are seconds.

Streams, experiments and alerts are also stored with the state, so a new field needs a default.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from updater import limits
from updater.inference.families import Family, make_family
from updater.inference.priors import Prior, learned, parse_prior
from updater_client.protocol import DEFAULT_SERVE

DEFAULT_POWER = 0.8
DEFAULT_HISTORY_S = 30 * 86_400.0
DEFAULT_QUANTILES = (0.5, 0.9, 0.99)
DEFAULT_PERIOD_S = 30 * 86_400.0  # of an error budget
NEGLIGIBLE = 0.001  # of the users; a guardrail whose events touch fewer can pass without enough of them to compare

Probability = Annotated[float, Meta(gt=0, lt=1)]
Role = Literal["read", "write", "admin"]
Where = dict[str, list[str]]
ROLES: tuple[Role, ...] = ("read", "write", "admin")  # each may do all that those before it may


def allows(role: Role, needed: str) -> bool:
    return needed in ROLES[: ROLES.index(role) + 1]


class Source(Struct, frozen=True):
    """Where an outside source keeps a field: at a path into nested maps or, with no path, nowhere but here."""

    path: tuple[str, ...] = ()
    constant: Any = None
    patterns: tuple[str, ...] = ()  # globs; the first that matches replaces the value
    default: Any = None  # for a value that is missing, or matches none of them


class Range(Struct, frozen=True, forbid_unknown_fields=True):
    at_least: float = float("-inf")
    below: float = float("inf")


class StreamConfig(Struct, frozen=True, kw_only=True):
    name: str
    family: str
    labels: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    other: str | None = None
    quantiles: Annotated[tuple[Probability, ...], Meta(min_length=1, max_length=limits.QUANTILES)] | None = None
    prior: Any = None
    level: Probability = 0.95
    topic: str | None = None
    format: Literal["msgpack", "json"] = "msgpack"
    fields: dict[str, Source] = {}
    where: Where = {}
    success: list[str] | Range | None = None
    unit: str | None = None
    convert_within: float = 30 * 86_400.0
    max_keys: Annotated[int, Meta(ge=1, le=10**9)] = limits.KEYS
    half_life: float | None = None
    window: float | None = None
    per: float | None = None
    cumulative: bool | Literal["latest"] = False
    expire: float | None = None
    time_format: str | None = None
    history: float = DEFAULT_HISTORY_S  # 0 for none

    def make_family(self) -> Family:
        return make_family(self.family, self.categories)

    def make_prior(self) -> Prior:
        """Where the prior is learned, this is the default, which holds until then."""
        spec = self.prior
        if self.learned_by is not None:
            learned.check_family(self.make_family())
            spec = None
        if isinstance(spec, dict):
            spec = {key: value for key, value in spec.items() if key != "data"}
        return parse_prior(self.make_family(), spec)

    @property
    def learned_by(self) -> tuple[str, ...] | None:
        """None unless the prior is learned."""
        return learned.learned_by(self.prior)

    @property
    def shown_quantiles(self) -> tuple[float, ...]:
        """Those that a summary gives, in rising order."""
        return tuple(sorted(set(self.quantiles or DEFAULT_QUANTILES))) if self.family == "histogram" else ()

    @property
    def keeps_history(self) -> bool:
        """Whole totals replace each other, so they say nothing about a range of time."""
        return bool(self.history) and self.cumulative != "latest"

    @property
    def is_stateless(self) -> bool:
        """Whether its events can be folded with no memory of earlier ones."""
        return not (self.cumulative or self.unit)

    @property
    def prior_data_id(self) -> Any:
        """What `export-prior` wrote to name the data that is already in the prior."""
        return self.prior.get("data") if isinstance(self.prior, dict) else None


class MetricConfig(Struct, frozen=True, kw_only=True):
    """One figure for each user of an experiment, made from their events in a stream."""

    stream: str
    goal: Literal["higher", "lower"]
    where: Where = {}
    measure: Literal["any", "sum", "count", "mean"] | None = None  # Loading fills it in from the stream's family.
    within: float | None = None
    above: float | None = None  # An event counts as 1 if its value is over this, and else as 0.
    cap: Annotated[float, Meta(gt=0)] | None = None
    before: float | None = None
    covariate: str | None = None
    guardrail: Probability | None = None
    negligible: Annotated[float, Meta(ge=0, lt=1)] = NEGLIGIBLE


class ExperimentConfig(Struct, frozen=True, kw_only=True):
    """With `metrics`, loading fills in `primary` and takes `goal` from it."""

    name: str
    stream: str
    arm: str
    goal: Literal["higher", "lower"] | None = None
    control: str | None = None
    where: Where = {}
    start: float | None = None
    each: tuple[str, ...] = ()
    category: str | None = None
    above: float | None = None  # of a histogram stream: compare the share of values over this
    split: Literal["equal", "any"] | dict[str, float] | None = None  # None: equal, but not written out
    alpha: Probability = 0.05
    margin: Probability | None = None
    stratum: float | None = None
    independent: bool = False
    webhook: str | None = None
    unit: str | None = None
    metrics: dict[str, MetricConfig] = {}
    primary: str | None = None
    segments: tuple[str, ...] = ()
    effect: Probability | None = None
    power: Annotated[float, Meta(ge=0.5, lt=1)] | None = None  # None: DEFAULT_POWER
    min_runtime: float | None = None
    end: float | None = None
    look: Literal["always", "once"] = "always"

    @property
    def streams(self) -> tuple[str, ...]:
        """All that it follows, its own first."""
        return tuple(dict.fromkeys([self.stream, *(metric.stream for metric in self.metrics.values())]))

    @property
    def cut(self) -> float | None:
        """The values over this are counted, and their share is compared."""
        return self.above

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(metric.covariate for metric in self.metrics.values() if metric.covariate)

    @property
    def set_of_metrics(self) -> dict[str, MetricConfig]:
        """The metrics without the settings that only say how to judge them, and so may change."""
        return {name: replace(it, goal="higher", guardrail=None, negligible=0) for name, it in self.metrics.items()}

    @property
    def enrolment_period(self) -> float | None:
        """A user's later events must find the period in which the user was enrolled, so its length cannot change."""
        return self.period_s if self.unit else None

    @property
    def period_s(self) -> float:
        return self.stratum or (60.0 if self.split == "any" else 3600.0)


class AlertConfig(Struct, frozen=True, kw_only=True):
    name: str
    stream: str
    by: tuple[str, ...] | None = None
    where: Where = {}
    category: str | None = None
    above: float | None = None
    below: float | None = None
    quantile: Probability | None = None
    probability: Annotated[float, Meta(gt=0.5, lt=1)] = 0.99
    half_life: float | None = None
    window: float | None = None
    change: bool | Literal["up", "down"] = False
    spike: bool = False
    absent: float | None = None
    objective: float | None = None
    period: float | None = None  # None: DEFAULT_PERIOD_S
    step: float = 10.0
    hold: float = field(default=0.0, name="for")
    webhook: str | None = None
    severity: str | None = None
    annotations: dict[str, str] = {}

    @property
    def streams(self) -> tuple[str, ...]:
        return (self.stream,)

    @property
    def cut(self) -> float | None:
        """With `quantile`, the values over this are counted. One that equals `below` is not below it, and so counts."""
        if self.quantile is None:
            return None
        return self.above if self.below is None else math.nextafter(self.below, -math.inf)

    @property
    def kinds(self) -> list[str]:
        """What it watches for. A valid config has exactly one."""
        asked = {
            "threshold": self.above is not None or self.below is not None,
            "change": self.change,
            "spike": self.spike,
            "absent": self.absent,
            "budget": self.objective is not None,
        }
        return [kind for kind, is_asked in asked.items() if is_asked]

    @property
    def period_s(self) -> float:
        return self.period or DEFAULT_PERIOD_S


class DaemonConfig(Struct, frozen=True, kw_only=True):
    """An empty address switches that socket off."""

    state_dir: str = "state"
    serve: str = DEFAULT_SERVE
    listen: str = "tcp://127.0.0.1:7402"
    subscribe: tuple[str, ...] = ()
    publish: str = "tcp://127.0.0.1:7403"
    http: str = "127.0.0.1:7480"
    public_url: str | None = None  # of the dashboard, for links
    publish_every: float = 0.25
    history_bytes: int = 10**9
    max_memory: int | None = None  # by default half of what the process may have
    insecure: bool = False
    origins: tuple[str, ...] = ()
    alertmanager: tuple[str, ...] = ()
    log_format: Literal["text", "json"] = "text"


class AccessConfig(Struct, frozen=True, kw_only=True):
    """Files of keys and tokens. The config itself holds no secret."""

    key: str | None = None  # the daemon's own CURVE key
    clients: dict[Role, tuple[str, ...]] = {}  # public keys
    tokens: dict[Role, tuple[str, ...]] = {}  # for HTTP


class InputConfig(Struct, frozen=True, kw_only=True):
    """What the kinds of input in `inputs.py` have in common. They must be hashable."""

    kind: ClassVar[str]  # the setting that marks a table as of this kind

    name: str

    def faults(self, config: Config) -> Iterator[str]:
        yield from ()

    def with_paths_from(self, folder: Path) -> Self:
        return self


class Config(Struct, frozen=True, kw_only=True):
    daemon: DaemonConfig = DaemonConfig()
    access: AccessConfig = AccessConfig()
    inputs: dict[str, InputConfig] = {}
    streams: dict[str, StreamConfig] = {}
    experiments: dict[str, ExperimentConfig] = {}
    alerts: dict[str, AlertConfig] = {}
