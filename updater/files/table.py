"""What every file format offers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence

from updater.files.columns import Chunk, FieldPath
from updater.files.source import Source


class Table(ABC):
    """A file as named columns. Cells come as the file has them: nothing is converted here."""

    names: Sequence[str]  # of the columns, for messages
    notes: Sequence[str] = ()  # what the user should be told about how the file was read
    place = "line"  # what `Chunk.lines` counts
    has_open_rows = False  # whether a row that is cut short can look whole
    may_group_by_points = False  # whether 1.234 could well mean 1234

    def __init__(self, source: Source) -> None:
        self.source = source
        self.measured: set[FieldPath] = set()  # read only as numbers or times; their equal cells may be listed twice

    def find(self, paths: Collection[FieldPath]) -> set[FieldPath]:
        """Those of the paths that the file has."""
        return set(self.positions(paths))

    @abstractmethod
    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        """All rows in order, with these columns. May be called again, even while an earlier call is under way."""

    def positions(self, paths: Collection[FieldPath]) -> dict[FieldPath, int]:
        return {path: at for path in paths if (at := self._position(path)) is not None}

    def _position(self, path: FieldPath) -> int | None:
        """Which column has this name: exactly or, failing that, in other letter case or with stray spaces."""
        name = ".".join(path)
        found = [i for i, other in enumerate(self.names) if other == name]
        found = found or [i for i, other in enumerate(self.names) if loosely(other) == loosely(name)]
        if len(found) > 1:
            raise self.source.error(f"columns {found[0] + 1} and {found[1] + 1} are both named {name!r}; rename one")
        return found[0] if found else None


def loosely(name: str) -> str:
    return " ".join(name.split()).casefold()
