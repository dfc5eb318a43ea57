import csv
import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from updater.files.columns import distinct_rows, factorize
from updater.files.split import split

CELLS = st.text('ab é,"', max_size=3) | st.text("ab", min_size=7, max_size=40)


def cells(columns):
    return [list(row) for row in zip(*([c.values[code] or "" for code in c.codes] for c in columns), strict=True)]


@given(st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1), st.sampled_from([csv.QUOTE_ALL, 0]))
def test_what_the_csv_module_writes_takes_the_shortcut(rows, quoting):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=quoting).writerows(rows)
    assert cells(split(text.getvalue().encode(), ",", 3, [0, 1, 2])) == rows


@settings(max_examples=2000)
@given(st.lists(st.sampled_from(["a", ",", '"', "\n", '"a"', "a,a\n", " ", "\0"]), max_size=8))
def test_the_shortcut_agrees_with_the_csv_module_or_gives_up(pieces):
    text = "".join(pieces) + "\n"
    if columns := split(text.encode(), ",", 2, [0, 1]):
        assert cells(columns) == list(csv.reader(io.StringIO(text), strict=True))
        assert len(columns[0].codes) == text.count("\n")


@given(st.lists(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)))
def test_factorize_never_confuses_keys(keys):
    codes, distinct = factorize(np.array(keys, np.int64))
    assert distinct[codes].tolist() == keys
    assert sorted(distinct.tolist()) == sorted(set(keys))


def test_distinct_rows_survives_more_combinations_than_an_integer_holds():
    rows = np.random.default_rng(1).integers(0, 2, (500, 8)) * 2**19
    group, examples = distinct_rows([(column, 2**20) for column in rows.T])
    assert (rows[examples][group] == rows).all()
    assert len(examples) == len(np.unique(rows, axis=0))
