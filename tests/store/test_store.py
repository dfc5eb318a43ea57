import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.store.everything import START, everything, feed, stored_engine, write
from updater.jobs import finish
from updater.store import StateError, Store

END = START + 20 * 39


def reopened(folder):
    own, store = stored_engine(folder, END)
    with closing(store):
        return everything(own)


def assert_holds(found, expected, place="state"):
    """All that was there is there still. Later versions may add fields, and round differently."""
    if isinstance(expected, dict | list):
        assert isinstance(expected, dict) or len(found) == len(expected), place
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            if key not in ("reason", "text", "examples"):
                assert_holds(found[key], expected[key], f"{place}.{key}")
    else:
        assert found == (pytest.approx(expected, rel=1e-5, abs=1e-7) if isinstance(expected, float) else expected), (
            place
        )


def test_a_restart_changes_nothing(tmp_path):
    before = write(tmp_path)
    assert before["experiments"]["won"][0]["verdict"] == "winner"
    assert (len(before["alerts"]), before["waiting"]) == (1, 1)
    assert_holds(reopened(tmp_path), before)


def test_going_on_after_a_restart_equals_never_stopping(tmp_path):
    expected = write(tmp_path / "whole")
    for steps, has_checkpoint in ((range(13), True), (range(13, 27), False), (range(27, 40), True)):
        own, store = stored_engine(tmp_path / "parts", START + 20 * max(0, steps[0] - 1))
        feed(own, steps)
        if has_checkpoint:
            finish(store.checkpoint(own.node.state))
        store.close()
    expected["status"]["producers"] = 0
    assert_holds(reopened(tmp_path / "parts"), expected)


def test_a_released_state_with_large_arrays_opens_whole(tmp_path):
    released = Path(__file__).with_name("formats") / "2"
    shutil.copy(released / "state.db", tmp_path)
    assert_holds(reopened(tmp_path), json.loads((released / "expected.json").read_text()))


def test_commits_go_on_while_a_large_checkpoint_is_written(tmp_path):
    own, store = stored_engine(tmp_path, START)
    own.observe_many("plain", 1, arm="A", site=np.arange(100_000))
    slices = 0
    for _ in store.checkpoint(own.node.state):
        own.observe_many("plain", 0, arm="A", site=[0, 100_000 + slices])
        slices += 1
    store.close()
    own, store = stored_engine(tmp_path, START)
    assert slices > 4
    assert (own.summary("plain", by=[])[0]["n"], own.status()["streams"]["plain"]["keys"]) == (
        100_000 + 2 * slices,
        100_000 + slices,
    )
    store.close()


def test_the_size_does_not_grow_with_the_events(tmp_path):
    own, store = stored_engine(tmp_path, START)
    sizes = []
    for _ in range(400):
        own.observe_many("fading", 1.0, arm=np.arange(500))
        if store.is_checkpoint_due(own.node.state):
            finish(store.checkpoint(own.node.state))
        sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
    store.close()
    assert max(sizes[200:]) <= 1.1 * max(sizes[:200]) < 6e6


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("UPDATE log SET data = CAST(substr(data, 2) || x'00' AS BLOB) WHERE position % 9 = 0", "checksum"),
        ("UPDATE chunks SET data = CAST(x'00' || substr(data, 2) AS BLOB)", "checksum"),
        ("DELETE FROM log WHERE position = (SELECT max(position) FROM log)", "missing"),
        ("DELETE FROM log WHERE position = (SELECT min(position) + 3 FROM log)", "missing"),
        ("DELETE FROM chunks", "missing"),
        ("DELETE FROM notes", "damaged"),
        ("DROP TABLE log", "damaged"),
        ("PRAGMA user_version = 4", "newer"),
        ("PRAGMA user_version = 1", "older"),
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: b"junk" * 9000, "damaged"),
    ],
)
def test_a_damaged_or_unknown_state_is_refused_and_left_as_it_is(tmp_path, harm, cause):
    write(tmp_path)
    file = tmp_path / "state.db"
    if callable(harm):
        file.write_bytes(harm(file.read_bytes()))
    else:
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript(harm)
    before = file.read_bytes()
    with pytest.raises(StateError, match=cause), closing(Store(tmp_path)) as store:
        store.load()
    assert file.read_bytes() == before


def test_no_flipped_bit_is_read_as_good_data(tmp_path):
    expected, whole, refused = write(tmp_path / "good"), (tmp_path / "good/state.db").read_bytes(), 0
    for place in np.random.default_rng(0).integers(len(whole), size=40).tolist():
        (folder := tmp_path / str(place)).mkdir()
        (folder / "state.db").write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            assert_holds(reopened(folder), expected)
        except StateError:
            refused += 1
    assert refused > 5


def test_the_state_is_private_and_locked(tmp_path):
    with closing(Store(tmp_path / "state")) as store:
        store.keep("note", 1)
        with pytest.raises(StateError, match="another daemon"):
            Store(tmp_path / "state")
        assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
