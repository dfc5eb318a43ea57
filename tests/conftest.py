import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import Daemon

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture
def data():
    """The folder of public data sets."""
    if not os.environ.get("UPDATER_TEST_DATA"):
        pytest.skip("UPDATER_TEST_DATA does not name the folder of public data sets")
    return Path(os.environ["UPDATER_TEST_DATA"]).resolve()


@pytest.fixture
def start(tmp_path):
    """Starts real daemons, and afterwards ends them and checks that none of them crashed."""
    daemons = []

    def started(config, settings="", **options):
        daemons.append(Daemon(tmp_path / f"daemon{len(daemons)}", config, settings, **options))
        return daemons[-1].start()

    yield started
    for daemon in daemons:
        daemon.close()
    for daemon in daemons:
        assert "Traceback" not in daemon.log, daemon.log
