"""`--cluster` changes who reads the files, and nothing else."""

import gzip
import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.support import COMMAND, updater, wait_for

CONFIG = """
[streams]
clicks = { family = "bernoulli", labels = ["variant"] }
recent = { family = "bernoulli", labels = ["variant"], half_life = "1h" }
users = { family = "bernoulli", labels = ["variant"], unit = "user" }

[experiments]
button = { stream = "clicks", arm = "variant", control = "A", goal = "higher", start = 1500000000 }
"""
ROWS = 60_000


@pytest.fixture
def files(tmp_path):
    """Each spans several of a reader's blocks, and has one bad row."""
    random, paths = np.random.default_rng(5), [tmp_path / f"{number}.csv.gz" for number in range(3)]
    for path in paths:
        columns = random.integers([2, 2, 50_000, 7200], size=(ROWS, 4)).tolist()
        rows = [f"{value},{'AB'[arm]},{user},{1_700_000_000 + at},{'x' * 100}" for value, arm, user, at in columns]
        rows[ROWS // 2] = "-1,A,0,1700000000,"
        path.write_bytes(gzip.compress("\n".join(["value,variant,user,time,other", *rows]).encode(), 1))
    return paths


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield int(child)
            yield from descendants(child)


def kill_a_reader(command):
    """Whether one of the command's own tasks was at work."""
    assert command.poll() is None, command.stderr.read()
    with suppress(OSError):  # processes come and go
        for pid in descendants(command.pid):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::_read"):
                os.kill(pid, signal.SIGKILL)
                return True
    return False


def with_a_task_killed(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *arguments, "--cluster"], **pipes) as command:
        wait_for(lambda: kill_a_reader(command), 90)
        output, errors = command.communicate(timeout=120)
    return command.returncode, json.loads(output), errors


def test_replay_gives_the_same_result(needs_ray, files, tmp_path):
    (config := tmp_path / "updater.toml").write_text(CONFIG)
    alone = updater("replay", config, *files, "--json")
    assert alone.stderr.count("rejected: ") == 9
    status, result, errors = with_a_task_killed("replay", config, *files, "--json")
    assert (status, result) == (1, json.loads(alone.stdout))
    assert alone.stderr in errors


def test_load_counts_each_row_once(needs_ray, files, start):
    daemon = start(CONFIG)
    assert daemon.command("load", files[0]).returncode == 1
    status, counts, errors = with_a_task_killed("load", *files, "--json", "--connect", daemon.serve)
    assert (status, counts["streams"]["clicks"]["accepted"]) == (1, 2 * (ROWS - 1))
    assert errors.count("already loaded") == 3
    assert f"2.csv.gz, line {ROWS // 2 + 2}" in errors
    assert daemon.accepted("clicks") == daemon.accepted("recent") == 3 * (ROWS - 1)


def test_a_file_that_a_task_cannot_read_stops_the_load(needs_ray, files, start):
    files[2].write_bytes(files[2].read_bytes()[:-100])
    daemon = start(CONFIG)
    done = daemon.command("load", *files, "--cluster")
    assert (done.returncode, daemon.accepted("clicks")) == (1, 0)
    assert done.stderr.splitlines()[-1].startswith(f"error: {files[2]}: the compressed data is damaged or cut short")
