import pytest

from updater.inputs.files import source
from updater.inputs.files.columns import as_coded
from updater.inputs.files.formats import open_table
from updater.inputs.files.source import FileError, Options, Source
from updater.inputs.files.spelling import Numbers, Times

X = ("x",)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 20)  # what settles a convention lies in a later block

    def read(kind, cells, separator=",", **options):
        (tmp_path / "f").write_text("".join(f'k{separator}"{cell}"\n' for cell in ["x", *cells]))
        table = open_table(Source(tmp_path / "f", "f", Options(**options)), [X])
        spelling = kind(table, X)
        columns = [as_coded(spelling.read(chunk)) for chunk in table.chunks([X])]
        return [values[code] for codes, values in columns for code in codes]

    return read


@pytest.mark.parametrize(
    ("cells", "separator", "numbers"),
    [
        (["94.0", "1.3e+01", " 7 ", "TRUE", "No", "", "n/a"], ",", [94, 13, 7, True, False, None, "n/a"]),
        (["1,234", "1", "1", "1", "12,5"], ";", [1.234, 1, 1, 1, 12.5]),
        (["1,234", "1", "1", "1", "1,234,567"], ",", [1234, 1, 1, 1, 1234567]),
        (["1,234", "2.000"], ",", [1234, 2]),
        (["2.000", "1.234,5"], ";", [2000, 1234.5]),
        (["2.000", "0.125"], ";", [2, 0.125]),
        (["1\u00a0234", "1'000", "−5", "１２"], ",", [1234, 1000, -5, 12]),
        (["1,2,3", "12 5", "5%", "-", "1_0"], ",", ["1,2,3", "12 5", "5%", "-", "1_0"]),
    ],
)
def test_numbers(read, cells, separator, numbers):
    assert read(Numbers, cells, separator) == numbers


@pytest.mark.parametrize(
    ("cells", "times"),
    [
        (["03/01/2026", "3/1/2026", "31/01/2026 9:05"], ["2026-01-03T00:00:00"] * 2 + ["2026-01-31T09:05:00"]),
        (["03/01/2026 12:30 AM", "1/31/2026"], ["2026-03-01T00:30:00", "2026-01-31T00:00:00"]),
        (["2026/01/03", "3 Jan 2026", "January 3rd, 2026", "2026-01-03"], ["2026-01-03T00:00:00"] * 4),
        (["Sat, 03 Jan 2026 10:00:00 -0500"], ["2026-01-03T10:00:00-05:00"]),
        (["1767225600", "31/01/26", "30/02/2026", "soon"], [1767225600, "31/01/26", "30/02/2026", "soon"]),
    ],
)
def test_times(read, cells, times):
    assert read(Times, cells) == times


@pytest.mark.parametrize(
    ("kind", "cells", "separator", "message", "option", "first"),
    [
        (Numbers, ["1,234"], ",", "line 2: '1,234' in 'x' could be 1234 or 1.234", {"decimal": "point"}, 1234),
        (Numbers, ["2.000"], ";", "could be 2 or 2000; add --decimal point or", {"decimal": "comma"}, 2000),
        (Numbers, ["2.000", "1,5"], ",", "line 3: '1,5' .* than '2.000' on line 2", {"decimal": "comma"}, 2000),
        (Times, ["03/01/2026"], ",", "2026-01-03 or 2026-03-01", {"dates": "month-first"}, "2026-03-01T00:00:00"),
        (Times, ["13/1/2026", "1/13/2026"], ",", "another way", {"dates": "day-first"}, "2026-01-13T00:00:00"),
        (Times, ["46025.5"], ",", "--dates spreadsheet", {"dates": "spreadsheet"}, "2026-01-03T12:00:00"),
        (Times, ["1851"], ",", 'time_format = "%Y"', {"dates": "unix"}, 1851),
    ],
)
def test_what_is_ambiguous_stops_until_an_option_settles_it(read, kind, cells, separator, message, option, first):
    with pytest.raises(FileError, match=message):
        read(kind, cells, separator)
    assert read(kind, cells, separator, **option)[0] == first
