"""A state that has lost acknowledged events says so."""

import shutil

import pytest

from tests.support import trouble, updater, wait_for

CONFIG = '[streams.s]\nfamily = "bernoulli"'


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


@pytest.mark.parametrize(
    "harm",
    [
        lambda state: flip_a_bit(state / "state.db-wal"),
        lambda state: (state / "state.db-wal").unlink(),
        lambda state: [path.unlink() for path in state.glob("state.db*")],
    ],
    ids=["flipped", "log deleted", "all deleted"],
)
def test_a_daemon_does_not_start_without_what_it_acknowledged(start, harm):
    daemon = start(CONFIG)
    with daemon.client() as client:
        for _ in range(25):
            client.observe_many("s", [True] * 100)
            client.flush()
    daemon.kill()
    harm(daemon.state)
    for _ in range(2):
        refused = updater("run", daemon.path)
        assert refused.returncode == 1
        assert "acknowledged commits" in refused.stderr
    (daemon.state / "acknowledged").unlink()
    assert daemon.start().accepted("s") < 2500


def test_nothing_is_acknowledged_once_the_state_is_deleted(start):
    daemon = start(CONFIG)
    client = daemon.client()
    client.observe("s", True)
    client.flush()
    shutil.move(daemon.state, daemon.folder / "elsewhere")
    client.observe("s", True)
    wait_for(lambda: "deleted, moved or replaced" in (daemon.ask("status")["write_error"] or ""))
    assert trouble(client.flush, 0.3)
    assert daemon.accepted("s") == 1
    shutil.move(daemon.folder / "elsewhere", daemon.state)
    client.close()
    daemon.kill()
    assert daemon.start().accepted("s") == 2
