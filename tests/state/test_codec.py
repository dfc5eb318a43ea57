import numpy as np
import pytest

from updater.state import codec

COUNTS = np.arange(600.0)


@pytest.mark.parametrize(
    "array",
    [
        *(COUNTS % 7, COUNTS, COUNTS * 1e6, COUNTS * 1e9, COUNTS / 4, COUNTS - 1, COUNTS * 0 + 1.5),
        *(np.append(COUNTS, np.nan), np.append(COUNTS, np.inf), COUNTS.reshape(200, 3).T, np.zeros((0, 2))),
        *(COUNTS.astype(np.int32), COUNTS.astype(np.int64) - 1, COUNTS.astype(np.uint64) << 50, COUNTS > 5),
        *(np.arange(7, 1800, 3), np.arange(600)[::-1], np.r_[:300, 299, 301:600], np.arange(600) << 53),
    ],
)
def test_an_array_comes_back_exactly(array):
    back = codec.decode(codec.encode(array))
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.flags.writeable
