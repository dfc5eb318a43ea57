"""Parquet, through Arrow."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet, types

from updater import limits
from updater.ingest.columns import FieldPath, distinct
from updater.inputs.files.columns import Cells, Chunk, coded, is_varied
from updater.inputs.files.source import Source
from updater.inputs.files.table import Table

CHUNK_ROWS = 500_000


class Parquet(Table):
    """A Parquet file. Each field of a struct is a column, whose name is its path with dots between the parts."""

    place = "row"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        with self._open() as file:
            self._leaves = [leaf for field in file.schema_arrow for leaf in _leaves(field)]
        self.names = [".".join(leaf) for leaf in self._leaves]

    def is_known_by(self, opening_bytes: int) -> bool:
        """It begins with its first column alone, which may be a row number, or the same keys every day."""
        return False

    def chunks(self, paths: Collection[FieldPath]) -> Iterator[Chunk]:
        leaves = {path: self._leaves[at] for path, at in self.positions(paths).items()}
        done = 0
        with self._open() as file:
            for batch in file.iter_batches(CHUNK_ROWS, columns=list({leaf[0] for leaf in leaves.values()})):
                columns = {}
                for path, (top, *inner) in leaves.items():
                    array = pc.struct_field(batch[top], inner) if inner else batch[top]
                    if path in self.ids and (types.is_integer(array.type) or types.is_string(array.type)):
                        columns[path] = array.cast(pa.string())
                    else:
                        columns[path] = _cells(array, path in self.measured)
                rows = np.arange(len(batch)) + done + 1
                done += len(batch)
                yield Chunk(columns, rows, [], done / file.metadata.num_rows)

    def _position(self, path: FieldPath) -> int | None:
        """A column named a.b comes before the field b of a struct a."""
        return self._leaves.index(path) if self._leaves.count(path) == 1 else super()._position(path)

    @contextmanager
    def _open(self) -> Iterator[parquet.ParquetFile]:
        with self.source.open() as (content, _):
            try:
                yield parquet.ParquetFile(content, coerce_int96_timestamp_unit="us")
            except (pa.ArrowException, OSError) as error:
                raise self.source.error(f"cannot be read as Parquet ({str(error).splitlines()[0]})") from None


def _leaves(field: pa.Field) -> list[FieldPath]:
    if not types.is_struct(field.type):
        return [(field.name,)]
    return [(field.name, *leaf) for child in field.type for leaf in _leaves(child)]


def _cells(array: pa.Array, is_measured: bool) -> Cells:
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if types.is_float16(kind) or types.is_float32(kind) or (types.is_decimal(kind) and is_measured):
        array = array.cast(pa.string()).cast(pa.float64())  # By way of text, or 0.1 would become 0.10000000149.
        kind = array.type
    if is_measured and (types.is_timestamp(kind) or types.is_date(kind)):
        return array
    is_text = types.is_string(kind) or types.is_large_string(kind)
    if is_text or (types.is_primitive(kind) and not types.is_duration(kind)):
        return array if is_measured and is_varied(array) else coded(array)
    return distinct([_plain(cell) for cell in array.to_pylist()])


def _plain(cell: object) -> object:
    """As a number or as text, with nothing lost."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, Decimal):
        is_exact = abs(cell) <= limits.LARGEST_COUNT and Decimal(repr(float(cell))) == cell
        return float(cell) if is_exact else f"{cell:f}"
    return None if cell is None else str(cell)
