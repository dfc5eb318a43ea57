"""The package works outside the checkout. It uses this environment's dependencies; only the build tool is fetched."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from updater import VERSION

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


def test_every_package_has_the_version_and_no_release_has_it_while_there_are_changes():
    """pip leaves an installed package as it is if the new one has the same version."""
    assert tomllib.loads((ROOT / "clients/python/pyproject.toml").read_text())["project"]["version"] == VERSION
    assert json.loads((ROOT / "clients/js/package.json").read_text())["version"] == VERSION
    newest, *older = re.findall(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert newest in ("Unreleased", VERSION) and VERSION not in older


def test_the_servers_that_ci_installs_are_masked_first(tmp_path):
    for name in ("bash", "dirname", "env", "id"):
        (tmp_path / name).symlink_to(shutil.which(name))
    mocks = {"sudo": '"$@"', "systemctl": 'echo "$@"', "apt-get": 'echo "$1"; exit 9'}
    for name, script in mocks.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    ran = subprocess.run([ROOT / ".ci/run"], env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    masked = [f"mask {name}.service" for name in ("prometheus", "prometheus-alertmanager", "nginx")]
    assert ran.stdout.splitlines() == [*masked, "update"]
