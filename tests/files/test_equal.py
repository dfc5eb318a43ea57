import numpy as np
import pytest

from updater.core.columns import Coded
from updater.core.equal import equal_words
from updater.files.columns import equal_cells


def check(rows, group, examples):
    assert (rows[examples][group] == rows).all()
    assert len(examples) == len(np.unique(rows, axis=0))


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(("kinds", "shift"), [(1, 0), (40, 0), (40, 56), (2**62, 0)])
def test_rows_that_share_a_slot_are_never_confused(width, kinds, shift):
    rows = np.random.default_rng(1).integers(-kinds, kinds, (40_000, width)) << shift
    check(rows, *equal_words(rows))


@pytest.mark.parametrize("values", [2, 2**10], ids=["few combinations", "more than an integer holds"])
def test_rows_of_coded_columns(values):
    rows = np.random.default_rng(1).integers(0, 2, (500, 8)) * (values - 1)
    check(rows, *equal_cells([Coded(codes, list(range(values))) for codes in rows.T]))
