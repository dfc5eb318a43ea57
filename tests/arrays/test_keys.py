import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from updater.arrays.index import Index
from updater.arrays.keys import KeyList
from updater.arrays.table import Table
from updater.jobs import finish
from updater.state import codec

text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)
batches = st.lists(st.lists(st.tuples(text, text), unique=True, max_size=30), max_size=6)


def key_list(keys):
    return KeyList.of([[key[0] for key in keys], [key[1] for key in keys]])


@given(batches)
def test_a_table_numbers_keys_as_a_dict_does(batches):
    table, model = Table(2), {}
    for keys in batches:
        assert table.find(key_list(keys)).tolist() == [model.get(key, -1) for key in keys]
        assert table.add(key_list(keys)).tolist() == [model.setdefault(key, len(model)) for key in keys]
    assert list(zip(*table.keys().columns(), strict=True)) == list(model)


def test_keys_with_the_same_hash_are_never_confused(monkeypatch):
    monkeypatch.setattr(Index, "_hash", lambda self, keys: np.full(len(keys), 2**32 - 1, np.uint32))
    names = [f"k{number}" * (number % 7) + str(number) for number in range(200)]
    table = Table(1)
    assert table.add(KeyList.of([names[:120]])).tolist() == list(range(120))
    assert table.add(KeyList.of([names[::-1]])).tolist() == [*range(120, 200), *range(119, -1, -1)]


def test_where_one_label_ends_matters():
    assert len(set(Table(2).add(key_list([("ab", "c"), ("a", "bc"), ("", "abc"), ("abc", "")])).tolist())) == 4


def test_growing_and_shrinking_keep_every_key():
    table, names = Table(1, number=np.int64), [f"key{number}" for number in range(50_000)]
    for start in range(0, len(names), 7000):
        rows = table.add(KeyList.of([names[start : start + 7000]]))
        table["number"][rows] = np.arange(start, start + len(rows))
    table.keep(np.arange(0, 50_000, 3))
    rows = table.find(KeyList.of([names]))
    assert table["number"][rows[rows >= 0]].tolist() == list(range(0, 50_000, 3)) == np.flatnonzero(rows >= 0).tolist()


def test_keys_that_come_while_a_checkpoint_is_written_are_not_in_it():
    table, names = Table(1), [f"key{number}" for number in range(32_000)]
    table.add(KeyList.of([names[:20_000]]))
    saved = table.save()
    table.add(KeyList.of([names[20_000:]]))
    table.restore(codec.decode(codec.encode(saved)))
    assert table.find(KeyList.of([names])).tolist() == [*range(20_000), *[-1] * 12_000]
    assert table.add(KeyList.of([names[::-1]])).tolist() == [*range(20_000, 32_000), *range(19_999, -1, -1)]


@pytest.mark.parametrize("more", [0, 100, 9000])
def test_a_copy_in_room_made_earlier_is_of_the_table_as_it_is_now(more):
    table, names = Table(1, wide=(float, 20)), [f"key{number}" for number in range(5000 + more)]
    table.add(KeyList.of([names[:5000]]))
    finish(table.make_room())
    table.add(KeyList.of([names]))
    table["wide"][:] = expected = np.arange(20.0 * len(names)).reshape(-1, 20)
    saved = table.save()["columns"]["wide"]
    table["wide"][:] = 0
    table.save()
    assert np.array_equal(saved, expected)


@pytest.mark.parametrize("digits", [9, 20, 36])
def test_keys_of_one_length_are_taken_and_hashed_as_any_others_are(digits):
    names = [f"{number:0{digits}}" for number in range(2000)]
    alike, mixed = KeyList.of([names]), KeyList.of([[*names, "x"]])
    assert np.array_equal(alike.hashes(7), mixed.hashes(7)[:-1])
    assert alike.take(np.arange(1999, 0, -2)).columns() == [names[::-2]]
