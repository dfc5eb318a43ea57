"""The shape of each request, and who may make it."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct, ValidationError, convert

from updater import limits
from updater.config.settings import Role
from updater_client.errors import RequestError

Count = Annotated[int, Meta(ge=0, le=2**53)]
Key = Annotated[str, Meta(min_length=1, max_length=limits.NAME_CHARACTERS)]


class Request(Struct, tag_field="op", kw_only=True, forbid_unknown_fields=True):
    role: ClassVar[Role] = "read"


class Status(Request, tag="status"):
    pass


class Describe(Request, tag="describe"):
    pass


class Alerts(Request, tag="alerts"):
    """Those that are firing or, given either time, the notices of that range."""

    since: Any = None
    until: Any = None


class Explain(Request, tag="explain"):
    name: str
    where: dict[str, Any] | None = None
    limit: Annotated[int, Meta(ge=1, le=limits.EXPLAINED_GROUPS)] = 100


class Experiment(Request, tag="experiment"):
    name: str


class OfStream(Request, kw_only=True):
    stream: str
    where: dict[str, Any] | None = None
    category: Any = None
    since: Any = None
    until: Any = None

    @property
    def is_past(self) -> bool:
        return self.since is not None or self.until is not None


class Summary(OfStream, tag="summary"):
    by: list[str] | None = None
    search: str = ""
    sort: str | None = None
    limit: Count | None = None
    offset: Count = 0
    fields: list[str] | None = None


class Series(OfStream, tag="series"):
    step: Any
    by: list[str] | None = None
    fields: list[str] | None = None


class Page(Request, tag="page"):
    cursor: str
    offset: Count


class Probability(OfStream, tag="probability"):
    below: float | None = None
    above: float | None = None


class Predict(OfStream, tag="predict"):
    n: int | float = 1


class Sample(OfStream, tag="sample"):
    n: Count = 1
    seed: Annotated[int, Meta(ge=0)] | None = None


class Density(OfStream, tag="density"):
    prior: bool = False


class Nodes(OfStream, tag="nodes"):
    pass


class ExportPrior(OfStream, tag="export_prior"):
    pass


class Once(Struct, forbid_unknown_fields=True):
    """Count these events only if `key` stands at `start`, and then move it to `end`."""

    key: Key
    start: Count = 0
    end: Count = 1
    finished: bool = True
    lasting: bool = False  # for files
    again: bool = False  # start over, wherever the key stands


class Ingest(Request, tag="ingest"):
    role = "write"
    stream: str
    json: bytes | None = None  # one event or a list of them; or else:
    columns: dict[str, Any] = {}
    size: Annotated[int, Meta(ge=0, le=limits.MESSAGE_EVENTS)] = 0
    repeats: Any = None  # a column: how many events each row stands for
    outside: bool = False  # apply the stream's `where`, `success` and constants
    seconds: bool = False  # times are Unix seconds already, whatever `time_format` says
    once: Once | None = None
    listed: Count = 100  # how many rejected rows to name for each reason
    more: bool = False  # this is part of a load, and more of it is to come


class Progress(Request, tag="progress"):
    stream: str
    key: str


class Reset(Request, tag="reset"):
    role = "admin"
    name: str
    where: dict[str, Any] | None = None


class Stop(Request, tag="stop"):
    role = "admin"
    name: str
    where: dict[str, Any] | None = None  # picks among the tests of an experiment with `each`


Question = Probability | Predict | Sample | Density | Nodes | ExportPrior
AnyRequest = (
    Status
    | Describe
    | Alerts
    | Explain
    | Experiment
    | Summary
    | Series
    | Page
    | Question
    | Ingest
    | Progress
    | Reset
    | Stop
)


def read(given: dict[str, Any], shape: Any) -> Any:
    """A request or a header as its struct. Raises RequestError."""
    try:
        return convert(given, shape)
    except ValidationError as error:
        raise RequestError("bad_request", str(error).replace("$.", "")[:300]) from None
