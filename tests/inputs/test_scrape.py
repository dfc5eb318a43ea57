"""A process that uses prometheus_client is scraped, and restarted."""

import gzip
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tests.support import Daemon, free_port, wait_for
from updater import limits
from updater.inputs.exposition import ExpositionError, read_exposition
from updater.inputs.rises import Rises, advance, spread

SERVICE = """
import sys, threading, time
from prometheus_client import Counter, Gauge, start_http_server

requests = Counter("requests", "", ["route", "code"])
Gauge("queue", "").set(7)

def count(line):
    route, code, events = line.split()
    requests.labels(route, code).inc(int(events))

def flow():
    while flowing.wait():
        count("/ 200 1")
        time.sleep(0.005)

flowing = threading.Event()
threading.Thread(target=flow, daemon=True).start()
for line in sys.stdin:
    verbs = {"flow": flowing.set, "ebb": flowing.clear}
    verbs["serve"] = lambda: start_http_server(int(sys.argv[1]), "127.0.0.1")
    verbs.get(line.strip(), lambda: count(line))()
    print(flush=True)
"""
ERRORS = """
[streams.errors]
family = "bernoulli"
topic = "requests_total"
labels = ["route"]
success = { at_least = 500 }
fields = { value = "code" }
"""
SILENCES = """
[streams.traffic]
family = "poisson"
topic = "requests_total"
labels = ["job"]
per = "1s"
[streams.up]
family = "bernoulli"
labels = ["job"]
[alerts.low]
stream = "traffic"
below = 5
window = "2s"
[alerts.absent]
stream = "traffic"
absent = "2s"
[alerts.down]
stream = "up"
below = 0.5
window = "3s"
"""


class Service:
    def __init__(self, name):
        self.port = free_port()
        self.input = f'[inputs.{name}]\nscrape = "http://127.0.0.1:{self.port}/metrics"\nevery = "100ms"\n'
        self.process = None

    def start(self, *first):
        arguments = [sys.executable, "-c", SERVICE, str(self.port)]
        self.process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.tell(*first, "serve")

    def tell(self, *lines):
        for line in lines:
            print(line, file=self.process.stdin, flush=True)
            self.process.stdout.readline()

    def kill(self):
        if self.process and self.process.poll() is None:
            self.process.kill()
            self.process.communicate()


@pytest.fixture
def services():
    both = Service("api"), Service("other")
    yield both
    for service in both:
        service.kill()


def health(daemon):
    return daemon.ask("status")["inputs"]["api"]


def scraped(daemon):
    """Waits until a scrape that began after now has been taken in."""
    before = health(daemon)["scrapes"]
    wait_for(lambda: (it := health(daemon))["scrapes"] >= before + 2 and not it["error"])


def counts(daemon):
    scraped(daemon)
    return {row["labels"]["route"]: (row["total"], row["n"]) for row in daemon.ask("summary", "errors")}


def firing(daemon):
    return sorted((notice["alert"], notice["labels"]["job"]) for notice in daemon.ask("alerts"))


def test_rises_are_counted_across_restarts_of_either_side(start, services):
    service, _ = services
    service.start("/a 200 1000")
    daemon = start(service.input + ERRORS)
    assert counts(daemon) == {}  # Nobody knows when those were.
    service.tell("/a 200 90", "/a 500 10", "/b 200 5")
    assert counts(daemon) == {"/a": (10, 100), "/b": (0, 5)}

    service.kill()
    assert "ConnectionRefusedError" in wait_for(lambda: "Refused" in (it := health(daemon)["error"] or "") and it)
    assert "the input api is failing" in daemon.command("status").stdout
    service.start("/a 200 40", "/a 500 20")  # One has fallen, and the other has overtaken its old value.
    assert counts(daemon) == {"/a": (30, 160), "/b": (0, 5)}

    daemon.kill()
    service.tell("/a 200 40", "/b 500 2")
    daemon.start()
    assert counts(daemon) == {"/a": (30, 200), "/b": (2, 7)}

    more = '[streams.queue]\nfamily = "normal"\n[streams.read]\nfamily = "poisson"\ntopic = "requests_total"\n'
    assert daemon.reload(service.input + ERRORS + more + 'cumulative = true\nlabels = ["route", "code"]') is None
    scraped(daemon)
    service.tell("/a 200 3")
    assert counts(daemon) == {"/a": (30, 203), "/b": (2, 7)}
    assert sum(row["total"] for row in daemon.ask("summary", "read")) == 3
    assert daemon.ask("summary", "queue")[0]["mle"] == 7


@pytest.mark.parametrize("targets", [1, 2])
def test_a_target_that_is_down_is_not_taken_for_zero_traffic(start, services, targets):
    for service in services[:targets]:
        service.start("flow")
    daemon = start("".join(service.input for service in services[:targets]) + SILENCES)
    wait_for(lambda: health(daemon)["scrapes"] > 25)
    services[0].kill()
    wait_for(lambda: health(daemon)["failures"] > 45)  # twice what either silence needs
    assert [it for it in firing(daemon) if it[1] == "api"] == [("down", "api")]
    if targets == 1:
        [before] = daemon.ask("summary", "traffic")
        failures = health(daemon)["failures"]
        wait_for(lambda: health(daemon)["failures"] > failures + 3)
        assert daemon.ask("summary", "traffic")[0]["n"] == before["n"]

    services[0].start("flow")
    wait_for(lambda: not firing(daemon))
    assert 'traffic (job="api")' not in daemon.log  # Nor did its return raise anything about the past.
    if targets == 1:
        services[0].tell("ebb")  # It answers, and has no traffic.
        wait_for(lambda: firing(daemon) == [("absent", "api"), ("low", "api")])


def test_a_target_that_stays_down_is_silent_and_pages_with_no_alert_on_up(tmp_path, services):
    services[0].start("flow")
    daemon = Daemon(tmp_path, services[0].input + SILENCES.partition("[alerts.down]")[0])
    sooner = "import updater.inputs.scrape as it, updater.cli as cli; it.DOUBT_S = 1; cli.main()"
    daemon.arguments = [sys.executable, "-c", sooner, "run", daemon.path]
    with daemon:
        wait_for(lambda: health(daemon)["scrapes"] > 25)
        services[0].kill()
        wait_for(lambda: firing(daemon) == [("absent", "api"), ("low", "api")])
        services[0].start("flow")
        wait_for(lambda: not firing(daemon))


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n" + server.answer)
            server.over.wait(60 if server.answer == b"\r\n" else 0)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.over, server.answer = threading.Event(), b"\r\n"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.over.set()
    server.shutdown()
    server.server_close()


def test_a_slow_a_huge_and_a_wrong_answer_each_say_so(start, server):
    address = f"http://me:SECRET@127.0.0.1:{server.server_port}/"
    daemon = start(f'[inputs.api]\nscrape = "{address}"\nevery = "200ms"\n{ERRORS}')
    for answer, complaint in {
        b"\r\n": "no whole answer within 2 s",
        b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(b"\n" * (limits.SCRAPED_BYTES + 1), 1): "larger than",
        b"\r\n<html>": "not in Prometheus's text format",
        b"Content-Length: 99\r\n\r\nrequests_total 1": "ClientPayloadError",
    }.items():
        server.answer = answer
        wait_for(lambda complaint=complaint: complaint in (health(daemon)["error"] or ""))
    assert "SECRET" not in daemon.log + str(daemon.ask("status"))


def rises(*answers):
    """The events at each scrape after the first. An answer may come with the start of the names that are wanted."""
    position, found = None, []
    for number, answer in enumerate(answers):
        text, wanted = answer if isinstance(answer, tuple) else (answer, "a")
        exposition = read_exposition(text.encode(), lambda name, wanted=wanted: name.startswith(wanted))
        position, own = advance(position, "target", exposition, 1000.0 + 10 * number)
        found.append(own.events.sum())
    return found[1:]


def test_which_readings_are_rises():
    assert rises("a_total 0.5", "a_total 1.25", "a_total 1.75", "a_total 3") == [1, 0, 2]
    assert rises("a_total 900", "", "a_total NaN", "a_total 905") == [0, 0, 5]
    assert rises('a_total{x="1",y="2"} 5', 'a_total{y="2",x="1"} 6') == [1]
    assert rises(("a_total 900", "b"), "a_total 901", "a_total 903") == [0, 2]
    assert rises("# TYPE a counter\na 1", "# TYPE a counter\na 4 1700000000000") == [3]
    assert rises("# TYPE a summary\na_count 1\na 1", "# TYPE a summary\na_count 3\na 50") == [2]
    assert rises("# TYPE a_total gauge\na_total 1", "# TYPE a_total gauge\na_total 9") == [0]
    assert rises("a_total 1", "a_total 1.8e19") == [0]
    started = "process_start_time_seconds"
    assert rises(f"{started} 1\na_total 900", f"{started} 1005\na_total 901") == [1]  # an exporter's own restart
    assert rises(f"{started} 1\na_total 3", f"{started} 1005", f"{started} 1005\na_total 5") == [0, 5]


def test_too_many_series_fail_the_scrape(monkeypatch):
    monkeypatch.setattr(limits, "SCRAPED_SERIES", 10)
    body = "".join(f'a{{n="{number}"}} 1\n' for number in range(11)).encode()
    assert not read_exposition(body, lambda name: False).series
    with pytest.raises(ExpositionError, match="more than 10 series"):
        read_exposition(body, lambda name: True)


def test_the_rise_over_a_gap_is_no_spike():
    counter, events, times = spread(Rises(np.array([60_000, 7, 3]), np.array([400.0, 990.0, 400.0])), 1000.0, 15)
    assert np.bincount(counter, events).tolist() == [60_000, 7, 3]
    assert times[counter == 1].tolist() == [1000]
    minutes = np.bincount((times[counter == 0] - 400).astype(int) // 60, events[counter == 0])
    assert minutes == pytest.approx([6000] * 10, rel=0.15)
