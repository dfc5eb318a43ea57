"""What a daemon imports, and when: little before it is ready, and nothing slow once events come."""

import os
import subprocess
import sys

from tests.support import Daemon, wait_for

STREAM = '[streams.s]\nfamily = "bernoulli"\nlabels = ["key"]\n'


def imports(folder, config, until):
    """The modules that ran before the daemon was ready, and those that ran afterwards."""
    daemon = Daemon(folder, config)
    try:
        daemon.start(env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        with daemon.client() as client:
            keys = range(200)
            client.observe_many("s", [key % 40 for key in keys], trials=100, key=list(keys))
            wait_for(lambda: until(client))
    finally:
        daemon.close()
    return [{line.rpartition("|")[2].strip() for line in part.splitlines()} for part in daemon.log.split("ready: ")]


def test_a_plain_daemon_never_loads_what_only_fits_and_tests_need(tmp_path):
    before, after = imports(tmp_path, STREAM, lambda client: client.summary("s"))
    assert "scipy.special._ufuncs" in before
    unused = ("scipy.optimize", "scipy.cluster", "numpy.testing.", "numpy.f2py.", "pytest")
    assert not [name for name in before | after if name.startswith(unused)]


def test_the_first_fit_of_a_learned_prior_waits_for_no_import(tmp_path):
    def has_learned(client):
        return abs(client.summary("s", where={"key": 0})[0]["mean"] - 1 / 102) > 1e-4  # the uniform prior's

    _, after = imports(tmp_path, STREAM + 'prior = "learned"', has_learned)
    assert not [name for name in after if name.startswith("scipy")]


def test_a_deferred_module_still_works():
    program = """
from updater.cli.imports import quick_imports
with quick_imports():
    import scipy.special
import gc, numpy
numpy.testing.assert_equal(gc.isenabled(), True)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
