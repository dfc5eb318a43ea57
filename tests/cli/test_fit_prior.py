import tomllib

import pytest

from tests.support import updater

RATS = '[streams.s]\nfamily = "bernoulli"\nlabels = ["experiment"]\nfields = { value = "tumours", trials = "rats" }\n'
BEST = pytest.approx({"alpha": 2.3416, "beta": 14.1148}, rel=1e-3)


def test_from_a_daemon_and_from_a_file(start, data):
    daemon, path = start(RATS), data / "rat_tumours.csv"
    empty = daemon.command("fit-prior", "s")
    assert (empty.returncode, empty.stdout, empty.stderr.count("\n")) == (1, "", 1)
    daemon.command("load", path)
    for done in daemon.command("fit-prior", "s"), updater("fit-prior", "s", path, "--config", daemon.path):
        assert (done.returncode, tomllib.loads(done.stdout)["prior"]) == (0, BEST)


def test_files_need_a_config():
    done = updater("fit-prior", "s", __file__)
    assert done.returncode == 2 and "--config" in done.stderr
