import importlib.util
import os
import sys
from contextlib import ExitStack, closing

import pytest

from tests.cluster.plain import Plain


@pytest.fixture
def plain(tmp_path):
    """Starts a daemon that workers can join, and afterwards ends them all and checks that none of them crashed."""
    folder = tmp_path / "cluster"
    with ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(closing(Plain(folder, *given, **options))).start()
    assert "Traceback" not in (folder / "log").read_text()


@pytest.fixture(scope="session")
def needs_ray():
    """Ray is never imported by the process of the tests: only by those that it starts, through `guarded`."""
    if sys.version_info >= (3, 15):
        pytest.skip("Ray has no build for Python 3.15")
    if importlib.util.find_spec("ray") is None:
        (pytest.fail if os.environ.get("UPDATER_TEST_EVERYTHING") else pytest.skip)("Ray is not installed")
