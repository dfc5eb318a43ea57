import gzip

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from updater import limits
from updater.files import delimited, parquet, source
from updater.files.formats import open_table
from updater.files.source import FileError, Options, Source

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


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.lists(st.sampled_from(["A,1\n", "variant,value\n", "Total,1\n", '"x\ny"', *'A,"\n ']), max_size=30))
def test_the_shortcut_changes_nothing(read, pieces):
    content = "variant,value\n" + "".join(pieces)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "split", lambda *arguments: None)
        expected = read(content)
    assert read(content) == expected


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
        ('[{"value": 1}]', "one JSON array"),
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


def test_parquet(read, tmp_path):
    duckdb.sql("""
        FROM (VALUES ('1.10', true, {'b': 0.1::FLOAT}, TIMESTAMP '2026-01-02 03:04:05', 2::UBIGINT),
                     (NULL, false, {'b': NULL}, NULL, NULL), (NULL, NULL, NULL, NULL, 18446744073709551615))
        AS rows("Odd ""name", value, a, time, big)
    """).write_parquet(str(tmp_path / "p"))
    rows, _ = read((tmp_path / "p").read_bytes(), [('odd "name',), ("value",), ("a", "b"), ("time",), ("big",)])
    assert rows == {
        1: ("1.10", True, 0.1, "2026-01-02 03:04:05", 2),
        2: (None, False, None, None, None),
        3: (None, None, None, None, 2**64 - 1),
    }
    assert rows[1][1] is True
