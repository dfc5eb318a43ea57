"""Tells the formats apart by content, so that a file's name, or its having none, does not matter."""

__lazy_modules__ = ["updater.inputs.files.parquet"]

import re
from collections.abc import Collection

from updater.ingest.columns import FieldPath
from updater.inputs.files.delimited import Delimited
from updater.inputs.files.json_files import JsonArray, JsonLines
from updater.inputs.files.logs import Log, is_combined
from updater.inputs.files.parquet import Parquet
from updater.inputs.files.source import Source
from updater.inputs.files.table import Table

_START_BYTES = 4096
_OTHER_FORMATS = {  # by how they start
    rb"PK\x03\x04": "a workbook (xlsx or ods) or a zip archive; save the sheet as CSV, or unpack the archive",
    rb"\xd0\xcf\x11\xe0": "a workbook (xls); save the sheet as CSV",
    rb".{257}ustar {0,2}\0": "a tar archive; unpack it",
    rb"7z\xbc\xaf": "a 7z archive; unpack it",
    rb"Rar!\x1a": "a RAR archive; unpack it",
    rb"\x04\x22\x4d\x18": "compressed with LZ4; unpack it",
    rb"ARROW1\0": "an Arrow or Feather file; save it as Parquet",
    rb"Obj\x01": "an Avro file; save it as Parquet",
    rb"SQLite format 3\0": "an SQLite database; export the table as CSV",
    rb"%PDF-": "a PDF file; export the table as CSV",
    rb"\s*<(\?xml|!DOCTYPE|html)": "XML or HTML; export the table as CSV",
}


def open_table(source: Source, wanted: Collection[FieldPath], lone: FieldPath = ("value",)) -> Table:
    """`wanted` helps to find a CSV file's header. `lone` names the column of a file that is only a list of numbers."""
    magic = source.start(_START_BYTES)
    if magic.startswith(b"PAR1"):
        return Parquet(source)
    for pattern, description in _OTHER_FORMATS.items():
        if re.match(pattern, magic, re.DOTALL):
            raise source.error(f"this is {description}")
    if source.options.pattern:
        return Log(source)
    if re.match(r"\s*\[\s*[{\]]", magic.decode(source.options.encoding or "utf-8", "ignore").lstrip("\ufeff")):
        return JsonArray(source)
    start = next((block.data for block in source.blocks()), b"")
    if not start or start.isspace():
        raise source.error("the file is empty")
    if re.match(rb"(.*\n)?\s*\{\s*\"", start):  # The first line may be a comment, or the tail of a cut one.
        return JsonLines(source)
    if not source.options.columns and is_combined(start):
        return Log(source)
    return Delimited(source, start, wanted, lone)
