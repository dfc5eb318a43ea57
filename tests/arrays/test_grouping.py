import numpy as np
import pytest

from updater.arrays.grouping import number_integers


@pytest.mark.parametrize("span", [1, 500, 20_000, 10**6, 2**62])
@pytest.mark.parametrize("low", [-7, 0, 10**12])
def test_integers_are_numbered_alike_however_sparse_they_are(low, span):
    integers = low + np.random.default_rng(span).integers(span, size=5000)
    distinct, numbers = np.unique(integers, return_inverse=True)
    assert [it.tolist() for it in number_integers(integers)] == [numbers.tolist(), distinct.tolist()]
