"""Many files, read by Ray tasks. The command takes their rows in the order of the files, as if it had read them itself.

A task changes nothing, so one that is retried counts once, and streams that depend on order need no care. Ray hands
over each of a task's results once, wherever the retry starts.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from updater.cluster.runtime import Ray, session
from updater.config import StreamConfig
from updater.ingest.plan import Needs, Plan
from updater.inputs.files.columns import Chunk
from updater.inputs.files.events import Events
from updater.inputs.files.reading import Reading
from updater.inputs.files.source import FileError, Identity, Source
from updater_client.errors import UpdaterError

RETRIES = 5
Stamp = tuple[int, int]  # a file's size, and when it was changed
Piece = tuple[Chunk, list[Events], list[str]]  # with the notes so far


@contextmanager
def spread(address: str | None, readings: Sequence[Reading], plans: Sequence[Plan]) -> Iterator[list[Reading]]:
    with session(address) as ray:
        tasks = Tasks(ray, readings, plans)
        yield [FarReading(reading, tasks) for reading in readings]


class Tasks:
    """The Ray tasks that read and identify the files of one command."""

    def __init__(self, ray: Ray, readings: Sequence[Reading], plans: Sequence[Plan]) -> None:
        self._ray = ray
        self._streams = [(plan.config, plan.needs) for plan in plans]
        self._read, self._identify = (ray.remote(max_retries=RETRIES)(task) for task in (_read, _identify))
        self._files = [(replace(it.source, path=it.source.path.resolve()), _stamp(it.source)) for it in readings]
        self._started: dict[int, Any] = {}
        self._identities: list[Any] = []

    def identity(self, number: int) -> Identity:
        self._identities = self._identities or [self._identify.remote(*file) for file in self._files]
        return Identity(*self._get(number, self._identities[number]))

    def pieces(self, number: int) -> Iterator[Piece]:
        """Meanwhile the next files are read, one for each CPU."""
        ahead = int(self._ray.cluster_resources().get("CPU", 1))
        for later, file in enumerate(self._files[number : number + ahead + 1], number):
            if later not in self._started:
                self._started[later] = self._read.remote(*file, later, self._streams)
        return (self._get(number, piece) for piece in self._started.pop(number))

    def _get(self, number: int, result: Any) -> Any:
        try:
            return self._ray.get(result)
        except self._ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), FileError):
                raise cause from None
            name = self._files[number][0].name
            problem = str(error).strip().splitlines()[-1]
            raise UpdaterError(f"Ray could not read {name}: {problem}") from None


@dataclass(frozen=True, kw_only=True)
class FarSource(Source):
    """A file whose identity is worked out by a task."""

    tasks: Tasks = field(repr=False)
    number: int

    def identity(self) -> Identity:
        return self.tasks.identity(self.number)


class FarReading(Reading):
    """A file whose header has been read here, and whose rows are read elsewhere."""

    def __init__(self, near: Reading, tasks: Tasks) -> None:
        vars(self).update(vars(near))
        self.source = FarSource(**vars(near.source), tasks=tasks, number=near.number)
        self._tasks = tasks

    def events(self, streams: Collection[str] | None = None) -> Iterator[tuple[Chunk, list[Events]]]:
        wanted = {plan.config.name for plan in self.plans if streams is None or plan.config.name in streams}
        for chunk, batches, notes in self._tasks.pieces(self.number) if wanted else ():
            self.notes.update(dict.fromkeys(notes))
            yield chunk, [events for events in batches if events.stream in wanted]


def _stamp(source: Source) -> Stamp | None:
    try:
        found = source.path.stat()
    except OSError:
        return None
    return found.st_size, int(found.st_mtime)


def _checked(source: Source, stamp: Stamp) -> Source:
    if _stamp(source) != stamp:
        raise source.error(f"it has changed, or a node has another file or none at {source.path}; use shared storage")
    return source


def _identify(source: Source, stamp: Stamp) -> Identity:
    return _checked(source, stamp).identity()


def _read(source: Source, stamp: Stamp, number: int, streams: list[tuple[StreamConfig, Needs]]) -> Iterator[Piece]:
    reading = Reading(_checked(source, stamp), [Plan(config, [], *needs) for config, needs in streams], number)
    for chunk, batches in reading.events():
        yield replace(chunk, columns={}), batches, list(reading.notes)
