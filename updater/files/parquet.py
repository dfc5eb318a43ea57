"""Parquet, through DuckDB."""

import glob
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
from duckdb.sqltypes import DuckDBPyType

from updater.core.columns import Coded, distinct
from updater.core.equal import equal_words
from updater.files.columns import Chunk, FieldPath, coded
from updater.files.source import Source
from updater.files.table import Table
from updater.files.undecoded import Moments, are_past

CHUNK_ROWS = 500_000
_FILE = "read_parquet($file, hive_partitioning = false, file_row_number = true)"


class Parquet(Table):
    place = "row"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._file = {"file": glob.escape(str(source.path.resolve()))}  # DuckDB takes a path as a pattern
        with self._connect() as database:
            described = database.execute(
                f"SELECT * EXCLUDE file_row_number FROM {_FILE} LIMIT 0", self._file
            ).description
            self._rows: int = database.execute(f"SELECT count(*) FROM {_FILE}", self._file).fetchall()[0][0]
        self._leaves = [leaf for name, kind, *_ in described for leaf in _leaves((name,), kind)]
        self.names = [".".join(path) for path, _ in self._leaves]

    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        leaves = {path: self._leaves[at] for path, at in self.positions(paths).items()}
        has_few = dict.fromkeys(leaves, False)  # kinds of cells, in the chunk before
        with self._connect() as database:
            for start in range(0, self._rows, CHUNK_ROWS):
                end = min(start + CHUNK_ROWS, self._rows)
                rows = f"FROM {_FILE} WHERE file_row_number >= {start} AND file_row_number < {end}"
                columns = {}
                for path, (place, kind) in leaves.items():
                    is_time = path in self.measured and kind.startswith(("timestamp", "date"))
                    found = self._moments(database, rows, _name(place)) if is_time else None
                    columns[path] = found or self._column(database, rows, *_selection(place, kind), has_few[path])
                    has_few[path] = len(columns[path].values) < CHUNK_ROWS // 50
                yield Chunk(columns, np.arange(start, end) + 1, [], end / self._rows)

    def _fetch(self, database: duckdb.DuckDBPyConnection, rows: str, cell: str) -> Any:
        return database.execute(f"SELECT {cell} AS cell {rows}", self._file).fetchnumpy()["cell"]

    def _moments(self, database: duckdb.DuckDBPyConnection, rows: str, cell: str) -> Coded | None:
        """None if one is empty, or may be rejected."""
        array = self._fetch(database, rows, f"try(epoch_us({cell}))")
        if np.ma.is_masked(array) or not are_past((moments := Moments(np.asarray(array))).seconds):
            return None
        return Coded(np.arange(len(array)), moments)  # type: ignore[arg-type]

    def _column(self, database: duckdb.DuckDBPyConnection, rows: str, cell: str, is_text: bool, has_few: bool) -> Coded:
        if is_text and not has_few:
            return coded(self._fetch(database, rows, cell).tolist())
        if is_text:  # as an enum, so that only distinct cells become Python objects, though each costs far more
            query = f"SELECT DISTINCT {cell} {rows} AND {cell} NOTNULL"
            database.execute(f"CREATE OR REPLACE TYPE cells AS ENUM ({query})", self._file)
            cell = f"enum_code({cell}::cells)"
        array = self._fetch(database, rows, cell)
        known = np.ma.filled(array, 0)
        wide = known.astype(f"{known.dtype.kind}8" if known.dtype.kind in "uf" else "i8")
        codes, examples = equal_words(wide.view(np.int64).reshape(-1, 1))
        values = known[examples].tolist()
        if is_text:
            texts = database.execute("SELECT enum_range(NULL::cells)").fetchall()[0][0] or [None]
            values = [texts[code] for code in values]
        if not np.ma.is_masked(array):
            return Coded(codes, values)
        codes[np.ma.getmaskarray(array)] = len(values)
        return distinct(Coded(codes, [*values, None]))

    @contextmanager
    def _connect(self) -> Iterator[duckdb.DuckDBPyConnection]:
        settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
        try:
            with duckdb.connect(config={**settings}) as database:  # type: ignore[dict-item]
                database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
                yield database
        except duckdb.Error as error:
            raise self.source.error(f"cannot be read as Parquet ({str(error).splitlines()[0]})") from None


def _leaves(path: FieldPath, kind: DuckDBPyType) -> Iterator[tuple[FieldPath, str]]:
    if kind.id != "struct":
        yield path, kind.id
        return
    for name, child in kind.children:
        assert isinstance(child, DuckDBPyType)
        yield from _leaves((*path, name), child)


def _name(path: FieldPath) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in path)


def _selection(path: FieldPath, kind: str) -> tuple[str, bool]:
    """The SQL for a column, and whether it gives text. Dates become ISO 8601."""
    cell = _name(path)
    if kind == "float":  # by way of text, or 0.1 would become 0.10000000149
        return f"{cell}::VARCHAR::DOUBLE", False
    if kind == "decimal":
        return f"{cell}::DOUBLE", False
    if kind in ("boolean", "double") or kind.removeprefix("u") in ("tinyint", "smallint", "integer", "bigint"):
        return cell, False
    return f"{cell}::VARCHAR", True
