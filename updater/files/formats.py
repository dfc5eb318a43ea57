"""Tells the formats apart by content, so that a file's name, or its having none, does not matter."""

import re
from collections.abc import Collection

from updater.files.columns import FieldPath
from updater.files.delimited import Delimited
from updater.files.json_lines import JsonLines
from updater.files.source import Source
from updater.files.table import Table

_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive; save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
}


def open_table(source: Source, wanted: Collection[FieldPath], lone: FieldPath = ("value",)) -> Table:
    """`wanted` helps to find a CSV file's header. `lone` names the column of a file that is only a list of numbers."""
    magic = source.start(4)
    if magic == b"PAR1":
        from updater.files.parquet import Parquet  # DuckDB is slow to import

        return Parquet(source)
    if magic in _OTHER_FORMATS:
        raise source.error(f"this is {_OTHER_FORMATS[magic]}")
    start = next((block.data for block in source.blocks()), b"")
    if not start or start.isspace():
        raise source.error("the file is empty")
    if re.match(rb"\s*\[\s*[{\]]", start):
        raise source.error("this is one JSON array; give each event its own line, as `jq -c '.[]'` does")
    if re.match(rb"(.*\n)?\s*\{\s*\"", start):  # the first line may be a comment, or the tail of a cut one
        return JsonLines(source, start)
    return Delimited(source, start, wanted, lone)
