"""The daemon itself, with nginx writing and logrotate turning."""

import http.client
import os
import random
import socket
import subprocess
import threading
from collections import Counter
from contextlib import closing, suppress

import pytest

from tests.inputs.follow.support import BY_ID, append, lines
from tests.support import free_port, wait_for

ROUTES = """
[inputs.nginx]
follow = "%s"
format = "combined"
topic = "requests"

[streams.errors]
family = "bernoulli"
topic = "requests"
labels = ["route"]
success = { at_least = 500 }
fields = { value = "status", route = { from = "path", patterns = ["/users/*", "/search"], default = "other" } }
"""
NGINX = """
daemon off; pid nginx.pid; error_log error.log; master_process off;
events {}
http {
    access_log access.log combined;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 127.0.0.1:%d;
        if ($arg_fail) { return 503; }
        return 200;
    }
}
"""


@pytest.fixture(autouse=True)
def system_programs(monkeypatch):
    """Debian keeps nginx and logrotate where only root looks."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture
def nginx(tmp_path):
    """Its process, with the `port` that it serves on."""
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX % port)
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"]) as process:
        process.port = port
        try:
            wait_for(lambda: is_listening(port))
            yield process
        finally:
            process.terminate()


def logrotate(log, *directives):
    config = log.with_name("logrotate.conf")
    config.write_text("\n".join([f"{log} {{", "rotate 1000", *directives, "}\n"]))
    config.chmod(0o644)
    subprocess.run(["logrotate", "--force", "--state", log.with_name("logrotate.state"), config], check=True)


def totals(daemon, stream, label):
    return {row["labels"][label]: (row["total"], row["n"]) for row in daemon.ask("summary", stream)}


@pytest.mark.parametrize(
    ("name", "directives"),
    [
        ("access.log", ["compress", "delaycompress"]),
        ("access.log*", ["compress"]),
        ("access.log", ["copytruncate", "compress"]),
        ("access.log*", ["copytruncate"]),
    ],
)
def test_nginx_writes_and_logrotate_turns(start, tmp_path, nginx, name, directives):
    log = tmp_path / "access.log"
    reopen = ["postrotate", f"kill -USR1 {nginx.pid}", "endscript"]
    rounds = 0

    def visit():
        nonlocal rounds
        rounds += 1
        with closing(http.client.HTTPConnection("127.0.0.1", nginx.port)) as browser:
            for path in (f"/users/{rounds}", "/users/7?fail=1", '/search?q="a"', "/wp-admin?fail=1"):
                browser.request("GET", path, headers={"User-Agent": b'a "quoted" \xff agent'})
                browser.getresponse().read()
        with socket.create_connection(("127.0.0.1", nginx.port)) as stray:
            stray.sendall(b"\x16\x03\x01\n")
            while stray.recv(4096):  # nginx has written its line by the time that it hangs up.
                pass

    visit()  # before the first start, so it does not count
    daemon = start(ROUTES % (tmp_path / name))
    for is_down in (False, True):
        if is_down:
            daemon.kill()
        for _ in range(3):
            visit()
            logrotate(log, "create", *directives, *reopen)
    visit()
    daemon.start()

    counted = rounds - 1
    expected = {"/users/*": (counted, 2 * counted), "/search": (0, counted), "other": (counted, 2 * counted)}
    wait_for(lambda: daemon.accepted("errors") >= 5 * counted)
    assert totals(daemon, "errors", "route") == expected
    status = daemon.ask("status")
    assert (status["rejected"], status["streams"]["errors"]["rejected"]) == ({}, {})
    assert status["inputs"]["nginx"]["error"] is None


@pytest.mark.parametrize("directives", [("compress", "delaycompress"), ("copytruncate", "compress")], ids="-".join)
def test_killed_again_and_again_while_the_log_grows_and_rotates(start, tmp_path, directives):
    log = tmp_path / "a.log"
    log.touch()
    daemon = start(f'[inputs.log]\nfollow = "{log}*"\nformat = "json"\n{BY_ID}')
    written = Counter()
    has_ended = threading.Event()

    def write():
        """It pauses for logrotate, whose copytruncate would otherwise lose lines by itself."""
        chance = random.Random(0)
        while not has_ended.is_set():
            for _ in range(chance.randrange(1, 60)):
                ids = [chance.randrange(1000) for _ in range(chance.randrange(1, 100))]
                text = "".join(lines(number, number + 1) for number in ids)
                cut = chance.randrange(len(text))
                append(log, text[:cut])
                has_ended.wait(0.005)
                append(log, text[cut:])
                written.update(map(str, ids))
            logrotate(log, "create", *directives)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for kill in range(8):
            if kill % 3:  # The others come at once, in the midst of catching up.
                wait_for(lambda goal=written.total() + 1000: daemon.accepted("s") >= goal)  # noqa: B008
            daemon.kill()
            daemon.start()
    finally:
        has_ended.set()
        writer.join()
    wait_for(lambda: daemon.accepted("s") >= written.total())
    daemon.stop()
    daemon.start()
    assert {number: total for number, (total, _) in totals(daemon, "s", "id").items()} == written
    assert len(list(tmp_path.glob("a.log.*.gz"))) > 3
    status = daemon.ask("status")
    assert (status["rejected"], status["streams"]["s"]["rejected"]) == ({}, {})


def test_a_reload_adds_changes_and_removes_an_input_and_status_shows_its_health(start, tmp_path):
    log = tmp_path / "a.log"
    table = f'[inputs.log]\nfollow = "{log}"\nformat = "json"\n'
    daemon = start(BY_ID)
    assert daemon.reload(table + BY_ID) is None
    assert f"the input log is failing: no file matches '{log}'" in daemon.command("status").stdout.replace("\n", "")
    append(log, lines(0, 5))
    wait_for(lambda: daemon.accepted("s") == 5)
    assert "files 1, lines 5" in daemon.command("status").stdout

    assert "labels" in daemon.reload(BY_ID.replace('["id"]', '["other"]'))
    append(log, lines(5, 10))
    wait_for(lambda: daemon.accepted("s") == 10)

    assert daemon.reload(BY_ID) is None
    assert daemon.ask("status")["inputs"] == {}
    append(log, lines(10, 15))
    assert daemon.reload(table + "from_start = true\n" + BY_ID) is None
    wait_for(lambda: daemon.accepted("s") >= 15)
    assert totals(daemon, "s", "id") == {str(number): (1, 1) for number in range(15)}
