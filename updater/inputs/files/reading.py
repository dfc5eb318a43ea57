"""One file, read as the events of some streams."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from updater.config.values import TIME_UNITS
from updater.ingest.columns import Coded, FieldPath
from updater.ingest.ids import ID
from updater.ingest.plan import WHERE, Plan
from updater.inputs.files.columns import Chunk, Values, mapped
from updater.inputs.files.events import Events
from updater.inputs.files.formats import open_table
from updater.inputs.files.labels import Labels, read_ids, read_text
from updater.inputs.files.listed import Listed
from updater.inputs.files.sharing import not_meant
from updater.inputs.files.source import FileError, Options, Source, open_source
from updater.inputs.files.spelling import Numbers, Times, read_ticks
from updater_client.errors import shown

Reader = Callable[[Chunk], Values]


class Reading:
    """Applies `fields` and reads each cell for its role. All the checking of events is left to the core."""

    def __init__(self, source: Source, plans: Sequence[Plan], number: int = 0) -> None:
        self.source = source
        self.number = number
        sources = [(plan, plan.sources(outside=True)) for plan in plans]
        wanted = {path for _, paths in sources for name, path in paths.items() if not name.startswith(ID)}
        self.table = open_table(source, wanted, sources[0][1].get("value", ("value",)))
        self.notes = self.table.notes
        self.missing: dict[str, str] = {}  # for each stream that the file does not feed, why not
        self.plans: list[Plan] = []  # of the others
        self.timed: set[str] = set()  # the streams that get times from the file
        self._paths: dict[str, dict[str, FieldPath]] = {}  # by stream and field
        self._readers: dict[str, dict[str, Reader]] = {}
        self._as_text: set[FieldPath] = set()  # the columns whose spelling matters to some stream
        offered = {path for _, paths in sources for path in paths.values()} - wanted
        found = self.table.find(wanted) | self.table.find_optional(offered)
        fitting = []
        for plan, paths in sources:
            if lacking := [path for name, path in paths.items() if path not in found and _is_needed(plan, name)]:
                self.missing[plan.config.name] = f"needs the column {'.'.join(lacking[0])!r}, {self._columns()}"
            else:
                fitting.append((plan, {name: path for name, path in paths.items() if path in found}))
        others = not_meant(source, [plan for plan, _ in fitting]) if ("value",) in found else set()
        for plan, paths in fitting:
            if plan.config.name in others:
                self.missing[plan.config.name] = "has no file, since this one is named after another stream"
            else:
                self._add(plan, paths)
        self.table.measured = found - self._as_text

    def events(self, streams: Collection[str] | None = None) -> Iterator[tuple[Chunk, list[Events]]]:
        """Each chunk, with its events for each of these streams, or of all. Raises FileError."""
        plans = {plan.config.name: plan for plan in self.plans if streams is None or plan.config.name in streams}
        paths = sorted({path for stream in plans for path in self._paths[stream].values()})
        for chunk in self.table.chunks(paths) if plans else ():
            batches = []
            for stream, plan in plans.items():
                columns = {name: read(chunk) for name, read in self._readers[stream].items()}
                batches.append(Events(plan, columns, chunk.lines, self.number))
            yield chunk, batches

    def ends_with(self, stream: str, fields: Collection[str]) -> bool:
        """Whether one of these fields is in the file's last column."""
        paths = [path for name, path in self._paths[stream].items() if name in fields]
        return len(self.table.names) - 1 in self.table.positions(paths).values()

    def note(self, note: str) -> None:
        self.table.note(note)

    def lack(self, stream: str) -> str:
        return f"stream {stream!r} {self.missing[stream]}"

    def _columns(self) -> str:
        more = ", ..." if len(self.table.names) > 20 else ""
        return f"and the file has {', '.join(map(shown, self.table.names[:20]))}{more}"

    def _add(self, plan: Plan, paths: dict[str, FieldPath]) -> None:
        self.plans.append(plan)
        self._readers[plan.config.name] = {name: self._reader(plan, name, path) for name, path in paths.items()}
        self._paths[plan.config.name] = paths
        for unit in (unit for unit in plan.units if unit not in paths):
            self.note(
                f"there is no {unit!r} column, so no experiment can use the events of stream {plan.config.name!r}; "
                f'if another column names the users, set fields = {{ {unit} = "NAME" }}'
            )
        if "time" in paths:
            self.timed.add(plan.config.name)
        elif plan.needs_time and "time" not in plan.config.fields:
            self.note(
                f"stream {plan.config.name!r} goes by time and there is no 'time' column, so all rows count as of one "
                'moment; if another column has the times, set fields = { time = "NAME" }'
            )

    def _reader(self, plan: Plan, name: str, path: FieldPath) -> Reader:
        if read := self._text_reader(plan, name, path):
            self._as_text.add(path)
            return read
        if name == "time" and plan.config.time_format:
            return partial(_dated, partial(read_ticks, self.table, path))
        if name == "time":
            return partial(_dated, Times(self.table, path).read)
        numbers = Numbers(self.table, path).read
        counts_as_one = name in plan.family.optional and name not in plan.family.defaults
        counts_as_one &= not _has_default(plan, name)
        return partial(self._defaulted, path, numbers) if counts_as_one else numbers

    def _text_reader(self, plan: Plan, name: str, path: FieldPath) -> Reader | None:
        config = plan.config
        if name.startswith(ID):
            self.table.ids.add(path)
            return partial(read_ids, self.table, path, as_written=True)
        if name.startswith(WHERE):
            return Listed(self.table, path, config.where[name.removeprefix(WHERE)], (bool,)).read
        if name == "time" and config.time_format and config.time_format not in TIME_UNITS:
            return partial(_dated, partial(read_text, self.table, path))
        if name in config.fields and config.fields[name].patterns:
            return partial(read_text, self.table, path)
        if name in config.labels:
            return Labels(self.table, path).read
        if name == config.unit:
            return partial(read_text, self.table, path)
        if name in plan.units:
            self.table.ids.add(path)
            return partial(read_ids, self.table, path)
        if name == "value" and config.categories:
            return Listed(self.table, path, config.categories, ()).read
        if name == "value" and isinstance(config.success, list):
            return Listed(self.table, path, config.success, (bool, float)).read
        return None

    def _defaulted(self, path: FieldPath, read: Reader, chunk: Chunk) -> Values:
        column = read(chunk)
        if isinstance(column, Coded) and None in column.values:
            self.note(f"empty cells in {'.'.join(path)!r} count as 1")
        return column


Spread = Callable[[list[Reading], Sequence[Plan]], AbstractContextManager[list[Reading]]]  # has them read elsewhere


@contextmanager
def open_readings(
    paths: Sequence[str | Path], plans: Sequence[Plan], options: Options | None = None, spread: Spread | None = None
) -> Iterator[list[Reading]]:
    """Each file feeds the streams whose columns it has. Raises FileError unless every file and stream has a match."""
    if not plans:
        raise FileError("there is no stream to feed; declare one in the config")
    with ExitStack() as stack:
        sources = [stack.enter_context(open_source(path, options or Options())) for path in paths]
        readings = [Reading(source, plans, number) for number, source in enumerate(sources)]
        _check_matches(readings, plans)
        yield stack.enter_context(spread(readings, plans)) if spread else readings


def _check_matches(readings: list[Reading], plans: Sequence[Plan]) -> None:
    fed = {plan.config.name for reading in readings for plan in reading.plans}
    # An experiment's streams have files of their own as a rule, which is worth no note.
    joined = {plan.config.name for plan in plans if plan.units}
    for reading in sorted(readings, key=lambda reading: bool(reading.plans)):
        for stream in sorted(reading.missing, key=fed.__contains__):
            if not reading.plans:
                advice = (
                    "set the stream's `fields`, or give --columns if the file has no header, or --pattern for a log"
                )
                raise reading.source.error(f"{reading.lack(stream)}; {advice}")
            if stream not in fed:
                others = " ".join(f"--stream {name}" for name in sorted(fed))
                raise reading.source.error(f"{reading.lack(stream)}; to feed only the others, add {others}")
            if stream not in joined:
                reading.note(f"left out, because {reading.lack(stream)}")


def _is_needed(plan: Plan, name: str) -> bool:
    config = plan.config
    if name.startswith(ID) or _has_default(plan, name) or (name == "time" and not plan.needs_time):
        return False
    if config.unit and name in config.labels:  # A file of conversions has none.
        return False
    is_optional = name == "time" or name in plan.family.optional or (name == "value" and bool(config.per))
    is_optional |= name in plan.units and name != config.unit
    return name in config.fields or name in config.labels or not is_optional


def _has_default(plan: Plan, name: str) -> bool:
    return name in plan.config.fields and plan.config.fields[name].default is not None


def _dated(read: Reader, chunk: Chunk) -> Values:
    """Among rows that have times, one without is to be rejected: the core would date it now."""
    column = read(chunk)
    if isinstance(column, Coded) and None in column.values:
        return mapped(column, lambda cell: "" if cell is None else cell)
    return column
