"""The settings, typed. Durations and times are seconds.

Streams, experiments and alerts are also stored with the state, so a new field needs a default.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from updater import limits
from updater.inference.families import Family, make_family
from updater.inference.priors import Prior, parse_prior
from updater_client.protocol import DEFAULT_SERVE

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


class Range(Struct, frozen=True, forbid_unknown_fields=True):
    at_least: float = float("-inf")
    below: float = float("inf")


class StreamConfig(Struct, frozen=True, kw_only=True):
    name: str
    family: str
    labels: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    other: str | None = None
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

    def make_family(self) -> Family:
        return make_family(self.family, self.categories)

    def make_prior(self) -> Prior:
        spec = self.prior
        if isinstance(spec, dict):
            spec = {key: value for key, value in spec.items() if key != "data"}
        return parse_prior(self.make_family(), spec)

    @property
    def is_stateless(self) -> bool:
        """Whether its events can be folded with no memory of earlier ones."""
        return not (self.cumulative or self.unit)

    @property
    def prior_mark(self) -> Any:
        """What `export-prior` wrote to name the data that is already in the prior."""
        return self.prior.get("data") if isinstance(self.prior, dict) else None


class ExperimentConfig(Struct, frozen=True, kw_only=True):
    name: str
    stream: str
    arm: str
    goal: Literal["higher", "lower"]
    control: str | None = None
    where: Where = {}
    start: float | None = None
    each: tuple[str, ...] = ()
    category: str | None = None
    split: Literal["equal", "any"] | dict[str, float] | None = None  # None: equal, but not written out
    alpha: Probability = 0.05
    margin: Probability | None = None
    stratum: float | None = None
    independent: bool = False
    webhook: str | None = None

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
    probability: Annotated[float, Meta(gt=0.5, lt=1)] = 0.99
    half_life: float | None = None
    window: float | None = None
    change: bool = False
    step: float = 10.0
    hold: float = field(default=0.0, name="for")
    webhook: str | None = None


class DaemonConfig(Struct, frozen=True, kw_only=True):
    """An empty address switches that socket off."""

    state_dir: str = "state"
    serve: str = DEFAULT_SERVE
    listen: str = "tcp://127.0.0.1:7402"
    subscribe: tuple[str, ...] = ()
    publish: str = "tcp://127.0.0.1:7403"
    http: str = "127.0.0.1:7480"
    publish_every: float = 0.25
    insecure: bool = False
    origins: tuple[str, ...] = ()
    log_format: Literal["text", "json"] = "text"


class AccessConfig(Struct, frozen=True, kw_only=True):
    """Files of keys and tokens. The config itself holds no secret."""

    key: str | None = None  # the daemon's own CURVE key
    clients: dict[Role, tuple[str, ...]] = {}  # public keys
    tokens: dict[Role, tuple[str, ...]] = {}  # for HTTP


class Config(Struct, frozen=True, kw_only=True):
    daemon: DaemonConfig = DaemonConfig()
    access: AccessConfig = AccessConfig()
    streams: dict[str, StreamConfig] = {}
    experiments: dict[str, ExperimentConfig] = {}
    alerts: dict[str, AlertConfig] = {}
