"""Programs that use the client, run in processes of their own."""

import re
import subprocess
import sys

from tests.support import PATIENCE_S

CONFIG = '[streams.s]\nfamily = "bernoulli"\nlabels = ["k"]\n'
FOREVER_S = 10_000  # as a client's timeout, it turns a wait that should not happen into a test that fails


def run(folder, text, *arguments):
    """From a file, which spawned children can import. Returns what it printed, and its log."""
    path = folder / "host.py"
    path.write_text(text)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", path, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.strip(), done.stderr


def threads():
    """Those that `threading` does not know of too."""
    return set(sys._current_frames())


def counts(daemon):
    return {row["labels"]["k"]: row["n"] for row in daemon.ask("summary", "s", fields=["n"])}


def reported(log):
    """How many events the client's warnings give as lost."""
    found = re.findall(r"([\d,]+) events? lost|closing: ([\d,]+) event", log)
    return sum(int("".join(groups).replace(",", "")) for groups in found)
