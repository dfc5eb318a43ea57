import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from updater.files.split import split

CELLS = st.text('ab é,"\n', max_size=3) | st.text("ab", min_size=7, max_size=40) | st.just("x" * 130)


def cells(rows):
    columns = [[column.values[code] or "" for code in column.codes] for _, column in sorted(rows.columns.items())]
    return [list(row) for row in zip(*columns, strict=True)]


@given(
    st.lists(st.lists(CELLS, min_size=4, max_size=4), min_size=1),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.sets(st.integers(0, 3), min_size=1),
)
def test_what_the_csv_module_writes_takes_the_shortcut(rows, quoting, positions):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=quoting).writerows(rows * 2)
    expected = [[row[at] for at in sorted(positions)] for row in rows * 2]
    assert cells(split(text.getvalue().encode(), ",", 4, positions)) == expected


@settings(max_examples=2000)
@given(st.lists(st.sampled_from(["a", ",", '"', "\n", '"a"', "a,a\n", " ", "\0", "a" * 61]), max_size=10))
def test_the_shortcut_agrees_with_the_csv_module_or_gives_up(pieces):
    text = "".join(pieces) + "\n"
    if rows := split(text.encode(), ",", 2, [0, 1]):
        reader = csv.reader(io.StringIO(text), strict=True)
        expected = [(row, reader.line_num) for row in reader]
        assert cells(rows) == [row for row, _ in expected if len(row) == 2]
        assert rows.whole.tolist() == [len(row) == 2 for row, _ in expected]
        assert rows.lines.tolist() == [0, *(line for _, line in expected)]
