"""Growing a table, and saving it, take no more work in one piece for its being large. Work is counted, never timed."""

import tracemalloc

import numpy as np
import pytest

from updater.arrays import column, index
from updater.arrays.growing import Growing, zeros
from updater.arrays.keys import KeyList
from updater.arrays.table import Table
from updater.jobs import finish
from updater.state import codec
from updater.store import chunks

BATCH = 5000


def digests(first, end):
    return KeyList.of_words(np.arange(first, end, dtype=np.uint64))


def numbered(size):
    table = Table(0, number=np.int64, wide=(float, 8))
    table.put("number", table.add(digests(0, size)), np.arange(size))
    return table


def restored(table):
    made = numbered(0)
    made.restore(chunks.join(*finish(chunks.split(table.save()))))
    return made


def shrunk(table):
    table.keep(np.arange(len(table)))
    return table


@pytest.mark.parametrize("history", [lambda table: table, restored, shrunk], ids=["grown", "restored", "shrunk"])
def test_a_large_table_grows_with_no_copy_and_no_whole_rehash(monkeypatch, history):
    table = history(numbered(300_000))
    table.add(digests(300_000, 300_001))
    checkpoint = table.save()
    placed, insert = [], index._insert
    monkeypatch.setattr(index, "_insert", lambda *given: placed.append(len(given[1])) or insert(*given))
    monkeypatch.setattr(index.Index, "_laid_out", None)
    monkeypatch.setattr("updater.arrays.growing.zeros", None)
    for first in range(300_000, 1_300_000, BATCH):
        checkpoint = checkpoint if first < 590_000 else None
        table.put("number", table.add(digests(first, first + BATCH)), np.arange(first, first + BATCH))
    assert max(placed) < 10 * BATCH
    assert np.array_equal(table["number"][table.find(digests(0, 1_300_000))], np.arange(1_300_000))
    assert not table["wide"].any()


def test_an_array_that_is_viewed_all_along_is_copied_and_the_view_stays_true():
    numbers = Growing(zeros((2**18,), np.int64), headroom=0.25)
    view = numbers.array[:3]
    view[:] = [1, 2, 3]
    numbers.reserve(2**20)
    assert view.tolist() == numbers.array[:3].tolist() == [1, 2, 3]
    assert len(numbers.array) >= 2**20


@pytest.mark.parametrize("seed", range(3))
def test_every_key_is_found_at_every_stage_of_a_rehash_and_after_a_restart_in_it(monkeypatch, seed):
    monkeypatch.setattr(index, "FEWEST_MOVED", 1)
    random = np.random.default_rng(seed)
    table = Table(0)
    while (size := len(table)) < 70_000:
        more = int(random.integers(1, 1200))
        assert np.array_equal(table.add(digests(0, size + more)), np.arange(size + more))
        if random.random() < 0.1:
            saved = table.save()
            table.add(digests(10**9, 10**9 + 500))
            table.restore(codec.decode(codec.encode(saved)))


def test_a_sealed_column_is_saved_with_no_copy_whatever_is_written_meanwhile(monkeypatch):
    random = np.random.default_rng(0)
    table = numbered(200_000)
    table.seal()

    def write():
        rows = np.concatenate([table.add(digests(len(table), len(table) + BATCH)), random.choice(200_000, BATCH)])
        table.put("wide", rows, random.random((len(rows), 8)))
        with table.writing("number", rows) as numbers:
            np.add.at(numbers, rows, 1)
        table.empty(rows[::50])

    for _ in table.make_room():
        write()
    write()
    copied = []
    monkeypatch.setattr(column.Column, "_copy_rows", lambda self, copy, part: copied.append(part.stop - part.start))
    saved = table.save()["columns"]
    expected = {name: table[name].copy() for name in saved}
    write()
    assert not any(copied)
    assert all(np.array_equal(saved[name], expected[name]) for name in saved)


def test_a_sealed_column_cannot_be_written_by_accident():
    table = numbered(10)
    table.seal("number")
    with pytest.raises(ValueError, match="read-only"):
        table["number"][3] = 1
    with pytest.raises(ValueError, match="read-only"):
        np.add.at(table["number"], [3], 1)


def test_a_table_that_shrinks_while_its_copy_is_made_is_saved_as_it_is_now():
    table = numbered(600_000)
    table.seal()
    job = table.make_room()
    next(job)
    table.keep(np.arange(1, 600_000, 2))
    finish(job)
    assert np.array_equal(table.save()["columns"]["number"], np.arange(1, 600_000, 2))


def test_a_field_of_wide_records_is_cut_into_chunks_with_no_whole_copy():
    records = np.zeros((20_000, 2), [("cycle", float, (100,)), ("level", float)])
    records["cycle"] = np.random.default_rng(0).random((20_000, 2, 100))
    tracemalloc.start()
    for _ in finish(chunks.split({"cycle": records["cycle"]}))[1]:
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < records.nbytes / 4
    assert np.array_equal(chunks.join(*finish(chunks.split({"cycle": records["cycle"]})))["cycle"], records["cycle"])
