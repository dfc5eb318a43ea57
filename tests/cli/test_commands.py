import json
import os
import pty
import signal
import subprocess
import sys
import tomllib

import pytest

from tests.support import COMMAND, Daemon, free_port, updater, wait_for

CONFIG = """
[streams.s]
family = "bernoulli"
labels = ["k"]
[streams.c]
family = "categorical"
categories = ["1.10", "true"]
[streams.n]
family = "normal"
[experiments.e]
stream = "s"
arm = "k"
control = "A"
goal = "higher"
"""


@pytest.fixture
def daemon(start):
    started = start(CONFIG)
    started.ask("observe_many", "s", [15, 4], trials=[35, 12], k=["A", "B"])
    return started


def printed(daemon, *arguments):
    ran = daemon.command(*arguments, "--json")
    assert (ran.returncode, ran.stderr) == (0, "")
    return json.loads(ran.stdout)


def test_send_then_show(daemon):
    for arguments in (
        ["s", "TRUE", "k=007"],
        ["s", "2", "trials=5", "k=007"],
        ["c", "1.10"],
        ["c", "true"],
        ["n", "-3"],
    ):
        assert daemon.command("send", *arguments).returncode == 0
    assert [(row["total"], row["n"]) for row in printed(daemon, "show", "s", "--where", "k=007")] == [(3, 6)]
    assert [row["n"] for row in printed(daemon, "show", "s", "--sort", "-n", "--limit", "2")] == [35, 12]
    everything = printed(daemon, "show")
    assert (everything["streams"]["c"][0]["total"], everything["streams"]["n"][0]["total"]) == (
        {"1.10": 1, "true": 1},
        -3,
    )
    assert printed(daemon, "show", "e")[0]["verdict"] == everything["experiments"]["e"][0]["verdict"] == "collecting"
    assert printed(daemon, "status")["streams"]["s"]["accepted"] == 4


def test_labels_stay_text_in_the_terminal(daemon):
    daemon.ask("observe", "s", True, k="[red]\x1b[2J\n")
    shown = daemon.command("show").stdout
    assert r"[red]\x1b[2J\n" in shown
    assert "\x1b" not in shown
    assert "0.43243" in shown


def test_show_watch_follows_in_a_terminal(daemon):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "show", "s", "--watch", "--connect", daemon.serve],
        stdout=theirs,
        env={"TERM": "xterm", "PYTHONPATH": os.environ.get("PYTHONPATH", "")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it as ignored.
    )
    screen = bytearray()

    def shows(text):
        screen.extend(os.read(ours, 65_536))  # which may end in the middle of a word
        return text in screen

    try:
        wait_for(lambda: shows(b"0.43243"))
        daemon.ask("observe", "s", True, k="newcomer")
        wait_for(lambda: shows(b"newcomer"))
    finally:
        process.send_signal(signal.SIGINT)
        os.close(theirs)
    assert process.wait(30) in (0, 130)
    os.close(ours)


def test_questions(daemon):
    assert printed(daemon, "ask", "s", "expect", "1 / (1 + x)", "--where", "k=A") == pytest.approx(0.700319845764)
    assert printed(daemon, "ask", "s", "predict", "--where", "k=A")["mean"] == pytest.approx(16 / 37)
    assert printed(daemon, "ask", "c", "probability", "--above", "0.75", "--category", "true") == pytest.approx(0.25)
    assert printed(daemon, "ask", "s", "sample", "3", "--seed", "1") == daemon.ask("sample", "s", 3, seed=1)
    assert printed(daemon, "ask", "s", "density") == daemon.ask("density", "s")


def test_an_exported_prior_is_a_line_of_config_and_is_refused_until_a_reset(daemon):
    line = daemon.command("export-prior", "s", "--where", "k=A").stdout
    assert (tomllib.loads(line)["prior"]["alpha"], tomllib.loads(line)["prior"]["beta"]) == (16, 21)
    pasted = CONFIG.replace("labels", line + "labels")
    assert "count twice" in daemon.reload(pasted)
    assert daemon.command("reset", "s", input="n\n").returncode == 1
    assert "--yes" in daemon.command("reset", "s", stdin=subprocess.DEVNULL).stderr
    assert daemon.accepted("s") == 2
    assert "2 keys of s, and the experiment e" in daemon.command("reset", "s", input="y\n").stdout
    assert daemon.reload(pasted) is None
    assert "after 15 successes and 20 failures" in daemon.command("check", daemon.path).stdout


def test_a_mistake_gets_one_plain_line(daemon, tmp_path):
    taken = Daemon(tmp_path / "taken", CONFIG)
    taken.serve = daemon.serve
    taken.write(CONFIG)
    for arguments, status, words in [
        (["run", taken.path], 1, "is in use"),
        (["run", daemon.path], 1, "another daemon"),
        (["run", tmp_path / "none.toml"], 2, "cannot read"),
        (["status", "--connect", f"tcp://127.0.0.1:{free_port()}"], 1, "no daemon at"),
        (["status", "--connect", daemon.publish], 1, "right port"),
        (["show", "ss"], 2, "did you mean 's'"),
        (["send", "ss", "1"], 2, "did you mean 's'"),
        (["send", "s", "1", "kk=a"], 2, "did you mean 'k'"),
        (["send", "s", "maybe", "k=a"], 1, "true, false or a number"),
        (["send", "s", "1", "a"], 2, "NAME=VALUE"),
        (["ask", "s", "probability"], 2, "below"),
        (["stauts"], 2, "did you mean 'status'"),
    ]:
        ran = daemon.command(*arguments)
        assert (ran.returncode, len(ran.stderr.splitlines())) == (status, 1), ran
        assert words in ran.stderr


def test_check_lists_every_fault(tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG.replace("labels", "lables").replace("normal", "nromal"))
    ran = updater("check", tmp_path / "c.toml")
    assert (ran.returncode, len(ran.stderr.splitlines())) == (2, 3)


def test_quick_commands_do_not_import_numpy():
    text = "import sys, updater.cli.send, updater.cli.show, updater.cli.status; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", text], text=True) == "False\n"
