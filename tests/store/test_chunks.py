import numpy as np
import pytest

from updater.jobs import finish
from updater.store import chunks

COUNT = 300_000  # a few pieces
RANDOM = np.random.default_rng(0)
ARRAYS = {
    "small counts, then large ones, then fractions": np.r_[np.arange(COUNT) % 200, np.arange(COUNT), 0.5],
    "zeros after a value": np.r_[7.0, np.zeros(COUNT)],
    "one value": np.full((COUNT, 2), -3.5),
    "not numbers": np.r_[np.full(COUNT, np.nan), np.inf, np.zeros(COUNT), -np.inf],
    "words": RANDOM.integers(2**64, size=COUNT, dtype=np.uint64),
    "negative": RANDOM.integers(-2, 2, COUNT, dtype=np.int32),
    "flags": RANDOM.random(2**20 + 1) < 0.5,
    "strided": RANDOM.random((COUNT, 3))[:, :2],
    "records": np.frombuffer(RANDOM.bytes(1900 * 1000), "V1900"),
    "empty": np.zeros((0, 2)),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_comes_back_bit_for_bit(name):
    array = ARRAYS[name]
    count, pieces = finish(chunks.split({"both": [array, array[::-1]], "text": "x" * 2**21}))
    pieces = list(pieces)
    assert count == 3 and max(map(len, pieces)) < 2**20 + 100
    joined = chunks.join(count, iter(pieces))
    assert joined["text"] == "x" * 2**21
    for found, given in zip(joined["both"], (array, array[::-1]), strict=True):
        assert (found.dtype, found.shape, found.tobytes()) == (given.dtype, given.shape, given.tobytes())
        assert found.flags.writeable


def test_small_counts_take_a_byte_each():
    assert sum(map(len, finish(chunks.split({"counts": np.arange(COUNT) % 200.0}))[1])) < COUNT + 200


def test_the_small_arrays_of_many_streams_are_encoded_a_few_at_a_time():
    streams = [{"name": str(number), "data": {"stats": RANDOM.random(4000)}} for number in range(100)]
    assert len(list(chunks.split({"streams": streams}))) > 40
    joined = chunks.join(*finish(chunks.split({"streams": streams})))["streams"]
    np.testing.assert_equal(joined, streams)
