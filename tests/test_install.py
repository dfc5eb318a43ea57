"""The package works outside the checkout. It uses this environment's dependencies; only the build tool is fetched."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]


def installed(source, folder):
    """Runs Python with what was installed from the source ahead of the checkout."""
    subprocess.run([*PIP, "install", "--no-deps", "--target", folder / "site", source], check=True)
    environment = os.environ | {"PYTHONPATH": str(folder / "site")}
    return lambda *arguments: subprocess.check_output(
        [sys.executable, *arguments], cwd=folder, env=environment, text=True
    )


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs(way, tmp_path):
    if way == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    elif not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    python = installed(next(tmp_path.glob("*.whl")) if way == "wheel" else f"git+{ROOT.as_uri()}", tmp_path)
    places = python("-c", "import updater, updater_client; print(updater.__file__, updater_client.__file__)").split()
    assert all(Path(place).is_relative_to(tmp_path) for place in places)
    assert "http://127.0.0.1:" in python(tmp_path / "site/bin/updater", "demo", "--port", "0", "--seconds", "1")


def test_the_client_installs_alone(tmp_path):
    python = installed(ROOT / "clients/python", tmp_path)
    assert str(tmp_path) in python("-c", "import updater_client; print(updater_client.__file__)")
    assert not (tmp_path / "site/updater").exists()
