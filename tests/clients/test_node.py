"""Runs the Node client's own tests, in clients/js/test, against this Python's daemon."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "clients" / "js"


@pytest.fixture
def node():
    lacking = pytest.fail if os.environ.get("UPDATER_TEST_EVERYTHING") else pytest.skip
    if not shutil.which("node"):
        lacking("Node is not installed")
    if not (FOLDER / "node_modules").is_dir():
        lacking("clients/js/node_modules is missing: run `npm install --no-package-lock` in clients/js")
    return "node"


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("test/*.test.js")))
def test_node_client(node, name):
    done = subprocess.run(
        [node, "--test", "--test-timeout=240000", "--test-reporter=spec", f"test/{name}"],
        cwd=FOLDER,
        env=os.environ | {"UPDATER_TEST_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
