import importlib.util
import os

import pytest

from tests.cluster.plain import Plain


@pytest.fixture
def plain(tmp_path):
    """Starts a daemon that workers can join, and afterwards ends them all and checks that none of them crashed."""
    clusters = []

    def started(config, settings="", **options):
        clusters.append(Plain(tmp_path / f"cluster{len(clusters)}", config, settings, **options))
        return clusters[-1].start()

    yield started
    for cluster in clusters:
        cluster.close()
    assert not [cluster.log for cluster in clusters if "Traceback" in cluster.log]


@pytest.fixture
def needs_ray():
    """Ray is never imported by the process of the tests: only by those that it starts, through `guarded`."""
    if importlib.util.find_spec("ray") is None:
        (pytest.fail if os.environ.get("UPDATER_TEST_EVERYTHING") else pytest.skip)("Ray is not installed")
