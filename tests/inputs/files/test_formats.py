import bz2
import csv
import gzip
import hashlib
import io
import lzma
from compression import zstd
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow.parquet import write_table

from updater import limits
from updater.inputs.files import delimited, json_files, parquet, source
from updater.inputs.files.formats import open_table
from updater.inputs.files.source import FileError, Options, Source

CLEAN = "variant,value\nA,1\n1.10,0\nBé,1\n"
ROWS = [("A", "1"), ("1.10", "0"), ("Bé", "1")]


@pytest.fixture(params=[2**20, 60], ids=["one block", "many blocks"])
def read(request, tmp_path, monkeypatch):
    """Content to rows by line, and faults by line."""
    monkeypatch.setattr(source, "BLOCK_BYTES", request.param)
    monkeypatch.setattr(parquet, "CHUNK_ROWS", request.param // 30)

    def read(content, paths=(("variant",), ("value",)), **options):
        path = tmp_path / "a [1]*"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        rows, faults = {}, {}
        for chunk in open_table(Source(path, "f", Options(**options)), paths).chunks(paths):
            columns = [[chunk.columns[p].values[code] for code in chunk.columns[p].codes] for p in paths]
            rows |= dict(zip(chunk.lines.tolist(), zip(*columns, strict=True), strict=True))
            faults |= dict(chunk.faults)
        return rows, faults

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace(",", separator) for separator in [";", "\t", "|", ", "]),
        *(CLEAN.replace("\n", end) for end in ["\r\n", "\r", ",\n", "\n\n", "\n  \n", "\n,\n"]),
        "\ufeff" + CLEAN,
        "Results, by variant\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("variant,value", " Variant ,VALUE"),
        CLEAN.replace("1.10,0\n", "variant,value\n1.10,0\n"),
        '"variant","value"\n"A","1"\n"1.10","0"\n"Bé","1"\n',
        'value,note,variant\n1,5" disk,A\n0,"x,\ny",1.10\n1,,Bé\n',
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_other_ways_of_saving_give_the_clean_rows(read, content):
    rows, faults = read(content)
    assert (list(rows.values()), faults) == (ROWS, {})


def test_every_line_is_accounted_for(read):
    filler = "A,1\n" * 40
    long_label = "x\n" * 50
    rows, faults = read(f'variant,value\n{filler}\nB\nB,1,2\n"{long_label}",0\n"C,1\n{filler}"D",\n')
    assert rows == dict.fromkeys([*range(2, 42), *range(97, 137)], ("A", "1")) | {
        45: (long_label, "0"),
        137: ("D", None),
    }
    assert list(faults) == [43, 44, 96]
    assert faults[44] == "the row has 3 cells and the header has 2"


def test_a_row_of_totals_is_a_fault_unless_total_is_a_label(read):
    assert list(read(CLEAN + "Total,2\n")[1]) == [5]
    assert read("variant,value\ntotal,1\nA,1\ntotal,2\n")[1] == {}


@pytest.mark.parametrize("rows", range(8, 16))
@pytest.mark.parametrize("after", ["", "\n,\n", "Source: sales\n"])
def test_a_row_of_totals_is_found_wherever_a_block_ends(read, rows, after):
    assert rows + 2 in read("variant,value\n" + "A,1\n" * rows + "Total,2\n" + after)[1]


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_the_limit_is_on_a_line_whatever_ends_it(read, monkeypatch, end):
    monkeypatch.setattr(limits, "LINE_BYTES", 100)
    assert read(f"variant,value{end}" + f"AB,10{end}" * 99) == (dict.fromkeys(range(2, 101), ("AB", "10")), {})


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.lists(st.sampled_from(["A,1\n", "variant,value\n", "Total,1\n", '"x\ny"', *'A,"\n ']), max_size=30))
def test_a_block_that_goes_straight_to_arrow_gives_the_same_rows(read, pieces):
    content = "variant,value\n" + "".join(pieces)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited.Delimited, "_regular", lambda *arguments: None)
        expected = read(content)
    assert read(content) == expected


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(
    st.lists(st.lists(st.text('ab é,"\n\0', max_size=4).map("x".__add__), min_size=2, max_size=2), min_size=1),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_what_the_csv_module_writes_is_read_back_with_its_lines(read, rows, quoting):
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=quoting)
    writer.writerow(["variant", "value"])
    expected = {}
    for row in rows:
        expected[text.getvalue().count("\n") + 1] = tuple(row)
        writer.writerow(row)
    assert read(text.getvalue()) == (expected, {})


def test_files_with_no_header(read):
    assert read("1.3e+01\n2\n", [("value",)])[0] == {1: ("1.3e+01",), 2: ("2",)}
    assert read("A;1\nB;0\n", columns=("variant", "value"))[0] == {1: ("A", "1"), 2: ("B", "0")}


def test_the_exact_name_wins(read):
    assert read("Value,variant,value\n1,A,2\n")[0] == {2: ("A", "2")}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_the_option(read, encoding):
    with pytest.raises(FileError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert list(read(CLEAN.encode(encoding), encoding=encoding)[0].values()) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\u00a0\n", "no header"),
        ("variant,value,value\nA,1,2\n", "columns 2 and 3 are both named 'value'"),
        ('[{"value": 1},', "starts as a JSON array, but is not one"),
        (b"PK\x03\x04...", "save the sheet as CSV"),
        (b"PAR1...", "cannot be read as Parquet"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
        (gzip.compress(b"a" * 20_000_000, mtime=0), "MiB long"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_says_why(read, content, message):
    with pytest.raises(FileError, match=message):
        read(content)


def test_json_lines(read):
    lines = ['{"a": {"b": 1}}', "", '{"a": {"b": true}}', "{oops", '{"a": 5}', "[1]", '{"a": {"b": {"c": 1}}}']
    rows, faults = read("\n".join([*lines, '{"a":' + "[" * 100_000]), [("a", "b")])
    assert repr(rows) == "{1: (1,), 3: (True,), 5: (None,), 7: ({},)}"
    assert list(faults) == [4, 6, 8]


def test_json_lines_with_a_long_stretch_of_other_text(read):
    rows, faults = read('{"value": 1}\n' + "Traceback\n" * 30 + '{"value": 0}\n', [("value",)])
    assert (rows, list(faults)) == ({1: (1,), 32: (0,)}, list(range(2, 32)))


def as_parquet(columns):
    content = io.BytesIO()
    write_table(pa.table(columns), content, store_schema=False)
    return content.getvalue()


def test_parquet(read):
    columns = {
        'Odd "name': ["1.10", None, None],
        "value": [True, False, None],
        "a": pa.array([{"b": 0.1}, {"b": None}, None], pa.struct({"b": pa.float32()})),
        "time": [datetime(2026, 1, 2, 3, 4, 5), None, None],
        "big": pa.array([2, None, 2**64 - 1], pa.uint64()),
    }
    rows, _ = read(as_parquet(columns), [('odd "name',), ("value",), ("a", "b"), ("time",), ("big",)])
    assert rows == {
        1: ("1.10", True, 0.1, "2026-01-02 03:04:05", 2),
        2: (None, False, None, None, None),
        3: (None, None, None, None, 2**64 - 1),
    }
    assert rows[1][1] is True


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        (pa.array([Decimal(10**18 + 1), Decimal(10**18 + 2)]), ["1000000000000000001", "1000000000000000002"]),
        (pa.array([Decimal("5.00"), Decimal("1.10"), None]), [5, 1.1, None]),
        (pa.array([1_500_000_001], pa.timestamp("ns", "Asia/Tokyo")), ["1970-01-01 00:00:01.500000001+00"]),
        (pa.array(["Zoë's \\".encode(), b"\xff"]), ["Zoë's \\", "\\xff"]),
        (pa.array([UUID(int=1).bytes], pa.uuid()), ["00000000-0000-0000-0000-000000000001"]),
        (pa.array([" a", None, " a"]).dictionary_encode(), [" a", None, " a"]),
        (pa.array([45_000_500], pa.time32("ms")), ["12:30:00.5"]),
        (pa.nulls(1), [None]),
    ],
    ids=["long decimals", "short decimals", "nanoseconds", "binary", "uuid", "dictionary", "time of day", "nulls"],
)
def test_parquet_cells_lose_nothing(read, column, cells):
    assert [cell for (cell,) in read(as_parquet({"x": column}), [("x",)])[0].values()] == cells


def test_the_exact_name_wins_in_parquet(read):
    content = as_parquet({"Value": [1], "value": [2], "a": [{"b": 3, "c": 5}], "a.b": [4]})
    assert read(content, [("value",), ("a", "b"), ("a.b",), ("a.c",)])[0] == {1: (2, 3, 4, 5)}


def test_a_name_with_dots_is_a_path_where_no_field_has_it(read):
    content = '{"a": {"b": 1}}\n{"a.b": 2, "a": {"b": 3}}\n{"a": 4}\n'
    assert read(content, [("a.b",)])[0] == {1: (1,), 2: (2,), 3: (None,)}


@pytest.mark.parametrize("start", ["", "\ufeff\r\n"])
def test_a_json_array(read, monkeypatch, start):
    monkeypatch.setattr(limits, "LINE_BYTES", 100)
    monkeypatch.setattr(json_files, "CHUNK_ITEMS", 7)
    rows, faults = read(start + "[" + '{"value": 1},' * 30 + '5, {\n"value": "x"\n}]', [("value",)])
    assert rows == dict.fromkeys(range(1, 31), (1,)) | {32: ("x",)}
    assert faults == {31: "the item is not a JSON object"}


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd])
def test_a_compressed_file_is_the_same_content(read, tmp_path, module):
    content = CLEAN.encode()
    packed = module.compress(content[:20]) + module.compress(content[20:])
    assert list(read(packed)[0].values()) == ROWS
    (tmp_path / "f").write_bytes(packed)
    assert Source(tmp_path / "f", "f").identity()[:2] == (hashlib.sha256(content).hexdigest(), len(content))
    assert read(module.compress(as_parquet({"variant": ["A"], "value": [1]})))[0] == {1: ("A", 1)}
    with pytest.raises(FileError, match="damaged or cut short"):
        read(module.compress(content * 50)[:-9])


@pytest.mark.parametrize(
    ("start", "name"),
    [(b"PK\x03\x04", "xlsx"), (b"\x04\x22\x4d\x18", "LZ4"), (b"a.csv".ljust(257, b"\0") + b"ustar\0", "tar")],
)
def test_a_format_that_is_not_read_is_named(read, start, name):
    for content in (start + b"\xff", gzip.compress(start + b"\xff")):
        with pytest.raises(FileError, match=name):
            read(content)


def test_the_lines_of_a_long_quoted_cell_are_no_rows(read, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", source.BLOCK_BYTES * 500)
    cell = "A,1\n" * 40_000
    assert read(f'variant,value\n"{cell}",0\nB,1\n') == ({2: (cell, "0"), 40_003: ("B", "1")}, {})


def test_a_header_may_have_a_quoted_line_break(read):
    assert read('variant,"Total\nspend",value\nA,5,1\n', [("Total spend",), ("value",)]) == ({3: ("5", "1")}, {})


@pytest.mark.parametrize(
    "content",
    [
        'variant\tnote\tvalue\nA\t"so\t1\nB\tx\t0\nC\t5"\t1\n',
        'variant,note,value,more\nA,"so,1,x\nB,x,0,x\nC,x,1,5"\n',
    ],
)
def test_stray_quotes_merge_no_rows(read, content):
    assert read(content) == ({3: ("B", "0"), 4: ("C", "1")}, {2: "a quote is misplaced or never closed"})


def test_a_quoted_line_break_among_tabs(read):
    assert read('variant\tvalue\n"A\nB"\t1\n') == ({2: ("A\nB", "1")}, {})


@pytest.mark.parametrize("start", ["variant,value\nA,1\n", '{"variant": "A", "value": 1}\n'])
def test_a_flood_of_lines_that_are_no_rows_is_refused(tmp_path, start):
    (tmp_path / "f").write_bytes(gzip.compress(start.encode() + b"x\n" * 200_000))
    with pytest.raises(FileError, match="99,999 more are no rows"):
        list(open_table(Source(tmp_path / "f", "f"), [("value",)]).chunks([("value",)]))


def test_json_with_nan_says_what_is_wrong(read):
    assert "JSON has no NaN" in read('{"value": 1}\n{"value": NaN}\n', [("value",)])[1][2]


def test_blocks_with_no_row_at_all(read):
    rows, faults = read("variant,value\nA,1\n" + "oops\n" * 90 + "B,0\n")
    assert (rows, list(faults)) == ({2: ("A", "1"), 93: ("B", "0")}, list(range(3, 93)))
