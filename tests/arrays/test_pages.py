import numpy as np
from pytest import approx

from updater.arrays.keys import KeyList
from updater.arrays.pages import Pages
from updater.arrays.table import Table


def test_a_large_count_goes_on_growing_by_small_additions():
    table = Table(1)
    pages = Pages(table, 64)
    rows = np.repeat(table.add(KeyList.of([["a"]])), 64)
    pages.add(rows, np.arange(64), np.full(64, 2.0**28))  # where a float32 moves in steps of 32
    for _ in range(1000):
        pages.add(rows, np.arange(64), np.ones(64))
    assert (pages.read(rows[:1])[2] - 2**28).mean() == approx(1000, rel=0.1)


def test_freed_pages_are_used_again_and_hold_nothing_of_before():
    table = Table(1)
    pages = Pages(table, 640)
    first, second = table.add(KeyList.of([["a", "b"]]))[:, None]
    pages.add(first.repeat(2), np.array([5, 600]), np.array([1.0, 1000.0]))
    pages.scale(first, np.array([0.001]), negligible=0.01)
    pages.add(second, np.array([70]), np.array([3.0]))
    assert [list(it) for it in pages.read(np.r_[first, second])] == [[0, 1], [600, 70], [1, 3]]
    assert len(pages.save()["store"]["columns"]["weights"]) == 3  # with the page that stands for none
