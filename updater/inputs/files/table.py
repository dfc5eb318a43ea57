"""What every file format offers."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from updater.ingest.columns import FieldPath
from updater.inputs.files.columns import Chunk
from updater.inputs.files.source import FileError, Source

HOPELESS_FAULTS = 100_000  # in one chunk; with ten of them for each row, the file is not what it was taken for


class Table(ABC):
    """A file as named columns. Cells come as the file has them: nothing is converted here."""

    names: Sequence[str]  # of the columns, for messages
    place = "line"  # what `Chunk.lines` counts
    header_lines = 0  # above the first row
    has_open_rows = False  # whether a row that is cut short can look whole
    is_typed_by_hand = False  # whether spaces around a cell, and its Unicode form, may be accidents
    may_group_by_points = False  # whether 1.234 could well mean 1234

    def __init__(self, source: Source) -> None:
        self.source = source
        self.measured: set[FieldPath] = set()  # the columns that are read only as numbers or times
        self.ids: set[FieldPath] = set()  # and those that name the users of experiments
        self.notes: dict[str, None] = {}  # what the user should be told, as a set that keeps its order

    def note(self, note: str) -> None:
        self.notes[f"{self.source.name}: {note}"] = None

    def is_known_by(self, opening_bytes: int) -> bool:
        """Whether another file that begins with the same bytes must share rows with this one.

        Exports of different days begin alike if their header is long, or if they are sorted and one row repeats.
        """
        lines = self.source.start(opening_bytes).splitlines(keepends=True)[self.header_lines :]
        return 2 * sum(map(len, lines)) > opening_bytes and len(set(lines[:-1])) != 1

    def find(self, paths: Collection[FieldPath]) -> set[FieldPath]:
        """Those of the paths that the file has."""
        return set(self.positions(paths))

    def find_optional(self, paths: Collection[FieldPath]) -> set[FieldPath]:
        """As `find`, but a name that two columns share is left out, and is no error."""
        found = set()
        for path in paths:
            with suppress(FileError):
                found |= self.find([path])
        return found

    @abstractmethod
    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        """All rows in order, with these columns. May be called again, even while an earlier call is under way."""

    def positions(self, paths: Collection[FieldPath]) -> dict[FieldPath, int]:
        return {path: at for path in paths if (at := self._position(path)) is not None}

    def refuse_if_hopeless(self, faults: list[tuple[int, str]], rows: int) -> None:
        """To go through millions of lines that are no rows would take minutes, and tell the user nothing more."""
        if len(faults) >= max(HOPELESS_FAULTS, 10 * rows):
            line, reason = faults[0]
            raise self.source.error(f"{reason}, and {len(faults) - 1:,} more are no rows; is it the right file?", line)

    def _position(self, path: FieldPath) -> int | None:
        """Which column has this name: exactly or, failing that, in other letter case or with stray spaces."""
        name = ".".join(path)
        found = [i for i, other in enumerate(self.names) if other == name]
        found = found or [i for i, other in enumerate(self.names) if loosely(other) == loosely(name)]
        if len(found) > 1:
            raise self.source.error(f"columns {found[0] + 1} and {found[1] + 1} are both named {name!r}; rename one")
        return found[0] if found else None


def loosely(text: str) -> str:
    """Without what makes two spellings of one name differ: letter case, spaces and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).split()).casefold()
