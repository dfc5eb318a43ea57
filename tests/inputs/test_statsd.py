"""Stock clients send to a real daemon."""

import socket

import pytest
from datadog.dogstatsd.base import DogStatsd
from scipy import stats
from statsd import StatsClient

from tests.support import free_port, wait_for

STREAMS = """
[streams.errors]
family = "bernoulli"
topic = "requests"
labels = ["route"]
success = { at_least = 500 }
fields = { value = "status" }
[streams.traffic]
family = "poisson"
topic = "requests"
per = "1s"
[streams.latency]
family = "normal"
topic = "took.*"
labels = ["metric"]
"""


@pytest.fixture
def daemon(start):
    port = free_port()
    config = f'[inputs.apps]\nstatsd = "127.0.0.1:{port}"\n{STREAMS}'
    daemon = start(config)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.connect(("127.0.0.1", port))
        daemon.port, daemon.config, daemon.send = port, config, sender.send
        yield daemon


def figures(daemon, stream, *names):
    return {tuple(row["labels"].values()): [row[name] for name in names] for row in daemon.ask("summary", stream)}


def health(daemon):
    return daemon.ask("status")["inputs"]["apps"]


def test_a_plain_client_and_one_with_tags(daemon):
    plain = StatsClient("127.0.0.1", daemon.port, prefix="took")
    with plain.pipeline() as batch:
        batch.timing("db", 10)
        batch.timing("db", 30)
        batch.incr("nothing", 0)
    plain.close()
    tagged = DogStatsd("127.0.0.1", daemon.port, disable_telemetry=True, origin_detection_enabled=False)
    tagged.increment("requests", 97, tags=["route:/a", "status:200"])
    tagged.increment("requests", 3, tags=["route:/a", "status:503", "canary"])
    tagged.increment("other")
    tagged.histogram("took.page", 2.5)
    tagged.distribution("took.page", 3.5)
    tagged.gauge("took.page", 6)
    tagged.close_socket()
    wait_for(lambda: daemon.accepted("latency") == 5)
    assert figures(daemon, "errors", "total", "n") == {("/a",): [3, 100]}
    assert figures(daemon, "traffic", "total") == {(): [100]}
    assert figures(daemon, "latency", "n", "mle") == {("took.db",): [2, 20], ("took.page",): [3, 4]}
    assert (health(daemon)["unused"], health(daemon)["last_unused"]) == (1, "'other'")


def test_a_bad_line_is_rejected_alone(daemon):
    bad = [b"took.a", b"took.a:x|ms", b"took.a:1|s", b"took.a:1.5|c", b"took.a:-1|c", b"took.a:1e30|c", b"took.a:+1|g"]
    bad += [b"took.a:1|ms|@0", b"took.a:1|ms|@2", b"took.a:nan|ms", b"took.a:inf|ms", b"took.a:1|ms|#a:\xff"]
    for datagram in (b"", b"\n\r\n", b"\xff\0", b"\n".join([b"took.a:1:2|ms\r\n", *bad, b"took.a:6|h|c:83c0"])):
        daemon.send(datagram)
    wait_for(lambda: daemon.accepted("latency"))
    assert figures(daemon, "latency", "n", "mle") == {("took.a",): [3, 3]}
    assert sum(daemon.ask("status")["streams"]["latency"]["rejected"].values()) == len(bad)


def test_a_sample_rate_scales_the_estimate_and_not_the_certainty(daemon):
    """1,000 requests, of which 100 fail. Every failure is sent, and one success in ten."""
    daemon.send(b"requests:90|c|@0.1|#route:/a,status:200")
    wait_for(lambda: daemon.accepted("errors"))
    daemon.kill()
    daemon.start()
    daemon.send(b"requests:100|c|#route:/a,status:500")
    wait_for(lambda: daemon.accepted("errors") == 190)
    [[share, lower]] = figures(daemon, "errors", "mle", "lower").values()
    assert (share, lower) == pytest.approx((0.1, stats.beta(1 + 10, 1 + 90).ppf(0.025)))

    [[seen, seconds, rate, mean, sd]] = figures(daemon, "traffic", "total", "n", "mle", "mean", "sd").values()
    assert (seen, sd / mean) == pytest.approx((100, 100.5**-0.5))
    assert rate * (10 * seconds) == pytest.approx(1000)


def test_an_alert_on_a_sampled_rate_needs_as_much_evidence_as_any(daemon):
    stream = '[streams.jobs]\nfamily = "poisson"\nper = "1s"\nlabels = ["k"]\n'
    daemon.reload(daemon.config + stream + '[alerts.busy]\nstream = "jobs"\nabove = 1000\nwindow = "10s"')
    daemon.send(b"jobs:1|c|@0.0001|#k:once\njobs:50|c|@0.0001|#k:often")
    [notice] = wait_for(lambda: daemon.ask("alerts"))
    assert (notice["labels"], notice["total"]) == ({"k": "often"}, pytest.approx(50))
    assert notice["estimate"] >= 500_000 / 11


def test_what_the_kernel_drops_is_reported(daemon):
    daemon.pause()
    sent = 1500  # 90 MB, which is more than the buffer that is asked for
    for _ in range(sent):
        daemon.send(b"took.a:1|ms|#padding:" + b"x" * 60_000)
    daemon.resume()
    wait_for(lambda: daemon.accepted("latency") + daemon.ask("status")["rejected"].get("dropped_datagrams", 0) == sent)
    assert health(daemon)["dropped_datagrams"] == sent - daemon.accepted("latency") > 0
    assert "net.core.rmem_max" in health(daemon)["error"]


def test_a_reload_keeps_the_socket_and_a_port_in_use_is_refused(daemon):
    assert "cannot listen" in daemon.reload(daemon.config + f'[inputs.more]\nstatsd = "127.0.0.1:{daemon.port}"')
    assert daemon.reload(daemon.config + '[streams.jobs]\nfamily = "poisson"\nper = "1m"') is None
    daemon.send(b"jobs:4|c")
    wait_for(lambda: daemon.accepted("jobs") == 4)
