"""A state that the released version wrote opens whole, and is migrated whole or not at all."""

import json
import lzma
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.store.everything import START, everything, stored_engine
from tests.store.test_store import assert_holds
from tests.support import Daemon, updater
from updater.state.log import WriteError
from updater.store import Store, backup
from updater.store.migrations import FORMAT
from updater_client import Rejected

RELEASED = Path(__file__).with_name("formats") / "d4ba523"
CONFIG = (RELEASED / "config.toml").read_text()
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
END = START + 990

KILLED_AT_A_STATEMENT = """
import itertools, os, signal, sys
from updater.store import Store
store = Store(sys.argv[1])
store.load()
statements = itertools.count(1)
store.database.sql.set_trace_callback(
    lambda _: next(statements) == int(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL)
)
store.append([])
"""


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state").mkdir()
    shutil.copy(RELEASED / "state.db", tmp_path / "state")
    return tmp_path / "state"


def stored_format(state):
    with closing(sqlite3.connect(state / "state.db")) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def assert_whole(state):
    own, store = stored_engine(state, END, CONFIG)
    with closing(store):
        assert_holds(everything(own), EXPECTED)


def test_it_opens_whole_and_again_once_it_is_migrated(state):
    assert_whole(state)
    assert stored_format(state) == FORMAT
    assert_whole(state)


def test_users_counters_and_receipts_go_on_from_where_they_were(state):
    own, store = stored_engine(state, END + 10, CONFIG)
    store.close()
    own, store = stored_engine(state, END + 10, CONFIG)
    # Users of the checkpoint and of the log: one who returns, one who converts, and one who converts again.
    own.observe_many("users", False, user=["u3", "u195"], arm="B", test="t1")
    own.observe_many("users", True, user=["u5", "u197", "u3"])
    own.observe("users", False, user="early90", arm="A", test="t1", time=START + 930)  # whose conversion came first
    own.observe("failed", 700, trials=5750, host="a")
    [row] = own.summary("failed")
    assert (row["total"], row["n"]) == (700, 5750)
    arms = own.experiment("by_user")[0]["arms"]
    assert [(arm["n"], arm["total"]) for arm in arms.values()] == [(77, 14), (75, 15)]
    assert own.request({"op": "ingest", "stream": "plain", "json": b"[]", "once": {"key": "batch 90"}})["repeat"]
    store.close()


def test_a_decision_that_was_kept_for_good_is_judged_like_any_other(state):
    own, store = stored_engine(state, END + 10, CONFIG)
    with closing(store):
        decided = EXPECTED["experiments"]["won"][0]["decided"]
        assert own.experiment("won")[0]["decided"] == decided
        own.observe_many("plain", [2000, 1099], trials=10_000, arm=["A", "B"], site="x")
        [result] = own.experiment("won")
    assert (result["verdict"], result["withdrawn"][0]["arms"]) == ("collecting", decided["arms"])


def test_a_kill_at_any_statement_leaves_one_format_or_the_other(state, tmp_path):
    formats = []
    for statement in range(2, 100, 2):
        copy = shutil.copytree(state, tmp_path / str(statement))
        ran = subprocess.run([sys.executable, "-c", KILLED_AT_A_STATEMENT, copy, str(statement)])
        if ran.returncode == 0:
            break
        assert ran.returncode == -9
        formats.append(stored_format(copy))
        assert_whole(copy)
    assert set(formats) == {2, FORMAT}


def test_a_refused_config_or_a_backup_leaves_it_in_its_format(state, tmp_path):
    daemon = Daemon(tmp_path, CONFIG.replace('labels = ["arm", "site"]', 'labels = ["arm"]'))
    assert "its data was stored with labels" in updater("run", daemon.path).stderr
    backup(state, tmp_path / "copy")
    assert stored_format(state) == stored_format(tmp_path / "copy") == 2


def test_a_write_that_fails_half_way_leaves_it_in_its_format(state):
    with closing(Store(state)) as store:
        store.load()
        store.database.sql.set_authorizer(lambda action, *_: action == sqlite3.SQLITE_INSERT)
        with pytest.raises(WriteError, match="not authorized"):
            store.append([])
    assert stored_format(state) == 2
    assert_whole(state)


def test_a_state_that_is_over_the_budget_opens_whole_and_its_keys_go_on_counting(tmp_path):
    stored = RELEASED.with_name("d4ba523-wide")
    daemon = Daemon(tmp_path, (stored / "config.toml").read_text(), 'max_memory = "300MB"')
    daemon.state.mkdir()
    (daemon.state / "state.db").write_bytes(lzma.decompress((stored / "state.db.xz").read_bytes()))
    assert stored_format(daemon.state) == 2
    with daemon, daemon.client(timeout=120) as client:
        assert "new keys and users are rejected" in daemon.log
        found = {row["labels"]["k"]: row["n"] for row in client.summary("wide", fields=["n"])}
        assert found == {str(key): 2 if key < 1000 else 1 for key in range(3000)}
        client.observe_many("wide", 7, k=[0, "new", 2999])
        with pytest.raises(Rejected) as rejection:
            client.flush()
        assert rejection.value.reasons == {"max_memory": 1}
        daemon.kill()
        daemon.start()
        assert daemon.ask("summary", "wide", [], fields=["n"])[0]["n"] == 4002
