"""All that is needed to turn one stream's events into a delta, and none of its state."""

from collections.abc import Iterable

from updater.config import StreamConfig
from updater.ingest.columns import FieldPath
from updater.ingest.delta import TableSpec
from updater.ingest.ids import ID, USUAL_IDS

WHERE = "where:"  # before the name of a column that the stream's `where` looks at

type Needs = tuple[bool, bool, tuple[str, ...], tuple[str, ...]]


class Plan:
    """`specs` are the tables that the stream and its monitors want. Ids are read only if they are needed.

    Without `needs_time`, an event's time serves only the history, and so is no reason to reject it.
    `units` and `covariates` are the fields that experiments with metrics read. An event may lack them.
    """

    def __init__(
        self,
        config: StreamConfig,
        specs: Iterable[TableSpec],
        needs_time: bool,
        needs_ids: bool = False,
        units: Iterable[str] = (),
        covariates: Iterable[str] = (),
    ) -> None:
        self.config = config
        self.family = config.make_family()
        self.specs = {spec.name: spec for spec in specs}
        self.needs_time = needs_time
        self.needs_ids = needs_ids
        self.units = tuple(units)
        self.covariates = tuple(covariates)

        names = ["value", *self.family.optional, *config.labels, *self.units, *self.covariates]
        if config.unit:
            names.append(config.unit)
        if needs_time or config.keeps_history:
            names.append("time")
        self._plain: dict[str, FieldPath] = {name: (name,) for name in names}
        if needs_ids:
            self._plain |= {ID + name: (name,) for name in USUAL_IDS}
        renamed = self._plain | {name: source.path for name, source in config.fields.items() if name in names}
        self._outside = {name: path for name, path in renamed.items() if path}  # A constant has no path.
        self._outside |= {WHERE + name: (name,) for name in config.where}

    @property
    def needs(self) -> Needs:
        """The arguments after `specs`, to make the same plan in another process."""
        return self.needs_time, self.needs_ids, self.units, self.covariates

    def sources(self, outside: bool) -> dict[str, FieldPath]:
        """The columns that are read, and the path to each in an event."""
        return self._outside if outside else self._plain

    def is_text(self, name: str, outside: bool) -> bool:
        """Whether that column is compared as text, and not read as a number or a time."""
        if name == "value":
            return bool(self.family.categories) or (outside and isinstance(self.config.success, list))
        return name != "time" and name not in self.family.optional
