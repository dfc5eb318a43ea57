import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import COMMAND, Daemon, wait_for

STREAMS = {
    "bernoulli": ("", 1),
    "poisson": ("", 0),
    "exponential": ("", 2.5),
    "categorical": ('categories = ["a", "b"]', "a"),
}


@pytest.mark.parametrize("family", STREAMS)
def test_a_summary_under_the_default_prior_does_not_wait_for_scipy(family, tmp_path):
    settings, value = STREAMS[family]
    (config := tmp_path / "updater.toml").write_text(f'[streams.s]\nfamily = "{family}"\n{settings}')
    (events := tmp_path / "events.csv").write_text(f"value\n{value}\n")
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "replay", config, events, "--json"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert '"median"' in run.stdout
    assert " numpy\n" in run.stderr and "scipy" not in run.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_quiet_daemon_imports_scipy_before_anything_asks_for_it(tmp_path):
    with Daemon(tmp_path, '[streams.s]\nfamily = "bernoulli"') as daemon:
        wait_for(lambda: "scipy/special" in Path(f"/proc/{daemon.process.pid}/maps").read_text())
        assert daemon.stop() == 0
        assert "Traceback" not in daemon.log
